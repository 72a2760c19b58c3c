"""Python code that runs a model, with zeros where its user will put data."""

import keyword
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from tfc._formats.description import SignatureSpec, TensorSpec
from tfc._formats.description.composite_inputs import whole_inputs

_WIDTH = 88


def signature_call(
    path: Path, tags: Sequence[str] | None, signature: SignatureSpec, optional: Collection[str] = ()
) -> str:
    inputs = {k: item.spec for k, item in whole_inputs(signature).items() if k not in optional}
    function = f"outputs = model.signatures[{signature.name!r}]"
    if all(name.isascii() and name.isidentifier() and not _is_reserved(name) for name in inputs):
        call = _wrapped(f"{function}(", (f"{k}={_zeros(v)}" for k, v in inputs.items()), ")")
    else:
        call = _wrapped(f"{function}({{", _items(inputs), "})")
    return f"import tfc\n{_load(path, tags)}\n{call}"


def session_call(
    path: Path, tags: Sequence[str] | None, likely: SignatureSpec, optional: Collection[str]
) -> str:
    """For a SavedModel with no signatures."""
    feeds = {name: spec for name, spec in likely.inputs.items() if name not in optional}
    call = _wrapped(f"outputs = model.session.run({list(likely.outputs)}, {{", _items(feeds), "})")
    return f"import tfc\n{_load(path, tags)}\n{call}"


def _is_reserved(name: str) -> bool:
    return keyword.iskeyword(name) or name == "__debug__"


def _load(path: Path, tags: Sequence[str] | None) -> str:
    return f"model = tfc.load({str(path)!r}{'' if tags is None else f', tags={list(tags)}'})"


def _items(inputs: Mapping[str, TensorSpec]) -> Iterable[str]:
    return (f"{name!r}: {_zeros(spec)}" for name, spec in inputs.items())


def _wrapped(start: str, items: Iterable[str], end: str) -> str:
    items = list(items)
    line = f"{start}{', '.join(items)}{end}"
    if len(line) <= _WIDTH or not items:
        return line
    return "\n".join([start, *(f"    {item}," for item in items), end])


def _zeros(spec: TensorSpec) -> str:
    def dense(shape: Sequence[int]) -> str:
        return f"tfc.Tensor.zeros({tuple(shape)}, tfc.{spec.dtype or 'float32'})"

    shape = [1 if size is None else size for size in spec.shape or ()]
    match spec.kind:
        case "sparse":
            shape = shape or [1, 1]
            return f"tfc.SparseTensor({[[0] * len(shape)]}, {dense([1])}, {shape})"
        case "ragged":
            depth = len(spec.tensor_names) - 1
            return "tfc.RaggedTensor(" * depth + dense(shape[depth:] or [1]) + ", [0, 1])" * depth
        case "composite":
            return str(([0],) * len(spec.tensor_names))
        case _:
            return dense(shape)
