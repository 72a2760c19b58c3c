"""Tensors and their shapes."""

TENSORS = {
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
}
