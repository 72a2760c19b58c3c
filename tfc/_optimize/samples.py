"""The calls on which routes are checked and timed."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

from tfc._formats.description import TensorSpec
from tfc._formats.suggest import quoted
from tfc._optimize.plan import Shapes
from tfc._optimize.snapshot import Interface
from tfc._runtime.signature import Runner
from tfc._runtime.signature.inputs import expand, generate
from tfc._runtime.signature.runner import feeds_of
from tfc._runtime.tensor import Tensor


class Sample(NamedTuple):
    values: dict[int, Tensor]
    """By the places of the arguments, in order."""

    @property
    def shapes(self) -> Shapes:
        return tuple((place, value.shape) for place, value in self.values.items())


def named_inputs(runner: Runner, samples: Any) -> list[dict[str, Any]]:
    """Return the inputs of each call that the argument of `Signature.optimize` stands for."""
    if samples is None:
        return [{name: _generated(name, spec) for name, spec in runner.required(()).items()}]
    calls: list[dict[str, Any]] = []
    for sample in samples if _is_several(samples) else [samples]:
        calls.append({})
        runner.name_positional((sample,), calls[-1])
    if not calls:
        raise ValueError("the list of samples is empty; give None to have one generated")
    return calls


def _is_several(samples: object) -> bool:
    """Any other list, such as one of numbers or of strings, is the value of the only input."""
    return isinstance(samples, list | tuple) and all(
        isinstance(item, Mapping) or getattr(item, "shape", ()) for item in samples
    )


def _generated(name: str, spec: TensorSpec) -> Any:
    try:
        return generate(spec, 1)
    except ValueError as error:
        raise ValueError(f"input {name!r}: {error}; give a sample") from None


def encoded(runner: Runner, interface: Interface, inputs: Mapping[str, object]) -> Sample:
    """Refuse what a call would refuse, without running the model."""
    parts = expand(runner.spec, inputs)
    if missing := runner.required(parts):
        raise TypeError(f"a sample for {runner.spec.name!r} is missing {quoted(missing)}")
    feeds = [f for name in parts for f in feeds_of(runner.graph, name, runner.spec.inputs[name])]
    tensors = runner.core.resolve(feeds, [], []).encode(tuple(chain(*parts.values())))
    by_input = dict(zip((feed.output for feed in feeds), tensors, strict=True))
    return Sample({i: by_input[end] for i, end in enumerate(interface.inputs) if end in by_input})
