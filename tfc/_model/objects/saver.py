"""The saver that an export with ``experimental_skip_saver=True`` lacks."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tfc import errors
from tfc._formats.description import Description
from tfc._formats.description.nests import leaves
from tfc._formats.dtypes import string
from tfc._model.objects.bank import SCOPE
from tfc._model.objects.object_graph import KEY_INFIX
from tfc._model.objects.program import Program
from tfc._model.objects.variables import saved_variables
from tfc._runtime.graph import Output
from tfc._runtime.session.core import SessionCore

_NAME = f"{SCOPE}/saver"


class _State(NamedTuple):
    handle: Output
    values: dict[str, Output]
    """By their keys in the checkpoint."""
    setter: Any
    """The op that takes the handle and such values."""


def add_saver(core: SessionCore, description: Description) -> None:
    """Add its nodes to the graph, and record them in the description, if there is any state."""
    if not (states := list(_states(Program(core, description)))):
        return
    ops = core.graph.ops
    values = {key: value for state in states for key, value in state.values.items()}
    keys, whole = list(values), [""] * len(values)
    prefix = ops.Placeholder(string, [], name=_NAME)
    saving = ops.SaveV2(prefix, keys, whole, [*values.values()], name=_NAME)
    dtypes = [value.dtype for value in values.values()]
    stored = dict(zip(keys, ops.RestoreV2(prefix, keys, whole, dtypes, name=_NAME), strict=True))
    writes = [
        state.setter(state.handle, *map(stored.get, state.values), name=_NAME) for state in states
    ]

    saver = description.meta_graph.saver_def
    saver.filename_tensor_name = prefix.name
    saver.save_tensor_name = ops.Identity(prefix, control_inputs=[saving], name=_NAME).name
    saver.restore_op_name = ops.NoOp(control_inputs=writes, name=_NAME).name


def _states(program: Program) -> Iterator[_State]:
    objects, ops = program.objects, program.core.graph.ops
    for number, spec in saved_variables(objects).items():
        handle, key = program.tensor(number), f"{objects.paths[number]}{KEY_INFIX}VARIABLE_VALUE"
        value = ops.ReadVariableOp(handle, spec.dtype, name=_NAME)
        yield _State(handle, {key: value}, ops.AssignVariableOp)
    for number, path in objects.paths.items():
        for name, saveable in objects.nodes[number].saveable_objects.items():
            if name != "table":
                raise errors.UnimplementedError(
                    f"the model has no saver to restore {path!r}; "
                    "export it again without experimental_skip_saver"
                )
            restorer, *_ = objects.traces(saveable.restore_function)
            dtypes = [leaf.dtype for leaf in leaves(restorer.arguments)]
            handle, key = program.tensor(number), f"{path}{KEY_INFIX}{name}"
            keys, values = ops.LookupTableExportV2(handle, *dtypes, name=_NAME)
            contents = {f"{key}-keys": keys, f"{key}-values": values}
            yield _State(handle, contents, ops.LookupTableImportV2)
