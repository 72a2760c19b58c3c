"""``tfc optimize``."""

import argparse

from tfc._cli.running import open_runner, optimize_for, sample_call
from tfc._formats import interrupts
from tfc._optimize.judge import Accuracy
from tfc._optimize.storing import save
from tfc._runtime.session.saving import check_target


def main(args: argparse.Namespace) -> None:
    check_target(args.output, overwrite=args.overwrite)  # Not after a long search.
    accuracy = Accuracy(args.precision, args.tolerance)
    with open_runner(args) as runner:
        with sample_call(args, runner, accuracy) as feeds:
            fast, report = optimize_for(runner, feeds, args.seconds, accuracy=accuracy)
        print(report, flush=True)
        with interrupts.unwinding():
            save(fast, args.output, overwrite=args.overwrite)
