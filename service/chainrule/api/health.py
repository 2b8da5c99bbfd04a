"""Routes about the service itself: health, metrics and its own description."""

from functools import cache
from typing import Any

from flask import Blueprint, Flask, current_app
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from typing_extensions import TypedDict

from chainrule.api.guide import add_guide
from chainrule.health import require_ready
from chainrule.web import Reply, current_call, current_store, json_reply, route
from chainrule.web.metrics import render_metrics
from chainrule.web.openapi import openapi_document

blueprint = Blueprint("service", __name__)


class Health(TypedDict):
    status: str
    """Always `ok`. A failure is an error reply."""


@route(blueprint, "GET /healthz", scope="public", reply=Health, direct=True)
def alive() -> Health:
    """Whether this process is alive."""
    return {"status": "ok"}


@route(blueprint, "GET /readyz", scope="public", reply=Health, direct=True)
def ready() -> Health:
    """Whether this process can serve.

    503 while the database is down or the disk is full. Jobs run without the broker.
    """
    require_ready(current_store())
    return {"status": "ok"}


@route(blueprint, "GET /metrics", reply={"text/plain": str})
def metrics() -> Reply:
    """Metrics for Prometheus."""
    return render_metrics(current_store()), 200, [("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)]


@route(blueprint, "GET /openapi.json")
def openapi() -> Reply:
    """This API as an OpenAPI document. /docs shows it as a page."""
    app = current_app._get_current_object()  # type: ignore[attr-defined]
    return json_reply(_document(app, current_call().key_required))


@cache
def _document(app: Flask, key_required: bool) -> dict[str, Any]:
    return add_guide(openapi_document(app, key_required))
