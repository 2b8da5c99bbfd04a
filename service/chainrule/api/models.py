"""Models."""

from typing import Any

import orjson
from flask import Blueprint

from chainrule import limits, registry
from chainrule.api.versions import import_form, import_upload, receive_import, uploaded_architecture
from chainrule.engine.graph.summary import summary
from chainrule.errors import InvalidInput, Schema, within
from chainrule.formats.keras import read_architecture
from chainrule.registry.replies import Model
from chainrule.web import (
    PageQuery,
    Reply,
    current_store,
    is_multipart,
    json_reply,
    page_of,
    read_json,
    route,
    text_part,
)

blueprint = Blueprint("models", __name__, url_prefix="/api/v1")


class NewModel(Schema):
    name: str
    """A name that no model has yet: up to 128 characters, with no `/` or `:`."""
    architecture: dict[str, Any] | str
    """The output of Keras's `to_json()`, as an object or a string. Layers may leave out their
    defaults."""


class SummaryQuery(Schema):
    version: str | None = None
    """A version's number or alias. Default: the alias `production`, or else the model's default
    version."""


@route(
    blueprint,
    "POST /models",
    body={
        "application/json": NewModel,
        "multipart/form-data": import_form(
            text_part("The new model's name. Required.", "imported")
        ),
    },
    reply=Model,
    status=201,
)
def create_model() -> Reply:
    """Create a model from an architecture, or import a trained one.

    A multipart request imports Keras's files as version 1: `name` with `file` (a whole `.h5` or
    `.keras`), or `name` with `architecture` and `weights`. With `architecture` alone, the model has
    no version yet.
    """
    created = _import_model() if is_multipart() else _define_model()
    location = f"{blueprint.url_prefix}/models/{created['name']}"
    return json_reply(created, 201, [("Location", location)])


def _define_model() -> Model:
    request = NewModel.parse(read_json(limits.DEFINITION_BYTES))
    return _untrained_model(request.name, request.architecture)


def _untrained_model(name: str, architecture: bytes | str | dict[str, Any]) -> Model:
    with within("architecture"):
        graph = read_architecture(architecture)
    with current_store().write() as tx:
        return registry.describe_model(tx, registry.create_model(tx, name, graph))


def _import_model() -> Model:
    upload = receive_import()
    name = upload.text("name")
    if name is None:
        raise InvalidInput("The part 'name' is required, as in -F name=NAME.", field="name")
    registry.check_model_name(name)
    if upload.parts.keys() - {"name"} == {"architecture"}:
        return _untrained_model(name, uploaded_architecture(upload))
    version = import_upload(upload, name)
    with current_store().read() as tx:
        model = registry.describe_model(tx, registry.find_model(tx, name))
    return {
        **model,
        "version": version["version"],
        "warnings": version["warnings"],
        "compatibility": version["compatibility"],
    }


@route(blueprint, "GET /models", query=PageQuery, reply=page_of(Model))
def list_models(query: PageQuery) -> dict[str, Any]:
    """List the models, newest first."""
    with current_store().read() as tx:
        models, following = registry.list_models(tx, query.limit, query.cursor)
        return {"items": [registry.describe_model(tx, row) for row in models], "next": following}


@route(blueprint, "GET /models/<name>", reply=Model)
def get_model(name: str) -> Model:
    """Show a model, with its architecture, its aliases, and the best and the default version."""
    with current_store().read() as tx:
        model = registry.find_model(tx, name)
        architecture: Any = orjson.Fragment(model.architecture or "null")
        return {**registry.describe_standing(tx, model), "architecture": architecture}


@route(blueprint, "DELETE /models/<name>", status=204)
def delete_model(name: str) -> None:
    """Delete a model and all its versions.

    409 while it has an alias, or a live job or sweep.
    """
    registry.delete_model(current_store(), name)


@route(blueprint, "GET /models/<name>/summary", query=SummaryQuery, reply={"text/plain": str})
def summarize_model(name: str, query: SummaryQuery) -> Reply:
    """A text table of layers, output shapes and parameter counts.

    It shows the version that a prediction would use or, without one, the model's architecture.
    """
    store = current_store()
    with store.read() as tx:
        model = registry.find_model(tx, name)
        untrained = query.version is None and not registry.version_numbers(tx, model.id)
        graph = registry.model_graph(model) if untrained else None
        if graph is None:
            version = registry.resolve_version(tx, name, query.version)
    graph = graph or read_architecture(
        registry.read_version_file(store, version, "architecture.json").decode()
    )
    return summary(graph).encode(), 200, [("Content-Type", "text/plain; charset=utf-8")]
