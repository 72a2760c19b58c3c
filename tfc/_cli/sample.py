"""The one call that ``bench`` times and that ``optimize`` tunes for."""

import argparse
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tfc import errors
from tfc._cli.input_options import read_inputs
from tfc._cli.tables import printable
from tfc._data.json_values import naming_input
from tfc._formats import interrupts
from tfc._formats.problems import restated
from tfc._runtime.signature import Runner
from tfc._runtime.signature.inputs import generate
from tfc._runtime.signature.runner import OpenRunner

if TYPE_CHECKING:
    from tfc._optimize.search import Optimized


@contextmanager
def sample_call(args: argparse.Namespace, runner: Runner) -> Iterator[dict[str, Any]]:
    """Yield the inputs that were given, and generate the others."""
    feeds = read_inputs(args.input, runner)
    missing = runner.required(feeds)
    for name, spec in missing.items():
        with naming_input(name, "; give one with --input"):
            value = feeds[name] = generate(spec, args.batch_size)
        print(f"Generated {printable(name)}: {value.dtype} {value.shape}", file=sys.stderr)
    try:
        yield feeds
    except errors.Error as error:
        raise restated(error, hint="real_data" if missing else None) from None


def optimize_for(runner: Runner, feeds: Mapping[str, Any], seconds: float) -> "Optimized":
    from tfc._optimize.search import optimize  # A plain bench should not wait for this.

    interrupts.prepare_progress_bars()
    return optimize(
        runner.taking(feeds) if isinstance(runner, OpenRunner) else runner, feeds, seconds
    )
