"""tf.Example."""

from collections.abc import Mapping

from tfc._capi import native
from tfc._formats import dtypes, protos
from tfc._formats.dtypes import Kind, kind_of
from tfc._runtime.tensor import raw

_LISTS = {
    Kind.BOOL: ("int64_list", dtypes.int64),
    Kind.INTEGER: ("int64_list", dtypes.int64),
    Kind.REAL: ("float_list", dtypes.float32),
    Kind.STRING: ("bytes_list", dtypes.string),
}


def example(features: Mapping[str, object]) -> bytes:
    """Return a serialized tf.Example.

    A feature is a scalar, or anything else that `Tensor` takes, flattened. Ints and bools make an
    int64 list, floats a float32 list, and strings a bytes list. An empty one suits any type.
    """
    if not isinstance(features, Mapping):
        raise TypeError(f"features are a mapping of names to values, not {type(features).__name__}")
    message = protos.new("Example", features={})
    for name, value in features.items():
        if not isinstance(name, str):
            raise TypeError(f"the name of a feature is a str, not {name!r}")
        label = f"feature {name!r}: value"
        tensor = native.prepare_feed(value, None, label)
        if kind_of(tensor.dtype) not in _LISTS:
            raise TypeError(f"{label} is {tensor.dtype}, which a tf.Example cannot hold")
        field, dtype = _LISTS[kind_of(tensor.dtype)]
        feature = message.features.feature[name]
        if tensor.size or hasattr(value, "dtype"):
            values = raw.flat_view(native.prepare_feed(tensor, dtype, label)).tolist()
            feature.MergeFrom(protos.new("Feature", **{field: {"value": values}}))
    return protos.serialize(message)
