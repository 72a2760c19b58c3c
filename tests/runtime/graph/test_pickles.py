"""Pickles that users have stored must always load. Never regenerate these bytes."""

import base64
import copy
import pickle

import tfc
from tests.runtime.ops.helpers import evaluate

# A graph of y = -x, then its output x and its operation y.
GRAPH = """
    gASV4QAAAAAAAACMCGJ1aWx0aW5zlIwHZ2V0YXR0cpSTlIwDdGZjlIwFR3JhcGiUk5SMDmZyb21fZ3JhcGhfZGVmlIaU
    UpRDSwosCgF4EgtQbGFjZWhvbGRlcioLCgVkdHlwZRICMAMqDQoFc2hhcGUSBDoCGAEKFAoBeRIDTmVnGgF4KgcKAVQS
    AjADEgAiAwiqE5SFlFKUaAOMBk91dHB1dJSTlIwQdGZjLl9ncmFwaC5ncmFwaJSMD0dyYXBoLm9wZXJhdGlvbpSTlGgL
    jAF4lIaUUpRLAIaUUpRoEGgLjAF5lIaUUpSHlC4=
"""
# The same as a function.
FUNCTION = """
    gASVrAAAAAAAAACMA3RmY5SMCEZ1bmN0aW9ulJOUKYGUfZQojAVfbmFtZZSMDWZfT2FNUkVmZkRnTm+UjAhfbGlicmFy
    eZR9lGgGQ2UKHQoNZl9PYU1SRWZmRGdObxIFCgF4GAMaBQoBeRgDGhYKA3lfMBIDTmVnGgF4KgcKAVQSAjADIgwKAXkS
    B3lfMDp5OjA6HggAEhoKGAoOX291dHB1dF9zaGFwZXMSBgoEOgIYAZRzdWIu
"""
EAGER_TENSORS = """
    gASVowAAAAAAAABdlCiMA3RmY5SMC0VhZ2VyVGVuc29ylJOUjAhidWlsdGluc5SMB2dldGF0dHKUk5RoAYwGVGVuc29y
    lJOUjAhfcmVzdG9yZZSGlFKUKEsBjAdmbG9hdDMylEsBSwKGlEMIAADAPwAAAMCUdJRSlIWUUpRoA2gGaAhoCYaUUpQo
    SwGMBnN0cmluZ5RLAoWUXZQoQwFhlEMAlGV0lFKUhZRSlGUu
"""


def load(text):
    return pickle.loads(base64.b64decode(text))


def test_a_stored_graph_loads_with_its_nodes():
    graph, x, y = load(GRAPH)
    assert (x, y) == (graph.output("x"), graph.operation("y"))
    assert evaluate(y.outputs[0], {x: 3}) == -3


def test_a_stored_function_loads():
    assert tfc.ops.PartitionedCall([3], ["int32"], load(FUNCTION))[0].item() == -3


def test_stored_eager_tensors_load():
    assert [(type(t), t.dtype, t.tolist()) for t in load(EAGER_TENSORS)] == [
        (tfc.EagerTensor, tfc.float32, [[1.5, -2]]),
        (tfc.EagerTensor, tfc.string, [b"a", b""]),
    ]


def test_a_copy_of_a_graph_grows_apart():
    graph, _, _ = load(GRAPH)
    for twin in copy.copy(graph), copy.deepcopy(graph), pickle.loads(pickle.dumps(graph)):
        twin.ops.NoOp()
        assert (len(twin.operations), len(graph.operations)) == (3, 2)
