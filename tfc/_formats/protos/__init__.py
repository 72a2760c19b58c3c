"""TensorFlow's protocol buffers. The protobuf runtime is imported on first use."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

Message: TypeAlias = Any
PartialShape: TypeAlias = tuple[int | None, ...] | None
"""None stands for an unknown size, or for an unknown rank."""

MAX_BYTES = 2**31 - 1
MAX_RANK = 254


@functools.cache
def _message_class(name: str) -> Any:
    from google.protobuf import message_factory

    from tfc._formats.protos.schema import PACKAGE, POOL

    full_name = name if "." in name else f"{PACKAGE}.{name}"
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(full_name))


def new(name: str, /, **fields: object) -> Message:
    """Return a message of the type `name` in the schema. Only TensorFlow's need no package."""
    return _message_class(name)(**fields)


def serialize(message: Message) -> bytes:
    """Return the binary form, which is the same for equal messages."""
    data: bytes = message.SerializeToString(deterministic=True)
    return data


def check_size(byte_count: int, what: str) -> None:
    if byte_count > MAX_BYTES:
        raise ValueError(f"{what} takes {byte_count:,} bytes; a protocol buffer holds under 2 GiB")


def _decode_error() -> type[Exception]:
    """Called only once parsing has failed, as an import takes longer than a small message."""
    from google.protobuf.message import DecodeError

    return DecodeError


def parse(name: str, data: bytes) -> Message:
    """Read the binary form, or raise ValueError."""
    check_size(len(data), f"the {name}")
    try:
        return _message_class(name).FromString(data)
    except _decode_error():
        raise ValueError(f"the data is not a {name}, or is corrupt or cut short") from None


def parse_text(name: str, text: str, *, skip_unknown: bool = False) -> Message:
    """Read the text form, or raise ValueError."""
    from google.protobuf import text_format

    from tfc._formats.protos.schema import POOL

    try:
        return text_format.Merge(
            text, new(name), descriptor_pool=POOL, allow_unknown_field=skip_unknown
        )
    except (text_format.ParseError, RecursionError) as error:
        raise ValueError(f"the text is not a {name}: {str(error)[:300]}") from None


def node_def(op: str, attributes: Mapping[str, bytes]) -> Message:
    """Return a NodeDef, named as its op, with these serialized AttrValues."""
    values = {name: parse("AttrValue", value) for name, value in attributes.items()}
    return new("NodeDef", name=op, op=op, attr=values)


def shape_message(shape: Iterable[int | None] | None) -> Message:
    if shape is None:
        return new("TensorShapeProto", unknown_rank=True)
    return new("TensorShapeProto", dim=[{"size": -1 if size is None else size} for size in shape])


def shape_of(message: Message) -> PartialShape:
    if message.unknown_rank:
        return None
    return tuple(None if dim.size < 0 else dim.size for dim in message.dim)
