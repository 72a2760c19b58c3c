"""What must hold for any bytes. The first byte chooses the target."""

import contextlib
import functools
import io
import pickle
import warnings

import numpy as np

import tfc
from tests.fuzz import values
from tests.fuzz.values import ARRAY_DTYPES, DTYPES, Choices
from tests.runtime.tensor import model
from tests.runtime.tensor.dtypes import QUANTIZED, aligned, assert_holds, numpy_dtype, sample

REFUSALS = (TypeError, ValueError, OverflowError)
FED_DTYPES = ["float32", "float16", "int32", "int64", "uint8", "bool", "complex64", "string"]


def check_against_model(encode, value, dtype):
    try:
        dtype, shape, expected = model.encode(value, dtype)
        if dtype not in DTYPES:
            raise TypeError
    except REFUSALS:
        with contextlib.suppress(*REFUSALS):
            raise AssertionError(f"{value!r} was taken as {encode(value)!r}") from None
        return
    tensor = encode(value)
    assert (tensor.dtype.name, tensor.shape) == (dtype, shape), (value, tensor)
    assert all(map(model.same, tensor.reshape(-1).tolist(), expected)), (value, tensor, expected)


def honest_values(choose):
    dtype = choose.of([None, choose.of(DTYPES)])
    check_against_model(lambda value: tfc.Tensor(value, dtype), values.honest(choose), dtype)


def hostile_values(choose):
    dtype = choose.of([None, choose.of(DTYPES)])
    value = values.Saboteur(choose).value()
    try:
        tensor = tfc.Tensor(value, dtype)
    except (*REFUSALS, ZeroDivisionError, MemoryError, RuntimeError):
        return
    if not tensor.closed:
        assert_holds(tensor.copy(), tensor.numpy())


def view_of(choose, tensor, array):
    """Take the same view of a tensor and of the array that mirrors it."""
    match choose.below(4):
        case 0 if array.ndim and len(array):
            index = choose.below(2 * len(array)) - len(array)
            return tensor[index], array[index, ...]
        case 1 if array.ndim:
            part = slice(choose.below(12) - 6, choose.below(12) - 6)
            return tensor[part], array[part]
        case 2 if tensor.dtype not in ("bool", "string"):
            dtype = choose.of([name for name in ARRAY_DTYPES if name != "bool"])
            if array.nbytes % numpy_dtype(dtype).itemsize == 0:
                return tensor.bitcast(dtype, -1), array.ravel().view(numpy_dtype(dtype))
    shape = (-1, choose.of([size for size in (1, 2, 3) if array.size % size == 0]))
    return tensor.reshape(shape), array.reshape(shape)


def some_view(choose, dtype):
    array = sample(dtype, values.shape(choose))
    is_lent = dtype not in (*QUANTIZED, "string") and choose.below(2)
    tensor = tfc.Tensor.wrap(aligned(array)) if is_lent else tfc.Tensor(array, dtype)
    for _ in range(choose.below(5)):
        with tensor:
            tensor, array = view_of(choose, tensor, array)
    return tensor, array


def views(choose):
    tensor, array = some_view(choose, choose.of(DTYPES))
    assert repr(tensor.tolist()) == repr(array.tolist())
    assert tensor.dtype.name in repr(tensor)
    tensor.summarize(choose.below(5) - 1, choose.of(["v1", "v2"]))
    copies = [tensor, tensor.copy(), pickle.loads(pickle.dumps(tensor, 5))]
    copies.append(tfc.Tensor.from_proto(tensor.to_proto("content")))
    if tensor.dtype != "string":
        tensor.write_to(file := io.BytesIO())
        file.seek(0)
        copies.append(tfc.Tensor.read_from(file, tensor.dtype, tensor.shape))
    for copy in copies:
        assert_holds(copy, array, tensor.dtype.name)


def protos(choose):
    dtype = choose.of(DTYPES)
    tensor = tfc.Tensor(sample(dtype, values.shape(choose)), dtype)
    data = bytearray(tensor.to_proto(choose.of(["content", "fields"])))
    for _ in range(choose.below(4)):
        start = choose.below(len(data) + 1)
        data[start : start + choose.below(3)] = choose.bytes(choose.below(3))
    try:
        tensor = tfc.Tensor.from_proto(choose.of([data, choose.rest()]))
    except (TypeError, ValueError, MemoryError):
        return
    if tensor.size < 1000:
        assert tfc.Tensor.from_proto(tensor.to_proto()).to_proto() == tensor.to_proto()


@functools.cache
def identity(dtype):
    graph = tfc.Graph()
    graph.ops.Identity(graph.ops.Placeholder(dtype=dtype, name="x"), name="y")
    return tfc.Session(graph, config=tfc.Config(inline=True)).bind(["x:0"], ["y:0"])


def feeds(choose):
    dtype = choose.of(FED_DTYPES)
    if choose.below(2):
        check_against_model(lambda value: identity(dtype)(value)[0], values.honest(choose), dtype)
        return
    tensor, array = some_view(choose, dtype)
    if tensor.dtype == dtype:
        (result,) = identity(dtype)(tensor)
        assert not result.shares_memory(tensor)
        tensor.close()
        assert_holds(result, array)


TARGETS = [honest_values, hostile_values, honest_values, views, protos, feeds]


def check(data):
    choose = Choices(data)
    # Random bytes hold signalling NaNs, and hostile methods return deprecated types.
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        choose.of(TARGETS)(choose)
