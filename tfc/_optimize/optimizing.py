"""From a route to its fastest form."""

import math
import numbers
import time
from typing import NamedTuple

from tfc import errors
from tfc._capi import system
from tfc._formats.problems import restated
from tfc._optimize.core import FastCore
from tfc._optimize.ir import UnsupportedError
from tfc._optimize.judge import Judge, first_line
from tfc._optimize.report import ORIGINAL, Report, Trial
from tfc._optimize.samples import Sample, encoded, named_inputs
from tfc._optimize.search import Search
from tfc._optimize.snapshot import Interface, snapshot
from tfc._runtime.session.step import Feed
from tfc._runtime.signature import Runner
from tfc._runtime.tensor import Tensor


class Optimized(NamedTuple):
    runner: Runner
    """The one that was given, if it could not be copied. Else its core is a `FastCore`."""
    report: Report


def optimize(runner: Runner, samples: object, seconds: float) -> Optimized:
    if not isinstance(seconds, numbers.Real) or isinstance(seconds, bool):
        raise TypeError(f"seconds is a number, not {seconds!r}")
    if not 0 < seconds <= math.inf:
        raise ValueError(f"seconds is a positive number, not {seconds}")
    deadline = time.monotonic() + seconds
    runner.core.check_open()
    try:
        core = _search(runner, samples, deadline)
    except UnsupportedError as refusal:
        reason = f"it was left as it is, since {first_line(refusal)}"
        return Optimized(runner, Report([Trial(ORIGINAL, (), True, reason)]))
    except errors.Error as error:
        raise restated(error, hint="real_data" if samples is None else None) from None
    system.trim()
    return Optimized(Runner(core, runner.spec), core.report)


def _search(runner: Runner, given: object, deadline: float) -> FastCore:
    core, interface = runner.core, Interface.of(runner.graph, runner.spec)
    copy = core.part(interface) if isinstance(core, FastCore) else snapshot(core, interface)
    samples = [encoded(runner, interface, inputs) for inputs in named_inputs(runner, given)]

    def run_original(sample: Sample) -> list[Tensor]:
        feeds = [Feed.of(interface.inputs[place]) for place in sample.values]
        resolved = core.resolve(feeds, interface.outputs, [])
        return resolved.run(tuple(sample.values.values()), core.extras(runner.timeout))

    judge = Judge(copy, core.config, samples, run_original)
    return Search(copy, core.config, judge, deadline).run(interface)
