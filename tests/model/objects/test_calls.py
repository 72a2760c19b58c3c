"""Which trace a call runs, and what it says when none fits."""

import cProfile
import pickle
import shutil
from collections import namedtuple

import pytest

import tfc
from tests.support import np, run_python

ONE = np.ones(1, np.float32)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.array([1], np.int32), "int32"),
        (np.float64(1), "float64"),
        (np.array([1], np.int64), "int32"),
        (np.array([1], np.float16), "float32"),
        (np.array([2**40]), "float32"),
        ([1], "float32"),
        (1.5, "float32"),
        (["a"], "string"),
        (np.array(["a"]), "string"),
    ],
    ids=repr,
)
def test_the_dtype_chooses_the_trace(functions, value, dtype):
    assert [functions.twice(value).dtype for _ in range(2)] == [dtype, dtype]


def test_tensors_of_tfc_choose_by_dtype_too(functions):
    assert functions.twice(tfc.Tensor([1], "float64")).dtype == "float64"
    assert functions.twice(tfc.ops.Identity(tfc.Tensor([1], "int32"))).dtype == "int32"


def test_the_shape_chooses_the_trace(functions):
    shapes = [(), (3,), (2, 2), (3,), ()]
    ranks = [functions.by_shape(np.zeros(shape, np.float32)).item() for shape in shapes]
    assert ranks == [0, 1, 2, 1, 0]


def test_a_trace_for_a_python_value_comes_before_one_that_converts_it(functions):
    values = [2, 3, np.int32(2), tfc.Tensor(2), 2]
    assert [functions.specific(value).item() for value in values] == [2, 4, 3, 3, 2]


def test_a_repeated_call_keeps_its_arguments_apart(functions):
    assert functions.subtract(ONE, ONE).tolist() == [0]
    for _ in range(2):
        assert functions.subtract(3 * ONE, ONE).tolist() == [2]
        assert functions.subtract(b=3 * ONE, a=ONE).tolist() == [-2]
        assert functions.subtract(ONE, b=3 * ONE).tolist() == [-2]


def test_a_repeated_call_is_checked_as_the_first_is(functions):
    functions.subtract(ONE, ONE)
    assert functions.subtract([3], np.ones(1)).tolist() == [2]
    with pytest.raises(ValueError, match=r"(?s)fits no trace.*'b': value has shape \(1, 1\)"):
        functions.subtract(ONE, [ONE])


def test_defaults_fill_in(functions):
    assert functions.options(1).item() == 2
    assert functions.default(2).tolist() == [2, 4]
    assert functions.signed([1]).tolist() == functions.signed([1], k=3).tolist() == [3]
    assert functions.partial(2).item() == 7


def test_extra_arguments_and_keywords(functions):
    assert functions.options(1, 10, 3.0).item() == 15
    assert functions.options(1, zz=10, a=100, scale=3).item() == 3 - 20 - 100


@pytest.mark.parametrize("dtype", [tfc.int64, np.int64, "int64"])
def test_a_dtype_is_an_argument_in_any_spelling(functions, dtype):
    assert functions.cast([1.5], dtype).tolist() == [1]


@pytest.mark.parametrize(
    "step",
    [
        namedtuple("Other", "observation reward")([5], 1),
        {"observation": [5], "reward": 1},
        (1, [5]),
    ],
    ids=["named", "dict", "tuple"],
)
def test_a_named_tuple_needs_no_class_of_the_model(functions, step):
    (reward, _), named, _ = functions.nested({"step": step, "pair": (2, ["a"])}, mode="max")
    assert (reward.item(), named["a"][0].tolist(), named["a"][1].item()) == (3, [5], b"max")


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_named_tuple_among_the_results_pickles(functions, protocol):
    step, *_ = functions.nested({"step": (1, [5]), "pair": (2, ["a"])})
    copy = pickle.loads(pickle.dumps(step, protocol))
    assert (type(copy), copy.reward.item(), copy.observation) == (type(step), 3, None)


def test_a_new_process_opens_a_named_tuple_by_public_names(functions):
    stored = pickle.dumps(functions.nested({"step": (1, [5]), "pair": (2, ["a"])})[0])
    assert b"tfc._" not in stored
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)._replace(reward=1))"
    assert run_python(code, stdin=stored) == b"Step(reward=1, observation=None)\n"


def test_rows_stand_for_ragged_and_sparse_values(functions):
    assert functions.ragged([[1, 2], []], 2).tolist() == [[2, 4], []]
    assert functions.sparse([[1], [2, 3]])[1].tolist() == [[1, 0, 0, 0], [2, 3, 0, 0]]


def test_a_concrete_function_takes_its_parameters_or_the_names_of_its_tensors(functions):
    assert functions.concrete(5, y=2).item() == functions.concrete(right=2, left=5).item() == 3
    assert functions.pruned(2).item() == 6


def test_an_extension_type_travels_as_its_tensors(functions):
    values, mask = functions._masked(([1, 2], [True, False]))
    assert (values.tolist(), mask.tolist()) == ([2, 4], [False, True])


def test_results_belong_to_the_caller(functions):
    given = tfc.Tensor(ONE)
    first, second = functions.echo(given)
    first.numpy()[0] = 5
    assert given.tolist() == second.tolist() == [1]


def test_a_call_that_fits_no_trace_lists_each_with_its_reason(functions):
    with pytest.raises(ValueError, match="fits no trace of by_shape") as caught:
        functions.by_shape(np.zeros((3, 3)))
    lines = str(caught.value).splitlines()[1:]
    assert lines[4] == "  by_shape(x=<float32 (2, 2)>) -> <int32 ()>"
    assert ["(3, 3)" in line for line in lines] == [False, True] * 3


@pytest.mark.parametrize(
    ("call", "kind", "reason"),
    [
        (lambda f: f.subtract(ONE), TypeError, "'b' is missing"),
        (lambda f: f.subtract(ONE, ONE, c=1), TypeError, "no argument 'c'"),
        (lambda f: f.subtract(ONE, ONE, ONE), TypeError, "no argument 2"),
        (lambda f: f.subtract(ONE, ONE, a=ONE), TypeError, "'a' is given twice"),
        (lambda f: f.subtract(ONE, ["a"]), TypeError, r"argument 'b': value\[0\]"),
        (lambda f: f.signed(ONE, k=4), ValueError, "argument 'k' is 4, not 3"),
        (lambda f: f.signed(ONE, k=np.array([3, 3])), ValueError, "not 3"),
        (lambda f: f.specific(2**40), ValueError, "outside the range of int32"),
        (lambda f: f.nested({"step": (1, [1])}), ValueError, r"keys \['step'\], not \['pair'"),
        (lambda f: f.nested({"step": (1,), "pair": (1, ["a"])}), ValueError, "1 items, not 2"),
        (lambda f: f.nested([]), TypeError, "must be a dict, not list"),
        (lambda f: f.sparse(tfc.SparseTensor([], [], [1, 5])), ValueError, r"\(1, 5\)"),
        (lambda f: f.ragged([[[[1.0, 2.0, 3.0]]]]), ValueError, r"shape \(1, None, None, 3\)"),
        (lambda f: f._masked([1]), TypeError, "tuple of the tensors"),
        (lambda f: f.untraced(1), ValueError, "no trace to run"),
    ],
)
def test_a_wrong_call_says_why(functions, call, kind, reason):
    with pytest.raises(kind, match=reason):
        call(functions)


def test_a_function_that_cannot_run_leaves_the_others_working(load):
    model = load("arguments")
    with pytest.raises(tfc.errors.Error, match="EagerPyFunc"):
        model._python(1)
    assert model.twice(1).item() == 2


def test_a_function_with_an_unknown_op_leaves_the_others_working(models, tmp_path):
    folder = shutil.copytree(models("arguments"), tmp_path / "model")
    file = folder / "saved_model.pb"
    file.write_bytes(file.read_bytes().replace(b"Tanh", b"Nope"))
    model = tfc.load(folder)
    with pytest.raises(tfc.errors.NotFoundError, match="Nope"):
        model.compiled([1])
    assert model.twice(1).item() == 2


def reads_all_functions(work):
    """Tell whether `work` reads a graph's functions back from the library, which is slow."""
    (profile := cProfile.Profile()).runcall(work)
    return any(getattr(e.code, "co_name", "") == "function_defs" for e in profile.getstats())


def test_neither_a_first_call_nor_closing_reads_all_the_functions(load):
    model = load("arguments")
    assert reads_all_functions(lambda: model.graph.functions)
    assert not reads_all_functions(lambda: (model.twice(1), model.pruned(2), model.close()))


def test_the_graph_stops_growing_once_several_of_many_functions_are_used(load):
    model = load("many_functions")
    assert [model.scale[n](2).item() for n in range(10)] == list(range(0, 20, 2))
    count = len(model.graph.operations)
    assert [model.scale[n](2).item() for n in range(10, 20)] == list(range(20, 40, 2))
    assert len(model.graph.operations) == count
    with pytest.raises(tfc.errors.Error, match="calls back into Python"):
        model.callback(1)
    model.double(model.weights[3])
    assert model.scale[3](2).item() == 12


def test_a_missing_op_in_one_of_many_functions_blocks_only_that_one(models, tmp_path):
    file = shutil.copytree(models("many_functions"), tmp_path / "model") / "saved_model.pb"
    file.write_bytes(file.read_bytes().replace(b"EagerPyFunc", b"NoSuchOpYet"))
    with tfc.load(file) as model:
        assert [scale(2).item() for scale in model.scale] == list(range(0, 40, 2))
        with pytest.raises(tfc.errors.NotFoundError, match="NoSuchOpYet"):
            model.callback(1)
