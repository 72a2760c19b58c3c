"""The two ways to deploy the server that the manual gives, on loopback."""

import json
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import islice

from tests.support import ROOT, environment

DIGITS = ROOT / "examples/digits"
IMAGES = [json.loads(row)["pixels"] for row in (DIGITS / "samples.jsonl").read_text().splitlines()]
LABELS = [int(label) for label in (DIGITS / "labels.txt").read_text().split()]
MANUAL = (ROOT / "docs/deployment.md").read_text()


@contextmanager
def running(*args, **options):
    command = [sys.executable, "-m", *map(str, args)]
    with subprocess.Popen(command, cwd=ROOT, env=environment(), text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
    assert process.returncode == 0


def check_concurrent_requests(port):
    def classify(index):
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            body = json.dumps({"instances": IMAGES[index:]})
            connection.request("POST", "/v1/models/digits:predict", body)
            rows = json.load(connection.getresponse())["predictions"]
        assert [row["digit"] for row in rows] == LABELS[index:]

    with ThreadPoolExecutor(16) as clients:
        list(clients.map(classify, [*range(len(IMAGES))] * 12))


def test_the_command_of_the_container():
    command = json.loads(re.search(r"^CMD (\[.*?\])", MANUAL, re.M | re.S)[1].replace("\\\n", ""))
    here = {"/models/digits": DIGITS / "model", "--host=0.0.0.0": "--port=0"}
    assert here.keys() <= set(command)
    arguments = [here.get(word, word) for word in command[1:]]
    with running("tfc", *arguments, stderr=subprocess.PIPE) as server:
        found = (re.search(r"listening on http://127.0.0.1:(\d+)", line) for line in server.stderr)
        check_concurrent_requests(int(next(filter(None, found))[1]))


def test_workers_that_gunicorn_forks_each_load_the_models(tmp_path):
    (tmp_path / "service.py").write_text(re.search(r"# service.py\n(.*?)```", MANUAL, re.S)[1])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = re.search(r"^gunicorn (.*) --bind=\S+ service:app", MANUAL, re.M)[1].split()
        options += [f"--bind=fd://{listener.fileno()}", "--no-control-socket"]
        options += [f"--pythonpath={tmp_path}", "service:app"]
        streams = {"pass_fds": [listener.fileno()], "stderr": subprocess.PIPE}
        with running("gunicorn", *options, **streams) as master:
            loads = islice((line for line in master.stderr if "digits: version 1" in line), 2)
            assert ["is available" in line for line in loads] == [True, True]
            check_concurrent_requests(listener.getsockname()[1])
