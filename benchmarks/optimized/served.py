"""A model behind ``tfc serve`` with its default settings, which include a timeout."""

import http.client
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from benchmarks.optimized.jobs import Inputs
from benchmarks.optimized.peers import Call


@contextmanager
def served(folder: Path, inputs: Inputs, threads: int) -> Iterator[Call]:
    """Give what makes one request over REST, on a connection that stays open."""
    command = [sys.executable, "-m", "tfc", "serve", folder, "--port=0", f"--threads={threads}"]
    body = json.dumps({"inputs": {name: value.tolist() for name, value in inputs.items()}}).encode()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            ports = (re.search(r"http://.*:(\d+)", line) for line in server.stderr)
            port = int(next(filter(None, ports))[1])
            with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:

                def call() -> list[Any]:
                    connection.request("POST", f"/v1/models/{folder.name}:predict", body)
                    return [json.load(connection.getresponse())["outputs"]]

                yield call
        finally:
            server.terminate()
