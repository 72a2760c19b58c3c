"""Searches for each job's route, and times it beside the peers."""

import argparse
import multiprocessing
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import tensorflow as tf

import tfc
from benchmarks.optimized import peers, table
from benchmarks.optimized.jobs import GROUPS, MODELS, Inputs, Job, jobs
from benchmarks.optimized.searching import search
from benchmarks.optimized.served import served

_TRACES, _OPS_LISTED = 5, 6


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.optimized")
    add = parser.add_argument
    add("--groups", nargs="+", default=[*GROUPS], choices=GROUPS)
    add("--models", nargs="+", default=MODELS, choices=MODELS)
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for each peer")
    add("--profile", action="store_true", help="print the time of each op of the general route")
    add("--write-docs", action="store_true", help="rewrite the tables and the chart")
    args = parser.parse_args()
    if args.write_docs and ({*args.groups}, {*args.models}) != ({*GROUPS}, {*MODELS}):
        parser.error("--write-docs needs all the groups and models")
    return args


def _print_profile(signature: tfc.Signature, inputs: Inputs) -> None:
    best: dict[tuple[str, str], float] = {}
    for _ in range(_TRACES):
        totals: Counter[tuple[str, str]] = Counter()
        for op in signature.trace(inputs).ops:
            totals[op.type, op.name] += op.seconds
        best = {node: min(seconds, best.get(node, seconds)) for node, seconds in totals.items()}
    by_type: Counter[str] = Counter()
    for (op_type, _), seconds in best.items():
        by_type[op_type] += seconds
    print(", ".join(f"{op} {time * 1e3:.2f} ms" for op, time in by_type.most_common(_OPS_LISTED)))


def _measure(group: str, job: Job, args: argparse.Namespace) -> Iterator[table.Row]:
    print(f"{group}: {job.name}", flush=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model")
        sample = next(iter(job.calls.values()))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            work = job.path, sample, job.outputs, job.precision, args.threads, folder
            found = child.submit(search, *work).result()
        config = tfc.Config(intra_op_threads=args.threads)
        plain, fast = (stack.enter_context(tfc.load(f, config=config)) for f in (job.path, folder))
        ways = peers.ways_to_run(job, plain, fast.default_signature, args.threads)
        if group in ("batches", "bfloat16"):
            del ways[peers.TIMED]
        for title, inputs in job.calls.items():
            calls = {name: way(inputs) for name, way in ways.items()}
            if job.name == "lstm":
                for name, path in ((peers.SERVED, folder), (peers.SERVED_PLAIN, job.path)):
                    calls[name] = stack.enter_context(served(path, inputs, args.threads))
            peers.check_agreement(job, calls)
            yield table.Row(group, job.name, title, found, seconds := peers.timed(calls))
            print(
                title, *(f"{name} {time * 1e3:.4g} ms" for name, time in seconds.items()), sep="; "
            )
            if args.profile:
                _print_profile(fast.default_signature, inputs)


def _has_bfloat16() -> bool:
    return not {"avx512_bf16", "amx_bf16", "bf16"}.isdisjoint(
        Path("/proc/cpuinfo").read_text().split()
    )


def main() -> None:
    args = _arguments()
    tf.config.threading.set_intra_op_parallelism_threads(args.threads)
    groups = [group for group in args.groups if group != "bfloat16" or _has_bfloat16()]
    rows = [
        row
        for group in groups
        for job in jobs(group, args.models)
        for row in _measure(group, job, args)
    ]
    parts = table.parts(rows, args.threads, has_bfloat16=_has_bfloat16())
    print("", *parts.values(), sep="\n\n")
    if args.write_docs:
        table.write_docs(parts, rows)
