"""Builds the schema into a private descriptor pool, which cannot clash with `tensorflow`'s."""

import functools
from typing import Any

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool

from tfc._formats.protos.schema import ENUMS, MESSAGES

PACKAGE = "tensorflow"
_Field = descriptor_pb2.FieldDescriptorProto


@functools.cache
def _type_fields(type_name: str) -> dict[str, Any]:
    if type_name.islower():
        return {"type": _Field.Type.Value(f"TYPE_{type_name.upper()}")}
    package = "google.protobuf" if type_name == "Any" else PACKAGE
    kind = _Field.TYPE_ENUM if type_name in ENUMS else _Field.TYPE_MESSAGE
    return {"type": kind, "type_name": f".{package}.{type_name}"}


def _add_field(message: Any, name: str, number: int, type_name: str) -> Any:
    label = _Field.LABEL_OPTIONAL
    return message.field.add(name=name, number=number, label=label, **_type_fields(type_name))


def _declare(message: Any, name: str, number: int, declaration: str) -> None:
    match declaration.split():
        case ["repeated", type_name]:
            _add_field(message, name, number, type_name).label = _Field.LABEL_REPEATED
        case ["oneof", type_name]:
            if not message.oneof_decl:
                message.oneof_decl.add(name="kind")
            _add_field(message, name, number, type_name).oneof_index = 0
        case ["map", key_type, value_type]:
            entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
            entry.options.map_entry = True
            _add_field(entry, "key", 1, key_type)
            _add_field(entry, "value", 2, value_type)
            _declare(message, name, number, f"repeated {message.name}.{entry.name}")
        case _:
            _add_field(message, name, number, declaration)


def _build_pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(
        name="tfc.proto", package=PACKAGE, syntax="proto3", dependency=[any_pb2.DESCRIPTOR.name]
    )
    for enum_name, numbers in ENUMS.items():
        enum = file.enum_type.add(name=enum_name)
        for name, number in numbers.items():
            enum.value.add(name=name, number=number)
    for message_name, fields in MESSAGES.items():
        message = file.message_type.add(name=message_name)
        # Some runtimes want the fields of a oneof declared together.
        for name in sorted(fields, key=lambda name: fields[name][1].startswith("oneof")):
            _declare(message, name, *fields[name])
    pool: Any = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(any_pb2.DESCRIPTOR.serialized_pb)
    pool.AddSerializedFile(file.SerializeToString())
    return pool


POOL = _build_pool()
