"""A lock that survives a fork."""

import os
import threading


class ProcessLock:
    """Call it for this process's own lock: a fork may copy another's in the locked state."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def __call__(self) -> threading.RLock:
        return self._locks.setdefault(os.getpid(), threading.RLock())
