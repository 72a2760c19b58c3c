# /// script
# requires-python = ">=3.11,<3.13"
# dependencies = [
#     "tensorflow==2.19.0",
#     "tensorflow-text==2.19.0",
#     "tf-keras==2.19.0",
#     "transformers==4.49.0",
# ]
# ///
"""Export all-MiniLM-L6-v2 from the model hub, as a SavedModel from texts to their embeddings.

    uv run examples/embed_text/export.py FOLDER

This one step needs `tensorflow`, so uv gives it an environment of its own.
"""

import argparse

import tensorflow as tf
import tensorflow_text
import transformers

NAME = "sentence-transformers/all-MiniLM-L6-v2"
MOST_TOKENS = 256


class Encoder(tf.Module):
    """From token ids to vectors of length one."""

    def __init__(self):
        self.bert = transformers.TFAutoModel.from_pretrained(NAME).bert

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32)] * 2)
    def serve(self, input_ids, attention_mask):
        states = self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = tf.cast(attention_mask, tf.float32)[:, :, None]
        mean = tf.reduce_sum(states * mask, 1) / tf.maximum(tf.reduce_sum(mask, 1), 1e-9)
        return {"embedding": tf.math.l2_normalize(mean, 1)}


class TextEncoder(tf.Module):
    """The same, with its tokeniser in the graph."""

    def __init__(self):
        self.encoder = Encoder()
        vocabulary = transformers.AutoTokenizer.from_pretrained(NAME).get_vocab()
        self.start, self.end = vocabulary["[CLS]"], vocabulary["[SEP]"]
        ids = tf.constant([*vocabulary.values()], tf.int64)
        entries = tf.lookup.KeyValueTensorInitializer([*vocabulary], ids)
        self.table = tf.lookup.StaticVocabularyTable(entries, num_oov_buckets=1)
        self.tokenizer = tensorflow_text.BertTokenizer(self.table, lower_case=True)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve(self, text):
        pieces = self.tokenizer.tokenize(text).merge_dims(1, 2)[:, : MOST_TOKENS - 2]
        column = tf.ones([tf.size(text), 1], tf.int32)
        ids = tf.concat([column * self.start, tf.cast(pieces, tf.int32), column * self.end], 1)
        return self.encoder.serve(ids.to_tensor(), tf.ones_like(ids).to_tensor())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--without-tokenizer", action="store_true", help="take token ids")
    args = parser.parse_args()
    model = Encoder() if args.without_tokenizer else TextEncoder()
    # Only the signature and its state: tracing each Keras layer too would take minutes.
    root, signature = tf.Module(), model.serve.get_concrete_function()
    root.state = [*signature.variables], getattr(model, "table", None)
    tf.saved_model.save(root, args.folder, signature)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    tokenizer.save_pretrained(f"{args.folder}/assets.extra")


if __name__ == "__main__":
    main()
