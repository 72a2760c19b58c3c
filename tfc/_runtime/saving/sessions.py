"""`Session.save`."""

from collections.abc import Mapping

from tfc._formats.description import SignatureSpec, Tags
from tfc._formats.description.reading import NOT_SIGNATURES, as_tags
from tfc._formats.model_files import StrPath
from tfc._runtime.saving.writer import write_saved_model
from tfc._runtime.session.core import SessionCore, Tensors, pruned_spec


def save_session(
    core: SessionCore,
    folder: StrPath,
    signatures: Mapping[str, tuple[Tensors, Tensors]],
    tags: Tags,
    overwrite: bool,
) -> None:
    core.check_open()
    if not isinstance(signatures, Mapping):
        raise TypeError(f"signatures is a mapping by name, not {type(signatures).__name__}")
    specs = [_spec_of(core, name, sides) for name, sides in signatures.items()]
    wanted = ["serve"] if tags is None else as_tags(tags)
    write_saved_model(folder, core, specs, tags=wanted, overwrite=overwrite)


def _spec_of(core: SessionCore, name: str, sides: tuple[Tensors, Tensors]) -> SignatureSpec:
    if not isinstance(name, str):
        raise TypeError(f"the name of a signature is a str, not {name!r}")
    if not name or name.startswith(NOT_SIGNATURES):
        raise ValueError(f"a signature cannot be called {name!r}")
    if not (isinstance(sides, tuple | list) and len(sides) == 2):
        raise TypeError(f"the signature {name!r} must be a pair: (inputs, outputs)")
    return pruned_spec(core, name, *sides)
