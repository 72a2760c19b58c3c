"""The enums, each as the numbers of its names."""

from tfc._formats.dtypes import BY_NAME, REFERENCE_OFFSET

_OLD_NAMES = {"float16": "half", "float32": "float", "float64": "double"}
_DATA_TYPES = {
    f"DT_{_OLD_NAMES.get(name, name).upper()}": dtype.as_datatype_enum
    for name, dtype in BY_NAME.items()
}


def _numbered(prefix: str, runs: dict[int, str]) -> dict[str, int]:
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
    "FullTypeId": _numbered(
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
    "CheckpointFormatVersion": _numbered("", {0: "LEGACY V1 V2"}),
    "TypeSpecClass": _numbered(
        "",
        {
            0: "UNKNOWN SPARSE_TENSOR_SPEC INDEXED_SLICES_SPEC RAGGED_TENSOR_SPEC",
            4: "TENSOR_ARRAY_SPEC DATA_DATASET_SPEC DATA_ITERATOR_SPEC OPTIONAL_SPEC",
            8: "PER_REPLICA_SPEC VARIABLE_SPEC ROW_PARTITION_SPEC",
            12: "REGISTERED_TYPE_SPEC EXTENSION_TYPE_SPEC",
        },
    ),
}
