"""Lending a caller's memory to TensorFlow."""

import contextlib
import functools
import gc
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfc._capi import native
from tfc._formats import dtypes
from tfc._runtime.tensor.raw import check_bools


def borrow(source: Any) -> Any:
    """Return a Tensor over the memory of `source`."""
    array = _as_array(source)
    is_tensor = isinstance(source, native.TensorBase)  # Whose array hides a quantized dtype.
    dtype = source.dtype if is_tensor else dtypes.dtype_of_array(array.dtype)
    if dtype is None or dtype is dtypes.string:
        raise _refusal(f"its dtype, {array.dtype}, is not one of TensorFlow's numeric types")
    if hasattr(array, "mask") and isinstance(array, np.ma.MaskedArray):  # np.ma is an import.
        raise _refusal("it is a masked array")
    if not array.dtype.isnative:
        raise _refusal("its byte order is not the machine's")
    if not array.flags.c_contiguous:
        raise _refusal("it is not C-contiguous")
    if not array.flags.writeable:
        raise _refusal("it is read-only, and some kernels write to their input")
    tensor = native.borrow(array, dtype, _pin(array))
    if tensor is None:
        raise _refusal(f"its data is not aligned to {native.ALIGNMENT} bytes")
    check_bools(tensor)
    _settle_at_each_collection()
    return tensor


def _as_array(source: Any) -> NDArray[Any]:
    if isinstance(source, np.ndarray):
        return source
    if isinstance(source, native.TensorBase):
        return source.numpy()
    if hasattr(type(source), "is_neg") and source.is_neg():  # DLPack would drop the sign.
        raise _refusal("PyTorch has yet to negate its memory; call resolve_neg()")
    try:
        if hasattr(source, "__dlpack__"):
            return np.from_dlpack(source)
        return np.asarray(memoryview(source))
    except (BufferError, RuntimeError) as error:
        raise _refusal(f"NumPy cannot view it ({error})") from error
    except TypeError:
        raise _refusal(f"its type, {type(source).__name__}, has no buffer of numbers") from None


def _refusal(reason: str) -> Exception:
    return ValueError(f"cannot borrow the array: {reason}. tfc.Tensor(array) copies it instead")


def _pin(array: NDArray[Any]) -> list[object]:
    """Hold the array, and stop the mmap or bytearray beneath it from closing or moving."""
    held: list[object] = [array]
    base: Any = array
    while isinstance(base, np.ndarray):
        base = base.base
    with contextlib.suppress(TypeError):
        held.append(memoryview(base))
    return held


@functools.cache
def _settle_at_each_collection() -> None:
    # A loan that ends on one of TensorFlow's threads waits for some Python thread to notice.
    gc.callbacks.append(native.settle_loans)
