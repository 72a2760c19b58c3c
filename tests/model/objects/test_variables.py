"""`named_variables` and `Variable`."""

import pytest

import tfc
from tests.support import np


def test_an_assignment_reaches_functions_and_signatures(load):
    model = load("tagger")
    model.layers[0].bias.assign([10, 20])
    assert model.root([[1, 1]]).tolist() == model([[1, 1]])["y"].tolist() == [[11, 22]]


def test_a_function_changes_what_variables_and_signatures_see(load):
    model = load("state")
    assert model.increase(5) is None
    assert model.increase_and_echo(2).item() == 2
    assert model.count.numpy() == model()["count"].item() == 6


def test_a_variable_shares_no_memory_with_the_caller(load):
    bias = load("tagger").layers[0].bias
    given = tfc.Tensor([1.0, 2.0])
    bias.assign(given)
    given.numpy()[:] = bias.numpy()[:] = np.asarray(bias)[:] = 0
    assert bias.numpy().tolist() == [1, 2]


@pytest.mark.parametrize(
    ("value", "kind"), [([1, 2], ValueError), (1.5, TypeError), (2**40, OverflowError)]
)
def test_a_wrong_value_changes_nothing(load, value, kind):
    count = load("state").count
    with pytest.raises(kind):
        count.assign(value)
    assert count.numpy() == 0


def test_an_unknown_size_may_change(load):
    growing = load("state").growing
    assert (growing.shape, growing.assign([1, 2, 3]).numpy().tolist()) == ((None,), [1, 2, 3])


def test_a_name_that_repeats_gives_way_to_the_path(load):
    model = load("state")
    named = model.named_variables()
    assert all(variable.name == name for name, variable in named.items())
    assert named["count"] is model.count
    assert [named[f"same_names/{place}"].numpy() for place in (0, 2)] == [1, 2]


def test_a_variable_is_an_argument(load):
    model = load("state")
    other = model.pair[0]
    assert [model._double(other).item(), model._double(model.count).item()] == [20, 0]
    assert other.numpy() == 20
    assert model.increase_and_echo(model.root.path).item() == 5
    with pytest.raises(TypeError, match="must be a <variable int32"):
        model._double(3)
    with pytest.raises(ValueError, match="another"):
        model._double(load("state").count)


@pytest.mark.parametrize("name", ["half_plus_two_tf1", "half_plus_two_tf2"])
def test_variables_of_older_exports(public_models, name):
    with tfc.load(public_models / name / "model") as model:
        named = model.named_variables()
        assert (named["a"].numpy().item(), named["b"].numpy().item()) == (0.5, 2)
        assert named["a"].trainable
        named["a"].assign(np.full(named["a"].shape, 3))
        x = np.ones([1] * len(model.default_signature.inputs["x"].shape))
        assert model(x=x)["y"].item() == 5


@pytest.mark.parametrize("name", ["three_weights_tf1", "three_weights_ref"])
def test_both_kinds_of_tf1_variable(load, name):
    model = load(name)
    ((key, weights),) = model.named_variables().items()
    before = weights.numpy()
    assert (key, weights.dtype, weights.shape) == ("weights", "float32", (3,))
    weights.assign([1, 2, 3])
    assert (before.tolist(), model([1])["y"].tolist()) == ([1, 1, 1], [6])


@pytest.mark.parametrize("op", ["VariableV2", "VarHandleOp"])
def test_a_variable_with_no_value_leaves_the_others_working(op, tmp_path):
    graph = tfc.Graph()
    for name in "ab":
        getattr(graph.ops, op)(dtype="int32", shape=[1], name=name)
    (tmp_path / "graph.pb").write_bytes(graph.to_graph_def())
    a, b = tfc.load(tmp_path / "graph.pb").named_variables().values()
    assert a.assign([3]).numpy().tolist() == [3]
    with pytest.raises(tfc.errors.FailedPreconditionError):
        b.numpy()


def test_the_root_of_a_tf1_model_has_its_signatures_and_variables(load):
    model = load("affine")
    assert model.root.variables == [*model.named_variables().values()] != []
    assert model.root.signatures is model.signatures


@pytest.mark.parametrize("name", ["keras3_saved_wrongly", "without_saver"])
def test_signatures_read_the_variables_that_objects_write(load, name):
    model = load(name)
    x = 1 if name == "without_saver" else [[1, 2, 3, 4]]
    (before,) = model(x).values()
    for variable in model.named_variables().values():
        variable.assign(np.zeros_like(variable))
    (after,) = model(x).values()
    assert after.tolist() == (0 if name == "without_saver" else [pytest.approx([1 / 3] * 3)])
    assert before.tolist() != after.tolist()


def test_signatures_read_the_anonymous_tables_that_functions_write(load):
    model = load("anonymous_tables")
    model.insert(["fig"])
    assert model(["fig", "banana"])["mutable"].tolist() == [3, 6]
    assert load("anonymous_tables")(["fig"])["mutable"].tolist() == [-1]


@pytest.mark.parametrize("name", ["same", "concrete"])
def test_a_trace_of_one_variable_in_two_places_refuses_two(load, name):
    model = load("two_variables")
    function = getattr(model, name)
    assert [function(v, v, 100).item() for v in (model.a, model.b)] == [1003, 1030]
    with pytest.raises(ValueError, match="'q' must be the variable 'a' again"):
        function(model.a, model.b, 100)


@pytest.mark.parametrize("name", ["different", "either"])
def test_each_variable_reaches_its_own_place(load, name):
    model = load("two_variables")
    pairs = [(p, q) for p in (model.a, model.b) for q in (model.a, model.b)]
    assert [getattr(model, name)(p, q, 0).item() for p, q in pairs] == [3, 21, 12, 30]


def test_a_function_that_writes_takes_one_variable_twice_only_if_traced_so(load):
    model = load("two_variables")
    with pytest.raises(ValueError, match="cannot take one variable twice"):
        model.increase_first(model.a, model.a)
    assert model.increase_either(model.a, model.a).item() == 2
    assert model.increase_either(model.a, model.b).item() == 10


@pytest.mark.parametrize("dtype", ["int32", "string"])
def test_each_of_many_variables_is_reached_without_passing_the_others(dtype, tmp_path):
    graph = tfc.Graph()
    for _ in range(100):
        graph.ops.VarHandleOp(dtype, [1])
    (tmp_path / "graph.pb").write_bytes(graph.to_graph_def())
    with tfc.load(tmp_path / "graph.pb") as model:
        unset, *variables = model.named_variables().values()
        values = [[n if dtype == "int32" else b"x" * n] for n in range(99)]
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        assert [variable.numpy().tolist() for variable in variables] == values
        assert "Switch" not in {operation.type for operation in model.graph.operations}
        with pytest.raises(tfc.errors.FailedPreconditionError):
            unset.numpy()
    with pytest.raises(ValueError, match="closed"):
        variables[0].numpy()
