"""No slow, stalled or oversized client harms another, over either transport."""

import json
import socket
import threading
from contextlib import ExitStack
from http.client import HTTPResponse

import psutil
import pytest

import tfc
from tests.serving.clients import client_of, path_of, request_for, tensor
from tests.serving.server import PATIENCE, eventually

MOST_BYTES = 1 << 20
BODY = b'{"instances": [2]}'
ANSWER = 200, {"predictions": [3]}
ONE = {"model_spec": {"name": "affine"}, "inputs": {"x": tensor(tfc.Tensor([2.0]))}}


@pytest.fixture(scope="module")
def patient(models):
    limits = f"--max-body-bytes={MOST_BYTES}", "--max-queue=3"
    with client_of({"affine": models("affine")}, *limits) as client:
        yield client


@pytest.fixture(scope="module")
def hasty(models):
    with client_of({name: models(name) for name in ("affine", "repeats")}, "--timeout=2") as client:
        yield client


def send(server, data):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(PATIENCE)
    connection.connect(("127.0.0.1", server.port))
    connection.sendall(data)
    return connection


def head(length, *headers, path="/v1/models/affine:predict"):
    lines = [f"POST {path} HTTP/1.1", "Host: here", f"Content-Length: {length}", *headers]
    return "\r\n".join([*lines, "", ""]).encode()


def answer_on(connection):
    (response := HTTPResponse(connection)).begin()
    return response.status, json.load(response)


def is_connected(server, connection):
    sockets = psutil.Process(server.process.pid).net_connections()
    return any(item.raddr == connection.getsockname() for item in sockets)


@pytest.mark.parametrize("ending", ["", ", close"])
@pytest.mark.parametrize("is_split", [False, True])
def test_an_offer_of_http2_is_declined_and_the_body_is_read(patient, ending, is_split):
    offer = f"Connection: Upgrade, HTTP2-Settings{ending}", "Upgrade: h2c", "HTTP2-Settings: AAMA"
    with send(patient.server, b"") as connection:
        for _ in range(1 if ending else 2):
            connection.sendall(head(len(BODY), *offer) + (b"" if is_split else BODY))
            assert patient.server.get("/health")[0] == 200
            connection.sendall(BODY if is_split else b"")
            assert answer_on(connection) == ANSWER


def test_uploads_that_send_nothing_take_no_room(patient):
    release = threading.Event()
    upload = patient.channel.stream_unary(path_of("Predict"))
    with ExitStack() as stack:
        stack.callback(release.set)
        calls = [upload.future(iter(release.wait, True)) for _ in range(6)]
        for _ in range(6):
            stack.enter_context(send(patient.server, head(MOST_BYTES)))
        assert patient.server.post("affine:predict", BODY.ljust(MOST_BYTES)) == ANSWER
        assert patient("Predict", **ONE).outputs["y"].float_val == [3]
    assert {call.code().name for call in calls} == {"INVALID_ARGUMENT"}


def test_an_upload_that_stalls_near_its_end_gives_way(patient):
    def unread_bytes():
        with open(f"/proc/{patient.server.process.pid}/net/tcp") as table:  # noqa: PTH123
            rows = [line.split() for line in table if f":{patient.server.port:04X} " in line]
        return sum(int(queue, 16) for row in rows for queue in row[4].split(":"))

    whole = head(MOST_BYTES) + BODY.ljust(MOST_BYTES)
    with ExitStack() as stack:
        stalled = []
        for _ in range(4):
            stalled.append(stack.enter_context(send(patient.server, whole[:-1])))
            eventually(lambda: not unread_bytes())
        assert patient.server.post("affine:predict", BODY) == ANSWER
        assert patient.server.post("affine:predict", BODY.ljust(MOST_BYTES)) == ANSWER
        status, answer = answer_on(stalled[0])
        assert (status, "came slowly" in answer["error"]) == (429, True)
        stalled[1].sendall(b" ")
        assert answer_on(stalled[1]) == ANSWER


def test_a_message_has_the_size_limit_of_a_body(patient):
    def request(size):
        return {**ONE, "inputs": {"x": tensor(tfc.Tensor.zeros([size // 4]))}}

    assert patient.refusal("Predict", **request(MOST_BYTES))[0] == "RESOURCE_EXHAUSTED"
    assert patient.refusal("Predict", **request(MOST_BYTES - 100))[0] == "OK"


def test_whoever_stalls_is_dropped_at_the_timeout(hasty):
    server, release = hasty.server, threading.Event()
    item = {"name": "x", "datatype": "INT32", "shape": [1], "data": [4 << 20]}
    body = json.dumps({"inputs": [item], "parameters": {"binary_data_output": True}}).encode()
    with ExitStack() as stack:
        stack.callback(release.set)
        call = hasty.channel.stream_unary(path_of("Predict")).future(iter(release.wait, True))
        in_head, in_body, not_reading = (
            stack.enter_context(send(server, data))
            for data in [
                head(100)[:-5],
                head(100) + b"{",
                head(len(body), path="/v2/models/repeats/infer") + body,
            ]
        )
        assert not_reading.recv(12) == b"HTTP/1.1 200"
        assert answer_on(in_body)[0] == 504
        assert call.code().name == "DEADLINE_EXCEEDED"
        for connection in (in_head, in_body, not_reading):
            eventually(lambda connection=connection: not is_connected(server, connection))


def test_a_grpc_client_that_freezes_is_dropped(hasty):
    settings = b"\0\0\0\4\0\0\0\0\0"
    fields = {":method": "POST", ":scheme": "http", ":path": path_of("Predict"), ":authority": "a"}
    fields |= {"content-type": "application/grpc", "te": "trailers"}
    block = "".join(f"\0{len(k):c}{k}{len(v):c}{v}" for k, v in fields.items()).encode()
    many = {"x": tensor(tfc.Tensor([1 << 20]))}
    message = request_for("Predict", model_spec={"name": "repeats"}, inputs=many)
    data = b"\0" + len(message).to_bytes(4) + message
    frames = [len(block).to_bytes(3), b"\1\4\0\0\0\1", block]
    frames += [len(data).to_bytes(3), b"\0\1\0\0\0\1", data]
    with socket.create_connection(hasty.address.split(":"), PATIENCE) as connection:
        acknowledgement = b"\0\0\0\4\1\0\0\0\0"
        connection.sendall(
            b"".join([b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", settings, acknowledgement, *frames])
        )
        assert connection.recv(1)
        eventually(lambda: not is_connected(hasty.server, connection))
