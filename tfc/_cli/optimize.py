"""``tfc optimize``."""

import argparse

from tfc._cli import interrupts
from tfc._cli.opening import open_route
from tfc._cli.sample import optimize_for, sample_call
from tfc._optimize.storing import save
from tfc._runtime.saving.folders import check_target


def main(args: argparse.Namespace) -> None:
    check_target(args.output, overwrite=args.overwrite)  # Not after a long search.
    with open_route(args) as route:
        with sample_call(args, route) as feeds:
            fast, report = optimize_for(route, feeds, args.seconds)
        print(report, flush=True)
        with interrupts.unwinding():
            save(fast, args.output, overwrite=args.overwrite)
