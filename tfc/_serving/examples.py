"""``:classify`` and ``:regress``, which send a tf.Example for each row."""

import functools
from collections.abc import Iterable
from typing import Any

from starlette.exceptions import HTTPException

import tfc
from tfc import Tensor, TensorSpec
from tfc._data import json_values
from tfc._data.json_results import row_texts
from tfc._data.selection import slips
from tfc._runtime.signature import Results
from tfc._serving.endpoint import Endpoint
from tfc._serving.question import Question, list_in

_INPUT = "inputs"
_OUTPUTS = {"classify": ("classes", "scores"), "regress": ("outputs",)}
# Limits on unknown features, so that a request cannot ask for any amount of work.
_MOST_COMPARED, _LONGEST_COMPARED = 32, 100
_STRINGS = TensorSpec(tfc.string, None, "dense", ())
_FEATURE_KINDS = {bool: "int64", int: "int64", float: "float", str: "bytes", dict: "bytes"}


def example_inputs(context: bytes, examples: Iterable[bytes]) -> dict[str, Tensor]:
    """Messages that are laid end to end merge, and a feature of the later one wins."""
    return {_INPUT: Tensor([context + example for example in examples], tfc.string)}


def read_examples(
    method: str, request: dict[str, Any], endpoint: Endpoint, most_bytes: int
) -> Question:
    spec, outputs = endpoint.runner.spec, _OUTPUTS[method]
    if _INPUT not in spec.inputs or not spec.outputs.keys() & outputs:
        raise ValueError(
            f"the signature {spec.name!r} cannot {method}: that takes the input {_INPUT!r} "
            f"and the output {' or '.join(map(repr, outputs))}"
        )
    rows = list_in(request, "examples")
    context = _serialized(request["context"], "context") if "context" in request else b""
    if len(context) * len(rows) > most_bytes:
        raise HTTPException(413, f"a context for each example is over {most_bytes:,} bytes")
    examples = [_serialized(row, f"examples[{index}]") for index, row in enumerate(rows)]
    _check_spelling({*request.get("context", ())}.union(*rows), endpoint.features)
    write = functools.partial(_classes if method == "classify" else _values, len(rows))
    return Question(endpoint, example_inputs(context, examples), write)


def _check_spelling(given: set[str], features: frozenset[str]) -> None:
    """Refuse a feature that seems meant for an absent one, whose default would be scored."""
    compared = sorted(given - features)[:_MOST_COMPARED]
    unknown = frozenset(name[:_LONGEST_COMPARED] for name in compared)
    if unknown and (slip := _first_slip(features - given, unknown)):
        raise ValueError(
            f"the model has no feature {slip[1]!r}, but takes {slip[0]!r}, which no example has; "
            f'if they are not the same, add "{slip[0]}": [] to an example'
        )


@functools.lru_cache(maxsize=64)
def _first_slip(absent: frozenset[str], unknown: frozenset[str]) -> tuple[str, str] | None:
    """Clients often send features that a model does not use, so a longer name does not count."""
    found = slips(sorted(absent), sorted(unknown)).items()
    return next((pair for pair in found if abs(len(pair[0]) - len(pair[1])) <= 1), None)


def _serialized(features: Any, place: str) -> bytes:
    if not isinstance(features, dict):
        raise ValueError(f"{place} is not an object of features")
    for name, value in features.items():
        items = value if isinstance(value, list) else [value]
        kinds = {_FEATURE_KINDS.get(type(item), "") for item in items}
        if "" in kinds:
            raise ValueError(f"{place}: the feature {name!r} holds a null, or a list in a list")
        if len(kinds) > 1:
            raise ValueError(f"{place}: the feature {name!r} mixes {' and '.join(sorted(kinds))}")
    with json_values.naming_input(place):
        return tfc.example({key: json_values.decode(v, _STRINGS) for key, v in features.items()})


def _classes(count: int, results: Results) -> str:
    given = {name: results[name] for name in _OUTPUTS["classify"] if name in results}
    shape, *others = {value.shape for value in given.values()}
    if others or len(shape) != 2 or shape[0] != count:
        shapes = {name: value.shape for name, value in given.items()}
        raise ValueError(f"classes and scores must have a row for each example, unlike {shapes}")
    width = shape[1]
    labels, scores = (
        row_texts(given[name].reshape(-1)) if name in given else [absent] * (count * width)
        for name, absent in (("classes", '""'), ("scores", "0.0"))
    )
    pairs = list(map("[{}, {}]".format, labels, scores))
    return _results(
        f"[{', '.join(pairs[row * width : (row + 1) * width])}]" for row in range(count)
    )


def _values(count: int, results: Results) -> str:
    if (values := results["outputs"]).shape not in ((count,), (count, 1)):
        raise ValueError(
            f"a regression must have one value for each example, not shape {values.shape}"
        )
    return _results(row_texts(values.reshape(count)))


def _results(texts: Iterable[str]) -> str:
    return f'{{"results": [{", ".join(texts)}]}}\n'
