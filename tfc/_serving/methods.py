"""From the body of a POST to the question that it asks."""

from collections.abc import Callable

from tfc._data import json_text
from tfc._serving.endpoint import Endpoint
from tfc._serving.examples import read_examples
from tfc._serving.predict import read_predict
from tfc._serving.question import Question
from tfc._serving.settings import Settings


def read_question(
    method: str, body: bytes, endpoint_named: Callable[[str], Endpoint], settings: Settings
) -> Question:
    if not isinstance(request := json_text.parse(body), dict):
        raise ValueError("the body is one JSON object")
    if not isinstance(signature := request.get("signature_name", ""), str):
        raise ValueError("'signature_name' is a string")
    if method == "predict":
        return read_predict(request, endpoint_named(signature))
    return read_examples(method, request, endpoint_named(signature), settings.max_body_bytes)
