"""The bytes of a numeric tensor: viewing them, moving them to and from files, and lending them."""

import contextlib
import errno
import functools
import gc
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfc._capi import native
from tfc._capi.native import TensorBase
from tfc._formats import dtypes
from tfc._formats.dtypes import DType


def flat_view(tensor: TensorBase) -> NDArray[Any]:
    """Return the elements in one axis, which NumPy can hold whatever the tensor's rank."""
    return native.view(tensor, tensor.dtype, (tensor.size,), 0).numpy()


def refuse_strings(dtype: DType) -> None:
    if dtype is dtypes.string:
        raise TypeError("a string tensor has no raw form; use to_proto and from_proto")


def bytes_view(tensor: TensorBase) -> memoryview:
    refuse_strings(tensor.dtype)
    return flat_view(tensor).view(np.uint8).data


def _check_bools(tensor: TensorBase) -> None:
    """Refuse the bytes that TensorFlow's kernels would give wrong results for."""
    if tensor.dtype is dtypes.bool_ and tensor.size:
        stored = np.asarray(bytes_view(tensor))
        if stored.max() > 1:
            index = stored.argmax()
            raise ValueError(f"a bool is the byte 0 or 1, but element {index} is {stored[index]}")


def fill(tensor: TensorBase, data: Any) -> None:
    """Copy in the bytes of `data`, which must be as many as the tensor has."""
    target, source = bytes_view(tensor), np.frombuffer(data, np.uint8).data
    if len(source) != len(target):
        raise ValueError(
            f"{tensor.dtype} of shape {tensor.shape} takes {len(target)} bytes, not {len(source)}"
        )
    target[:] = source
    _check_bools(tensor)


def _method(file: object, *names: str) -> Any:
    for name in names:
        if hasattr(file, name) and not isinstance(file, io.TextIOBase):
            return getattr(file, name)
    raise TypeError(
        f"expected a file opened in binary mode or a socket, with {' or '.join(names)}, "
        f"not {type(file).__name__}"
    )


def write(tensor: TensorBase, file: object) -> int:
    """Write all the bytes to a file or a socket, and return their count."""
    data, send = bytes_view(tensor), _method(file, "write", "send")
    done = 0
    while done < len(data):
        count = send(data[done:])
        if count is None and not isinstance(file, io.RawIOBase):
            break  # Only a raw file means by None that it took nothing.
        if not count:
            raise BlockingIOError(errno.EAGAIN, f"the file took {done} of {len(data)} bytes", done)
        done += _checked_count(count, len(data) - done)
    return len(data)


def read(tensor: TensorBase, file: object) -> None:
    """Fill `tensor` from a file or a socket, and read no further."""
    data, receive = bytes_view(tensor), _method(file, "readinto", "recv_into")
    done = 0
    while done < len(data):
        count = receive(data[done:])
        if count is None:
            raise BlockingIOError(errno.EAGAIN, f"the file had {done} of {len(data)} bytes ready")
        if count == 0:
            raise EOFError(
                f"{tensor.dtype} of shape {tensor.shape} takes {len(data)} bytes, "
                f"but the file ended after {done}"
            )
        done += _checked_count(count, len(data) - done)
    _check_bools(tensor)


def _checked_count(count: int, limit: int) -> int:
    if not 0 < count <= limit:
        raise OSError(f"the file claims to have moved {count} of {limit} bytes")
    return count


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
    _check_bools(tensor)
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
