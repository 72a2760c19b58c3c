"""The ``tfc`` command. Each subcommand is a module with a ``main``, imported only when it runs."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import tfc
from tfc._cli import arguments
from tfc._formats import interrupts
from tfc._formats.problems import Wordings, worded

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
_HINTS: Wordings = {
    "binary": "name it with --binary",
    "decimal_comma": (
        "If its comma is the decimal mark, pass --decimal-comma; "
        "if it groups thousands, save the number without it"
    ),
    "each_file": "give each file its own --rows, and do not join them",
    "example": 'in JSON, a tf.Example is {"example": {...}}',
    "keep": "To carry a key through to the results, name it with --keep.",
    "missing_op": (
        "For a custom op, give its library to --op-library (`tfc install --text` fetches those of "
        "tensorflow-text). Otherwise use a newer libtensorflow, or the one that made the model."
    ),
    "no_images": "leave out --pixel-range",
    "other_outputs": "select other outputs with --fetch",
    "overwrite": "--overwrite replaces the model in it",
    "pick_columns": "If this row is one, pick them with --column",
    "pixel_range": "Give the one that it was trained on, such as --pixel-range 0,1 or 0,255",
    "real_data": "The model may need real data; give it with --input.",
    "rows_alone": "--batch-size 1 runs each alone",
    "rows_format": "name it with --rows-format, where `files` makes a row of each file",
    "tags": "choose one with --tags, such as --tags serve,gpu or --tags ''",
    "totals": "Delete it or, if it is data, pass --allow-totals",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    # Python makes a closed stream None, and `print` would then send messages to stdout.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
    failure = 1
    with interrupts.ending_at_once():
        try:
            args = arguments.parse(argv)
            failure = getattr(args, "failure_status", failure)
            if args.command in ("run", "bench", "optimize", "serve"):
                # NumPy would load the system's C++ library, which may be too old for a conda build.
                tfc.library_info()
            import_module(f"{__name__}.{args.command.replace('-', '_')}").main(args)
            sys.stdout.flush()
        except BrokenPipeError:
            return _CLOSED_PIPE
        except _EXPECTED as error:
            # Only a MemoryError comes with no text.
            print(f"tfc: {worded(error, _HINTS) or 'out of memory'}", file=sys.stderr)
            return failure
        finally:
            _settle_stdout()
    return 0


def _settle_stdout() -> None:
    """Drop what cannot be written, or Python would try again at exit and print a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def table(rows: Sequence[Sequence[object]], indent: str = "") -> str:
    """Return `rows` in aligned columns."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def printable(text: str) -> str:
    """Quote a name from a model if it holds characters that a terminal would act on."""
    return text if text.isprintable() else repr(text)
