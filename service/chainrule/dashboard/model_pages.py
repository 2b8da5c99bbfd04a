"""Pages about what is stored: datasets, models and versions."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
from flask import Blueprint, render_template
from sqlalchemy import Connection

from chainrule import datasets, registry
from chainrule.charts.network import network_chart
from chainrule.charts.versions import boundary_chart
from chainrule.dashboard.formatting import PAGE_SIZE
from chainrule.dashboard.work_pages import ListQuery, dataset_name
from chainrule.engine.graph import Graph
from chainrule.errors import DamagedFile, InvalidInput, NotFound, TooLarge
from chainrule.serving.cache import model_cache
from chainrule.tabular.table import Table
from chainrule.web import current_store, route

blueprint = Blueprint("stored", __name__)

_PREVIEW_ROWS = 8
_MOST_EXAMPLE_VALUES = 4_096


@route(blueprint, "GET /datasets", query=ListQuery)
def dataset_list(query: ListQuery) -> str:
    with current_store().read() as tx:
        rows, cursor = datasets.list_datasets(tx, PAGE_SIZE, query.cursor)
    listed = [datasets.describe_dataset(row) for row in rows]
    return render_template("dashboard/datasets.html", datasets=listed, next=cursor)


@route(blueprint, "GET /datasets/<reference>")
def dataset_page(reference: str) -> str:
    with current_store().read() as tx:
        row = datasets.find_dataset(tx, reference)
    data = datasets.open_dataset(current_store(), row)
    return render_template(
        "dashboard/dataset.html",
        dataset=datasets.describe_dataset(row),
        preview=data.records(0, _PREVIEW_ROWS) if isinstance(data, Table) else [],
    )


@route(blueprint, "GET /models", query=ListQuery)
def model_list(query: ListQuery) -> str:
    with current_store().read() as tx:
        rows, cursor = registry.list_models(tx, PAGE_SIZE, query.cursor)
        listed = [_with_default_version(tx, registry.describe_model(tx, row)) for row in rows]
    return render_template("dashboard/models.html", models=listed, next=cursor)


@route(blueprint, "GET /models/<name>", query=ListQuery)
def model_page(name: str, query: ListQuery) -> str:
    with current_store().read() as tx:
        model = _with_default_version(
            tx, registry.describe_model(tx, registry.find_model(tx, name))
        )
        rows, cursor = registry.list_versions(tx, name, PAGE_SIZE, query.cursor)
        versions = [registry.describe_version(tx, row) for row in rows]
        names = {row.dataset_id: dataset_name(tx, row.dataset_id) for row in rows}
    return render_template(
        "dashboard/model.html", model=model, versions=versions, datasets=names, next=cursor
    )


def _with_default_version(tx: Connection, model: Mapping[str, Any]) -> dict[str, Any]:
    """`default` is the version that answers a request that names none."""
    try:
        default = registry.describe_version(tx, registry.resolve_version(tx, model["name"]))
    except NotFound:
        default = None
    return {**model, "default": default}


@route(blueprint, "GET /models/<name>/versions/<reference>")
def version_page(name: str, reference: str) -> str:
    store = current_store()
    served = model_cache(store).get(name, reference)
    row, model = served.row, served.model
    with store.read() as tx:
        version = registry.describe_version(tx, row)
        dataset = dataset_name(tx, row.dataset_id)
    boundary = None
    with suppress(InvalidInput, TooLarge, DamagedFile):
        boundary = boundary_chart(store, row, model)
    return render_template(
        "dashboard/version.html",
        version=version,
        dataset=dataset,
        network=network_chart(model.network),
        boundary=boundary,
        example=None
        if model.features or model.forecaster
        else _example_row(model.network.graph, version, has_dataset=bool(dataset)),
    )


def _example_row(graph: Graph, version: Mapping[str, Any], has_dataset: bool) -> str:
    """The first training row, or else zeros, as JSON to edit."""
    shapes = [[size or 1 for size in shape] for shape in graph.input_shapes]
    if sum(map(np.prod, shapes)) > _MOST_EXAMPLE_VALUES:
        return ""
    if graph.vectorizers and not graph.inputs[1:]:
        return '""'
    if not has_dataset:
        zeros = {
            n: np.zeros(shape, int).tolist() for n, shape in zip(graph.inputs, shapes, strict=True)
        }
        return orjson.dumps(zeros if len(zeros) > 1 else zeros.popitem()[1]).decode()
    with current_store().read() as tx:
        row = datasets.find_dataset(tx, version["dataset"])
    with suppress(DamagedFile):
        first = datasets.open_dataset(current_store(), row).records(0, 1)[0]
        return orjson.dumps(first["x"]).decode()
    return ""
