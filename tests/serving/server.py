"""A real ``tfc serve`` on loopback, and the folders that it watches."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import psutil

from tests.support import environment

PATIENCE = 180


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
        self.port = int(eventually(self._listening)[1])

    def _listening(self):
        assert self.process.poll() is None, self.log
        return re.search(r"listening on http://127\.0\.0\.1:(\d+)", self.log)

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def memory(self):
        usage = psutil.Process(self.process.pid).memory_info()
        return usage.rss - usage.shared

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


@contextmanager
def serving(models, *options, ready=True):
    """Serve a mapping of names to paths, and at the end require a clean stop."""
    command = [sys.executable, "-m", "tfc", "serve", *models.values(), "--port=0"]
    command += [*(f"--name={name}" for name in models), *options]
    for flag, value in (("--poll-interval=", 0.02), ("--timeout=", PATIENCE)):
        if not any(str(option).startswith(flag) for option in options):
            command.append(f"{flag}{value}")
    env = environment() | {"TF_NUM_INTEROP_THREADS": "2"}  # A run that is held up keeps one.
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(list(map(str, command)), env=env, stderr=log) as process,
    ):
        try:
            server = Server(process, Path(log.name))
            if ready:
                eventually(lambda: server.get("/ready")[0] == 200 or "failed" in server.log)
                assert server.get("/ready")[0] == 200, server.log
            yield server
            process.terminate()
            assert process.wait(PATIENCE) == 0, server.log
            assert "Traceback" not in server.log
        finally:
            process.kill()
