"""Random small nets go through every pass, and must give the same results on any shape."""

import contextlib
from functools import partial

import pytest

import tfc
from tests.optimize.bodies import (
    FOLDING,
    assert_close,
    batch_sizes,
    body_of,
    compile_regions,
    ops_in,
    runner,
    use_onednn,
)
from tests.optimize.random_nets import Net
from tfc._optimize.ir import UnsupportedError, rewritten
from tfc._optimize.passes.simplify import fix_shapes, freeze

SEEDS = range(24)
COMPILED_SEEDS = range(3)  # Each compilation takes a good part of a second.


@contextlib.contextmanager
def opened(seed):
    net = Net(seed)
    with tfc.Session(net.graph) as session:
        session.run(net.assignments)
        yield net, session, body_of(session, [net.x], net.outputs)


@pytest.mark.parametrize("seed", SEEDS)
def test_each_pass_keeps_the_results_for_every_shape(seed):
    with opened(seed) as (net, session, body):
        images = [net.image(size, side={1: 7, 3: 10, 0: 5}[size]) for size in batch_sizes(1, 3, 0)]
        expected = [session.run(net.outputs, {net.x: image}) for image in images]
        for rewrite in (freeze, *FOLDING, use_onednn):
            with contextlib.suppress(UnsupportedError):
                body = rewritten(body, rewrite)
            run = runner(body)
            for image, results in zip(images, expected, strict=True):
                assert_close(run(image), results)
    assert not ops_in(body).keys() & {"VarHandleOp", "VariableV2", "PartitionedCall"}


@pytest.mark.parametrize("seed", SEEDS)
def test_onednn_keeps_the_results_on_fixed_shapes(seed):
    with opened(seed) as (net, session, body):
        image = net.image(net.pick(batch_sizes(0, 1, 2)), 8)
        body = rewritten(body, freeze, *FOLDING, partial(fix_shapes, shapes={0: image.shape}))
        with contextlib.suppress(UnsupportedError):
            use_onednn(body)
        assert_close(runner(body)(image), session.run(net.outputs, {net.x: image}))


@pytest.mark.library("2.15")
@pytest.mark.parametrize("seed", COMPILED_SEEDS)
def test_compiling_keeps_the_results_for_other_values(seed):
    with opened(seed) as (net, session, body):
        image = net.image(2, 8)
        narrowing = partial(fix_shapes, shapes={0: image.shape})
        body = rewritten(body, freeze, narrowing, compile_regions)
        assert_close(runner(body)(image), session.run(net.outputs, {net.x: image}))
    assert not {node.op for node in body.nodes.values()} & {"Conv2D", "MatMul"}
