"""Resources and variants, which only ops can look into."""

import pickle

import pytest

import tfc
from tests.runtime.ops.helpers import evaluate, function
from tfc import EagerTensor, ops


def variable(value):
    handle = ops.VarHandleOp("float32", None)
    ops.AssignVariableOp(handle, value)
    return handle


def read(handle):
    return ops.ReadVariableOp(handle, "float32")


def stack(items):
    return ops.TensorListStack(items, -1, "float32").tolist()


def round_trip(value):
    return ops.ParseTensor(ops.SerializeTensor(value).item(), value.dtype)


def test_a_variable_keeps_its_value_apart_from_what_was_read():
    handle = variable([1.0, 2.0])
    earlier = read(handle)
    read(handle).numpy()[:] = 0
    ops.AssignAddVariableOp(handle, [10.0, 10.0])
    assert (earlier.tolist(), read(handle).tolist()) == ([1, 2], [11, 12])


def test_an_unnamed_variable_goes_with_its_last_handle():
    handle = variable(1.0)
    reference = round_trip(handle)
    assert ops.VarIsInitializedOp(reference)
    del handle
    assert not ops.VarIsInitializedOp(reference)


def test_a_hash_table():
    table = ops.MutableHashTableV2("string", "int32", shared_name="ages")
    ops.LookupTableInsertV2(table, ["ann", "b" * 50], [31, 4])
    assert ops.LookupTableFindV2(round_trip(table), ["b" * 50, "cy"], -1).tolist() == [4, -1]
    assert sorted(ops.LookupTableExportV2(table, "string", "int32").values.tolist()) == [4, 31]


def test_a_tensor_list():
    one = ops.TensorListPushBack(ops.EmptyTensorList([], -1, "float32"), 42.0)
    two = ops.TensorListPushBack(one, 7.0)
    assert (stack(one), stack(two)) == ([42], [42, 7])


def test_a_dataset_maps_a_function():
    layout = {"output_types": ["int64"], "output_shapes": [[]]}
    square = function(lambda _, x: x * x, "int64")
    squares = ops.MapDataset(ops.RangeDataset(2, 4, 1, **layout), [], square, **layout)
    iterator = ops.AnonymousIteratorV2(**layout).handle
    ops.MakeIterator(squares, iterator)
    assert [ops.IteratorGetNext(iterator, **layout)[0].item() for _ in range(2)] == [4, 9]
    with pytest.raises(tfc.errors.OutOfRangeError):
        ops.IteratorGetNext(iterator, **layout)


@pytest.mark.parametrize(
    "pass_on",
    [
        round_trip,
        ops.Identity,
        EagerTensor,
        EagerTensor.tensor,
        lambda value: value.to("CPU:0"),
        lambda value: ops.Reshape(ops.Reshape(value, [1]), []),
    ],
)
def test_copies_hold_the_same(pass_on):
    handle, items = variable(42.0), ops.TensorListFromTensor([42.0], [])
    assert (pass_on(handle).dtype, pass_on(items).dtype) == (tfc.resource, tfc.variant)
    assert (read(pass_on(handle)).item(), stack(pass_on(items))) == (42, [42])
    assert ops.SerializeTensor(pass_on(items)).item() == ops.SerializeTensor(items).item()


def test_a_variant_passes_through_a_session():
    add = tfc.Graph().ops
    items = add.Placeholder("variant")
    longer = add.TensorListPushBack(items, 2.0)
    assert stack(evaluate(longer, {items: ops.TensorListFromTensor([1.0], [])})) == [1, 2]


@pytest.mark.parametrize(
    "use", [EagerTensor.numpy, EagerTensor.tolist, pickle.dumps, tfc.Graph().ops.Identity]
)
def test_their_contents_cannot_be_taken_out(use):
    for value in variable(1.0), ops.TensorListFromTensor([1.0], []):
        assert repr(value) == f"<tfc.EagerTensor {value.dtype} ()>"
        with pytest.raises(TypeError, match="opaque"):
            use(value)
