"""The nested fetches of a run: flattening them, and giving results the same nesting."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from tfc._formats.dtypes import Kind, kind_of
from tfc._runtime.graph import Graph, Operation, Output
from tfc._runtime.tensor import Tensor

Name: TypeAlias = str | Output | Operation
Names: TypeAlias = Name | Iterable[Name]

MAX_DEPTH = 100


def map_nested(function: Callable[[Name], object], nested: Any, depth: int = 0) -> Any:
    if isinstance(nested, str | Output | Operation):
        return function(nested)
    if depth == MAX_DEPTH:
        raise ValueError(f"the fetches are nested over {MAX_DEPTH} deep, or contain themselves")
    if isinstance(nested, Mapping):
        return {key: map_nested(function, item, depth + 1) for key, item in nested.items()}
    if not isinstance(nested, list | tuple):
        raise TypeError(
            "a fetch is a name, an Output or an Operation, or a list, tuple or dict of those, "
            f"not {type(nested).__name__}"
        )
    items = [map_nested(function, item, depth + 1) for item in nested]
    return items if isinstance(nested, list) else getattr(nested, "_make", tuple)(items)


def leaves_of(nested: object) -> tuple[Name, ...]:
    leaves: list[Name] = []
    map_nested(leaves.append, nested)
    return tuple(leaves)


def as_feeds(feed_dict: Mapping[Any, object] | None) -> dict[Any, object]:
    if not isinstance(feed_dict, Mapping | None):
        raise TypeError(f"feeds are a mapping of names to values, not {type(feed_dict).__name__}")
    return dict(feed_dict or ())


def as_tuple(names: Names) -> tuple[Name, ...]:
    return (names,) if isinstance(names, str | Output | Operation) else tuple(names)


def resolve(graph: Graph, name: Name) -> Output | Operation:
    """Return the tensor that `name` means, or the operation if that has no outputs."""
    if isinstance(name, Operation):
        return graph.operation(name)
    if isinstance(name, str) and ":" not in name and not graph.operation(name).outputs:
        return graph.operation(name)
    return graph.output(name)


def as_array(tensor: Tensor) -> object:
    return tensor if kind_of(tensor.dtype) is Kind.OPAQUE else tensor.numpy()
