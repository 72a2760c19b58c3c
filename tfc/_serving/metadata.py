"""A model's signatures, as TensorFlow Serving prints them."""

import inspect
from typing import Any

from google.protobuf.json_format import MessageToDict

from tfc import Model, Signature
from tfc._formats import protos
from tfc._formats.protos import Message
from tfc._model.model import loaded_of

# Protobuf 5.26 renamed this option.
(_SHOW_DEFAULTS,) = inspect.signature(MessageToDict).parameters.keys() & {
    "always_print_fields_with_no_presence",
    "including_default_value_fields",
}


def signature_defs(model: Model) -> dict[str, Any]:
    stored = loaded_of(model).description.meta_graph.signature_def
    messages = stored or {name: _made_up(item) for name, item in model.signatures.items()}
    options: dict[str, Any] = {_SHOW_DEFAULTS: True, "preserving_proto_field_name": True}
    return {name: MessageToDict(messages[name], **options) for name in sorted(messages)}


def _made_up(signature: Signature) -> Message:
    """A frozen graph stores no SignatureDef. Its inputs and outputs are all dense."""
    message = protos.new("SignatureDef", method_name="tensorflow/serving/predict")
    for infos, specs in ((message.inputs, signature.inputs), (message.outputs, signature.outputs)):
        for name, spec in specs.items():
            infos[name].name = spec.tensor_names[0]
            infos[name].dtype = spec.dtype.as_datatype_enum if spec.dtype else 0
            infos[name].tensor_shape.CopyFrom(protos.shape_message(spec.shape))
    return message
