"""Whether the clients of one version of a signature can go on with another."""

from collections.abc import Iterator, Mapping

from tfc import TensorSpec
from tfc._formats.description.specs import summary_of
from tfc._formats.dtypes import kind_of
from tfc._formats.suggest import quoted
from tfc._runtime.signature import Runner


def breaking_changes(old: Runner, new: Runner) -> Iterator[str]:
    """Describe each change that would fail a client's request, or alter the form of its answer."""
    old_inputs, new_inputs = old.others(()), new.others(())
    yield from _changes("input", old_inputs, new_inputs)
    if len(new_inputs) > 1 and (added := new.required(()).keys() - old_inputs.keys()):
        yield f"it also needs {quoted(sorted(added))}"
    yield from _changes("output", old.outputs, new.outputs)
    if len(old.outputs) == 1 < len(new.outputs):
        yield "it has several outputs, where one came without its name"


def _changes(
    role: str, old: Mapping[str, TensorSpec], new: Mapping[str, TensorSpec]
) -> Iterator[str]:
    if len(old) == len(new) == 1:  # Its name is optional, and Keras changes it at each export.
        new = dict(zip(old, new.values(), strict=True))
    for name, spec in old.items():
        if name not in new:
            yield f"the {role} {name!r} is gone"
        elif not _are_alike(spec, new[name]):
            yield f"the {role} {name!r} was {summary_of(spec)}, and is {summary_of(new[name])}"


def _are_alike(old: TensorSpec, new: TensorSpec) -> bool:
    """A change of precision does not count, nor does a size that only one of them declares."""
    if old.kind != new.kind:
        return False
    if old.dtype and new.dtype and kind_of(old.dtype) is not kind_of(new.dtype):
        return False
    if old.shape is None or new.shape is None:
        return True
    return len(old.shape) == len(new.shape) and all(
        None in sizes or sizes[0] == sizes[1] for sizes in zip(old.shape, new.shape, strict=True)
    )
