"""The object graph of a TF2 SavedModel, which needs no library to read."""

import collections
import functools

from tfc._formats.description import Description
from tfc._formats.protos import Message
from tfc._formats.suggest import choices
from tfc._model.objects.traces import Trace, traces_of

ROOT = 0
KEY_INFIX = "/.ATTRIBUTES/"
"""In a checkpoint's key, what comes between the path of an object and the name of its value."""

_FUNCTIONS = ("function", "bare_concrete_function")


class ObjectGraph:
    """An object is known by its number, which is its place among `nodes`."""

    def __init__(self, message: Message) -> None:
        self.nodes = message.nodes
        self.concrete_functions = message.concrete_functions

    def kind(self, number: int) -> str:
        """Return the class that a user object records, or else a word such as ``variable``."""
        node = self.nodes[number]
        kind = node.user_object.identifier or node.WhichOneof("kind") or ""
        return "function" if kind in _FUNCTIONS else kind

    def of_kind(self, kind: str) -> list[int]:
        return [number for number in self.paths if self.kind(number) == kind]

    def children(self, number: int) -> dict[str, int]:
        return {child.local_name: child.node_id for child in self.nodes[number].children}

    def traces(self, number: int) -> list[Trace]:
        return traces_of(self.nodes[number], self.concrete_functions)

    @functools.cached_property
    def runners(self) -> dict[int, tuple[str, ...]]:
        """The first of the shortest ways from the root to each object, as names of children."""
        runners: dict[int, tuple[str, ...]] = {ROOT: ()}
        pending = collections.deque(runners)
        while pending:
            parent = pending.popleft()
            for name, child in self.children(parent).items():
                if child not in runners:
                    runners[child] = (*runners[parent], name)
                    pending.append(child)
        return runners

    @functools.cached_property
    def paths(self) -> dict[int, str]:
        """What the checkpoint calls each object. An optimizer's slots are no one's children."""
        paths = {number: "/".join(map(_escaped, runner)) for number, runner in self.runners.items()}
        for optimizer in self.runners:
            for slot in self.nodes[optimizer].slot_variables:
                parts = paths[slot.original_variable_node_id], ".OPTIMIZER_SLOT", paths[optimizer]
                paths[slot.slot_variable_node_id] = "/".join([*parts, _escaped(slot.slot_name)])
        return paths

    def functions(self) -> dict[str, int]:
        """Return the functions that are there for users to call, by dotted name, nearest first."""
        found, seen, pending = {}, {ROOT}, collections.deque([(ROOT, "")])
        while pending:
            parent, prefix = pending.popleft()
            for name, child in self.children(parent).items():
                is_private = name.startswith("_") and name != "__call__"
                if is_private or self.kind(child) == "signature_map":
                    continue
                if self.kind(child) == "function":
                    found[prefix + name] = child
                elif child not in seen:
                    seen.add(child)
                    pending.append((child, f"{prefix}{name}."))
        return found

    def function_named(self, name: str) -> int:
        """Find one of `functions`, by its own name or by that of the object that it calls."""
        functions = self.functions() if self.nodes else {}
        if (number := functions.get(name, functions.get(f"{name}.__call__"))) is None:
            raise ValueError(f"no saved function {name!r}; {choices(name, functions, 'functions')}")
        return number


def root_attributes(description: Description) -> list[str]:
    """Return those that were saved, and those that ``tf.saved_model.load`` adds."""
    objects = description.object_graph
    saved = [*ObjectGraph(objects).children(ROOT)] if objects else ["variables"]
    return [*dict.fromkeys([*saved, "signatures", "tensorflow_version", "tensorflow_git_version"])]


def _escaped(name: str) -> str:
    return name.replace(".", "..").replace("/", ".S")
