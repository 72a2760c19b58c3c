"""Which columns of a table feed which input, or which feature of a tf.Example."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple, TypeAlias

from tfc._formats import dtypes, protos
from tfc._formats.description import TensorSpec
from tfc._formats.dtypes import DType
from tfc._formats.graphs import callees, downstream, functions_of, node_of
from tfc._formats.protos import Message
from tfc._formats.suggest import choices, quoted
from tfc._runtime.signature import Runner
from tfc._runtime.signature.inputs import remark_on
from tfc._runtime.tensor import Tensor

_LEAST_LIKENESS = 0.75
_SHORTEST_WITH_TYPO = 3


class _Name(NamedTuple):
    words: frozenset[str]
    letters: str
    """With no case, accents, spaces or marks."""
    numbers: tuple[str, ...]


def slips(absent: Iterable[str], unused: Iterable[Any]) -> dict[str, Any]:
    """Return, for each `absent` name, the `unused` column that looks most like it, if any does."""
    columns = {column: _name(column) for column in unused}
    found = {}
    for name in absent if columns else ():
        wanted = _name(name)
        likeness = {column: _likeness(wanted, given) for column, given in columns.items()}
        if likeness[best := max(likeness, key=likeness.__getitem__)] >= _LEAST_LIKENESS:
            found[name] = best
    return found


def _name(name: object) -> _Name:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", f"{name!s:.200}")
    bare = (c for c in unicodedata.normalize("NFKD", spaced) if not unicodedata.combining(c))
    words = re.findall(r"[^\W\d_]+|\d+", "".join(bare).casefold())
    numbers = tuple(word.lstrip("0") for word in words if word.isdecimal())
    return _Name(frozenset(words), "".join(words), numbers)


def _likeness(wanted: _Name, given: _Name) -> float:
    if wanted.letters == given.letters:
        return 1
    if wanted.numbers and given.numbers and wanted.numbers != given.numbers:
        return 0  # Neighbours in a series, such as day_1 and day_2.
    if (wanted.words and wanted.words <= given.words) or _is_typo(wanted.letters, given.letters):
        return _LEAST_LIKENESS
    matcher = SequenceMatcher(None, wanted.letters, given.letters)
    return matcher.ratio() if matcher.quick_ratio() >= _LEAST_LIKENESS else 0


def _is_typo(wanted: str, given: str) -> bool:
    """One wrong letter, or letters out of order, are much of a short name."""
    if len(wanted) != len(given) or len(wanted) < _SHORTEST_WITH_TYPO:
        return False
    return sum(map(str.__ne__, wanted, given)) == 1 or sorted(wanted) == sorted(given)


_PARSERS = ("ParseExample", "ParseExampleV2", "ParseSingleExample")


def features_parsed_from(graph_def: Message, tensor: str) -> dict[str, DType]:
    """Return the dtype of each feature by name. There are none if `tensor` is never parsed."""
    return dict(_features(graph_def.node, [node_of(tensor)], functions_of(graph_def)))


def _features(
    nodes: Sequence[Message], starts: list[str], functions: Mapping[str, Message]
) -> Iterator[tuple[str, DType]]:
    reached, by_name = downstream(nodes, starts), {node.name: node for node in nodes}
    for node in (node for node in nodes if node.name in reached):
        fed = [
            i for i, name in enumerate(node.input) if name[0] != "^" and node_of(name) in reached
        ]
        if node.op in _PARSERS and 0 in fed:
            yield from _declared(node, by_name)
        for name in callees(node, functions):
            arguments = functions[name].signature.input_arg
            skipped = int(node.op.endswith(("If", "Case")))  # Their first input picks the branch.
            inner = [arguments[i - skipped].name for i in fed if 0 <= i - skipped < len(arguments)]
            others = {key: item for key, item in functions.items() if key != name}  # It may recur.
            yield from _features(functions[name].node_def, inner, others)


def _declared(parser: Message, nodes: Mapping[str, Message]) -> Iterator[tuple[str, DType]]:
    def listed(name: str) -> Message:
        return parser.attr[name].list

    codes = [*listed("sparse_types").type, *listed("Tdense").type]
    if parser.op == "ParseSingleExample":
        keys = [*listed("sparse_keys").s, *listed("dense_keys").s]
    else:
        codes += listed("ragged_value_types").type
        count = len(codes) if parser.op == "ParseExample" else 3
        keys = [key for name in parser.input[2 : 2 + count] for key in _constant(name, nodes)]
    if len(keys) == len(codes):  # Or else some keys are only known when it runs.
        for key, code in zip(keys, codes, strict=True):
            yield key.decode(errors="replace"), dtypes.BY_CODE[code]


def _constant(reference: str, nodes: Mapping[str, Message]) -> list[bytes]:
    if (node := nodes.get(node_of(reference))) is None or node.op != "Const":
        return []
    return list(Tensor.from_proto(protos.serialize(node.attr["value"].tensor)).numpy().flat)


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
