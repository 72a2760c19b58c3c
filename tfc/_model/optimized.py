"""Where an optimised signature comes from. It holds its own weights, and so has no model."""

import collections
import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

from tfc._formats.locks import ProcessLock
from tfc._model.source import MOST_KEPT_UNUSED
from tfc._runtime.signature import Runner


class OptimizedSource:
    """All the copies that a process unpickles share one, which opens on first use."""

    def __init__(self, open_runner: Callable[[], Runner], token: str = "") -> None:
        self._open_runner, self._token = open_runner, token or os.urandom(16).hex()
        self._runner: Runner | None = None
        self._lock = ProcessLock()

    def runner(self) -> Runner:
        with self._lock():
            runner = self._runner = self._runner or self._open_runner()
            self._open_runner = lambda: runner  # What it was opened from may be large.
            return runner

    def pickled(self) -> tuple[str, tuple[Any, ...]]:
        """Return the arguments of `shared`."""
        from tfc._optimize.storing import pickled

        return self._token, pickled(self.runner())

    @classmethod
    def shared(cls, token: str, fields: tuple[Any, ...]) -> "OptimizedSource":
        from tfc._optimize.storing import unpickled

        source = _shared.setdefault(token, cls(functools.partial(unpickled, *fields), token))
        _recent.append(source)
        return source


_shared: weakref.WeakValueDictionary[str, OptimizedSource] = weakref.WeakValueDictionary()
_recent: collections.deque[OptimizedSource] = collections.deque(maxlen=MOST_KEPT_UNUSED)
