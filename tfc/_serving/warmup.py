"""The requests that come with a version, to run before it takes traffic."""

from collections.abc import Callable, Iterator
from pathlib import Path

from tfc import Tensor, errors
from tfc._data.files.records import Records
from tfc._formats.protos import Message, parse, serialize
from tfc._runtime.signature.inputs import REFUSALS
from tfc._serving.endpoint import Endpoint
from tfc._serving.examples import example_inputs
from tfc._serving.failures import withheld

RECORDED_REQUESTS = "assets.extra/tf_serving_warmup_requests"
_MOST_RECORDS = 1000  # As in TensorFlow Serving.


def replay(folder: Path, endpoint_named: Callable[[str], Endpoint]) -> int | None:
    """Run the recorded requests, which must all work. Return their number, or None for no file."""
    if not (file := folder / RECORDED_REQUESTS).exists():
        return None
    number = 0
    for number, record in enumerate(Records(file, str(file)).batches(1), 1):
        if number > _MOST_RECORDS:
            raise ValueError(f"{file} holds over {_MOST_RECORDS} requests")
        try:
            for model_spec, inputs in _calls(parse("PredictionLog", record.item())):
                endpoint_named(model_spec.signature_name).call(inputs)
        except (*REFUSALS, errors.Error) as error:  # It may quote a request of a real user.
            raise withheld(error, f"warm-up request {number} failed") from None
    return number


def _calls(log: Message) -> Iterator[tuple[Message, dict[str, Tensor]]]:
    if (kind := log.WhichOneof("kind")) is None:
        raise ValueError("it is not a predict, classify, regress or multi-inference request")
    request = getattr(log, kind).request
    if kind == "predict_log":
        protos = sorted(request.inputs.items())
        yield request.model_spec, {k: Tensor.from_proto(serialize(v)) for k, v in protos}
        return
    with_context = request.input.example_list_with_context
    examples = map(serialize, with_context.examples or request.input.example_list.examples)
    inputs = example_inputs(serialize(with_context.context), examples)
    for task in request.tasks if kind == "multi_inference_log" else [request]:
        yield task.model_spec, inputs
