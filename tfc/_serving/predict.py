"""``:predict``, by rows (``instances``) or by columns (``inputs``)."""

from typing import Any

from tfc._data import json_values
from tfc._data.json_results import object_texts, row_texts, value_text
from tfc._data.stacking import stack
from tfc._runtime.signature import Results
from tfc._serving.endpoint import Endpoint
from tfc._serving.question import Question, list_in

_BINARY_SUFFIX = "_bytes"


def read_predict(request: dict[str, Any], endpoint: Endpoint) -> Question:
    if (by_row := "instances" in request) == ("inputs" in request):
        raise ValueError("the body must have exactly one of 'instances' and 'inputs'")
    if by_row:
        columns = _columns_of_rows(list_in(request, "instances"), endpoint)
    else:
        columns = _columns(request["inputs"], endpoint)
    described, inputs = endpoint.runner.describe(columns), {}
    for name, column in columns.items():
        spec = described[name].spec
        with json_values.naming_input(name):
            if by_row and spec.kind != "dense":
                inputs[name] = stack(json_values.decode_rows(column, spec), spec)
            else:  # Dense rows are a column as they stand, and their shape is not to be checked.
                inputs[name] = json_values.encode(column, spec)
    return Question(endpoint, inputs, _predictions if by_row else _outputs)


def _columns(value: Any, endpoint: Endpoint) -> dict[str, Any]:
    if not json_values.holds_inputs(value, endpoint.runner):
        return {endpoint.only_input: value}
    spec = endpoint.runner.spec
    known = {key: item for key, item in value.items() if key in spec.inputs or key in spec.aliases}
    # Other keys are ignored, as in TensorFlow Serving, unless one may be meant for an absent input.
    return value if len(known) < len(value) and endpoint.runner.others(known) else known


def _columns_of_rows(rows: list[Any], endpoint: Endpoint) -> dict[str, list[Any]]:
    if not json_values.holds_inputs(rows[0], endpoint.runner):
        return {endpoint.only_input: rows}
    names = rows[0].keys()
    for index, row in enumerate(rows):
        if not (isinstance(row, dict) and row.keys() == names):
            raise ValueError(f"instances[{index}] is not an object with the keys of instances[0]")
    return {name: [row[name] for row in rows] for name in names}


def _predictions(results: Results) -> str:
    shapes = {name: getattr(value, "shape", ()) for name, value in results.items()}
    if not all(shapes.values()) or len({shape[:1] for shape in shapes.values()}) != 1:
        raise ValueError(
            f"outputs of the shapes {shapes} do not split into rows; "
            "send 'inputs' in place of 'instances'"
        )
    texts = {key: row_texts(item, key.endswith(_BINARY_SUFFIX)) for key, item in results.items()}
    return f'{{"predictions": [{", ".join(_named_unless_single(texts))}]}}\n'


def _outputs(results: Results) -> str:
    texts = {key: [value_text(item, key.endswith(_BINARY_SUFFIX))] for key, item in results.items()}
    return f'{{"outputs": {_named_unless_single(texts)[0] if texts else "{}"}}}\n'


def _named_unless_single(columns: dict[str, list[str]]) -> list[str]:
    return next(iter(columns.values())) if len(columns) == 1 else object_texts(columns)
