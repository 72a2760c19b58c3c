"""A request once it has been read."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tfc._runtime.signature import Results
from tfc._serving.endpoint import Endpoint


class Question(NamedTuple):
    """It holds tensors, and none of the parsed JSON, which is many times their size."""

    endpoint: Endpoint
    inputs: dict[str, Any]
    write_answer: Callable[[Results], str]


def list_in(request: dict[str, Any], key: str) -> list[Any]:
    if not (isinstance(items := request.get(key), list) and items):
        raise ValueError(f"{key!r} must be a list that is not empty")
    return items
