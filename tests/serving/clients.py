"""Clients of a server's gRPC port: a bare one, and the programs that others have published."""

from contextlib import contextmanager

import grpc
import pytest

from tests.serving.server import PATIENCE, serving
from tests.support import ROOT
from tfc._formats import protos
from tfc._formats.protos.schema import POOL
from tfc._serving.protocols.messages import HEALTH, OPEN_INFERENCE, TF_SERVING

SERVICES = [
    f"{TF_SERVING}.PredictionService",
    f"{TF_SERVING}.ModelService",
    f"{OPEN_INFERENCE}.GRPCInferenceService",
    f"{HEALTH}.Health",
]
METHODS = {item.name: item for name in SERVICES for item in POOL.FindServiceByName(name).methods}
OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


def published(program):
    """Return the path of a client that ``scripts/serving-clients`` fetches, or skip the test."""
    if not (path := ROOT / "build" / "serving" / program).exists():
        pytest.skip(f"no {program}; scripts/serving-clients fetches it")
    return path


def path_of(method):
    return f"/{METHODS[method].containing_service.full_name}/{method}"


def request_for(method, /, **fields):
    return protos.serialize(protos.new(METHODS[method].input_type.full_name, **fields))


def tensor(value):
    return protos.parse("TensorProto", value.to_proto())


class Client:
    """Calls any method by its name, with the fields of its request or with bare bytes."""

    def __init__(self, server, channel):
        self.server, self.channel, self.address = server, channel, server.grpc_address

    def begin(self, method, data=None, /, timeout=PATIENCE, **fields):
        def parse(answer):
            return protos.parse(METHODS[method].output_type.full_name, answer)

        call = self.channel.unary_unary(path_of(method), response_deserializer=parse)
        return call.future(request_for(method, **fields) if data is None else data, timeout)

    def __call__(self, method, data=None, /, **fields):
        return self.begin(method, data, **fields).result()

    def refusal(self, method, data=None, /, **fields):
        """Return the name of the status code, and the message."""
        call = self.begin(method, data, **fields)
        return call.code().name, call.details()


@contextmanager
def client_of(models, *options):
    """Serve over both transports, and yield a gRPC client."""
    with (
        serving(models, "--grpc-port=0", *options) as server,
        grpc.insecure_channel(server.grpc_address, OPTIONS) as channel,
    ):
        yield Client(server, channel)
