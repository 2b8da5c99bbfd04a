"""TensorFlow Serving's REST API."""

from collections.abc import Callable
from typing import Any, NotRequired

from flask import Blueprint
from typing_extensions import TypedDict

from chainrule import registry
from chainrule.api._inference import (
    StrictQuery,
    bad_input_is_400,
    parse_rows,
    served,
    sibling_numbers,
    with_body,
)
from chainrule.errors import BadRequest, NotFound
from chainrule.model.prediction import Prediction
from chainrule.serving import tf_serving as messages
from chainrule.serving.cache import Served
from chainrule.serving.predicting import predict
from chainrule.web import Reply, json_reply, route

blueprint = Blueprint("tf_serving", __name__, url_prefix="/v1/models")

Json = dict[str, Any]
_BASES = (
    "/<string:name>",
    "/<string:name>/versions/<int:version>",
    "/<string:name>/labels/<string:label>",
)


class TensorRequest(TypedDict):
    signature_name: NotRequired[str]
    """`serving_default`, which is the only signature and the default."""
    instances: NotRequired[list[Any]]
    """The input row by row: arrays, or objects keyed by column. Give this or `inputs`."""
    inputs: NotRequired[Any]
    """The input column by column: one tensor, or an object of tensors by name."""


class ExampleRequest(TypedDict):
    examples: list[Json]
    """The rows, each an object keyed by feature."""
    signature_name: NotRequired[str]
    """`serving_default`, which is the only signature and the default."""
    context: NotRequired[Json]
    """Features that all the examples share. Default: none."""


def _post(verb: str, body: Any) -> Callable:
    rules = [f"POST {base}:{verb}" for base in _BASES]
    return route(blueprint, *rules, scope="predict", query=StrictQuery, body=body, direct=True)


def _find(name: str, version: int | None = None, label: str | None = None) -> Served:
    if label is None:
        return served(name, version)
    # A label of digits would be taken for a version number.
    registry.check_alias_name(label, "label")
    try:
        return served(name, label)
    except NotFound as error:
        raise (BadRequest(error.message) if error.code == "alias_not_found" else error) from None


def _parse(body: bytes) -> Any:
    try:
        return parse_rows(body)
    except BadRequest:
        if b"NaN" not in body and b"Infinity" not in body:
            raise
    return parse_rows(messages.quote_constants(body))


def _reply(key: str, value: Any, prediction: Prediction) -> Reply:
    warnings = {"warnings": prediction.warnings} if prediction.warnings else {}
    return json_reply({key: value, **warnings})


@_post("predict", TensorRequest)
@bad_input_is_400
def predict_tensors(query: StrictQuery, **path: Any) -> Reply:
    """Predict for instances (rows) or inputs (columns)."""

    def answer(body: bytes) -> Reply:
        model, request = _find(**path).model, _parse(body)
        prediction = predict(model, messages.read_predict(model, request), query.strict)
        key = "predictions" if "instances" in request else "outputs"
        return _reply(key, messages.predict_results(prediction, key == "predictions"), prediction)

    return with_body(answer)


def _answer_examples(results: Callable[[Prediction], Any], strict: bool, path: Json) -> Reply:
    def answer(body: bytes) -> Reply:
        model = _find(**path).model
        prediction = predict(model, messages.read_examples(model, _parse(body)), strict)
        return _reply("results", results(prediction), prediction)

    return with_body(answer)


@_post("classify", ExampleRequest)
@bad_input_is_400
def classify(query: StrictQuery, **path: Any) -> Reply:
    """Each class's label and probability, for each example."""
    return _answer_examples(messages.classify_results, query.strict, path)


@_post("regress", ExampleRequest)
@bad_input_is_400
def regress(query: StrictQuery, **path: Any) -> Reply:
    """One number for each example."""
    return _answer_examples(messages.regress_results, query.strict, path)


@route(blueprint, *(f"GET {base}" for base in _BASES), scope="predict")
@bad_input_is_400
def get_status(**path: Any) -> Json:
    """The state of one version, or of all."""
    version = _find(**path)
    return messages.status(
        [version.number] if len(path) > 1 else sibling_numbers(version.row)[::-1]
    )


@route(blueprint, *(f"GET {base}/metadata" for base in _BASES), scope="predict")
@bad_input_is_400
def get_metadata(**path: Any) -> Json:
    """The names, types and shapes of a version's input and output."""
    version = _find(**path)
    return messages.metadata(version.name, version.number, version.model)
