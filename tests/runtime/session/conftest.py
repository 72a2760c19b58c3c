import pytest

import tfc


@pytest.fixture
def graph():
    """x [None], z [] -> double = 2 * x, total = double + z; and `nothing`, with no outputs."""
    graph = tfc.Graph()
    x = graph.ops.Placeholder(dtype=tfc.float32, shape=[None], name="x")
    z = graph.ops.Placeholder(dtype=tfc.float32, shape=[], name="z")
    graph.ops.AddV2(graph.ops.Mul(x, 2.0, name="double"), z, name="total")
    graph.ops.NoOp(name="nothing")
    return graph


@pytest.fixture
def session(graph):
    with tfc.Session(graph) as session:
        yield session


@pytest.fixture
def blocking(models):
    with tfc.Session(tfc.Graph.load(models("blocking"))) as session:
        yield session
