"""What `tf.saved_model.load` finds in a model, and replaying that with tfc."""

from collections import namedtuple
from collections.abc import Mapping
from functools import partial
from types import SimpleNamespace

import pytest

import tfc
from tests.support import np, tf


def survey(folder, seed, depth):
    """Call each trace of each function that can be reached, and read each variable.

    Functions more than `depth` names from the root are not called.

    Values travel with a namespace for each named tuple, dtype, and sparse or ragged tensor.
    """
    import collections
    from types import SimpleNamespace

    rng = np.random.default_rng(seed)
    words = np.array([b"apple", b"banana cherry", b"", b"kiwi", b"banana"], object)

    def sample(dtype, shape):
        if dtype == tf.string:
            return tf.constant(rng.choice(words, shape))
        return tf.cast(rng.uniform(0, 3, shape), dtype)

    def value_for(spec):
        if not isinstance(spec, tf.TypeSpec):
            return spec
        shape = [2] if spec.shape.rank is None else [2 if n is None else n for n in spec.shape]
        dense = sample(spec.dtype, shape)
        if isinstance(spec, tf.SparseTensorSpec):
            return tf.sparse.from_dense(dense)
        if isinstance(spec, tf.RaggedTensorSpec):
            options = {"ragged_rank": spec.ragged_rank, "row_splits_dtype": spec.row_splits_dtype}
            ragged = tf.RaggedTensor.from_tensor(dense, **options)
            return tf.concat([ragged, ragged[:1, :1]], 0)
        return dense

    def plain(value):
        if hasattr(value, "_fields"):
            return SimpleNamespace(name=type(value).__name__, fields=plain(value._asdict()))
        if isinstance(value, collections.abc.Mapping):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(plain, value))
        if isinstance(value, tf.DType):
            return SimpleNamespace(dtype=value.name)
        if isinstance(value, tf.SparseTensor):
            return SimpleNamespace(sparse=plain([value.indices, value.values, value.dense_shape]))
        if isinstance(value, tf.RaggedTensor):
            return SimpleNamespace(ragged=plain([value.values, value.row_splits]))
        if tf.is_tensor(value):
            return np.asarray(value.numpy(), value.dtype.as_numpy_dtype)
        return value

    def is_random(trace):
        graph = trace.graph.as_graph_def()
        nodes = [*graph.node, *(n for f in graph.library.function for n in f.node_def)]
        return any(node.op.startswith("Random") for node in nodes)

    def children(item):
        if isinstance(item, collections.abc.Mapping):
            return list(item.items())
        if isinstance(item, list | tuple):
            return list(enumerate(item))
        tracked = getattr(item, "_unconditional_checkpoint_dependencies", [])
        return [(child.name, child.ref) for child in tracked if "_self_" not in child.name]

    root = tf.saved_model.load(str(folder))
    found, seen = [((), root)], {id(root)}
    for route, item in found:
        for key, child in children(item):
            if id(child) not in seen:
                seen.add(id(child))
                found.append(((*route, key), child))

    calls = []
    for route, item in found:
        if route and str(route[-1]).startswith("_") and route[-1] != "__call__":
            continue
        if len(route) > depth:
            break
        is_concrete = isinstance(item, tf.types.experimental.ConcreteFunction)
        for trace in [item] if is_concrete else getattr(item, "concrete_functions", []):
            args, keywords = tf.nest.map_structure(value_for, trace.structured_input_signature)
            try:
                result = item(*args, **keywords)
            except tf.errors.OpError as error:
                result = SimpleNamespace(error=type(error).__name__)
            except TypeError as error:
                # Its loader trips where one trace has a sparse value, and another a nest.
                if "Could not build a TypeSpec" in str(error):
                    continue
                raise
            calls.append((route, plain(args), plain(keywords), plain(result), is_random(trace)))

    variables = [(route, item) for route, item in found if isinstance(item, tf.Variable)]
    stored = tf.train.list_variables(f"{folder}/variables/variables")
    return SimpleNamespace(
        calls=calls,
        variables=[(route, plain(v), v.trainable) for route, v in variables],
        variable_count=sum(key.endswith("/VARIABLE_VALUE") for key, _ in stored),
        assets=[(r, a.asset_path.numpy()) for r, a in found if isinstance(a, tf.saved_model.Asset)],
        callables=[(route, callable(item)) for route, item in found],
    )


def reach(root, route):
    for key in route:
        root = root[key] if isinstance(root, Mapping | list | tuple) else getattr(root, key)
    return root


def argument(value):
    """Turn a value of the survey into one that tfc takes."""
    match value:
        case SimpleNamespace(name=name, fields=fields):
            return namedtuple(name, fields)(**argument(fields))
        case SimpleNamespace(dtype=name):
            return tfc.as_dtype(name)
        case SimpleNamespace(sparse=parts):
            return tfc.SparseTensor(*parts)
        case SimpleNamespace(ragged=parts):
            return tfc.RaggedTensor(*argument(parts))
        case dict():
            return {key: argument(item) for key, item in value.items()}
        case list() | tuple():
            return type(value)(map(argument, value))
    return value


def assert_same(ours, theirs, *, is_random=False):
    def same(a, b):
        assert_same(a, b, is_random=is_random)

    match theirs:
        case SimpleNamespace(name=name, fields=fields):
            assert (type(ours).__name__, ours._fields) == (name, tuple(fields))
            same(ours._asdict(), fields)
        case SimpleNamespace(sparse=parts):
            assert isinstance(ours, tfc.SparseTensor)
            same([ours.indices, ours.values, ours.dense_shape], parts)
        case SimpleNamespace(ragged=parts):
            assert isinstance(ours, tfc.RaggedTensor)
            same([ours.values, ours.row_splits], parts)
        case dict():
            assert (type(ours), ours.keys()) == (dict, theirs.keys())
            same([ours[key] for key in theirs], [*theirs.values()])
        case list() | tuple():
            assert type(ours) is type(theirs)
            for a, b in zip(ours, theirs, strict=True):
                same(a, b)
        case np.ndarray():
            assert isinstance(ours, tfc.Tensor | tfc.Variable)
            array = ours.numpy()
            assert (array.dtype, array.shape) == (theirs.dtype, theirs.shape)
            if theirs.dtype.kind not in "fc":
                assert array.tolist() == theirs.tolist()
            elif not is_random:
                np.testing.assert_allclose(array, theirs, rtol=1e-3, atol=1e-4)
        case _:
            assert ours is theirs is None


def replay(model, found):
    """Make the calls of a survey in its order, and compare all that it found."""
    for route, args, keywords, expected, is_random in found.calls:
        try:
            call = partial(reach(model.root, route), *argument(args), **argument(keywords))
            if hasattr(expected, "error"):
                with pytest.raises(getattr(tfc.errors, expected.error)):
                    call()
            else:
                assert_same(call(), expected, is_random=is_random)
        except Exception as error:
            error.add_note(f"in the call of {route}")
            raise
    named = model.named_variables()
    assert len(named) == found.variable_count
    for route, value, trainable in found.variables:
        variable = reach(model.root, route)
        assert_same(variable, value)
        assert (named[variable.name], variable.trainable) == (variable, trainable)
    for route, path in found.assets:
        assert reach(model.root, route).samefile(path.decode())
    assert [(r, callable(reach(model.root, r))) for r, _ in found.callables] == found.callables
