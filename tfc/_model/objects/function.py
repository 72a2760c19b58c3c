"""A saved ``tf.function``."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from tfc._model.objects.calls import is_dense, link
from tfc._model.objects.matching import ARRAYS, SCALARS, choose
from tfc._model.objects.program import Call, Program
from tfc._model.objects.traces import Trace
from tfc._model.objects.variable import Variable
from tfc._runtime.session.core import MOST_REMEMBERED
from tfc._runtime.signature.inputs import REFUSALS

_HASHED = SCALARS | {type(None)}


class SavedFunction:
    """Calling it runs the first trace that fits, and releases the GIL. Threads may share one.

    A value is anything that `Tensor` takes. The results have the structure that was saved, and
    belong to the caller.

    Raises:
        TypeError, ValueError: No trace fits the arguments, or the model is closed.
    """

    def __init__(self, program: Program, name: str, traces: Sequence[Trace]) -> None:
        self._program, self._name, self._traces = program, name, traces
        self._direct: Call
        self._direct_count: int | None = None
        """With one trace that takes just so many tensors, the run itself makes all the checks."""
        self._shortcuts: dict[tuple[object, ...], tuple[Call, list[int]]] = {}
        """By the form of a call: what it runs, and which of its values that is fed."""

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if not keywords and len(args) == self._direct_count:
            try:
                return self._direct(args)
            except REFUSALS:
                choose(self._name, self._traces, args, keywords)  # Its refusal lists the trace.
                raise
        values = (*args, *keywords.values())
        form = _form_of(values, keywords)
        if shortcut := self._shortcuts.get(form):
            call, places = shortcut
            return call(tuple([values[place] for place in places]))
        call, feeds = self._prepare(args, keywords)
        if form and (found := _places_among(values, feeds)) is not None:
            if len(self._shortcuts) >= MOST_REMEMBERED:
                self._shortcuts.clear()
            self._shortcuts[form] = call, found
        return call(feeds)

    def _prepare(
        self, args: Sequence[object], keywords: Mapping[str, object]
    ) -> tuple[Call, tuple[object, ...]]:
        place, inputs = choose(self._name, self._traces, args, keywords)
        trace = self._traces[place]
        feeds = tuple([value for value in inputs if type(value) is not Variable])
        call = link(self._program, trace, [value for value in inputs if type(value) is Variable])
        if len(self._traces) == 1 and not keywords and len(args) == len(inputs):
            given = [trace.arguments.get(name) for name in trace.parameters.bind(args, {})]
            if all(map(is_dense, given)):
                self._direct, self._direct_count = call, len(args)
        return call, feeds

    def __reduce__(self) -> NoReturn:
        raise TypeError("a saved function cannot be copied or pickled; pickle its model")

    def __repr__(self) -> str:
        traces = "".join(dict.fromkeys(f"\n  {trace}" for trace in self._traces))
        return f"<saved function {self._name}{traces or ', with no trace'}>"


def _form_of(values: Sequence[Any], keywords: Mapping[str, object]) -> tuple[object, ...]:
    """Return all that the choice of a trace depends on, or () if that is not quick to tell."""
    form: list[object] = [len(values), *keywords]
    for value in values:
        if (kind := type(value)) in ARRAYS:
            form.append((value.shape, value.dtype))
        elif kind in _HASHED:
            form.append((kind, value))
        else:
            return ()
    return tuple(form)


def _places_among(values: Sequence[object], feeds: Sequence[object]) -> list[int] | None:
    """Return where each of `feeds` is among `values`, if each is there just once."""
    found = [[place for place, value in enumerate(values) if value is feed] for feed in feeds]
    return [place for (place,) in found] if all(len(places) == 1 for places in found) else None
