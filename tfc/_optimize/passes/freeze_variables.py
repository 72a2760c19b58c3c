"""Turns variables into constants, also where their handles pass into branches, loops and calls.

A handle becomes the value itself, so whatever carried the handle only changes its type. A variable
that meets any other op stays a variable.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tfc._formats import dtypes
from tfc._optimize.ir import Body, Node, Ref
from tfc._optimize.ir.node import CALLS, CHOICES, LOOPS, VARIABLES, op_definition
from tfc._runtime.tensor import Tensor

_CARRIERS = frozenset({"Identity", "Enter", "Switch"})


class _Variable(NamedTuple):
    name: str
    value: Tensor


class _NotFreezable(Exception):
    """Its arguments are the variables that must stay."""


def freeze_variables(body: Body) -> None:
    wanted = {name for name, node in body.nodes.items() if node.op in VARIABLES}
    while True:
        try:
            body.nodes = _frozen(body, wanted).nodes
            return
        except _NotFreezable as refusal:
            wanted -= {variable.name for variable in refusal.args}


def _frozen(original: Body, names: set[str]) -> Body:
    body = original.copy()
    variables = {Ref(name): _Variable(name, *body.nodes[name].contents) for name in names}
    for name, variable in variables.values():
        weight = Node.constant(variable, is_weight=True)
        body.nodes[name] = weight.replace(controls=body.nodes[name].controls)
    references = {r: v for r, v in variables.items() if original.nodes[r.node].op != "VarHandleOp"}
    _follow_references(body, references)
    handles = _follow_handles(body, {r: v for r, v in variables.items() if r not in references})
    if returned := [handles[ref] for ref in body.results if ref in handles]:
        raise _NotFreezable(*returned)
    return body


def _follow_references(body: Body, references: dict[Ref, _Variable]) -> None:
    """Most ops take a TF1 variable as they take a value."""
    for name, node in body.in_order():
        variable = references.get(node.inputs[0]) if node.inputs else None
        if variable and op_definition(node.op).input_arg[0].is_ref:
            if node.op.removeprefix("Ref") not in _CARRIERS:
                raise _NotFreezable(variable)
            body.nodes[name] = node.replace(op=node.op.removeprefix("Ref"))
            references |= {Ref(name, port): variable for port in range(len(node.outputs))}


def _follow_handles(body: Body, handles: dict[Ref, _Variable]) -> dict[Ref, _Variable]:
    """Rewrite the readers of `handles`, and return all the tensors that were handles."""
    for name, node in body.in_order():
        if not (given := {i: handles[ref] for i, ref in enumerate(node.inputs) if ref in handles}):
            continue
        passed: Mapping[int, _Variable] = {}
        if node.op in CALLS | CHOICES | LOOPS:
            rewritten, passed = _with_functions_frozen(body, node, given)
        elif node.op in _CARRIERS:
            rewritten = node.with_attrs(T=given[0].value.dtype)
            passed = dict.fromkeys(range(len(node.outputs)), given[0])
        else:
            rewritten = _reader(body, name, node, [*given.values()])
        body.nodes[name] = rewritten.replace(controls=node.controls)
        handles |= {Ref(name, port): variable for port, variable in passed.items()}
    return handles


def _reader(body: Body, name: str, node: Node, variables: list[_Variable]) -> Node:
    dtype = variables[0].value.dtype
    match node.op:
        case "ReadVariableOp":
            return Node.of("Identity", *node.inputs, T=dtype)
        case "DisableCopyOnRead":
            return Node.of("NoOp")
        case "VariableShape":
            return Node.of("Shape", *node.inputs, T=dtype, out_type=node["out_type"])
        case "ResourceGatherNd":
            return Node.of("GatherNd", *node.inputs, Tparams=dtype, Tindices=node["Tindices"])
        case "ResourceGather" if node["batch_dims"] == 0:
            axis = Node.constant(np.int32(0)).replace(controls=(node.inputs[1].node,))
            types = {"Tparams": dtype, "Tindices": node["Tindices"], "Taxis": dtypes.int32}
            return Node.of("GatherV2", *node.inputs, body.add(f"{name}/axis", axis), **types)
        case _:
            raise _NotFreezable(*variables)


def _with_functions_frozen(
    body: Body, node: Node, given: dict[int, _Variable]
) -> tuple[Node, Mapping[int, _Variable]]:
    first = int(node.op in CHOICES)  # The input that chooses is no argument.
    arguments = {place - first: variable for place, variable in given.items()}
    functions, returned = {}, []
    for attr, bodies in node.functions.items():
        functions[attr] = tuple(function.copy() for function in bodies)
        results = [_freeze_arguments(function, arguments) for function in functions[attr]]
        returned += results if attr != "cond" else []
    # A tensor must be one variable's handle in every branch, and in every turn of a loop.
    outcomes = [*returned, arguments] if node.op in LOOPS else returned
    if len({tuple((place, v.name) for place, v in each.items()) for each in outcomes}) > 1:
        raise _NotFreezable(*given.values())
    passed = returned[0]
    inputs = [body.dtype(ref) for ref in node.inputs[first:]]
    outputs = [passed[i].value.dtype if i in passed else t for i, t in enumerate(node.dtypes)]
    types: dict[str, object]
    types = {"T": inputs} if node.op in LOOPS else {"Tin": inputs, "Tout": outputs}
    if node.op not in CALLS and (shapes := node["output_shapes"]):
        types["output_shapes"] = [
            passed[place].value.shape if place in passed else shape
            for place, shape in enumerate(shapes)
        ]
    return node.replace(functions=functions).with_attrs(**types), passed


def _freeze_arguments(function: Body, arguments: dict[int, _Variable]) -> dict[int, _Variable]:
    """Return the results that were handles."""
    given = {Ref(function.arguments[place]): variable for place, variable in arguments.items()}
    for ref, variable in given.items():
        function.nodes[ref.node] = Node.of("Placeholder", dtype=variable.value.dtype)
    handles = _follow_handles(function, given)
    return {place: handles[ref] for place, ref in enumerate(function.results) if ref in handles}
