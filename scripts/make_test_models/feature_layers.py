"""The ways in which tabular and text models turn raw features into numbers."""

from pathlib import Path
from typing import Any

import tensorflow as tf
import tf_keras
from tf_keras import layers

from . import TF2_VARIABLES, model


@model(minimum=TF2_VARIABLES)
def feature_layers(path: Path) -> None:
    """x string [None] -> y, by a signature for each feature column or layer."""
    tf_keras.utils.set_random_seed(0)
    columns, vocabulary = tf.feature_column, ["a", "b", "c"]
    words = columns.categorical_column_with_vocabulary_list("words", vocabulary)
    crossed = columns.crossed_column([words, "words"], 7)
    module = tf.Module()
    module.columns = {
        "indicator": layers.DenseFeatures([columns.indicator_column(words)]),
        "embedding": layers.DenseFeatures([columns.embedding_column(words, 3)]),
        "crossed": layers.DenseFeatures([columns.indicator_column(crossed)]),
    }
    module.layers = {
        "sequence": layers.TextVectorization(vocabulary=vocabulary, output_sequence_length=4),
        "counts": layers.TextVectorization(vocabulary=vocabulary, output_mode="count", ngrams=2),
        "category": tf_keras.Sequential([layers.Hashing(5), layers.CategoryEncoding(5, "one_hot")]),
    }

    def signature(name: str) -> Any:
        def serve(x: Any) -> dict[str, Any]:
            if name in module.layers:
                return {"y": module.layers[name](x)}
            return {"y": module.columns[name]({"words": tf.strings.split(x).to_sparse()})}

        function = tf.function(serve, autograph=False)
        return function.get_concrete_function(tf.TensorSpec([None], tf.string, name="x"))

    names = [*module.columns, *module.layers]
    tf.saved_model.save(module, str(path), {name: signature(name) for name in names})
