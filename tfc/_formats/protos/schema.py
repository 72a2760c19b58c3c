"""The fields of TensorFlow's messages that tfc touches, each as its number and its type.

A name may differ from TensorFlow's where that message is nested, or is a view of part of one.
"""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool

from tfc._formats.dtypes import BY_NAME, REFERENCE_OFFSET

_Types: TypeAlias = Callable[[str], dict[str, Any]]

_OLD_NAMES = {"float16": "half", "float32": "float", "float64": "double"}
_DATA_TYPES = {
    f"DT_{_OLD_NAMES.get(name, name).upper()}": dtype.as_datatype_enum
    for name, dtype in BY_NAME.items()
}


def numbered(prefix: str, runs: dict[int, str]) -> dict[str, int]:
    """Return an enum's values, from runs of names that each count up from their key."""
    return {
        prefix + name: first + offset
        for first, names in runs.items()
        for offset, name in enumerate(names.split())
    }


ENUMS: dict[str, dict[str, int]] = {
    "DataType": {
        "DT_INVALID": 0,
        **_DATA_TYPES,
        **{f"{name}_REF": code + REFERENCE_OFFSET for name, code in _DATA_TYPES.items()},
    },
    "FullTypeId": numbered(
        "TFT_",
        {
            0: "UNSET VAR ANY PRODUCT NAMED",
            20: "FOR_EACH",
            100: "CALLABLE",
            200: "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 HALF FLOAT DOUBLE",
            212: "COMPLEX64 COMPLEX128 STRING BFLOAT16",
            1000: "TENSOR ARRAY OPTIONAL LITERAL ENCODED SHAPE_TENSOR",
            10102: "DATASET RAGGED ITERATOR",
            10202: "MUTEX_LOCK LEGACY_VARIANT",
        },
    ),
    "CheckpointFormatVersion": numbered("", {0: "LEGACY V1 V2"}),
    "TypeSpecClass": numbered(
        "",
        {
            0: "UNKNOWN SPARSE_TENSOR_SPEC INDEXED_SLICES_SPEC RAGGED_TENSOR_SPEC",
            4: "TENSOR_ARRAY_SPEC DATA_DATASET_SPEC DATA_ITERATOR_SPEC OPTIONAL_SPEC",
            8: "PER_REPLICA_SPEC VARIABLE_SPEC ROW_PARTITION_SPEC",
            12: "REGISTERED_TYPE_SPEC EXTENSION_TYPE_SPEC",
        },
    ),
}


MESSAGES: dict[str, dict[str, tuple[int, str]]] = {
    # Tensors and their shapes.
    "TensorShapeProto": {"dim": (2, "repeated Dim"), "unknown_rank": (3, "bool")},
    "Dim": {"size": (1, "int64"), "name": (2, "string")},
    "TensorProto": {
        "dtype": (1, "DataType"),
        "tensor_shape": (2, "TensorShapeProto"),
        "version_number": (3, "int32"),
        "tensor_content": (4, "bytes"),
        "float_val": (5, "repeated float"),
        "double_val": (6, "repeated double"),
        "int_val": (7, "repeated int32"),
        "string_val": (8, "repeated bytes"),
        "scomplex_val": (9, "repeated float"),
        "int64_val": (10, "repeated int64"),
        "bool_val": (11, "repeated bool"),
        "dcomplex_val": (12, "repeated double"),
        "half_val": (13, "repeated int32"),
        "resource_handle_val": (14, "repeated ResourceHandleProto"),
        "variant_val": (15, "repeated VariantTensorDataProto"),
        "uint32_val": (16, "repeated uint32"),
        "uint64_val": (17, "repeated uint64"),
        "float8_val": (18, "bytes"),
    },
    "ResourceHandleProto": {
        "device": (1, "string"),
        "container": (2, "string"),
        "name": (3, "string"),
        "hash_code": (4, "uint64"),
        "maybe_type_name": (5, "string"),
        "dtypes_and_shapes": (6, "repeated DtypeAndShape"),
    },
    "DtypeAndShape": {"dtype": (1, "DataType"), "shape": (2, "TensorShapeProto")},
    "VariantTensorDataProto": {
        "type_name": (1, "string"),
        "metadata": (2, "bytes"),
        "tensors": (3, "repeated TensorProto"),
    },
    # Two views of a packed field, through which the runtime reads and writes bare varints.
    "Varints": {"values": (1, "repeated uint64")},
    "PackedVarints": {"data": (1, "bytes")},
    # Ops, their attributes and their kernels.
    "AttrValue": {
        "list": (1, "oneof AttrList"),
        "s": (2, "oneof bytes"),
        "i": (3, "oneof int64"),
        "f": (4, "oneof float"),
        "b": (5, "oneof bool"),
        "type": (6, "oneof DataType"),
        "shape": (7, "oneof TensorShapeProto"),
        "tensor": (8, "oneof TensorProto"),
        "placeholder": (9, "oneof string"),
        "func": (10, "oneof NameAttrList"),
    },
    "AttrList": {
        "s": (2, "repeated bytes"),
        "i": (3, "repeated int64"),
        "f": (4, "repeated float"),
        "b": (5, "repeated bool"),
        "type": (6, "repeated DataType"),
        "shape": (7, "repeated TensorShapeProto"),
        "tensor": (8, "repeated TensorProto"),
        "func": (9, "repeated NameAttrList"),
    },
    "NameAttrList": {"name": (1, "string"), "attr": (2, "map string AttrValue")},
    "OpDef": {
        "name": (1, "string"),
        "input_arg": (2, "repeated ArgDef"),
        "output_arg": (3, "repeated ArgDef"),
        "attr": (4, "repeated AttrDef"),
        "summary": (5, "string"),
        "description": (6, "string"),
        "deprecation": (8, "OpDeprecation"),
        "is_aggregate": (16, "bool"),
        "is_stateful": (17, "bool"),
        "is_commutative": (18, "bool"),
        "allows_uninitialized_input": (19, "bool"),
        "control_output": (20, "repeated string"),
        "is_distributed_communication": (21, "bool"),
    },
    "ArgDef": {
        "name": (1, "string"),
        "description": (2, "string"),
        "type": (3, "DataType"),
        "type_attr": (4, "string"),
        "number_attr": (5, "string"),
        "type_list_attr": (6, "string"),
        "handle_data": (7, "repeated DtypeAndShape"),
        "is_ref": (16, "bool"),
        "experimental_full_type": (17, "FullTypeDef"),
    },
    "AttrDef": {
        "name": (1, "string"),
        "type": (2, "string"),
        "default_value": (3, "AttrValue"),
        "description": (4, "string"),
        "has_minimum": (5, "bool"),
        "minimum": (6, "int64"),
        "allowed_values": (7, "AttrValue"),
    },
    "OpDeprecation": {"version": (1, "int32"), "explanation": (2, "string")},
    "FullTypeDef": {
        "type_id": (1, "FullTypeId"),
        "args": (2, "repeated FullTypeDef"),
        "s": (3, "oneof string"),
        "i": (4, "oneof int64"),
    },
    "OpList": {"op": (1, "repeated OpName")},
    "OpName": {"name": (1, "string")},
    "KernelList": {"kernel": (1, "repeated KernelDef")},
    "KernelDef": {"device_type": (2, "string"), "constraint": (3, "repeated AttrConstraint")},
    "AttrConstraint": {"name": (1, "string"), "allowed_values": (2, "AttrValue")},
    # GraphDef. It is whole, since the text format cannot carry a field that the schema lacks.
    "GraphDef": {
        "node": (1, "repeated NodeDef"),
        "library": (2, "FunctionDefLibrary"),
        "version": (3, "int32"),
        "versions": (4, "VersionDef"),
        "debug_info": (5, "GraphDebugInfo"),
    },
    "NodeDef": {
        "name": (1, "string"),
        "op": (2, "string"),
        "input": (3, "repeated string"),
        "device": (4, "string"),
        "attr": (5, "map string AttrValue"),
        "experimental_debug_info": (6, "NodeOrigins"),
        "experimental_type": (7, "FullTypeDef"),
    },
    "NodeOrigins": {
        "original_node_names": (1, "repeated string"),
        "original_func_names": (2, "repeated string"),
    },
    "VersionDef": {
        "producer": (1, "int32"),
        "min_consumer": (2, "int32"),
        "bad_consumers": (3, "repeated int32"),
    },
    "FunctionDefLibrary": {
        "function": (1, "repeated FunctionDef"),
        "gradient": (2, "repeated GradientDef"),
        "registered_gradients": (3, "repeated RegisteredGradient"),
    },
    "FunctionDef": {
        "signature": (1, "OpDef"),
        "node_def": (3, "repeated NodeDef"),
        "ret": (4, "map string string"),
        "attr": (5, "map string AttrValue"),
        "control_ret": (6, "map string string"),
        "arg_attr": (7, "map uint32 ArgAttrs"),
        "resource_arg_unique_id": (8, "map uint32 uint32"),
    },
    "ArgAttrs": {"attr": (1, "map string AttrValue")},
    "GradientDef": {"function_name": (1, "string"), "gradient_func": (2, "string")},
    "RegisteredGradient": {"gradient_func": (1, "string"), "registered_op_type": (2, "string")},
    "GraphDebugInfo": {
        "files": (1, "repeated string"),
        "traces": (2, "map string StackTrace"),
        "frames_by_id": (4, "map fixed64 FileLineCol"),
        "name_to_trace_id": (5, "map string fixed64"),
        "traces_by_id": (6, "map fixed64 StackTrace"),
    },
    "StackTrace": {
        "file_line_cols": (1, "repeated FileLineCol"),
        "frame_id": (2, "repeated fixed64"),
    },
    "FileLineCol": {
        "file_index": (1, "int32"),
        "line": (2, "int32"),
        "col": (3, "int32"),
        "func": (4, "string"),
        "code": (5, "string"),
    },
    # SavedModel, with all that TensorFlow's loader reads of it, and the records of checkpoints.
    "SavedModel": {
        "saved_model_schema_version": (1, "int64"),
        "meta_graphs": (2, "repeated MetaGraphDef"),
    },
    "MetaGraphDef": {
        "meta_info_def": (1, "MetaInfoDef"),
        "graph_def": (2, "GraphDef"),
        "saver_def": (3, "SaverDef"),
        "collection_def": (4, "map string CollectionDef"),
        "signature_def": (5, "map string SignatureDef"),
        "asset_file_def": (6, "repeated AssetFileDef"),
        "object_graph_def": (7, "SavedObjectGraph"),
    },
    "MetaInfoDef": {
        "stripped_op_list": (2, "OpList"),
        "tags": (4, "repeated string"),
        "tensorflow_version": (5, "string"),
        "tensorflow_git_version": (6, "string"),
    },
    "SaverDef": {
        "filename_tensor_name": (1, "string"),
        "save_tensor_name": (2, "string"),
        "restore_op_name": (3, "string"),
        "sharded": (5, "bool"),
        "version": (7, "CheckpointFormatVersion"),
    },
    "CollectionDef": {
        "node_list": (1, "oneof NodeList"),
        "bytes_list": (2, "oneof BytesList"),
        "any_list": (5, "oneof AnyList"),
    },
    "NodeList": {"value": (1, "repeated string")},
    "AnyList": {"value": (1, "repeated google.protobuf.Any")},
    "VariableDef": {
        "variable_name": (1, "string"),
        "initializer_name": (2, "string"),
        "snapshot_name": (3, "string"),
        "save_slice_info_def": (4, "SaveSliceInfoDef"),
        "is_resource": (5, "bool"),
        "initial_value_name": (6, "string"),
        "trainable": (7, "bool"),
    },
    "SaveSliceInfoDef": {
        "full_name": (1, "string"),
        "full_shape": (2, "repeated int64"),
        "var_offset": (3, "repeated int64"),
        "var_shape": (4, "repeated int64"),
    },
    "AssetFileDef": {"tensor_info": (1, "TensorInfo"), "filename": (2, "string")},
    "SignatureDef": {
        "inputs": (1, "map string TensorInfo"),
        "outputs": (2, "map string TensorInfo"),
        "method_name": (3, "string"),
        "defaults": (4, "map string TensorProto"),
    },
    "TensorInfo": {
        "name": (1, "oneof string"),
        "dtype": (2, "DataType"),
        "tensor_shape": (3, "TensorShapeProto"),
        "coo_sparse": (4, "oneof CooSparse"),
        "composite_tensor": (5, "oneof CompositeTensor"),
    },
    "CooSparse": {
        "values_tensor_name": (1, "string"),
        "indices_tensor_name": (2, "string"),
        "dense_shape_tensor_name": (3, "string"),
    },
    "CompositeTensor": {
        "type_spec": (1, "TypeSpecProto"),
        "components": (2, "repeated TensorInfo"),
    },
    "CheckpointState": {"model_checkpoint_path": (1, "string")},
    "BundleHeaderProto": {"num_shards": (1, "int32")},
    "BundleEntryProto": {
        "dtype": (1, "DataType"),
        "shape": (2, "TensorShapeProto"),
        "shard_id": (3, "int32"),
        "offset": (4, "int64"),
        "size": (5, "int64"),
        "slices": (7, "repeated TensorSliceProto"),
    },
    "TensorSliceProto": {},
    "SavedTensorSlices": {"meta": (1, "SavedTensorSliceMeta")},
    "SavedTensorSliceMeta": {"tensor": (1, "repeated SavedSliceMeta")},
    "SavedSliceMeta": {
        "name": (1, "string"),
        "shape": (2, "TensorShapeProto"),
        "type": (3, "DataType"),
    },
    # The object graph of a TF2 SavedModel.
    "SavedObjectGraph": {
        "nodes": (1, "repeated SavedObject"),
        "concrete_functions": (2, "map string SavedConcreteFunction"),
    },
    "SavedObject": {
        "children": (1, "repeated ObjectReference"),
        "slot_variables": (3, "repeated SlotVariableReference"),
        "user_object": (4, "oneof SavedUserObject"),
        "asset": (5, "oneof SavedAsset"),
        "function": (6, "oneof SavedFunction"),
        "variable": (7, "oneof SavedVariable"),
        "bare_concrete_function": (8, "oneof SavedBareConcreteFunction"),
        "constant": (9, "oneof SavedConstant"),
        "resource": (10, "oneof SavedResource"),
        "saveable_objects": (11, "map string SaveableObject"),
    },
    "ObjectReference": {"node_id": (1, "int32"), "local_name": (2, "string")},
    "SlotVariableReference": {
        "original_variable_node_id": (1, "int32"),
        "slot_name": (2, "string"),
        "slot_variable_node_id": (3, "int32"),
    },
    "SavedUserObject": {"identifier": (1, "string")},
    "SavedAsset": {"asset_file_def_index": (1, "int32")},
    "SavedFunction": {
        "concrete_functions": (1, "repeated string"),
        "function_spec": (2, "FunctionSpec"),
    },
    "SavedVariable": {
        "dtype": (1, "DataType"),
        "shape": (2, "TensorShapeProto"),
        "trainable": (3, "bool"),
        "name": (6, "string"),
    },
    "SavedBareConcreteFunction": {
        "concrete_function_name": (1, "string"),
        "argument_keywords": (2, "repeated string"),
        "allowed_positional_arguments": (3, "int64"),
        "function_spec": (4, "FunctionSpec"),
    },
    "SavedConstant": {"operation": (1, "string")},
    "SavedResource": {},
    "SaveableObject": {"save_function": (2, "int32"), "restore_function": (3, "int32")},
    "FunctionSpec": {"fullargspec": (1, "StructuredValue"), "is_method": (2, "bool")},
    "SavedConcreteFunction": {
        "bound_inputs": (2, "repeated int32"),
        "canonicalized_input_signature": (3, "StructuredValue"),
        "output_signature": (4, "StructuredValue"),
    },
    "StructuredValue": {
        "none_value": (1, "oneof NoneValue"),
        "float64_value": (11, "oneof double"),
        "int64_value": (12, "oneof sint64"),
        "string_value": (13, "oneof string"),
        "bool_value": (14, "oneof bool"),
        "tensor_shape_value": (31, "oneof TensorShapeProto"),
        "tensor_dtype_value": (32, "oneof DataType"),
        "tensor_spec_value": (33, "oneof TensorSpecProto"),
        "type_spec_value": (34, "oneof TypeSpecProto"),
        "bounded_tensor_spec_value": (35, "oneof TensorSpecProto"),
        "list_value": (51, "oneof ListValue"),
        "tuple_value": (52, "oneof ListValue"),
        "dict_value": (53, "oneof DictValue"),
        "named_tuple_value": (54, "oneof NamedTupleValue"),
        "tensor_value": (55, "oneof TensorProto"),
        "numpy_value": (56, "oneof TensorProto"),
    },
    "NoneValue": {},
    "ListValue": {"values": (1, "repeated StructuredValue")},
    "DictValue": {"fields": (1, "map string StructuredValue")},
    "NamedTupleValue": {"name": (1, "string"), "values": (2, "repeated PairValue")},
    "PairValue": {"key": (1, "string"), "value": (2, "StructuredValue")},
    "TensorSpecProto": {
        "name": (1, "string"),
        "shape": (2, "TensorShapeProto"),
        "dtype": (3, "DataType"),
    },
    "TypeSpecProto": {
        "type_spec_class": (1, "TypeSpecClass"),
        "type_state": (2, "StructuredValue"),
        "type_spec_class_name": (3, "string"),
        "num_flat_components": (4, "int32"),
    },
    # tf.Example.
    "Example": {"features": (1, "Features")},
    "Features": {"feature": (1, "map string Feature")},
    "Feature": {
        "bytes_list": (1, "oneof BytesList"),
        "float_list": (2, "oneof FloatList"),
        "int64_list": (3, "oneof Int64List"),
    },
    "BytesList": {"value": (1, "repeated bytes")},
    "FloatList": {"value": (1, "repeated float")},
    "Int64List": {"value": (1, "repeated int64")},
    # The settings and traces of sessions.
    "ConfigProto": {
        "device_count": (1, "map string int32"),
        "intra_op_parallelism_threads": (2, "int32"),
        "inter_op_parallelism_threads": (5, "int32"),
        "gpu_options": (6, "GPUOptions"),
        "allow_soft_placement": (7, "bool"),
        "use_per_session_threads": (9, "bool"),
        "graph_options": (10, "GraphOptions"),
        "operation_timeout_in_ms": (11, "int64"),
        "session_inter_op_thread_pool": (12, "repeated ThreadPoolOptionProto"),
        "experimental": (16, "ExperimentalConfig"),
    },
    "ExperimentalConfig": {"executor_type": (3, "string")},
    "GPUOptions": {
        "per_process_gpu_memory_fraction": (1, "double"),
        "allow_growth": (4, "bool"),
        "visible_device_list": (5, "string"),
    },
    "GraphOptions": {
        "optimizer_options": (3, "OptimizerOptions"),
        "place_pruned_graph": (6, "bool"),
        "rewrite_options": (10, "RewriterConfig"),
    },
    "RewriterConfig": {"remapping": (14, "int32"), "disable_meta_optimizer": (19, "bool")},
    "OptimizerOptions": {
        "opt_level": (3, "int32"),
        "global_jit_level": (5, "int32"),
        "cpu_global_jit": (7, "bool"),
    },
    "ThreadPoolOptionProto": {"num_threads": (1, "int32")},
    "RunOptions": {
        "trace_level": (1, "int32"),
        "timeout_in_ms": (2, "int64"),
        "inter_op_thread_pool": (3, "int32"),
    },
    "RunMetadata": {"step_stats": (1, "StepStats")},
    "StepStats": {"dev_stats": (1, "repeated DeviceStepStats")},
    "DeviceStepStats": {"device": (1, "string"), "node_stats": (2, "repeated NodeExecStats")},
    "NodeExecStats": {
        "node_name": (1, "string"),
        "timeline_label": (8, "string"),
        "thread_id": (10, "uint32"),
        "all_start_nanos": (13, "int64"),
        "all_end_rel_nanos": (16, "int64"),
    },
}


PACKAGE = "tensorflow"
_Field = descriptor_pb2.FieldDescriptorProto


@functools.cache
def _type_fields(type_name: str, package: str, enums: frozenset[str]) -> dict[str, Any]:
    if type_name.islower():
        return {"type": _Field.Type.Value(f"TYPE_{type_name.upper()}")}
    kind = _Field.TYPE_ENUM if type_name in enums else _Field.TYPE_MESSAGE
    is_ours = type_name[0].isupper()
    return {"type": kind, "type_name": f".{package}.{type_name}" if is_ours else f".{type_name}"}


def _declare(message: Any, name: str, number: int, declaration: str, types: _Types) -> None:
    def add(parent: Any, name: str, number: int, type_name: str) -> Any:
        label = _Field.LABEL_OPTIONAL
        return parent.field.add(name=name, number=number, label=label, **types(type_name))

    match declaration.split():
        case ["repeated", type_name]:
            add(message, name, number, type_name).label = _Field.LABEL_REPEATED
        case ["oneof", type_name]:
            if not message.oneof_decl:
                message.oneof_decl.add(name="kind")
            add(message, name, number, type_name).oneof_index = 0
        case ["map", key_type, value_type]:
            entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
            entry.options.map_entry = True
            add(entry, "key", 1, key_type)
            add(entry, "value", 2, value_type)
            _declare(message, name, number, f"repeated {message.name}.{entry.name}", types)
        case _:
            add(message, name, number, declaration)


def declare(
    name: str,
    package: str,
    messages: Mapping[str, Mapping[str, tuple[int, str]]],
    *,
    enums: Mapping[str, Mapping[str, int]] = {},
    services: Mapping[str, Mapping[str, tuple[str, str]]] = {},
    imports: Iterable[str] = (),
) -> None:
    """Add a file to the pool. A type of another package has its full name.

    A method has the types of its request and its response, each perhaps after "stream ".
    """
    file = descriptor_pb2.FileDescriptorProto(
        name=name, package=package, syntax="proto3", dependency=imports
    )
    types = functools.partial(_type_fields, package=package, enums=frozenset(enums))
    for enum_name, numbers in enums.items():
        enum = file.enum_type.add(name=enum_name)
        for value_name, number in numbers.items():
            enum.value.add(name=value_name, number=number)
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        # Some runtimes want the fields of a oneof declared together.
        for field in sorted(fields, key=lambda field: fields[field][1].startswith("oneof")):
            _declare(message, field, *fields[field], types)
    for service_name, methods in services.items():
        service = file.service.add(name=service_name)
        for method, (request, response) in methods.items():
            service.method.add(
                name=method,
                input_type=f".{package}.{request.removeprefix('stream ')}",
                output_type=f".{package}.{response.removeprefix('stream ')}",
                client_streaming=request.startswith("stream "),
                server_streaming=response.startswith("stream "),
            )
    POOL.AddSerializedFile(file.SerializeToString())


POOL: Any = descriptor_pool.DescriptorPool()
"""It is private, so it cannot clash with the messages of `tensorflow` or of a client library."""
POOL.AddSerializedFile(any_pb2.DESCRIPTOR.serialized_pb)
declare("tfc.proto", PACKAGE, MESSAGES, enums=ENUMS, imports=[any_pb2.DESCRIPTOR.name])
