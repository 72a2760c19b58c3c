"""``tfc bench``."""

import argparse
import json
import sys
import time
from array import array
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfc._cli import table
from tfc._cli.running import open_runner, optimize_for, sample_call
from tfc._optimize import DEFAULT_SECONDS
from tfc._runtime.signature import Runner

_WARM_UP_RUNS, _WARM_UP_SECONDS = 10, 0.5
_TRACED_RUNS, _TRACED_SECONDS = 20, 1.0
_OPS_LISTED = 10
_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


def main(args: argparse.Namespace) -> None:
    with open_runner(args) as runner, sample_call(args, runner) as feeds:
        report = _measure(runner, feeds, args)
        text = _text(report)
        if args.optimize:
            fast, trials = optimize_for(runner, feeds, DEFAULT_SECONDS)
            optimized = report["optimized"] = _measure(fast, feeds, args)
            speedup = report["latency_ms"]["p50"] / optimized["latency_ms"]["p50"]
            heading = f"Optimised, {speedup:,.2f} times as fast"
            text = f"Original\n{text}\n\n{heading}\n{_text(optimized)}\n\n{trials}"
            optimized |= {"speedup": speedup, "routes": [trial._asdict() for trial in trials]}
    print(json.dumps(report, indent=2) if args.json else text)


def _measure(runner: Runner, feeds: Mapping[str, Any], args: argparse.Namespace) -> dict[str, Any]:
    (first,) = _time_runs(runner, feeds, runs=1)
    _time_runs(runner, feeds, _WARM_UP_RUNS, _WARM_UP_SECONDS)
    limit = {"runs": args.runs} if args.runs else {"seconds": args.seconds}
    times = _time_runs(runner, feeds, **limit)
    rate = len(times) / sum(times)
    latencies = np.percentile(times, list(_PERCENTILES.values())) * 1e3
    sizes = {value.shape[0] for value in feeds.values() if getattr(value, "shape", ())}
    row_count = sizes.pop() if len(sizes) == 1 else None
    report: dict[str, Any] = {
        "runs": len(times),
        "first_run_ms": first * 1e3,
        "latency_ms": dict(zip(_PERCENTILES, latencies.tolist(), strict=True)),
        "runs_per_second": rate,
        "batch_size": row_count,
        "rows_per_second": row_count and row_count * rate,
    }
    if args.profile:
        report["slowest_ops"] = _profile(runner, feeds)
    return report


def _time_runs(
    runner: Runner, feeds: Mapping[str, Any], runs: int = sys.maxsize, seconds: float = np.inf
) -> "array[float]":
    """Return the time of each run, until either limit is reached."""
    times, clock = array("d"), time.perf_counter
    deadline = clock() + seconds
    for _ in range(runs):
        start = clock()
        runner.run(feeds)
        times.append((end := clock()) - start)
        if end >= deadline:
            break
    return times


def _profile(runner: Runner, feeds: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the nodes that take longest in an average run. Tracing is slow, so it runs apart."""
    totals: dict[tuple[str, str], float] = defaultdict(float)
    runs, deadline = 0, time.perf_counter() + _TRACED_SECONDS
    while runs < _TRACED_RUNS and time.perf_counter() < deadline:
        runs += 1
        for op in runner.trace(feeds).ops:
            totals[op.name, op.type] += op.seconds
    slowest = sorted(totals.items(), key=lambda item: item[1], reverse=True)[:_OPS_LISTED]
    overall = sum(totals.values()) or 1
    return [
        {"name": name, "op": op, "ms": seconds / runs * 1e3, "share": seconds / overall}
        for (name, op), seconds in slowest
    ]


def _text(report: Mapping[str, Any]) -> str:
    latencies = "  ".join(f"{name} {ms:,.3f}" for name, ms in report["latency_ms"].items())
    throughput = f"{report['runs_per_second']:,.1f} runs/s"
    if report["batch_size"]:
        throughput += f", {report['rows_per_second']:,.1f} rows/s at {report['batch_size']} a run"
    rows = [
        ("Runs", f"{report['runs']:,}, after a first of {report['first_run_ms']:,.3f} ms"),
        ("Latency, ms", latencies),
        ("Throughput", throughput),
    ]
    if "slowest_ops" not in report:
        return table(rows)
    ops = [
        (f"{op['ms']:8,.3f}", f"{op['share']:6.1%}", op["op"], op["name"])
        for op in report["slowest_ops"]
    ]
    return f"{table(rows)}\n\n{table([('ms a run', ' share', 'op', 'node'), *ops])}"
