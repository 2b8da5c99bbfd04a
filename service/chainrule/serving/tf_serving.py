"""The messages of TensorFlow Serving's REST API."""

import base64
import re
from typing import Any

import numpy as np

from chainrule.errors import InvalidInput, quoted, suggest
from chainrule.inputs import Instances
from chainrule.model.classifier import label_text
from chainrule.model.prediction import Prediction
from chainrule.model.trained import TrainedModel
from chainrule.records import as_objects, fields_of, row_size
from chainrule.serving.inputs import (
    TensorSpec,
    from_named,
    from_rows,
    input_specs,
    output_specs,
    unwrap_cell,
)

SIGNATURE = "serving_default"

# Strings match too, even unclosed ones, so that a NaN inside a string is skipped with it.
_STRING_OR_CONSTANT = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|(NaN|-?Infinity)')


def quote_constants(body: bytes) -> bytes:
    """Put quotes around the bare NaN and Infinity that the protocol allows and JSON does not.

    A table model then reads NaN as a missing value. For a tensor, the error gives its position.
    """
    return _STRING_OR_CONSTANT.sub(lambda m: b'"%b"' % m[1] if m[1] else m[0], body)


def read_predict(model: TrainedModel, request: Any) -> Instances:
    _check_fields(request, ("instances", "inputs"))
    if ("instances" in request) == ("inputs" in request):
        raise InvalidInput("Give exactly one of instances (rows) and inputs (columns).")
    if "instances" in request:
        return _read_rows(model, request["instances"], "instances")
    inputs = _decoded(model, request["inputs"])
    read = from_named if type(inputs) is dict else from_rows
    return read(model, inputs, "inputs")


def read_examples(model: TrainedModel, request: Any) -> Instances:
    _check_fields(request, ("examples", "context"))
    examples, context = request.get("examples"), request.get("context", {})
    if type(examples) is not list or any(type(one) is not dict for one in [context, *examples]):
        raise InvalidInput("examples must be a list of objects, and context an object.")
    rows = [context | example for example in examples]
    if any(len(row) < len(context) + len(one) for row, one in zip(rows, examples, strict=True)):
        raise InvalidInput("A feature is in both context and examples. Give it in one of them.")
    return _read_rows(model, rows if model.features is None else _unwrapped(rows), "examples")


def _unwrapped(rows: list) -> list:
    return [
        {name: unwrap_cell(cell) for name, cell in row.items()} if type(row) is dict else row
        for row in rows
    ]


def _check_fields(request: Any, fields: tuple[str, str]) -> None:
    if type(request) is not dict:
        raise InvalidInput(f"The body must be a JSON object with {fields[0]}.")
    for name in request:
        if name not in fields and name != "signature_name":
            hint = suggest(name, (*fields, "signature_name"))
            raise InvalidInput(f"Unknown field {quoted(name)}. {hint}")
    if request.get("signature_name", "") not in (SIGNATURE, ""):
        signature = quoted(request["signature_name"])
        raise InvalidInput(f"There is no signature {signature}. Use {SIGNATURE!r}, or none.")


def _read_rows(model: TrainedModel, rows: Any, field: str) -> Instances:
    if type(rows) is list and rows and _is_row_under_one_key(model, rows[0]):
        if any(type(row) is not dict or row.keys() != rows[0].keys() for row in rows):
            raise InvalidInput(f"Every one of {field} must be an object with the same one key.")
        (name,) = rows[0]
        rows = [row[name] for row in rows]
    elif type(rows) is list and rows and model.features and _wraps_its_cells(rows[0]):
        rows = _unwrapped(rows)
    return from_rows(model, _decoded(model, rows), field)


def _is_row_under_one_key(model: TrainedModel, row: Any) -> bool:
    if type(row) is not dict or len(row) != 1 or "b64" in row or model.network.graph.inputs[1:]:
        return False
    return model.features is None or type(next(iter(row.values()))) is list


def _wraps_its_cells(row: Any) -> bool:
    return type(row) is dict and list in map(type, row.values())


def _decoded(model: TrainedModel, value: Any) -> Any:
    takes_text = model.features is not None or model.network.graph.vectorizers
    return _decode_text(value) if takes_text and not model.pixels else value


def _decode_text(value: Any) -> Any:
    """Replace each {"b64": …} with the text that it holds."""
    if type(value) is list:
        return [_decode_text(item) if type(item) in (list, dict) else item for item in value]
    if type(value) is not dict:
        return value
    if len(value) != 1 or type(value.get("b64")) is not str:
        return dict(zip(value, _decode_text(list(value.values())), strict=True))
    try:
        return base64.b64decode(value["b64"], validate=True).decode()
    except ValueError:
        raise InvalidInput(f"{quoted(value)} must hold UTF-8 text in Base64.") from None


def predict_results(prediction: Prediction, by_rows: bool) -> Any:
    outputs = prediction.predictions
    if by_rows or not outputs.dtype.names:
        return as_objects(outputs)
    return {name: np.ascontiguousarray(field) for name, field in fields_of(outputs).items()}


def classify_results(prediction: Prediction) -> list:
    if prediction.class_names is None:
        raise InvalidInput("This version is not a classifier. Use :predict or :regress.")
    labels = [label_text(name) for name in prediction.class_names]
    # Converting through text keeps a float32 as short as in other replies: 0.1, not 0.10000000149.
    scores = prediction.probabilities.astype(str).astype(float).tolist()
    return [list(zip(labels, row, strict=True)) for row in scores]


def regress_results(prediction: Prediction) -> Any:
    outputs = prediction.predictions
    if row_size(outputs) != 1:
        raise InvalidInput(
            f"This version gives {row_size(outputs)} numbers for a row, not one. Use :predict."
        )
    return outputs.ravel()


def status(numbers: list[int]) -> dict[str, Any]:
    available = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    return {"model_version_status": [{"version": str(number), **available} for number in numbers]}


def metadata(name: str, number: int, model: TrainedModel) -> dict[str, Any]:
    signature = {
        "inputs": _tensor_infos(input_specs(model)),
        "outputs": _tensor_infos(output_specs(model)),
        "method_name": "tensorflow/serving/predict",
    }
    return {
        "model_spec": {"name": name, "signature_name": "", "version": str(number)},
        "metadata": {"signature_def": {"signature_def": {SIGNATURE: signature}}},
    }


def _tensor_infos(specs: list[TensorSpec]) -> dict[str, Any]:
    return {
        name: {
            "dtype": {str: "DT_STRING", int: "DT_INT64", float: "DT_FLOAT"}[kind],
            "tensor_shape": {
                "dim": [{"size": str(size), "name": ""} for size in shape],
                "unknown_rank": False,
            },
            "name": f"{name}:0",
        }
        for name, kind, shape in specs
    }
