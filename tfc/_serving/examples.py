"""Classifying and regressing, which give a signature a tf.Example for each row."""

import functools
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import tfc
from tfc import Tensor, TensorSpec
from tfc._data.columns import Chunk, Place, RowError
from tfc._data.selection import Feature, slips
from tfc._formats import protos
from tfc._formats.protos import Message
from tfc._runtime.signature import Results
from tfc._serving.endpoint import Endpoint
from tfc._serving.failures import TooLargeError

_INPUT = "inputs"
_OUTPUTS = {"classify": ("classes", "scores"), "regress": ("outputs",)}
# Limits on unknown features, so that a request cannot ask for any amount of work.
_MOST_COMPARED, _LONGEST_COMPARED = 32, 100


def example_inputs(context: bytes, examples: Iterable[bytes]) -> dict[str, Tensor]:
    """Return a signature's inputs for serialised examples that share the features `context`."""
    # Messages that are laid end to end merge, and a feature of the later one wins.
    return {_INPUT: Tensor([context + example for example in examples], tfc.string)}


def serialized_input(message: Message) -> tuple[bytes, list[bytes]]:
    """Return the context and the examples of TensorFlow Serving's message Input."""
    with_context = message.example_list_with_context
    if not (examples := with_context.examples or message.example_list.examples):
        raise ValueError("the input has no examples")
    return protos.serialize(with_context.context), list(map(protos.serialize, examples))


def check_context(context: bytes, examples: int, most_bytes: int) -> None:
    """Refuse a context that is too large once each example has a copy."""
    if len(context) * examples > most_bytes:
        raise TooLargeError(f"a context for each example is over {most_bytes:,} bytes")


class _Rows(Chunk):
    """A request's rows, each an object of features."""

    def __init__(self, rows: Sequence[dict[str, Any]]) -> None:
        super().__init__(Place(range(len(rows))))
        self._rows = rows

    def cells(self, name: str, rows: range, spec: TensorSpec) -> list[Any]:
        return self.kept(name, rows)

    def kept(self, name: str, rows: range) -> list[Any]:
        return [row.get(name) for row in self._rows[rows.start : rows.stop]]


def examples_of_rows(rows: Sequence[dict[str, Any]], endpoint: Endpoint) -> Tensor:
    """Return a tf.Example for each row of plain features, which get their types as in scoring."""
    given, chunk = set().union(*rows), _Rows(rows)
    check_spelling(given, endpoint.features)
    used = {key: Feature((key,), dtype) for key, dtype in endpoint.features.items() if key in given}
    try:
        return Tensor(chunk.examples(used, chunk.rows), tfc.string)
    except RowError as error:
        raise error.located(chunk.place) from None


def outputs_for(method: str, endpoint: Endpoint) -> list[str]:
    """Return the outputs that answer "classify" or "regress", or refuse a signature with none."""
    spec = endpoint.runner.spec
    outputs = [name for name in _OUTPUTS[method] if name in spec.outputs]
    if _INPUT not in spec.inputs or not outputs:
        raise ValueError(
            f"the signature {spec.name!r} cannot {method}: that takes the input {_INPUT!r} "
            f"and the output {' or '.join(map(repr, _OUTPUTS[method]))}"
        )
    return outputs


def check_spelling(given: set[str], features: Collection[str]) -> None:
    """Refuse a feature that seems meant for an absent one, whose default would be scored."""
    compared = sorted(given.difference(features))[:_MOST_COMPARED]
    unknown = frozenset(name[:_LONGEST_COMPARED] for name in compared)
    if unknown and (slip := _first_slip(frozenset(features) - given, unknown)):
        raise ValueError(
            f"the model has no feature {slip[1]!r}, but takes {slip[0]!r}, which no example has; "
            f'if they are not the same, add "{slip[0]}": [] to an example'
        )


@functools.lru_cache(maxsize=64)
def _first_slip(absent: frozenset[str], unknown: frozenset[str]) -> tuple[str, str] | None:
    """Clients often send features that a model does not use, so a longer name does not count."""
    found = slips(sorted(absent), sorted(unknown)).items()
    return next((pair for pair in found if abs(len(pair[0]) - len(pair[1])) <= 1), None)


def class_count(results: Results, examples: int) -> int:
    """Return how many classes each example has in a classification."""
    shapes = {name: value.shape for name, value in results.items()}
    shape, *others = set(shapes.values())
    if others or len(shape) != 2 or shape[0] != examples:
        raise ValueError(f"classes and scores must have a row for each example, unlike {shapes}")
    return int(shape[1])


def regression_values(results: Results, examples: int) -> Tensor:
    """Return a vector with the value of each example."""
    values: Tensor = results["outputs"]
    if values.shape not in ((examples,), (examples, 1)):
        raise ValueError(
            f"a regression must have one value for each example, not shape {values.shape}"
        )
    return values.reshape(examples)
