"""The Open Inference Protocol (KServe V2, Triton), with binary tensors."""

from importlib import metadata
from typing import Any

from flask import Blueprint

from chainrule.api._inference import (
    StrictQuery,
    bad_input_is_400,
    parse_rows,
    served,
    sibling_numbers,
    with_body,
)
from chainrule.errors import BadRequest, quoted
from chainrule.serving import open_inference as messages
from chainrule.serving.predicting import predict
from chainrule.web import BINARY, Reply, current_call, current_store, json_reply, route

blueprint = Blueprint("open_inference", __name__)

Json = dict[str, Any]
_BASES = ("/v2/models/<name>", "/v2/models/<name>/versions/<version>")
_LENGTH = "Inference-Header-Content-Length"


@route(blueprint, "GET /v2", scope="predict")
def get_server() -> Json:
    """The server's name, version and extensions."""
    version = metadata.version("chainrule")
    return {"name": "chainrule", "version": version, "extensions": ["binary_tensor_data"]}


@route(blueprint, "GET /v2/health/live", scope="public")
def is_live() -> Json:
    """Whether the process is alive."""
    return {"live": True}


@route(blueprint, "GET /v2/health/ready", scope="public")
def is_ready() -> Json:
    """Whether the process can predict. Unlike /readyz, it passes on a full disk."""
    current_store().require_migrated()
    return {"ready": True}


@route(blueprint, *(f"GET {base}" for base in _BASES), scope="predict")
def get_model(name: str, version: str | None = None) -> Json:
    """A model's versions, and the inputs and outputs of one of them."""
    found = served(name, version)
    return messages.metadata(found.name, sibling_numbers(found.row), found.model)


@route(blueprint, *(f"GET {base}/ready" for base in _BASES), scope="predict")
def is_model_ready(name: str, version: str | None = None) -> Json:
    """Load a version, and answer 200 if it can predict."""
    return {"name": served(name, version).name, "ready": True}


@route(
    blueprint,
    *(f"POST {base}/infer" for base in _BASES),
    scope="predict",
    query=StrictQuery,
    body={"application/json": messages.InferRequest, "application/octet-stream": BINARY},
    reply={"application/json": Json, "application/octet-stream": BINARY},
    headers={_LENGTH: "The length of the JSON, when binary tensors follow it."},
    direct=True,
)
@bad_input_is_400
def infer(name: str, query: StrictQuery, version: str | None = None) -> Reply:
    """Predict for tensors given as JSON or as bytes. A version is a number or an alias."""

    def answer(body: bytes) -> Reply:
        found, length = served(name, version), _json_length(body)
        request = messages.InferRequest.parse(parse_rows(body[:length]))
        instances = messages.read_inputs(found.model, request, memoryview(body)[length:])
        strict = query.strict or messages.flag(request, "strict")
        prediction = predict(found.model, instances, strict)
        reply, binary = messages.write_outputs(found.model, request, prediction)
        plain = json_reply({"model_name": found.name, "model_version": str(found.number), **reply})
        if not binary:
            return plain
        headers = [("Content-Type", "application/octet-stream"), (_LENGTH, str(len(plain[0])))]
        return b"".join([plain[0], *binary]), 200, headers

    return with_body(answer)


def _json_length(body: bytes) -> int:
    given = current_call().environ.get("HTTP_INFERENCE_HEADER_CONTENT_LENGTH")
    if given is None:
        return len(body)
    if not (given.isascii() and given.isdigit() and len(given) < 12 and int(given) <= len(body)):
        raise BadRequest(
            f"{_LENGTH} is {quoted(given)}. Give the length of the JSON with which the body of "
            f"{len(body):,} bytes starts."
        )
    return int(given)
