"""A model whose `tensorflow-text` tokeniser reads a table."""

from pathlib import Path
from typing import Any

import tensorflow as tf
import tensorflow_text

from . import model

PIECES = ["[UNK]", "a", "b", "##a", "##b", "c", "!"]


@model(minimum="2.22")
def word_pieces(path: Path) -> None:
    """x string [None] -> y int64, ids of `PIECES`: `ragged`, `fixed` at 6, or `padded`."""
    module = tf.Module()
    ids = tf.lookup.KeyValueTensorInitializer(PIECES, tf.range(len(PIECES), dtype=tf.int64))
    module.table = tf.lookup.StaticVocabularyTable(ids, 1)
    tokenizer = tensorflow_text.BertTokenizer(module.table, lower_case=True)

    def signature(finish: Any) -> Any:
        function = tf.function(lambda x: {"y": finish(tokenizer.tokenize(x))}, autograph=False)
        return function.get_concrete_function(tf.TensorSpec([None], tf.string, name="x"))

    signatures = {
        "ragged": signature(lambda pieces: pieces),
        "fixed": signature(lambda pieces: pieces.merge_dims(1, 2).to_tensor(shape=[None, 6])),
        "padded": signature(lambda pieces: pieces.merge_dims(1, 2).to_tensor()),
    }
    tf.saved_model.save(module, str(path), signatures)
