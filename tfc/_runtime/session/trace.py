"""The time that each op took in one run."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from tfc._capi.onednn import is_hiding_call
from tfc._formats import protos
from tfc._formats.model_files import StrPath
from tfc._formats.protos import Message


class OpTime(NamedTuple):
    """One execution of a node. Times are in seconds, and `start` counts from the first node's."""

    name: str
    type: str
    device: str
    thread: int
    start: float
    seconds: float


OpTime.__module__ = "tfc"


class Trace:
    """One traced run: `result` is what it gave, and `ops` what ran, in order of starting.

    The nodes are those left after TensorFlow has optimised the graph.
    """

    __module__ = "tfc"

    def __init__(self, result: Any, _run_metadata: bytes) -> None:
        devices = protos.parse("RunMetadata", _run_metadata).step_stats.dev_stats
        nodes = [
            (device.device, node)
            for device in devices
            for node in device.node_stats
            if not is_hiding_call(_type_of(node))
        ]
        nodes.sort(key=lambda pair: pair[1].all_start_nanos)
        origin = nodes[0][1].all_start_nanos if nodes else 0
        self.result = result
        self.ops = [
            OpTime(
                node.node_name,
                _type_of(node),
                device,
                node.thread_id,
                (node.all_start_nanos - origin) / 1e9,
                node.all_end_rel_nanos / 1e9,
            )
            for device, node in nodes
        ]

    def slowest(self, count: int = 10) -> list[OpTime]:
        """Return the executions that took longest, the longest first."""
        return sorted(self.ops, key=lambda op: op.seconds, reverse=True)[:count]

    def chrome_trace(self) -> str:
        """Return the JSON that Perfetto and ``chrome://tracing`` show as a timeline."""
        import json

        devices = {
            name: pid for pid, name in enumerate(dict.fromkeys(op.device for op in self.ops))
        }
        events: list[dict[str, object]] = [
            {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
            for name, pid in devices.items()
        ]
        events += [
            {
                "ph": "X",
                "name": op.name,
                "cat": op.type,
                "pid": devices[op.device],
                "tid": op.thread,
                "ts": op.start * 1e6,
                "dur": op.seconds * 1e6,
            }
            for op in self.ops
        ]
        return json.dumps({"traceEvents": events})

    def write_chrome_trace(self, path: StrPath) -> None:
        """Write `chrome_trace` to a file."""
        Path(path).write_text(self.chrome_trace(), encoding="utf-8")

    def __repr__(self) -> str:
        return f"<tfc.Trace of {len(self.ops)} ops>"


def _type_of(stats: Message) -> str:
    label = re.search(r" = (\S+?)\(", stats.timeline_label)
    return label[1] if label else ""
