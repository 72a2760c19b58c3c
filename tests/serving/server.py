"""A real ``tfc serve`` on loopback, and the folders that it watches."""

import json
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from functools import cached_property
from http.client import HTTPConnection
from pathlib import Path

import psutil

from tests.support import environment

PATIENCE = 180
TFC = sys.executable, "-m", "tfc"


def eventually(condition):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def publish(model, folder):
    """Copy a model beside `folder`, and rename it."""
    partial = folder.with_name(f"{folder.name}.partial")
    shutil.copytree(model, partial)
    partial.rename(folder)


class Server:
    def __init__(self, process, log_path):
        self.process, self._log_path = process, log_path

    @cached_property
    def port(self):
        return int(self.logged(r"listening on https?://127\.0\.0\.1:(\d+)")[1])

    @cached_property
    def grpc_address(self):
        return self.logged(r"listening for gRPC on (\S+)")[1]

    def logged(self, pattern):
        """Wait for the log to have `pattern`, and return the match."""

        def found():
            assert self.process.poll() is None, self.log
            return re.search(pattern, self.log)

        return eventually(found)

    @property
    def workers(self):
        return psutil.Process(self.process.pid).children()

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def memory(self):
        usages = [item.memory_info() for item in (psutil.Process(self.process.pid), *self.workers)]
        return sum(usage.rss - usage.shared for usage in usages)

    @property
    def peak_memory(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])

    @property
    def is_listening(self):
        sockets = psutil.Process(self.process.pid).net_connections()
        return any(item.status == psutil.CONN_LISTEN for item in sockets)

    def connect(self):
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE))

    def fetch(self, method, path, body=None, headers=None):
        with self.connect() as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read().decode()

    def get(self, path):
        status, text = self.fetch("GET", path)
        return status, json.loads(text)

    def post(self, path, body, headers=None):
        """Post to ``/v1/models/path``. A body that is a dict is sent as JSON."""
        body = json.dumps(body) if isinstance(body, dict) else body
        status, text = self.fetch("POST", f"/v1/models/{path}", body, headers)
        return status, json.loads(text)

    def statuses(self, name):
        return self.get(f"/v1/models/{name}")[1].get("model_version_status", [])

    def states(self, name):
        return [(int(status["version"]), status["state"]) for status in self.statuses(name)]

    def metric(self, sample):
        lines = self.fetch("GET", "/metrics")[1].splitlines()
        return next((float(line.split()[-1]) for line in lines if line.startswith(sample)), 0)

    def under_way(self, name):
        return self.metric(f'tfc_requests_under_way{{model="{name}"}}')


def free_ports(count):
    """Return ports for a command that cannot choose its own."""
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


@contextmanager
def launched(*command, env=None, status=0):
    """Start a server, and at the end require a clean stop."""
    env = environment({"TF_NUM_INTEROP_THREADS": 2, **(env or {})})  # A held-up run keeps one.
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(list(map(str, command)), env=env, stderr=log) as process,
    ):
        try:
            yield (server := Server(process, Path(log.name)))
            process.terminate()
            assert process.wait(PATIENCE) == status, server.log
            assert "Traceback" not in server.log, server.log
        finally:
            process.kill()


@contextmanager
def serving(models, *options, ready=True, **details):
    """Serve a mapping of names to paths."""
    command = [*TFC, "serve", *models.values(), "--port=0"]
    command += [*(f"--name={name}" for name in models), *options]
    for flag, value in (("--poll-interval=", 0.02), ("--timeout=", PATIENCE)):
        if not any(str(option).startswith(flag) for option in options):
            command.append(f"{flag}{value}")
    with launched(*command, **details) as server:
        assert server.port
        if ready:
            eventually(lambda: server.get("/ready")[0] == 200 or "failed" in server.log)
            assert server.get("/ready")[0] == 200, server.log
        yield server
