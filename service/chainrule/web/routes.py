"""Declaring a route once, for routing, access, query parsing and the OpenAPI document."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial, wraps
from typing import Annotated, Any, Literal
from urllib.parse import parse_qs

from flask import Blueprint
from pydantic import Field
from typing_extensions import TypedDict

from chainrule.errors import InvalidInput, Schema, quoted
from chainrule.web.bodies import refuse_body
from chainrule.web.call import current_call
from chainrule.web.helpers import here_or_in_helper
from chainrule.web.replies import json_reply

Handler = Callable[..., Any]
Access = Literal["public", "predict", "read", "write"]

BINARY = {"type": "string", "format": "binary"}


def file_part(description: str) -> dict[str, Any]:
    """The schema of a file in a multipart form."""
    return {**BINARY, "description": description}


def text_part(description: str, example: str = "") -> dict[str, Any]:
    """The schema of a text field in a form. Without an example, Swagger UI fills in "string"."""
    return {"type": "string", "description": description, "examples": [example]}


@dataclass(frozen=True)
class Route:
    description: str
    scope: Access | None
    query: type[Schema] | None
    body: Any
    reply: Any
    queued_reply: Any
    status: int
    headers: Mapping[str, str]
    direct: bool


def needed_scope(route: Route | None, method: str) -> Access:
    if route and route.scope:
        return route.scope
    return "read" if method in ("GET", "HEAD", "OPTIONS") else "write"


def route(
    blueprint: Blueprint,
    *rules: str,
    scope: Access | None = None,
    query: type[Schema] | None = None,
    body: Any = None,
    reply: Any = None,
    queued_reply: Any = None,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    direct: bool = False,
) -> Callable[[Handler], Handler]:
    """Serve a handler at `rules` such as "GET /models/<name>". Its docstring documents it.

    scope: what a key needs. The default is "read" for GET and "write" for the rest.
    query: parsed and passed as the argument `query`. Other parameters are refused.
    body, reply, headers: for the documentation. A type stands for JSON; a dict maps each media
        type to a type or a JSON Schema. A POST that declares a reply and no body refuses one.
    queued_reply: for the documentation, the 202 that comes when the work runs as a job instead.
    status: of a reply that the handler gives as a dict (JSON) or as None (no body). It may also
        return a `Reply`, or anything else that Flask takes.
    direct: skip Flask's request context, which costs more than a prediction. The handler then
        cannot use `flask.request`, and must return a dict or a `Reply`. The same holds for any
        handler that calls `load.hand_off`.
    """
    takes_no_body = rules[0].startswith("POST") and reply is not None and body is None

    def register(handler: Handler) -> Handler:
        def answer(arguments: dict[str, Any]) -> Any:
            query_string = current_call().environ["QUERY_STRING"]
            if query:
                arguments = {**arguments, "query": _parse_query(query, query_string)}
            elif query_string:
                _parse_query(Schema, query_string)
            if takes_no_body:
                refuse_body()
            result = handler(**arguments)
            if result is None:
                return b"", status, []
            return json_reply(result, status) if isinstance(result, dict) else result

        @wraps(handler)
        def view(**arguments: Any) -> Any:
            try:
                return here_or_in_helper(partial(_answer, view, arguments))
            finally:
                current_call().clean_up()

        view.answer = answer  # type: ignore[attr-defined]
        view.route = Route(  # type: ignore[attr-defined]
            handler.__doc__ or "",
            scope,
            query,
            body,
            reply,
            queued_reply,
            status,
            headers or {},
            direct,
        )
        for rule in rules:
            method, path = rule.split()
            blueprint.add_url_rule(path, view_func=view, methods=[method])
        return view

    return register


def _answer(view: Any, arguments: dict[str, Any]) -> Any:
    """Helper processes are sent the view, since a closure such as `answer` cannot be pickled."""
    return view.answer(arguments)


@lru_cache(maxsize=256)
def _parse_query(schema: type[Schema], query_string: str) -> Schema:
    text = query_string.encode("latin-1").decode(errors="replace")
    lists = {
        name for name, field in schema.model_fields.items() if "list[" in str(field.annotation)
    }
    given: dict[str, Any] = {}
    for name, values in parse_qs(text, keep_blank_values=True).items():
        if len(values) > 1 and name not in lists:
            raise InvalidInput(f"The query gives {quoted(name)} twice. Give it once.", field=name)
        if "\0" in "".join(values):
            raise InvalidInput(f"{quoted(name)} holds a NUL character. Remove it.", field=name)
        given[name] = values if name in lists else values[0]
    return schema.parse(given)


class PageQuery(Schema):
    limit: int = Field(100, ge=1, le=1000)
    """The most items to return."""
    cursor: str | None = None
    """The `next` of the previous page. Default: the first page."""


def page_of(item: Any) -> Any:
    """The type of a list's reply."""
    # A TypedDict that is made by a call has no place for docstrings.
    cursor = Field(description="The `cursor` of the next page, or null on the last.")
    fields = {
        "items": Annotated[list[item], Field(description="The items on this page.")],
        "next": Annotated[str | None, cursor],
    }
    return TypedDict(f"{item.__name__}Page", fields)  # type: ignore[operator]
