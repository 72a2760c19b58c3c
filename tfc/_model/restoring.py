"""Giving a model's variables and tables their saved values."""

import contextlib
import errno
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tfc import errors
from tfc._formats import protos
from tfc._formats.checkpoint.index import FAULTS_OF_THE_FILES, blame, read_index
from tfc._formats.checkpoint.paths import has_values, readable_prefix
from tfc._formats.description import Description
from tfc._formats.graphs import VARIABLE_OPS, node_of
from tfc._formats.protos import Message
from tfc._runtime.graph.restores import Restored, restored_by
from tfc._runtime.session.core import SessionCore
from tfc._runtime.tensor.shapes import fits


def restore_variables(
    core: SessionCore, description: Description, checkpoint: Path, graph_def: Message
) -> None:
    """Run the model's saver on `checkpoint`. A model that has state but no saver is given one."""
    variables = {node.name: node for node in graph_def.node if node.op in VARIABLE_OPS}
    if description.object_graph and not description.saver:
        from tfc._model.objects.program import Program

        Program(core, description).add_missing_saver()
    if saver := description.saver:
        restored = restored_by(graph_def, saver.restore_op_name)
    elif listed := description.variables():  # A TF1 Hub module relies on its loader for these.
        from tfc._runtime.session.saver import default_saver

        saver, restored = default_saver(core.graph, listed), [*_by_name(listed)]
    else:
        return
    if not has_values(checkpoint):
        if variables or restored:  # A table would just be empty.
            raise missing_values_error(description)
        return
    with readable_prefix(checkpoint) as prefix, _naming_the_files(checkpoint):
        if variables:
            _check_shapes(checkpoint, variables, restored)
        core.run([], {saver.filename_tensor_name: prefix}, saver.restore_op_name)


def missing_values_error(description: Description) -> FileNotFoundError:
    reason = "The model has variables, but their values are missing; copy its whole folder"
    return FileNotFoundError(errno.ENOENT, reason, f"{description.checkpoint}.index")


def _by_name(variables: Iterable[Message]) -> Iterator[Restored]:
    for variable in variables:
        name = node_of(variable.variable_name)
        yield Restored(name, name, variable.HasField("save_slice_info_def"))


def _check_shapes(
    checkpoint: Path, variables: Mapping[str, Message], restored: Iterable[Restored]
) -> None:
    """Refuse values of another shape, which a resource variable would take unless partitioned."""
    entries = read_index(checkpoint)
    for key, handle, is_partition in restored:
        if is_partition or key not in entries or handle not in variables:
            continue
        node, stored = variables[handle], entries[key].shape
        declared = protos.shape_of(node.attr["shape"].shape) if "shape" in node.attr else None
        is_unknown = declared == () and node.op != "VarHandleOp"  # As the oldest graphs say it.
        if not (is_unknown or fits(stored, declared)):
            name = node.attr["shared_name"].s.decode(errors="replace") or handle
            raise ValueError(
                f"the variable {name!r} has the shape {declared}, but its saved value {key!r} has "
                f"{stored}. The files in {checkpoint.parent} are another model's."
            )


@contextlib.contextmanager
def _naming_the_files(checkpoint: Path) -> Iterator[None]:
    """Name the files of a damaged checkpoint. TensorFlow may say only "not an sstable"."""
    try:
        yield
    except FAULTS_OF_THE_FILES as error:
        if not (isinstance(error, errors.DataLossError) or "Restore" in str(error)):
            raise
        causes = "\n".join(dict.fromkeys([str(error), blame(checkpoint)]))
        raise type(error)(
            f"{causes}\nA file in {checkpoint.parent} is missing, cut short, damaged or another "
            "model's. Copy the whole folder again, or run `git lfs pull` if it is in a clone."
        ) from None
