"""The arguments that ``run`` and ``bench`` share: which model, and what to run in it."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager

import tfc
from tfc._model.choosing import choose_runner
from tfc._model.model import loaded_of
from tfc._runtime.signature import Runner


def open_model(args: argparse.Namespace) -> tfc.Model:
    for path in args.op_library:
        tfc.load_op_library(path)
    config = tfc.Config(intra_op_threads=args.threads, inline=args.inline)
    return tfc.load(args.model, args.tags, config)


@contextmanager
def open_runner(args: argparse.Namespace) -> Iterator[Runner]:
    with open_model(args) as model:
        yield choose_runner(loaded_of(model), args.signature, args.fetch)
