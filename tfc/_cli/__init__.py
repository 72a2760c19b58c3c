"""The ``tfc`` command. Each subcommand is a module with a ``main``, imported only when it runs."""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

import tfc
from tfc._cli import arguments, interrupts

_CLOSED_PIPE = 141  # What a shell reports for a program that SIGPIPE ended.
_EXPECTED = (
    tfc.errors.Error,
    OSError,
    ValueError,
    TypeError,
    OverflowError,
    MemoryError,
    ImportError,
)
_COUNTERPARTS = {
    "load_op_library": "On the command line, --op-library PATH loads custom ops.",
    "select other outputs": "On the command line, --fetch selects outputs.",
    "tfc.example": 'In JSON, a tf.Example is {"example": {...}}.',
    "overwrite=True": "On the command line, that is --overwrite.",
    "name it as binary": "On the command line, --binary OUTPUT does that.",
    "tag sets": "Choose one with --tags, such as --tags serve,gpu or --tags ''.",
}
"""What to add where a message from the Python API gives a remedy in Python's terms."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    _replace_closed_streams()
    with interrupts.ending_at_once():
        try:
            _dispatch(arguments.parse(argv))
            sys.stdout.flush()
        except BrokenPipeError:
            return _CLOSED_PIPE
        except _EXPECTED as error:
            print(f"tfc: {_describe(error)}", file=sys.stderr)
            return 1
        finally:
            _settle_stdout()
    return 0


def _replace_closed_streams() -> None:
    """Python makes a closed stream None, and `print` would then send messages to stdout."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115


def _dispatch(args: argparse.Namespace) -> None:
    if args.command in ("run", "bench", "optimize", "serve"):
        # NumPy would load the system's C++ library, which may be too old for a conda build.
        tfc.library_info()
    with interrupts.unwinding() if args.command == "install" else nullcontext():
        import_module(f"{__name__}.{args.command}").main(args)


def _describe(error: Exception) -> str:
    text = str(error)
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, MemoryError):
        text = text or "out of memory"
    return "\n".join([text, *(hint for mention, hint in _COUNTERPARTS.items() if mention in text)])


def _settle_stdout() -> None:
    """Drop what cannot be written, or Python would try again at exit and print a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
