"""`Session.save`, for graphs built with tfc."""

import gc
import shutil
import weakref
from types import SimpleNamespace

import pytest

import tfc
from tests.model.official import assert_same, call_signatures
from tests.support import tf


@pytest.fixture
def net():
    """y = x * scale + shift + the price of each word, with each kind of state, all set."""
    graph = tfc.Graph()
    ops = graph.ops
    x = ops.Placeholder(tfc.float32, [None], name="x")
    words = ops.Placeholder(tfc.string, [None], name="words")
    scale = ops.VarHandleOp(tfc.float32, [], name="scale")
    shift = ops.VariableV2([], tfc.float32, name="shift")
    ids = ops.HashTableV2(tfc.string, tfc.int64, name="ids")
    prices = ops.MutableHashTableV2(tfc.int64, tfc.float32, name="prices")
    found = ops.LookupTableFindV2(ids, words, tfc.Tensor(-1, tfc.int64))
    y = x * ops.ReadVariableOp(scale, tfc.float32) + shift
    y = ops.Identity(y + ops.LookupTableFindV2(prices, found, 0.0), name="y")
    keys = tfc.Tensor([7], tfc.int64)
    with tfc.Session(graph) as session:
        session.run([ops.AssignVariableOp(scale, 2.0), ops.Assign(shift, 0.5)])
        session.run(ops.LookupTableImportV2(ids, ["fig"], keys))
        session.run(ops.LookupTableInsertV2(prices, keys, [100.0]))
        signatures = {"serving_default": ({"x": x, "words": words}, {"y": y})}
        yield SimpleNamespace(session=session, ops=ops, scale=scale, signatures=signatures)


INPUTS = {"x": [1.0, 2.0], "words": ["fig", "plum"]}


def test_tfc_and_both_of_tensorflows_loaders_give_the_same(net, oracle, tmp_path):
    def run_in_session(folder, inputs):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.compat.v1.saved_model.load(session, ["serve"], str(folder))
            return {"y": session.run("y:0", {f"{key}:0": inputs[key] for key in inputs})}

    net.session.save(tmp_path, signatures=net.signatures)
    results = tfc.load(tmp_path)(INPUTS)
    assert results["y"].tolist() == [102.5, 4.5]
    assert_same(results, oracle(call_signatures, tmp_path, None, [("serving_default", INPUTS)])[0])
    assert_same(results, oracle(run_in_session, tmp_path, INPUTS))


def test_two_loads_in_tensorflow_have_their_own_resource_variables(net, oracle, tmp_path):
    def load_both(folder):
        models = [tf.saved_model.load(str(folder / name)) for name in "ab"]
        return [model.signatures["read"]()["scale"].numpy() for model in models]

    signatures = {"read": ({}, {"scale": net.ops.ReadVariableOp(net.scale, tfc.float32)})}
    net.session.save(tmp_path / "a", signatures)
    net.session.run(net.ops.AssignVariableOp(net.scale, 3.0))
    net.session.save(tmp_path / "b", signatures)
    assert oracle(load_both, tmp_path) == [2, 3]


def test_saving_again_adds_no_nodes(net, tmp_path):
    net.session.save(tmp_path, net.signatures)
    count = len(net.session.graph.operations)
    with pytest.raises(FileExistsError):
        net.session.save(tmp_path, net.signatures)
    net.session.save(tmp_path, net.signatures, overwrite=True)
    assert len(net.session.graph.operations) == count


def test_a_saved_graph_is_freed(tmp_path):
    graph = tfc.Graph()
    with tfc.Session(graph) as session:
        session.run(graph.ops.AssignVariableOp(graph.ops.VarHandleOp(tfc.float32, []), 1.0))
        session.save(tmp_path, {})
    reference = weakref.ref(graph)
    del graph, session
    gc.collect()
    assert reference() is None


def test_a_variable_with_no_value_matters_only_if_a_signature_needs_it(net, tmp_path):
    unset = net.ops.ReadVariableOp(net.ops.VarHandleOp(tfc.float32, [], name="unset"), tfc.float32)
    with pytest.raises(tfc.errors.FailedPreconditionError, match="'unset'"):
        net.session.save(tmp_path / "m", {"read": ([], unset)})
    assert list(tmp_path.iterdir()) == []
    net.session.save(tmp_path / "m", net.signatures)
    assert list(tfc.Checkpoint(tmp_path / "m")) == [
        *("ids-keys", "ids-values", "prices-keys", "prices-values", "scale", "shift")
    ]


def test_a_graph_without_state_under_other_tags(tmp_path):
    graph = tfc.Graph()
    x = graph.ops.Placeholder(tfc.int32, name="x")
    graph.ops.Neg(x, name="y")
    tfc.Session(graph).save(tmp_path, {"negate": (["x"], ["y"])}, tags=["serve", "gpu"])
    model = tfc.load(tmp_path, ["gpu", "serve"])
    assert model.signatures["negate"](x=3)["y"].item() == -3


def test_a_ragged_value_is_given_by_its_spec(tmp_path):
    graph = tfc.Graph()
    values = graph.ops.Placeholder(tfc.float32, [None], name="values")
    graph.ops.Placeholder(tfc.int32, [None], name="splits")
    graph.ops.Neg(values, name="negated")
    rows, negated = (
        tfc.TensorSpec(tfc.float32, (None, None), "ragged", (name, "splits"))
        for name in ("values", "negated")
    )
    tfc.Session(graph).save(tmp_path, {"serving_default": ({"x": rows}, {"y": negated})})
    assert tfc.load(tmp_path)(x=[[1, 2], [3]])["y"].tolist() == [[-1, -2], [-3]]


@pytest.mark.parametrize(
    ("signatures", "error", "message"),
    [
        ((["x"], ["y"]), TypeError, "a mapping by name"),
        ({"s": {"x": "x", "y": "y"}}, TypeError, "a pair"),
        ({1: ([], [])}, TypeError, "is a str"),
        ({"__saved_model_init_op": ([], ["y"])}, ValueError, "cannot be called"),
        ({"s": (["x"], ["z"])}, ValueError, "no operation 'z'"),
        ({"s": (["x"], ["y"])}, ValueError, "also depend on 'words'"),
    ],
)
def test_bad_signatures_write_nothing(signatures, error, message, net, tmp_path):
    with pytest.raises(error, match=message):
        net.session.save(tmp_path / "m", signatures)
    assert list(tmp_path.iterdir()) == []


def test_a_closed_session_is_refused(net, tmp_path):
    net.session.close()
    with pytest.raises(ValueError, match="closed"):
        net.session.save(tmp_path, net.signatures)


@pytest.mark.parametrize("kind", ["HashTable", "MutableHashTable"])
@pytest.mark.parametrize("form", ["oldest", "made in a function"])
def test_tables_in_their_rarer_forms_keep_their_contents(kind, form, tmp_path):
    graph, version = tfc.Graph(), "" if form == "oldest" else "V2"
    home = graph if form == "oldest" else tfc.Graph()
    table = getattr(home.ops, kind + version)(tfc.string, tfc.int32, shared_name="table")
    if home is not graph:
        maker = home.to_function("maker", [], [table])
        (table,) = graph.ops.StatefulPartitionedCall([], [tfc.resource], maker)
    words = graph.ops.Placeholder(tfc.string, [None])
    ids = getattr(graph.ops, f"LookupTableFind{version}")(table, words, -1)
    with tfc.Session(graph) as session:
        session.run(getattr(graph.ops, f"LookupTableImport{version}")(table, ["a"], [7]))
        session.save(tmp_path, {"serving_default": ({"words": words}, {"ids": ids})})
    with tfc.load(tmp_path) as model:
        assert model(["a", "b"])["ids"].tolist() == [7, -1]


def test_an_asset_that_a_signature_reads_is_copied(models, oracle, tmp_path):
    def resaved(source, folder):
        with tfc.load(source) as model:
            signature = model.default_signature
            model.session.save(folder, {"serving_default": (signature.inputs, signature.outputs)})
            results = model(x=[1.0])
        shutil.rmtree(source)
        return results

    first = shutil.copytree(models("asset_reader"), tmp_path / "first")
    results = resaved(first, tmp_path / "second")
    assert b"banana" in results["text"].item()
    last = tmp_path / "third"
    assert resaved(tmp_path / "second", last)["text"] == results["text"]
    assert tfc.load(last)(x=[1.0])["text"] == results["text"]
    assert_same(
        results, oracle(call_signatures, last, None, [("serving_default", {"x": [1.0]})])[0]
    )


def test_an_asset_that_only_filled_a_table_is_left_out(models, tmp_path):
    model = tfc.load(models("table_tf2"))
    signature = model.default_signature
    model.session.save(tmp_path, {"serving_default": (signature.inputs, signature.outputs)})
    assert not (tmp_path / "assets").exists()
    assert tfc.load(tmp_path)(["cherry"])["ids"].tolist() == [2]


def test_a_filled_queue_that_a_signature_needs_is_not_saved_empty(tmp_path):
    graph = tfc.Graph()
    queue = graph.ops.FIFOQueueV2([tfc.float32], name="queue")
    (item,) = graph.ops.QueueDequeueV2(queue, [tfc.float32])
    doubled, session = item * 2.0, tfc.Session(graph)
    session.run(graph.ops.QueueEnqueueV2(queue, [1.0]))
    with pytest.raises(tfc.errors.FailedPreconditionError, match="state of 'queue'"):
        session.save(tmp_path / "saved", {"next": ({}, {"y": doubled})})
    session.save(tmp_path / "saved", {"next": ({"x": item}, {"y": doubled})})
    assert tfc.load(tmp_path / "saved")(x=2)["y"].item() == 4
