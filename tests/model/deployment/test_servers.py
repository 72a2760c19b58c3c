"""The two ways to deploy the server that the manual gives, on loopback."""

import json
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import islice

import yaml

from tests.serving.server import free_ports, launched, publish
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


def test_the_entry_point_of_the_container_answers_the_probes_of_the_manifest(tmp_path):
    recipe = (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", "")
    entry_point = json.loads(re.search(r"^ENTRYPOINT (.*)", recipe, re.M)[1])
    deployment, service = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert f"--port={ports['grpc']} --rest_api_port={ports['rest']}" in entry_point[2]
    assert {port["targetPort"] for port in service["spec"]["ports"]} == ports.keys()

    publish(DIGITS / "model", tmp_path / "digits/1")
    (program := tmp_path / "tfc").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m tfc "$@"\n')
    program.chmod(0o700)
    env = {item["name"]: item["value"] for item in container["env"]}
    env |= {"MODEL_BASE_PATH": tmp_path, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    grpc_port, rest_port = free_ports(2)
    here = ["--host=127.0.0.1", f"--port={grpc_port}", f"--rest_api_port={rest_port}"]
    with launched(*entry_point, *container["args"], *here, env=env) as server:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert container[probe]["httpGet"]["port"] == "rest"
            assert server.get(container[probe]["httpGet"]["path"])[0] == 200
        check_concurrent_requests(server.port)


def test_workers_that_gunicorn_forks_each_load_the_models_and_share_their_metrics(tmp_path):
    (tmp_path / "service.py").write_text(re.search(r"# service.py\n(.*?)```", MANUAL, re.S)[1])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = re.search(r"^gunicorn (.*) --bind=\S+ service:app", MANUAL, re.M)[1].split()
        options += [f"--bind=fd://{listener.fileno()}", "--no-control-socket"]
        options += [f"--pythonpath={tmp_path}", "service:app"]
        streams = {"pass_fds": [listener.fileno()], "stderr": subprocess.PIPE}
        with running("gunicorn", *options, **streams) as master:
            loads = islice((line for line in master.stderr if "digits: version 1" in line), 2)
            assert ["is available" in line for line in loads] == [True, True]
            check_concurrent_requests(port := listener.getsockname()[1])
            answered = 'tfc_requests_total{method="predict",model="digits",status="200"}'
            for _ in range(10):
                with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
                    connection.request("GET", "/metrics")
                    text = connection.getresponse().read().decode()
                assert f"{answered} {len(IMAGES) * 12}.0" in text
                assert "tfc_workers 2.0" in text
