"""Runs that are fed and fetched in stages."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from tfc import errors
from tfc._capi.graph import control_inputs_of
from tfc._capi.session import RunExtras
from tfc._formats.suggest import quoted
from tfc._runtime.graph import Output
from tfc._runtime.graph.dependencies import upstream
from tfc._runtime.graph.operation import raw_ends, raw_operation
from tfc._runtime.session.core import SessionCore
from tfc._runtime.session.fetches import Names, as_feeds, leaves_of, resolve


class PartialRun:
    """What `Session.partial_run` returns: one run, which keeps its values between stages.

    TensorFlow frees it once all its feeds, fetches and targets are used, or with the session.
    If an op fails in a stage, TensorFlow cancels the whole session, and later runs of any kind
    raise `errors.CancelledError`.
    """

    __module__ = "tfc"

    def __init__(self, _core: SessionCore, _extras: RunExtras, _feeds: Sequence[Output]) -> None:
        self._core, self._extras = _core, _extras
        self._feeds, self._unfed = _feeds, set(_feeds)
        self._lock = threading.RLock()  # The last stage frees the state under any other.

    def run(
        self, fetches: object, feed_dict: Mapping[Any, object] | None = None, *, targets: Names = ()
    ) -> Any:
        """Run a stage, as `Session.run` would. Each feed and fetch may be used once.

        Raises:
            errors.InvalidArgumentError: A name is undeclared or used up, or a feed is missing.
        """
        self._core.check_open()
        with self._lock:
            unfed = self._unfed - set(map(self._core.graph.output, as_feeds(feed_dict)))
            self._check_awaited(fetches, unfed)
            results = self._core.run(fetches, feed_dict, targets, self._extras)
            self._unfed = unfed
            return results

    def _check_awaited(self, fetches: object, unfed: set[Output]) -> None:
        """TensorFlow would wait for ever on a missing feed that is only a control input."""
        if not (placeholders := [feed for feed in unfed if feed.operation.type == "Placeholder"]):
            return
        ends = [resolve(self._core.graph, name) for name in leaves_of(fetches)]
        tensors = raw_ends(end for end in ends if isinstance(end, Output))
        needed = upstream(tensors, raw_ends(self._feeds)).operations
        controls = {control for operation in needed for control in control_inputs_of(operation)}
        if awaited := sorted(
            feed.name for feed in placeholders if raw_operation(feed.operation) in controls
        ):
            raise errors.InvalidArgumentError(f"this stage must also feed {quoted(awaited)}")
