"""The OpenAPI document, made from what each route declares."""

import inspect
import re
from collections import Counter
from http import HTTPStatus
from importlib.metadata import version
from typing import Any, NotRequired

from flask import Flask
from pydantic import TypeAdapter
from typing_extensions import TypedDict
from werkzeug.routing import Rule

from chainrule.errors import Explained, Schema
from chainrule.web.field_docs import WithFieldDocs
from chainrule.web.replies import has_plain_errors
from chainrule.web.routes import Route, needed_scope

_PARAMETER = re.compile(r"<(?:(\w+)(?:\(.*?\))?:)?(\w+)>")


class Detail(TypedDict):
    message: str
    """What is wrong with this field."""
    field: NotRequired[str]
    """The dotted path of the field at fault, such as `optimizer.config`."""


class Problem(Explained):
    code: str
    """A stable name for programs to test, such as `unknown_field`."""
    details: list[Detail]
    """One entry for each field at fault. It may be empty."""


class Error(TypedDict):
    error: Problem
    """Why the request failed."""


class PlainError(TypedDict):
    error: str
    """The cause and the fix, as one message."""


class Event(TypedDict):
    """One event of a server-sent event stream."""

    id: NotRequired[str]
    """The epoch's number, on `epoch` events. Send it as `Last-Event-ID` to reconnect."""
    event: NotRequired[str]
    """`epoch`, `status` or `end`."""
    data: NotRequired[str]
    """JSON: the epoch's number and metrics for `epoch`, and otherwise the job."""


class _Schemas:
    """Collects types, so that pydantic names their shared parts in one pass."""

    def __init__(self) -> None:
        self.pending: list[tuple[Any, dict[str, Any]]] = []

    def of(self, kind: Any) -> dict[str, Any]:
        """The schema of a type. It stays empty until `components` fills it in."""
        if isinstance(kind, dict):
            return kind
        self.pending.append((kind, {}))
        return self.pending[-1][1]

    def content(self, declared: Any) -> dict[str, Any]:
        by_media_type = declared if isinstance(declared, dict) else {"application/json": declared}
        return {
            media: {"schema": self.of(Event if media == "text/event-stream" else kind)}
            for media, kind in by_media_type.items()
        }

    def components(self) -> dict[str, Any]:
        schemas, shared = TypeAdapter.json_schemas(
            [(kind, "validation", TypeAdapter(kind)) for kind in dict(self.pending)],
            ref_template="#/components/schemas/{model}",
            schema_generator=WithFieldDocs,
        )
        for kind, schema in self.pending:
            schema.update(schemas[kind, "validation"])
        return shared["$defs"]


def openapi_document(app: Flask, key_required: bool) -> dict[str, Any]:
    schemas, paths, uses = _Schemas(), dict[str, dict[str, Any]](), Counter[str]()
    for rule in app.url_map.iter_rules():
        route = getattr(app.view_functions[rule.endpoint], "route", None)
        if route is None or rule.endpoint.startswith("dashboard."):
            continue
        [method] = (rule.methods or set()) - {"HEAD", "OPTIONS"}
        uses[rule.endpoint] += 1
        name = rule.endpoint + (f"_{uses[rule.endpoint]}" if uses[rule.endpoint] > 1 else "")
        operation = {
            "operationId": name.replace(".", "_"),
            **_operation(rule, method, route, schemas),
        }
        paths.setdefault(_PARAMETER.sub(r"{\2}", rule.rule), {})[method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "chainrule", "version": version("chainrule")},
        "security": [{"key": []}] if key_required else [{}, {"key": []}],
        "paths": paths,
        "components": {
            "schemas": schemas.components(),
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(rule: Rule, method: str, route: Route, schemas: _Schemas) -> dict[str, Any]:
    summary, _, details = inspect.cleandoc(route.description).partition("\n\n")
    scope = needed_scope(route, method)
    success: dict[str, Any] = {"description": HTTPStatus(route.status).phrase}
    if route.status != HTTPStatus.NO_CONTENT:
        success["content"] = schemas.content(route.reply or dict[str, Any])
    error = schemas.content(PlainError if has_plain_errors(rule.rule) else Error)
    operation: dict[str, Any] = {
        "tags": [rule.endpoint.partition(".")[0]],
        "summary": summary,
        "description": f"{details}\n\nAccess: `{scope}`.".strip(),
        "parameters": _parameters(rule, route),
        "responses": {
            str(route.status): success,
            "4XX": {"description": "Refused, with the cause and the fix", "content": error},
            "5XX": {"description": "The database or the disk is failing", "content": error},
        },
    }
    if route.queued_reply:
        operation["responses"]["202"] = {
            "description": "The work runs as a job. Get its result once it has succeeded",
            "content": schemas.content(route.queued_reply),
        }
    if route.body:
        operation["requestBody"] = {"required": True, "content": schemas.content(route.body)}
    if scope == "public":
        operation["security"] = []
    return operation


def _parameters(rule: Rule, route: Route) -> list[dict[str, Any]]:
    in_path = [
        {
            "name": name,
            "in": "path",
            "required": True,
            "schema": {"type": "integer", "minimum": 0} if kind == "int" else {"type": "string"},
        }
        for kind, name in _PARAMETER.findall(rule.rule)
    ]
    in_headers = [
        {"name": name, "in": "header", "description": meaning, "schema": {"type": "string"}}
        for name, meaning in route.headers.items()
    ]
    return in_path + (_query_parameters(route.query) if route.query else []) + in_headers


def _query_parameters(query: type[Schema]) -> list[dict[str, Any]]:
    whole = query.model_json_schema(schema_generator=WithFieldDocs)
    parameters = []
    for name, schema in whole["properties"].items():
        # A query cannot say null: an optional parameter is left out.
        options = [option for option in schema.pop("anyOf", []) if option != {"type": "null"}]
        schema |= {"anyOf": options} if len(options) > 1 else options[0] if options else {}
        parameters.append(
            {
                "name": name,
                "in": "query",
                "required": name in whole.get("required", ()),
                "description": schema.pop("description", ""),
                "schema": {key: value for key, value in schema.items() if value is not None},
            }
        )
    return parameters
