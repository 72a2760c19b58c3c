"""What a client leaves behind, a run or an unread answer, does not last."""

import json
import socket

import grpc
import psutil
import pytest

import tfc
from tests.serving.clients import client_of, path_of, request_for, tensor
from tests.serving.server import PATIENCE, eventually

FOREVER = 2**62


def test_a_loop_stops_when_its_client_cancels_or_disconnects(models):
    with client_of({"slow": models("slow")}, f"--timeout={10 * PATIENCE}") as client:
        server = client.server
        process = psutil.Process(server.process.pid)

        def wait_for_the_loop():
            before = process.cpu_times().user
            eventually(lambda: process.cpu_times().user > before + 0.3)

        def wait_for_its_end():
            eventually(lambda: process.cpu_percent(0.5) < 3)

        inputs = {"steps": tensor(tfc.Tensor(FOREVER, tfc.int64))}
        call = client.begin("Predict", model_spec={"name": "slow"}, inputs=inputs)
        wait_for_the_loop()
        assert call.cancel()
        wait_for_its_end()

        body = json.dumps({"inputs": FOREVER})
        head = f"POST /v1/models/slow:predict HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}"
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            connection.sendall(f"{head}\r\n\r\n{body}".encode())
            wait_for_the_loop()
        wait_for_its_end()
        assert server.post("slow:predict", {"inputs": 3}) == (200, {"outputs": 3})


def test_a_grpc_client_that_answers_pings_but_never_reads_is_dropped(models):
    with client_of({"repeats": models("repeats")}, "--timeout=1") as client:
        few, many = (
            {"model_spec": {"name": "repeats"}, "inputs": {"x": tensor(tfc.Tensor([count]))}}
            for count in (1, 1 << 18)
        )

        def peers():
            sockets = psutil.Process(client.server.process.pid).net_connections()
            return {item.raddr for item in sockets if item.raddr}

        others = peers()
        options = ["grpc.http2.bdp_probe", "grpc.enable_http_proxy", "grpc.enable_retries"]
        with grpc.insecure_channel(client.address, [(name, 0) for name in options]) as channel:
            # As a stream, the answer is not read until it is asked for.
            unread = channel.unary_stream(path_of("Predict"))(request_for("Predict", **many))
            eventually(lambda: peers() - others)
            stalled = peers() - others
            # Meanwhile another client is sent on to new connections, and no call of its fails.
            eventually(lambda: client("Predict", **few) and stalled.isdisjoint(peers()))
            with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
                next(unread)
