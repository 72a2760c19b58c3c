"""TensorFlow's element types."""

import enum
import functools
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike as NumpyDTypeLike

REFERENCE_OFFSET = 100
"""What TensorFlow adds to a dtype's code for the output of a TF1 variable."""


class Kind(enum.IntEnum):
    """As in ``native.h``. A number converts to its own kind and to the later ones."""

    BOOL = 0
    INTEGER = 1
    REAL = 2
    COMPLEX = 3
    STRING = 4
    OPAQUE = 5


class DType:
    """An element type, such as ``tfc.float32``. It equals its name and its NumPy dtype."""

    __module__ = "tfc"

    def __init__(self, name: str, code: int, kind: Kind, storage: str | None = None) -> None:
        self._name = name
        self._code = code
        self._kind = kind
        self._storage = storage or name

    @property
    def name(self) -> str:
        """TensorFlow's name for the type."""
        return self._name

    @property
    def as_datatype_enum(self) -> int:
        """The type's number in TensorFlow's protocol buffers."""
        return self._code

    @property
    def as_numpy_dtype(self) -> np.dtype[Any]:
        """The dtype of ``Tensor.numpy()``: object for strings, plain integers if quantized."""
        if self._kind is Kind.OPAQUE:
            raise TypeError(f"{self} tensors are opaque, and have no NumPy dtype")
        return _numpy_dtype(self._storage)

    def __eq__(self, other: Any) -> bool:
        try:
            return self is as_dtype(other)
        except TypeError:
            return NotImplemented

    __hash__ = object.__hash__

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"tfc.{self._name}"

    def __reduce__(self) -> str:
        return self._name


DTypeLike: TypeAlias = DType | NumpyDTypeLike


@functools.cache
def _numpy_dtype(name: str) -> np.dtype[Any]:
    if name in np.sctypeDict:
        return np.dtype(name)
    import ml_dtypes

    scalar_type: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar_type)


float32 = DType("float32", 1, Kind.REAL)
float64 = DType("float64", 2, Kind.REAL)
int32 = DType("int32", 3, Kind.INTEGER)
uint8 = DType("uint8", 4, Kind.INTEGER)
int16 = DType("int16", 5, Kind.INTEGER)
int8 = DType("int8", 6, Kind.INTEGER)
string = DType("string", 7, Kind.STRING, "object")
complex64 = DType("complex64", 8, Kind.COMPLEX)
int64 = DType("int64", 9, Kind.INTEGER)
bool_ = DType("bool", 10, Kind.BOOL)
qint8 = DType("qint8", 11, Kind.INTEGER, "int8")
quint8 = DType("quint8", 12, Kind.INTEGER, "uint8")
qint32 = DType("qint32", 13, Kind.INTEGER, "int32")
bfloat16 = DType("bfloat16", 14, Kind.REAL)
qint16 = DType("qint16", 15, Kind.INTEGER, "int16")
quint16 = DType("quint16", 16, Kind.INTEGER, "uint16")
uint16 = DType("uint16", 17, Kind.INTEGER)
complex128 = DType("complex128", 18, Kind.COMPLEX)
float16 = DType("float16", 19, Kind.REAL)
resource = DType("resource", 20, Kind.OPAQUE)
variant = DType("variant", 21, Kind.OPAQUE)
uint32 = DType("uint32", 22, Kind.INTEGER)
uint64 = DType("uint64", 23, Kind.INTEGER)
float8_e5m2 = DType("float8_e5m2", 24, Kind.REAL)
float8_e4m3fn = DType("float8_e4m3fn", 25, Kind.REAL)
float8_e4m3fnuz = DType("float8_e4m3fnuz", 26, Kind.REAL)
float8_e4m3b11fnuz = DType("float8_e4m3b11fnuz", 27, Kind.REAL)
float8_e5m2fnuz = DType("float8_e5m2fnuz", 28, Kind.REAL)
int4 = DType("int4", 29, Kind.INTEGER)
uint4 = DType("uint4", 30, Kind.INTEGER)
int2 = DType("int2", 31, Kind.INTEGER)
uint2 = DType("uint2", 32, Kind.INTEGER)
float4_e2m1fn = DType("float4_e2m1fn", 33, Kind.REAL)

BY_NAME = {value.name: value for value in list(globals().values()) if isinstance(value, DType)}
BY_CODE = {dtype.as_datatype_enum: dtype for dtype in BY_NAME.values()}
_SPELLINGS = {**BY_NAME, "half": float16, "double": float64}


def kind_of(dtype: DType) -> Kind:
    return dtype._kind


def dtype_of_code(code: int) -> DType:
    """Return the dtype numbered `code`, or the one that it refers to."""
    if dtype := BY_CODE.get(code - REFERENCE_OFFSET if code > REFERENCE_OFFSET else code):
        return dtype
    raise TypeError(f"tfc does not know the dtype with code {code}")


def dtype_of_array(numpy_dtype: np.dtype[Any]) -> DType | None:
    """Return the dtype that holds such elements, in either byte order, if there is one."""
    return string if numpy_dtype.kind in "OSTU" else BY_NAME.get(numpy_dtype.name)


def as_dtype(value: DTypeLike) -> DType:
    """Return the dtype for a tfc, TensorFlow or NumPy dtype, or for TensorFlow's name of one."""
    if isinstance(value, DType):
        return value
    if isinstance(value, str):
        # NumPy's spellings are not taken: its "float" is another type than TensorFlow's.
        if value in _SPELLINGS:
            return _SPELLINGS[value]
        raise TypeError(f"{value!r} is not a dtype; the names are {', '.join(sorted(BY_NAME))}")
    if isinstance(code := getattr(value, "as_datatype_enum", None), int):
        return dtype_of_code(code)
    if isinstance(value, np.dtype | type):
        numpy_dtype = np.dtype(value)
        # NumPy takes any class at all to mean its object dtype.
        is_other_class = numpy_dtype.kind == "O" and value not in (object, np.object_)
        if not is_other_class and (dtype := dtype_of_array(numpy_dtype)):
            return dtype
        raise TypeError(f"TensorFlow has no dtype for {value!r}")
    raise TypeError(f"a dtype is a tfc or NumPy dtype or a name, not {type(value).__name__}")
