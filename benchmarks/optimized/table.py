"""The tables and the chart that open the manual's page on performance."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.optimized.jobs import LARGE_BATCH
from benchmarks.optimized.peers import OFFICIAL, ONNX, OPTIMIZED, PLAIN, SERVED, SERVED_PLAIN, TIMED
from benchmarks.optimized.searching import SECONDS, Found
from benchmarks.report import DOCS, machine, rounded

_SPEEDS = "Model", "A call", "Over plain tfc", "Over `tensorflow`", "Over onnxruntime"
_SEARCHES = "Model", "Routes", f"Search, of {SECONDS} s", "Memory", "With a timeout"
_SINGLE = "architectures", "trained", "public"
_TIMED_SHARE, _TIMED_SECONDS = 0.9, 20e-6


class Row(NamedTuple):
    group: str
    model: str
    title: str
    found: Found
    seconds: dict[str, float]

    def over(self, peer: str) -> float:
        return self.seconds[peer] / self.seconds[OPTIMIZED]

    @property
    def memory(self) -> float:
        return self.found.optimized_bytes / self.found.plain_bytes

    @property
    def timeout_cost(self) -> str:
        extra = self.seconds[TIMED] - self.seconds[OPTIMIZED]
        return f"{_times(1 / self.over(TIMED))} ({extra * 1e6:+,.0f} µs)"

    @property
    def timeout_excess(self) -> float:
        """What a timeout adds, over what the target allows."""
        allowed = max(self.seconds[OPTIMIZED] * (1 / _TIMED_SHARE - 1), _TIMED_SECONDS)
        return (self.seconds[TIMED] - self.seconds[OPTIMIZED]) / allowed


def _times(ratio: float) -> str:
    return f"{rounded(ratio)}x"


def _table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *lines))


def _target(work: str, figure: str, target: str, is_met: bool) -> list[str]:
    return [work, figure, target, "met" if is_met else "**missed**"]


def _least_over_onnx(work: str, rows: Sequence[Row], target: float) -> Iterator[list[str]]:
    if ratios := [row.over(ONNX) for row in rows]:
        yield _target(work, ", ".join(map(_times, ratios)), f"{target}x", min(ratios) >= target)


def _targets(rows: Sequence[Row], has_bfloat16: bool) -> Iterator[list[str]]:
    def of(group: str) -> list[Row]:
        return [row for row in rows if row.group == group]

    if nets := of("architectures"):
        mean = geometric_mean(row.over(ONNX) for row in nets)
        work = f"{len(nets)} architectures over onnxruntime, geometric mean"
        yield _target(work, _times(mean), "1.2x", mean >= 1.2)
        slowest = min(nets, key=lambda row: row.over(ONNX))
        yield from _least_over_onnx(f"The slowest of them: {slowest.title}", [slowest], 0.95)
    lengths = [row for row in of("trained") if row.model == "minilm"]
    yield from _least_over_onnx("MiniLM at each length, optimised on the first", lengths, 1.25)
    yield from _least_over_onnx(f"The large nets at batch size {LARGE_BATCH}", of("batches"), 1.0)
    if timed := [row for row in rows if TIMED in row.seconds]:
        worst = max(timed, key=lambda row: row.timeout_excess)
        work, target = f"A call with a timeout, at worst: {worst.title}", "0.9x, or within 20 µs"
        yield _target(work, worst.timeout_cost, target, worst.timeout_excess <= 1)
    for seconds in (row.seconds for row in rows if SERVED in row.seconds):
        share = (seconds[SERVED_PLAIN] - seconds[SERVED]) / (seconds[PLAIN] - seconds[OPTIMIZED])
        work = "The share of the LSTM's gain in time that it keeps when served"
        yield _target(work, f"{share:.0%}", "90%", share >= 0.9)
    work = "bfloat16 on MiniLM and ResNet-50, over onnxruntime's float32"
    yield from _least_over_onnx(work, of("bfloat16"), 1.8)
    if not has_bfloat16:
        yield [work, "this processor has no bfloat16", "1.8x", "not run"]
    if single := [row for row in rows if row.group in _SINGLE]:
        worst = max(single, key=lambda row: row.memory)
        work = f"Memory after the search, at worst: {worst.title}"
        yield _target(work, _times(worst.memory), "1.3x", worst.memory <= 1.3)


def _title(row: Row) -> str:
    endings = {"batches": f", batch size {LARGE_BATCH}", "bfloat16": ", bfloat16 allowed"}
    return row.title + endings.get(row.group, "")


def _speeds(row: Row) -> list[str]:
    peers = (PLAIN, OFFICIAL, ONNX)
    ratios = (_times(row.over(peer)) if peer in row.seconds else "no ONNX" for peer in peers)
    return [_title(row), f"{rounded(row.seconds[OPTIMIZED] * 1e3)} ms", *ratios]


def _search(row: Row) -> list[str]:
    routes = ", ".join(route for route in row.found.routes if route != "frozen") or "frozen"
    timeout = row.timeout_cost if TIMED in row.seconds else ""
    return [_title(row), routes, f"{row.found.seconds:.0f} s", _times(row.memory), timeout]


def parts(rows: Sequence[Row], threads: int, *, has_bfloat16: bool) -> dict[str, str]:
    """Return the text for each pair of marks in the page."""
    targets = _table(("Work", "Measured", "Target", ""), _targets(rows, has_bfloat16))
    settings = f"Each peer has {threads} thread(s) within an op, and otherwise its defaults."
    first_rows = {(row.group, row.model): row for row in reversed(rows)}.values()
    return {
        "optimised": f"{_table(_SPEEDS, map(_speeds, rows))}\n\n{machine()}\n{settings}",
        "searches": f"{targets}\n\n{_table(_SEARCHES, map(_search, reversed(first_rows)))}",
    }


def _draw_chart(rows: Sequence[Row]) -> None:
    figure = Figure(figsize=(8, 0.6 * len(rows) + 0.9), layout="constrained")
    axes = figure.subplots()
    peers = {PLAIN: "#f6c28b", OPTIMIZED: "#e8710a", ONNX: "#8a8f98"}
    for place, (peer, colour) in enumerate(peers.items()):
        speeds = [row.seconds[OFFICIAL] / row.seconds[peer] for row in rows]
        places = [index + 0.28 * (place - 1) for index in range(len(rows))]
        label = "tfc, optimised" if peer == OPTIMIZED else peer
        axes.barh(places, [speed - 1 for speed in speeds], 0.26, 1, color=colour, label=label)
        for height, speed in zip(places, speeds, strict=True):
            axes.text(1.03 * max(speed, 1), height, f"{speed:.1f}x", size=8, va="center")
    axes.set_xscale("log")
    ticks = [1, 2, 5, 10, 20, 50]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.set_yticks(range(len(rows)), [row.title for row in rows])
    axes.set_title("Speed over the tensorflow package, at batch size 1")
    axes.margins(x=0.08)
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.legend(loc="lower right", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tfc"}):
        figure.savefig(DOCS / "optimized.svg", metadata={"Date": None, "Creator": None})


def write_docs(parts: dict[str, str], rows: Sequence[Row]) -> None:
    page = DOCS / "performance.md"
    text, chart = page.read_text(), "![Speed of optimised models](optimized.svg)"
    parts = parts | {"optimised": f"{parts['optimised']}\n\n{chart}"}
    for mark, part in parts.items():
        before, _, rest = text.partition(start := f"<!-- {mark} -->\n")
        text = before + start + part + "\n" + rest[rest.index(f"<!-- end of {mark} -->") :]
    page.write_text(text)
    _draw_chart([row for row in rows if row.group in ("architectures", "trained")])
