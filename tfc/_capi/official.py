"""The official `tensorflow` package, which shares the library and its threads if it is imported.

It has no public way to tell that it has run something. If a later release drops what is read here,
a child that is forked after its runs hangs as its own children do.
"""

import sys
import threading
from contextlib import suppress
from pathlib import Path

from tfc._formats.versions import release_of

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC.
_NAMES_THREADS_FROM = (2, 22)


def has_started_pools() -> bool:
    """Tell whether it has made its eager context or a session, here or before a fork."""
    with suppress(KeyError, AttributeError):
        context = sys.modules["tensorflow.python.eager.context"].context_safe()
        if getattr(context, "_initialized", False):
            return True
    with suppress(KeyError, AttributeError):
        sessions = vars(sys.modules["tensorflow.python.client.session"])
        return bool(sessions["_python_session_create_counter"].get_cell().value())
    return False


def left_pools_in_parent() -> bool:
    """Tell whether that was before a fork which tfc, not yet imported, did not see. Linux only."""
    if not has_started_pools():
        return False
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    except OSError:
        return False
    return bool(flags & _FORKED_WITHOUT_EXEC) and not _may_have_pools()


def _may_have_pools() -> bool:
    names = []
    for file in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # The thread has ended.
            names.append(file.read_bytes())
    if release_of(sys.modules["tensorflow"].__version__) >= _NAMES_THREADS_FROM:
        return b"tf_Compute\n" in names
    return len(names) > threading.active_count()
