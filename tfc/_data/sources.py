"""Which columns of a table feed which input."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from tfc._data.features import features_parsed_from
from tfc._data.spelling import slips
from tfc._formats import dtypes, protos
from tfc._formats.description import TensorSpec
from tfc._formats.dtypes import DType
from tfc._formats.suggest import choices, quoted
from tfc._runtime.signature import Runner
from tfc._runtime.signature.inputs import remark_on


class Feature(NamedTuple):
    columns: tuple[str, ...]
    dtype: DType


class Source(NamedTuple):
    """The columns of one input: its own, several side by side, or those of its `features`."""

    spec: TensorSpec
    columns: tuple[str, ...]
    features: Mapping[str, Feature]
    remark: str = ""


Sources: TypeAlias = dict[str, Source]
Chosen: TypeAlias = Mapping[str, tuple[Any, ...]]
"""The columns of each input or feature. One that has none is left to its default."""
Wording: TypeAlias = Callable[[Chosen, Chosen], str]
"""Gives the text that a caller who has made some choices pastes to make more."""


def as_names(names: str | Iterable[str] | None) -> tuple[str, ...]:
    return () if names is None else (names,) if isinstance(names, str) else tuple(names)


def _as_argument(chosen: Chosen, more: Chosen) -> str:
    def spelled(names: tuple[Any, ...]) -> object:
        return names[0] if len(names) == 1 and isinstance(names[0], str) else [*names] or None

    return f"columns={ {name: spelled(names) for name, names in {**chosen, **more}.items()} }"


class Selection:
    """What a caller asks of any table: columns to `keep`, and the columns `chosen` for inputs."""

    def __init__(
        self,
        runner: Runner,
        keep: str | Iterable[str] = (),
        chosen: Mapping[str, str | Iterable[str] | None] | None = None,
        wording: Wording = _as_argument,
    ) -> None:
        if not isinstance(chosen, Mapping | None):
            raise TypeError(f"columns maps inputs to columns, and is not {type(chosen).__name__}")
        self.runner, self.keep = runner, tuple(dict.fromkeys(as_names(keep)))
        self.chosen = {name: as_names(columns) for name, columns in (chosen or {}).items()}
        if clashes := [name for name in self.keep if name in runner.outputs]:
            raise ValueError(
                f"the kept column {clashes[0]!r} has the name of an output; "
                "rename the column, or leave out that output"
            )
        self._wording = wording
        self._features: dict[TensorSpec, dict[str, DType]] = {}
        self._inputs = [*runner.spec.inputs, *runner.spec.aliases]

    def features(self, spec: TensorSpec) -> dict[str, DType]:
        """Return the features that the model parses from an input, if it takes tf.Examples."""
        if spec not in self._features:
            self._features[spec] = _features_of(self.runner, spec)
        return self._features[spec]

    def likely_names(self) -> set[str]:
        """Return the names that a table's header may be known by."""
        chosen = (column for columns in self.chosen.values() for column in columns)
        return {*self.keep, *chosen, *self._inputs, *self._feature_names()}

    def sources(self, names: Sequence[Any], shared: Collection[str]) -> Sources:
        """Bind the inputs that are not `shared` to a table with the columns `names`."""
        present = Counter(names)
        # Arrow makes text of a DataFrame's labels, which may be numbers.
        chosen = {
            name: tuple(c if c in present or str(c) not in present else str(c) for c in columns)
            for name, columns in self.chosen.items()
        }
        columns: dict[str, tuple[str, ...]]
        columns = {name: (name,) for name in self._inputs if name in present and name not in shared}
        for name in chosen:
            if name in self._inputs or name not in self._feature_names():
                columns[name] = chosen[name]
        self.runner.describe([*columns, *shared])  # This refuses a name that is no input.
        columns = {name: used for name, used in columns.items() if used}
        features = {
            name: found
            for name, spec in self.runner.others([*columns, *shared]).items()
            if (found := self._feature_columns(spec, present, chosen))
        }
        fed = {*columns, *(name for found in features.values() for name in found)}
        for name, named in chosen.items():
            if named and name not in fed:
                raise ValueError(
                    f"a column is named for the feature {name!r}, but whole tf.Examples are given"
                )

        described = self.runner.describe([*columns, *features, *shared])
        sources = {
            name: Source(described[name].spec, used, {}, remark_on(described[name]))
            for name, used in columns.items()
        }
        for name, found in features.items():
            used = tuple(column for feature in found.values() for column in feature.columns)
            sources[name] = Source(described[name].spec, used, found)
        for column in self.needed(sources):
            if column not in present:
                raise ValueError(
                    f"no column {column!r}; {choices(column, _text(names), 'columns')}"
                )
            if present[column] > 1:
                raise ValueError(
                    f"{present[column]} columns are named {column!r}; rename the others"
                )
        return sources

    def own_sources(self, names: Sequence[str], given: Collection[str]) -> Sources:
        """Bind each of `names` to the column of that name."""
        described = self.runner.describe([*names, *given])
        return {name: Source(described[name].spec, (name,), {}) for name in names}

    def needed(self, sources: Sources) -> list[str]:
        """Return the columns to read, each once."""
        used = (column for source in sources.values() for column in source.columns)
        return list(dict.fromkeys([*self.keep, *used]))

    def check(
        self,
        sources: Sources,
        names: Sequence[Any],
        shared: Collection[str],
        is_number: Callable[[Any], bool],
    ) -> None:
        """Refuse a table that feeds no input, leaves one open, or misspells one with a default."""
        missing = self.runner.required([*sources, *shared])
        if sources and not missing:
            self.check_spelling(sources, names, shared)
            return
        name = next(iter(missing or self.runner.others(shared)), "")
        spec = missing.get(name)
        features = f" or of its features {quoted(f)}" if spec and (f := self.features(spec)) else ""
        problem = (
            f"the signature {self.runner.spec.name!r} is missing the input {name!r}: "
            f"no column has that name{features}"
            if missing
            else "no column feeds an input"
        )
        remedy = self.remedy(sources, names, shared, is_number)
        raise TypeError(f"{problem}; {choices(name, _text(names), 'columns')}{remedy}")

    def check_spelling(
        self, sources: Sources, names: Sequence[Any], shared: Collection[str]
    ) -> None:
        """Refuse a column that feeds nothing, and looks like an input or feature that has none."""
        if found := self._slips(sources, names, shared):
            fed = self._wording(self.chosen, {name: (column,) for name, column in found.items()})
            unfed = self._wording(self.chosen, dict.fromkeys(found, ()))
            raise TypeError(
                f"the model has no input {quoted(found.values())}, but takes {quoted(found)}, "
                f"which no column feeds.\nIf they are the same, pass {fed}\nIf not, pass {unfed}"
            )

    def check_features(self, spec: TensorSpec, names: Collection[str]) -> None:
        """Refuse a whole tf.Example with the features `names`, if it misspells one."""
        features = self.features(spec)
        absent = (name for name in features if name not in names and name not in self.chosen)
        if found := slips(absent, [name for name in names if name not in features]):
            unfed = self._wording(self.chosen, dict.fromkeys(found, ()))
            raise TypeError(
                f"the model has no feature {quoted(found.values())}, but takes {quoted(found)}, "
                f"which the example lacks.\nIf they are not the same, pass {unfed}"
            )

    def remedy(
        self,
        sources: Sources,
        names: Sequence[Any],
        shared: Collection[str],
        is_number: Callable[[Any], bool],
    ) -> str:
        """Return a line with the choice that a caller probably left out, if an input is open."""
        missing = self.runner.required([*sources, *shared])
        if sources and not missing:
            return ""
        wanted = missing or self.runner.others(shared)
        if len(wanted) == 1:
            ((name, spec),) = wanted.items()
            unused = self._unused(sources, names)
            numbers = [] if spec.dtype is dtypes.string else list(filter(is_number, unused))
            row = (spec.shape or (None, None))[1:] if spec.kind == "dense" else (0,)
            width = None if None in row else math.prod(size or 0 for size in row)
            columns = tuple(column for column in numbers if column not in self.keep)
            if columns and width in (None, len(columns)):
                choice = self._wording(self.chosen, {name: columns})
                return f".\nTo feed it these columns, in this order, pass {choice}"
        if found := self._slips(sources, names, shared):
            choice = self._wording(self.chosen, {name: (column,) for name, column in found.items()})
            return f".\nIf it is only spelt differently, pass {choice}"
        example = self._wording({}, {"INPUT": ("COLUMN", "...")})
        return f".\nName the column of an input, or several in order, as in {example}"

    def _slips(
        self, sources: Sources, names: Sequence[Any], shared: Collection[str]
    ) -> dict[str, Any]:
        open_inputs = self.runner.others([*sources, *shared])
        absent = [*open_inputs]
        absent += [alias for alias, name in self.runner.spec.aliases.items() if name in open_inputs]
        for spec in [*open_inputs.values(), *(s.spec for s in sources.values() if s.features)]:
            absent += self.features(spec)
        settled = {*names, *self.chosen}
        if not (absent := [name for name in absent if name not in settled]):
            return {}
        return slips(absent, self._unused(sources, names))

    def _unused(self, sources: Sources, names: Sequence[Any]) -> list[Any]:
        """A kept column is among them, since to keep it does not say that it feeds nothing."""
        used = {column for source in sources.values() for column in source.columns}
        used.update(self._inputs, self._feature_names())
        return [name for name in names if name not in used]

    def _feature_names(self) -> set[str]:
        return {name for spec in self.runner.spec.inputs.values() for name in self.features(spec)}

    def _feature_columns(
        self, spec: TensorSpec, present: Collection[str], chosen: Chosen
    ) -> dict[str, Feature]:
        return {
            name: Feature(columns, dtype)
            for name, dtype in self.features(spec).items()
            if (columns := chosen.get(name, (name,) if name in present else ()))
        }


def _features_of(runner: Runner, spec: TensorSpec) -> dict[str, DType]:
    if spec.kind != "dense" or spec.dtype is not dtypes.string or not runner.parses_examples:
        return {}
    graph_def = protos.parse("GraphDef", runner.graph.to_graph_def())
    return features_parsed_from(graph_def, *spec.tensor_names)


def _text(names: Sequence[Any]) -> list[str]:
    return list(map(str, names))
