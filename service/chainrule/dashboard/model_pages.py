"""The list of models, and one model's page."""

from typing import Any

from flask import Blueprint, redirect, render_template
from flask.typing import ResponseReturnValue
from sqlalchemy import Connection, select

from chainrule import registry
from chainrule.dashboard.formatting import path
from chainrule.dashboard.links import dataset_choices, dataset_name
from chainrule.dashboard.listing import PAGE_SIZE, ListQuery, Query, listing
from chainrule.registry.replies import Version
from chainrule.store import tables
from chainrule.web import current_store, route

blueprint = Blueprint("model_pages", __name__)


@route(blueprint, "GET /models", query=ListQuery)
def model_list(query: ListQuery) -> str:
    columns = [column for column in tables.models.c if column.name != "architecture"]
    found = select(*columns).where(query.matches(tables.models.c.name))
    with current_store().read() as tx:
        rows, following, total = listing(tx, found, query.cursor)
        listed = [
            {**registry.describe_model(tx, row), "default": _version(tx, row.name)} for row in rows
        ]
    return render_template("dashboard/models.html", models=listed, next=following, total=total)


@route(blueprint, "GET /models/<name>", query=ListQuery)
def model_page(name: str, query: ListQuery) -> str:
    with current_store().read() as tx:
        model = registry.describe_standing(tx, registry.find_model(tx, name))
        rows, following = registry.list_versions(tx, name, PAGE_SIZE, query.cursor)
        ranking = model["ranking"]
        facts: dict[str, Any] = {
            "default": _version(tx, name),
            "best": ranking and _version(tx, name, ranking["versions"][0]),
            "versions": [registry.describe_version(tx, row) for row in rows],
            "names": {row.dataset_id: dataset_name(tx, row.dataset_id) for row in rows},
            "datasets": dataset_choices(tx),
        }
    return render_template("dashboard/model.html", model=model, next=following, **facts)


@route(blueprint, "GET /models/<name>/versions", query=Query)
def version_list(name: str, query: Query) -> ResponseReturnValue:
    return redirect(path("models", name))


def _version(tx: Connection, model: str, number: int | None = None) -> Version | None:
    """Without a number, the one that answers by default."""
    row = registry.lookup_version(tx, model, number)
    return registry.describe_version(tx, row) if row else None
