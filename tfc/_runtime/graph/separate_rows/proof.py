"""Follows the rows through a graph, and through its functions, branches and loops."""

import contextlib
import functools
from collections.abc import Mapping, Sequence

from tfc._capi.graph import RawGraph, RawOutput
from tfc._formats.graphs import called_functions
from tfc._runtime.graph.dependencies import function_defs
from tfc._runtime.graph.separate_rows.rules import NOT_COVERED, judge, mixed, unreachable
from tfc._runtime.graph.separate_rows.steps import Port, Program, Step, read_function, read_graph
from tfc._runtime.graph.separate_rows.values import (
    Fact,
    Mixed,
    Role,
    Value,
    either,
    holding,
    require,
)

_MOST_PASSES = 12
"""What is known of a loop's variables settles in two or three."""
_OWN = Value(role=Role.OWN)


class Proof:
    """Works out what is known of `ends` from what is known of `fed`. It runs nothing."""

    def __init__(self, graph: RawGraph, fed: Sequence[RawOutput], ends: Sequence[RawOutput]):
        self._main = read_graph(graph, fed, ends)
        library = function_defs(graph)
        callers = (step.node for step in self._main.steps if step.node is not None)
        self._functions: dict[str, Program] = {}
        for name in called_functions(callers, library):
            with contextlib.suppress(KeyError):  # It is generic, or has an op that is not loaded.
                self._functions[name] = read_function(library[name], library)

    def results(self, arguments: Sequence[Value]) -> list[Fact]:
        return _Walk(self._functions).run(self._main, arguments)[0]


class _Walk:
    def __init__(self, functions: Mapping[str, Program]) -> None:
        self._functions = functions
        self._entered: set[str] = set()

    def run(self, program: Program, arguments: Sequence[Fact]) -> tuple[list[Fact], list[Mixed]]:
        """Return the results, and those effects that are not proven."""
        fed = dict(zip(program.arguments, arguments, strict=True))
        loops = [step for step in program.steps if step.op.endswith("NextIteration")]
        facts: dict[Port, Fact] = {(step.name, 0): unreachable(step) for step in loops} | fed
        for _ in range(_MOST_PASSES):
            before = [facts[step.name, 0] for step in loops]
            doubts = self._pass(program, facts, fed)
            for step, earlier in zip(loops, before, strict=True):
                facts[step.name, 0] = _merged(step, [earlier, facts[step.name, 0]])
            if all(map(_agree, before, (facts[step.name, 0] for step in loops))):
                effects = [doubts[name] for name in program.effects if name in doubts]
                return [facts[port] for port in program.results], effects
        return [unsettled := mixed(loops[0], ())] * len(program.results), [unsettled]

    def _pass(
        self, program: Program, facts: dict[Port, Fact], fed: Mapping[Port, Fact]
    ) -> dict[str, Mixed]:
        """Add the facts of each step, and return the steps whose very success is in doubt."""
        doubts: dict[str, Mixed] = {}
        for step in program.steps:
            found, effects = self._step(step, [facts[port] for port in step.inputs])
            if isinstance(found, Mixed):
                effects = [found, *effects]
            if effects := effects + [doubts[name] for name in step.controls if name in doubts]:
                doubt = next((x for x in effects if x.is_unreachable), effects[0])
                doubts[step.name] = doubt
                found = found if found is doubt else mixed(step, [doubt])
            outputs = [found] * step.outputs if isinstance(found, Value | Mixed) else found
            for place, fact in enumerate(outputs):
                if (step.name, place) not in fed:
                    facts[step.name, place] = fact
        return doubts

    def _step(self, step: Step, inputs: list[Fact]) -> tuple[Fact | Sequence[Fact], list[Mixed]]:
        if step.constant:
            return step.constant, []
        if step.op in ("Merge", "RefMerge"):
            merged = _merged(step, inputs)
            return merged if isinstance(merged, Mixed) else [merged, Value(())], []
        if step.op != "IdentityN" and _is_within_turn(inputs):
            return _OWN, []
        try:
            match step.op:
                case "PartitionedCall" | "StatefulPartitionedCall":
                    return self._call(step["f"].func.name, inputs)
                case "If" | "StatelessIf" | "Case" | "StatelessCase":
                    return self._choose(step, inputs[0], inputs[1:]), []
                case "While" | "StatelessWhile":
                    return self._loop(step, inputs), []
                case name if name in self._functions:
                    return self._call(name, inputs)
        except NOT_COVERED:
            return mixed(step, inputs), []
        return judge(step, inputs), []

    def _call(self, name: str, inputs: Sequence[Fact]) -> tuple[list[Fact], list[Mixed]]:
        require(name in self._functions and name not in self._entered)
        self._entered.add(name)
        try:
            return self.run(self._functions[name], inputs)
        finally:
            self._entered.remove(name)

    def _choose(self, step: Step, choice: Fact, inputs: Sequence[Fact]) -> Fact | list[Fact]:
        if isinstance(choice, Mixed):
            return mixed(step, [choice])
        names = [function.name for function in step["branches"].list.func]
        if not names:
            names = [step[f"{kind}_branch"].func.name for kind in ("else", "then")]
            if choice.role is Role.ALL:  # An assertion: if it holds, it does for every part.
                given = [[holding(b) if x is choice else x for x in inputs] for b in (False, True)]
                require(any(x.is_unreachable for x in self._call(names[0], given[0])[1]))
                choice, inputs = holding(True), given[1]
            if choice.shape == () and isinstance(taken := choice.elements.item(), bool):
                names = [names[taken]]
        require(choice.is_shared)
        outcomes = []
        for name in names:
            results, doubts = self._call(name, inputs)
            if not doubts:
                outcomes.append(results)
            elif not any(doubt.is_unreachable for doubt in doubts):
                return mixed(step, doubts)
        if not outcomes:
            return unreachable(step)
        return [_merged(step, facts) for facts in zip(*outcomes, strict=True)]

    def _loop(self, step: Step, variables: Sequence[Fact]) -> Fact | list[Fact]:
        """The parts must agree on the number of turns, or else have a turn for each row."""
        require(not any(isinstance(x, Value) and x.role is Role.TURN for x in variables))
        condition = step["cond"].func.name
        counting = [Value((), Role.TURN) if _is_zero(x) else x for x in variables]
        match self._call(condition, counting):
            case [Value(role=Role.HAS_TURN, into=count)], []:
                turn = Value((), Role.TURN, count)
                return self._loop_over_rows(step, [turn if _is_zero(x) else x for x in variables])
        for _ in range(_MOST_PASSES):
            (goes_on,), doubts = self._call(condition, variables)
            if isinstance(goes_on, Mixed) or not goes_on.is_shared:
                return mixed(step, [goes_on])
            results, more = self._call(step["body"].func.name, variables)
            if doubts := doubts + more + [x for x in results if isinstance(x, Mixed)]:
                return Mixed(step.op, (), doubts[0].origin)
            merged = [_merged(step, pair) for pair in zip(variables, results, strict=True)]
            if all(map(_agree, variables, merged)):
                return merged
            variables = merged
        return mixed(step, ())

    def _loop_over_rows(self, step: Step, variables: Sequence[Fact]) -> Fact | list[Fact]:
        """Follow a loop such as ``tf.map_fn`` makes, whose turns pass nothing on to the next."""
        inputs = [x for x in variables if isinstance(x, Value) and x.role is not Role.OWN]
        require(len(inputs) == len(variables))
        results, doubts = self._call(step["body"].func.name, inputs)
        if doubts := doubts + [x for x in results if isinstance(x, Mixed)]:
            return Mixed(step.op, (), doubts[0].origin)
        for before, after in zip(inputs, results, strict=True):
            expected = {Role.TURN: Role.NEXT_TURN, Role.UNSET: Role.OWN_LIST}.get(before.role)
            require(
                isinstance(after, Value)
                and (after.role is expected if expected else after is before)
            )
        return [
            mixed(step, ()) if x.role is Role.TURN else y
            for x, y in zip(inputs, results, strict=True)
        ]


def _is_zero(fact: Fact) -> bool:
    return (
        isinstance(fact, Value)
        and fact.shape == ()
        and fact.is_only(0)
        and type(fact.listed()[0]) is int
    )


def _is_within_turn(inputs: Sequence[Fact]) -> bool:
    """Whatever an op does with one row and with what is shared, it is that row's own."""
    unshared = [x for x in inputs if isinstance(x, Mixed) or not x.is_shared]
    return bool(unshared) and all(isinstance(x, Value) and x.role is Role.OWN for x in unshared)


def _merged(step: Step, facts: Sequence[Fact]) -> Fact:
    """Return what is known of a tensor that is any one of `facts`."""
    live = [x for x in facts if isinstance(x, Value) or not x.is_unreachable]
    values = [x for x in live if isinstance(x, Value)]
    if not live or len(values) < len(live):
        return mixed(step, live or facts)
    try:
        return functools.reduce(either, values)
    except NOT_COVERED:
        return mixed(step, ())


def _agree(first: Fact, second: Fact) -> bool:
    return _summary(first) == _summary(second)


def _summary(fact: Fact) -> object:
    if isinstance(fact, Mixed):
        return fact.is_unreachable
    return fact.shape, fact.role, fact.into, None if fact.known is None else fact.listed()
