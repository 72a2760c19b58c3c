"""Raising where a signal handler could: at each such place in the C API layer, one by one."""

import contextlib
import dis
import gc
import sys
from pathlib import Path

import tfc
from tests.leaks.cases import small_graph
from tfc import _capi
from tfc._capi.calls import api
from tfc._capi.graph import RawGraph, kernel_list
from tfc._capi.session import RawSession

SEAM = (str(Path(_capi.__file__).parent), __file__)
# Python runs signal handlers after a call, at the start of a function, and at the end of a loop.
CHECKS = {code for name, code in dis.opmap.items() if name.startswith(("CALL", "JUMP_BACKWARD"))}


class Interrupt(BaseException):
    pass


def interrupt_at(place, call):
    """Raise at the `place`-th chance within `call`. Return whether there were that many."""
    remaining = place

    def chance():
        nonlocal remaining
        if (remaining := remaining - 1) == -1:
            raise Interrupt

    def enter(frame, event, arg):
        if not frame.f_code.co_filename.startswith(SEAM):
            return None
        previous = None

        def step(frame, event, arg):
            nonlocal previous
            if event == "opcode":
                if previous in CHECKS:
                    chance()
                previous = frame.f_code.co_code[frame.f_lasti]
            return step

        # From Python 3.13 on, the second takes effect only after the first.
        frame.f_trace, frame.f_trace_opcodes = step, True
        chance()
        return step

    with contextlib.suppress(Interrupt):
        sys.settrace(enter)
        try:
            call()
        finally:
            sys.settrace(None)
    return remaining < 0


def everywhere(call):
    def sweep():
        place = 0
        while interrupt_at(place, call):
            place += 1
        assert place, "nothing was interrupted"

    return sweep


def adopted_too_late():
    status = api().TF_NewStatus()
    api().TF_DeleteStatus(status)


def calls_that_return_pointers():
    graph = small_graph()
    square = graph.to_function("square", ["x"], ["y"])
    graph.ops.PartitionedCall([graph.output("x")], [tfc.float32], square)
    graph_def, raw = graph.to_graph_def(), RawGraph()
    raw.import_graph_def(graph_def, "", {})
    (definition,) = raw.function_defs()
    x, y = raw.find("x"), raw.find("y")
    session = RawSession(raw, b"")
    return {
        "import": lambda: RawGraph().import_graph_def(graph_def, "", {}),
        "export": raw.to_graph_def,
        "node": lambda: RawGraph().add_operation("NoOp", "a", [], {"_b": b"\x28\x01"}, [], ""),
        "cut function": lambda: raw.to_function("f", [y], [(x, 0)], [(y, 0)]),
        "list functions": raw.function_defs,
        "add function": lambda: RawGraph().add_function_def(definition),
        "kernels": lambda: kernel_list("NoOp"),
        "session": lambda: RawSession(raw, b"").close(),
        "devices": session.devices,
        "planted": adopted_too_late,
    }


def functions_run_by(action):
    """Return the names of the Python functions that `action` runs."""
    names = []
    gc.collect()
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    action()
    gc.collect()
    sys.setprofile(None)
    return names
