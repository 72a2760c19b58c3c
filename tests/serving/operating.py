"""What the tests of a running server share: lists of models, reloads, and fresh connections."""

from contextlib import contextmanager

import grpc
from prometheus_client.parser import text_string_to_metric_families

import tfc
from tests.serving.clients import OPTIONS, Client, tensor
from tests.serving.server import publish
from tfc._formats import protos


def versions(models, folder, *names):
    """Fill `folder` with versions 1, 2 and so on."""
    for number, name in enumerate(names, 1):
        publish(models(name), folder / str(number))
    return folder


def entry(name, path, more=""):
    return f'config {{ name: "{name}" base_path: "{path}" model_platform: "tensorflow" {more} }}'


def listing(*entries):
    return "\n".join(["model_config_list {", *entries, "}\n"])


def specific(*numbers):
    return f"model_version_policy {{ specific {{ versions: {list(numbers)} }} }}"


def label(name, number):
    return f'version_labels {{ key: "{name}" value: {number} }}'


def rewrite(file, text):
    (partial := file.with_suffix(".partial")).write_text(text)
    partial.rename(file)


@contextmanager
def connected(server, credentials=None):
    """Yield a gRPC client with a connection of its own, which may reach any worker."""
    address, options = server.grpc_address, [*OPTIONS, ("grpc.use_local_subchannel_pool", 1)]
    with (
        grpc.secure_channel(address, credentials, options)
        if credentials
        else grpc.insecure_channel(address, options)
    ) as channel:
        yield Client(server, channel)


def reload(server, *entries):
    """Ask for these models, and return the name of the status code and its message."""
    config = protos.parse_text("tensorflow.serving.ModelServerConfig", listing(*entries))
    with connected(server) as client:
        code, message = client.refusal("HandleReloadConfigRequest", config=config)
    return code, message or ""


def offset(server, path):
    """Return what a model adds to its input, over REST, or else the status."""
    status, answer = server.post(f"{path}:predict", {"instances": [0]})
    return answer["predictions"][0] if status == 200 else status


def predict(client, x=0.0, **model_spec):
    return client("Predict", model_spec=model_spec, inputs={"x": tensor(tfc.Tensor([x]))})


def total(server, name, **labels):
    """Add up the samples of a metric that have these labels."""
    families = text_string_to_metric_families(server.fetch("GET", "/metrics")[1])
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
