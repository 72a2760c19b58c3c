"""Calls that must leave nothing behind: for each public class, some that work and some that fail.

A function takes the paths of `MODELS`, and returns its calls by name.
"""

import io
import pickle

import numpy as np
import pytest

import tfc
from tests.optimize.bodies import body_of
from tests.optimize.routes import forced, optimized, plan_of
from tfc import errors

MODELS = ("affine", "frozen", "strings", "sparse_tf1", "ragged_tf1", "unknown_op")
MODELS += ("tagger", "arguments", "dense", "convnet")
STRINGS = [b"x" * length for length in (0, 22, 23, 1000)]
CASES = {}


def case(*classes):
    def register(function):
        CASES[function.__name__] = function
        function.classes = classes
        return function

    return register


def failing(error, function, *args, **keywords):
    def call():
        with pytest.raises(error):
            function(*args, **keywords)

    return call


def small_graph():
    """x [None] -> y = x * x, and checked, which fails on NaN; text -> same."""
    graph = tfc.Graph()
    x = graph.ops.Placeholder(dtype=tfc.float32, shape=[None], name="x")
    graph.ops.Mul(x, x, name="y")
    graph.ops.CheckNumerics(x, message="bad", name="checked")
    graph.ops.Identity(graph.ops.Placeholder(dtype=tfc.string, name="text"), name="same")
    return graph


@case(tfc.Tensor)
def tensors(paths):
    array, numbers = np.arange(12.0).reshape(3, 4), [[1.5, 2.5], [3.5, 4.5]]
    aligned = tfc.Tensor.zeros([16]).numpy()
    tensor = tfc.Tensor(array)
    return {
        "list": lambda: tfc.Tensor(numbers).tolist(),
        "widening": lambda: tfc.Tensor([1, 2**40, 0.5]).numpy(),
        "arrays": lambda: tfc.Tensor([array.T, array.T], tfc.float16).copy().close(),
        "other sequences": lambda: tfc.Tensor([range(3), memoryview(b"abc")]),
        "loan": lambda: tfc.Tensor.wrap(aligned).numpy(),
        "views": lambda: tensor[1:].reshape([-1]).bitcast(tfc.int64)[0].item(),
        "protos": lambda: tfc.Tensor.from_proto(tensor.to_proto("fields")),
        "pickle": lambda: pickle.loads(pickle.dumps(tensor)),
        "streams": lambda: tfc.Tensor.read_from(io.BytesIO(bytes(8)), "int32", [2]).write_to(
            io.BytesIO()
        ),
        "DLPack": lambda: np.from_dlpack(tfc.Tensor(array)),
        "summaries": lambda: (repr(tensor), tensor.summarize(2)),
        "ragged": failing(ValueError, tfc.Tensor, [*numbers, [1.5]]),
        "wrong type": failing(TypeError, tfc.Tensor, [*numbers, [1.5, None]]),
        "overflow": failing(OverflowError, tfc.Tensor, [1, 2**70], tfc.int64),
        "overflow in an array": failing(OverflowError, tfc.Tensor, array * 1e300, tfc.float32),
        "too large": failing(MemoryError, tfc.Tensor.zeros, [2**55]),
        "refused loan": failing(ValueError, tfc.Tensor.wrap, aligned[1:]),
        "bad proto": failing(ValueError, tfc.Tensor.from_proto, b"\xff"),
        "bad view": failing(ValueError, tensor.reshape, [5]),
    }


@case(tfc.Tensor)
def strings(paths):
    graph = small_graph()
    variable = graph.ops.VarHandleOp(dtype=tfc.string, shape=None, shared_name="v")
    graph.ops.AssignVariableOp(variable, graph.output("text"), name="store")
    graph.ops.ReadVariableOp(variable, dtype=tfc.string, name="read")
    update = graph.ops.InplaceUpdate(graph.output("text"), [1], STRINGS[-1:])
    session = tfc.Session(graph)
    eager_variable = tfc.ops.VarHandleOp(dtype=tfc.string, shape=None, shared_name="v")

    def keep(value):
        session.run("store", {"text": value})
        session.run("read")

    return {
        "list": lambda: tfc.Tensor([*STRINGS, "é" * 30]).tolist(),
        "array": lambda: tfc.Tensor(np.array(STRINGS)).copy().numpy(),
        "protos": lambda: tfc.Tensor.from_proto(tfc.Tensor(STRINGS).to_proto()),
        "outlived by a view": lambda: tfc.Tensor(STRINGS)[2:].tolist(),
        "fed and fetched": lambda: session.run("same", {"text": STRINGS}),
        "kept by a variable": lambda: keep(STRINGS),
        "a view kept by a variable": lambda: keep(tfc.Tensor(STRINGS)[1:]),
        "kept by a handle": lambda: tfc.ops.StringUpper(tfc.EagerTensor(STRINGS)).tolist(),
        "kept by an eager variable": lambda: tfc.ops.AssignVariableOp(eager_variable, STRINGS),
        "small ones kept by a variable": lambda: keep(STRINGS[:2]),
        # Before 2.22, the op writes its long string into the feed.
        "small ones lengthened in place": lambda: session.run(update, {"text": STRINGS[:2]}),
        "None after a long one": failing(TypeError, tfc.Tensor, [*STRINGS, None]),
        "surrogate after a long one": failing(ValueError, tfc.Tensor, [*STRINGS, "\ud800"]),
    }


@case(tfc.DType, tfc.Config, tfc.LibraryInfo)
def settings(paths):
    return {
        "dtype": lambda: tfc.as_dtype("float32").as_numpy_dtype,
        "config": lambda: tfc.Config(inline=True).to_proto(),
        "library": tfc.library_info,
        "bad dtype": failing(TypeError, tfc.as_dtype, object()),
        "bad config": failing(ValueError, tfc.Config, intra_op_threads=-1),
        "bad op library": failing(errors.LibraryError, tfc.load_op_library, paths["frozen"]),
    }


@case(tfc.Graph, tfc.Operation, tfc.Output, tfc.Function)
def graphs(paths):
    graph = small_graph()
    graph_def, y = graph.to_graph_def(), graph.output("y")
    operation = y.operation

    def no_gradient(graph):
        x = graph.ops.Placeholder(dtype=tfc.float32)
        graph.gradients([graph.ops.Zeta(x, x)], [x])

    return {
        "build": small_graph,
        "long constants": lambda: tfc.Graph().ops.Identity(STRINGS),
        "load": lambda: tfc.Graph.load(paths["frozen"], prefix="a").to_graph_def(),
        "operation": lambda: (operation.attrs, operation.inputs, operation.control_inputs),
        "output": lambda: (y.shape, y.dtype, y.name, graph.operations),
        "gradients": lambda: tfc.Graph.from_graph_def(graph_def).gradients(["y"], ["x"]),
        "function": lambda: tfc.Graph().ops.PartitionedCall(
            args=[[1.0]], Tout=[tfc.float32], f=graph.to_function("square", ["x"], ["y"])
        ),
        "bad import": failing(errors.InvalidArgumentError, graph.import_graph_def, graph_def),
        "bad shapes": failing(
            errors.InvalidArgumentError, lambda: tfc.Graph().ops.MatMul([1], [2])
        ),
        "bad attribute": failing(TypeError, graph.ops.MatMul, y, y, transpose_a="yes"),
        "bad name": failing(ValueError, graph.operation, "nope"),
        "bad index": failing(ValueError, graph.output, "y:9"),
        "bad function": failing(ValueError, graph.to_function, "f", [], ["y"]),
        "bad gradients": failing(errors.Error, lambda: no_gradient(tfc.Graph())),
    }


@case(tfc.EagerTensor)
def eager(paths):
    a = tfc.EagerTensor([[3.0, 1.0], [1.0, 2.0]])
    return {
        "handle": lambda: tfc.EagerTensor([1, 2]).to(a.device).numpy(),
        "op": lambda: tfc.ops.MatMul(a, a, transpose_b=True).shape,
        "lists": lambda: tfc.ops.Unpack(tfc.ops.Pack([a, a + 1]), num=2),
        "bad value": failing(TypeError, tfc.EagerTensor, [1, None]),
        "bad input": failing(TypeError, tfc.ops.Add, a, [None]),
        "bad device": failing(errors.Error, a.to, "/device:CPU:9"),
        "failing kernel": failing(errors.InvalidArgumentError, tfc.ops.Reshape, a, [5]),
    }


@case(tfc.Session, tfc.Step, tfc.Trace, tfc.OpTime, tfc.Device)
def sessions(paths):
    graph = small_graph()
    session, closed = tfc.Session(graph), tfc.Session(graph)
    closed.close()
    step = session.bind(["text", "x"], ["same", "checked"])
    good, bad = {"x": [1.0]}, {"x": [np.nan]}
    invalid = errors.InvalidArgumentError
    return {
        "dropped": lambda: tfc.Session(graph).run("y", good),
        "closed": lambda: tfc.Session(graph, tfc.Config(inter_op_threads=1)).close(),
        "run": lambda: session.run({"both": ["x", "y"]}, good, timeout=60),
        "bind": lambda: session.bind(["x"], ["y"])([1.0]),
        "step": lambda: step(STRINGS, tfc.Tensor([1.0])),
        "trace": lambda: session.trace("y", good).chrome_trace(),
        "devices": session.list_devices,
        "bad second feed": failing(TypeError, step, STRINGS, [None]),
        "bad shape": failing(ValueError, step, STRINGS, [[1.0]]),
        "missing feed": failing(invalid, session.run, "y"),
        "failing step": failing(invalid, step, STRINGS, bad["x"]),
        "failing trace": failing(invalid, session.trace, "checked", bad),
        "use after close": failing(ValueError, closed.run, "y", good),
    }


@case(tfc.PartialRun)
def partial_runs(paths):
    graph = small_graph()
    session = tfc.Session(graph)

    def run(session, value):
        session.partial_run(["x"], ["checked"]).run("checked", {"x": [value]})

    return {
        "finished": lambda: run(session, 1.0),
        "abandoned": lambda: tfc.Session(graph).partial_run(["x"], ["y"]),
        # A kernel that fails in a partial run cancels its whole session.
        "failing": failing(errors.InvalidArgumentError, lambda: run(tfc.Session(graph), np.nan)),
        "bad set-up": failing(errors.Error, session.partial_run, [], []),
    }


@case(tfc.Model, tfc.Signature, tfc.TensorSpec)
def models(paths):
    model, text = tfc.load(paths["affine"]), tfc.load(paths["strings"])
    signature = model.default_signature
    return {
        "lazy load": lambda: tfc.load(paths["affine"], lazy=True),
        "call": lambda: text(STRINGS),
        "pickle": lambda: pickle.loads(pickle.dumps(model))(x=[1.0]),
        "variants": lambda: signature.select("y").with_options(timeout=60).trace([1.0]),
        "specs": lambda: repr(signature.inputs["x"]),
        "batches": lambda: list(signature.batches({"x": [1.0, 2.0, 3.0]}, batch_size=2)),
        "example": lambda: tfc.example({"age": 31, "city": STRINGS}),
        "unknown op": failing(errors.NotFoundError, tfc.load, paths["unknown_op"]),
        "unknown input": failing(TypeError, model, z=[1.0]),
        "unknown signature": failing(KeyError, model.signatures.__getitem__, "nope"),
        "bad row": failing(ValueError, lambda: list(signature.batches({"x": [1.0, None]}))),
    }


@case()
def deadlines(paths):
    def timed(name, sample):
        original = tfc.load(paths[name]).default_signature
        return optimized(original, ["single-threaded"], sample).with_options(timeout=60)

    steady, watched = timed("affine", [1.0]), timed("ragged_tf1", None)
    return {"direct": lambda: steady([1.0]), "watched": lambda: watched([[1.0, 2.0], []])}


@case()
def openvino_regions(paths):
    dense, convnet = (tfc.load(paths[name]).default_signature for name in ("dense", "convnet"))
    fast, by_rows = (forced(original, ["OpenVINO", "inline"]) for original in (dense, convnet))
    rows, images = np.ones((3, 32), np.float32), np.ones((2, 16, 16, 3), np.float32)
    tiny = tfc.Graph()
    x = tiny.ops.Placeholder(tfc.float32, [None, 32])
    with tfc.Session(tiny) as session:
        body = body_of(session, [x], [tiny.ops.MatMul(x, rows.T)])
    return {
        "open shapes": lambda: fast(rows),
        "by rows": lambda: by_rows(images),
        "refused": lambda: (fast(rows * np.nan), fast(rows[:0])),
        "compiled anew": lambda: (
            plan_of("OpenVINO").engine(body, tfc.Config()).run({0: tfc.Tensor(rows)})
        ),
    }


@case(tfc.Variable, tfc.SavedTuple, tfc.Checkpoint)
def saved_objects(paths):
    model, functions = tfc.load(paths["tagger"]), tfc.load(paths["arguments"])
    bias, checkpoint = model.layers[0].bias, tfc.Checkpoint(paths["tagger"])
    batch = {"step": (1, [5]), "pair": (2, STRINGS)}
    return {
        "call": lambda: model.root([[1, 2]], training=True),
        "ragged result": lambda: model.encoder.encode(STRINGS)["ids"].tolist(),
        "named tuple": lambda: pickle.loads(pickle.dumps(functions.nested(batch))),
        "variable": lambda: bias.assign([1, 2]).numpy(),
        "checkpoint": lambda: list(checkpoint.values()),
        "index": lambda: tfc.Checkpoint(paths["tagger"]).specs,
        "no trace": failing(ValueError, model.root, [1, 2]),
        "wrong shape": failing(ValueError, bias.assign, [1, 2, 3]),
        "unknown tensor": failing(KeyError, checkpoint.__getitem__, "nope"),
    }


@case(tfc.SparseTensor, tfc.RaggedTensor)
def composites(paths):
    sparse, ragged = tfc.load(paths["sparse_tf1"]), tfc.load(paths["ragged_tf1"])
    rows = [[1.0, 2.0], [3.0]]
    return {
        "sparse": lambda: sparse(tfc.SparseTensor.from_rows(rows))["doubled"].to_dense(),
        "ragged": lambda: ragged(tfc.RaggedTensor.from_rows(rows))["doubled"].tolist(),
        "bad indices": failing(ValueError, tfc.SparseTensor, [[0], [1]], STRINGS, [4]),
        "bad splits": failing(ValueError, tfc.RaggedTensor, STRINGS, [0, 9]),
    }
