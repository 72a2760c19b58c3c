"""``tfc run --function``: calling a saved function once."""

from collections.abc import Iterator, Sequence
from typing import Any

import tfc
from tfc._cli.input_options import as_only_string, read_value, split
from tfc._data import json_values
from tfc._formats.description.nests import Leaf, Structure
from tfc._model.model import program_of
from tfc._model.objects.function import SavedFunction
from tfc._model.objects.object_graph import FunctionTrace
from tfc._runtime.signature.inputs import add_inputs


def call(model: tfc.Model, name: str, options: Sequence[str]) -> dict[str, Any]:
    """Return the results by name, flattened to the form that a signature's have."""
    program = program_of(model)
    traces = program.objects.traces(program.objects.function_named(name))
    args, keywords = _read_arguments(options, traces)
    results = SavedFunction(program, name, traces)(*args, **keywords)
    if isinstance(results, dict) or hasattr(results, "_fields"):
        return dict(_flattened(results, ""))
    return dict(_flattened(results if isinstance(results, list | tuple) else [results], "output_"))


def _read_arguments(
    options: Sequence[str], traces: Sequence[FunctionTrace]
) -> tuple[list[object], dict[str, object]]:
    """Return the arguments. The first trace that has one tells how to read its value."""
    wanted = {key: item for trace in reversed(traces) for key, item in trace.arguments.items()}
    positional = dict(enumerate(traces[0].parameters.positional if traces else ()))
    args: list[object] = []
    keywords: dict[str, object] = {}
    for option in options:
        name, text = split(option, ())
        key = positional.get(len(args), len(args)) if name is None else name
        with json_values.naming_input(str(key)):
            value = _decoded(read_value(text, str(key)), wanted.get(key))
        if name is None:
            args.append(value)
        else:
            add_inputs(keywords, {name: value})
    return args, keywords


def _decoded(value: Any, wanted: Structure) -> Any:
    """Replace the JSON objects that stand for values. The call itself refuses what does not fit."""
    if hasattr(wanted, "_fields") and isinstance(value, dict):
        wanted = wanted._asdict()
    match wanted, value:
        case Leaf(), bytes():
            return as_only_string(value, wanted.spec)
        case Leaf(), _:
            return json_values.decode(value, wanted.spec)
        case dict(), dict():
            return {key: _decoded(item, wanted.get(key)) for key, item in value.items()}
        case list() | tuple(), list() if len(value) == len(wanted):
            return [*map(_decoded, value, wanted)]
    return value


def _flattened(results: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if hasattr(results, "_fields"):
        results = results._asdict()
    for key, item in results.items() if isinstance(results, dict) else enumerate(results):
        if isinstance(item, dict | list | tuple):
            yield from _flattened(item, f"{prefix}{key}.")
        elif item is not None:
            yield f"{prefix}{key}", item
