"""A version's page: how good it is, a form to try it, and its charts."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from flask import Blueprint, render_template
from markupsafe import Markup

from chainrule import datasets, load, registry
from chainrule.charts.classes import calibration_chart, precision_recall_chart
from chainrule.charts.network import network_chart
from chainrule.charts.series import forecast_chart
from chainrule.charts.versions import boundary_block, boundary_chart
from chainrule.dashboard.advice import draft_of_job, draft_of_version
from chainrule.dashboard.links import dataset_choices, dataset_name, job_row
from chainrule.dashboard.listing import Query
from chainrule.engine.graph import Graph
from chainrule.errors import DamagedFile, InvalidInput, NotFound, TooLarge, quoted
from chainrule.model.backtest import as_history
from chainrule.model.explanations import Explainer
from chainrule.model.forecast_warnings import forecast_warnings
from chainrule.serving.cache import model_cache
from chainrule.serving.forecasts import forecast_rows, forecaster_of, windows_for
from chainrule.web import current_store, here_or_in_helper, route

blueprint = Blueprint("version_page", __name__)

_MOST_EXAMPLE_VALUES = 4_096
_MOST_SERIES_LISTED = 1_000
_CHARTS = {"pr_curve": precision_recall_chart, "calibration": calibration_chart}


class VersionQuery(Query):
    # For a forecast: the series to show, and newer history to continue.
    series: str | None = None
    dataset: str | None = None


@route(blueprint, "GET /models/<name>/versions/<reference>", query=VersionQuery)
def show_version(name: str, reference: str, query: VersionQuery) -> str:
    with current_store().read() as tx:
        version = registry.describe_version(tx, registry.resolve_version(tx, name, reference))
        job, default = job_row(tx, version["job"]), registry.lookup_version(tx, name, None)
        facts = {
            "dataset": dataset_name(tx, version["dataset"]),
            "datasets": dataset_choices(tx),
            "has_job": job is not None,
            "draft": draft_of_job(tx, job) if job else draft_of_version(tx, version),
            "default_number": default and default.number,
        }
    try:
        facts |= _from_its_files(version, query, has_dataset=bool(facts["dataset"]))
    except DamagedFile as error:
        facts["damage"] = error.as_json()
    report = version["report"] or {}
    charts = {key: draw(report) for key, draw in _CHARTS.items() if key in report}
    return render_template(
        "dashboard/version.html",
        version=version,
        report=report,
        charts=charts,
        query=query,
        **facts,
    )


def _from_its_files(
    version: Mapping[str, Any], query: VersionQuery, has_dataset: bool
) -> dict[str, Any]:
    name, number = version["model"], version["version"]
    model = model_cache(current_store()).get(name, str(number)).model
    facts: dict[str, Any] = {"network": network_chart(model.network)}
    facts["decimals"] = {column.name: column.decimal for column in model.columns}
    if model.forecaster:
        try:
            return facts | {"forecast": here_or_in_helper(partial(_forecast, name, number, query))}
        except (InvalidInput, NotFound, TooLarge) as error:
            return facts | {"refusal": error.as_json()}
    with suppress(InvalidInput):
        facts["is_explainable"] = bool(Explainer(model))
    with suppress(InvalidInput, TooLarge, DamagedFile):
        boundary_block(model)
        facts["boundary"] = here_or_in_helper(partial(_boundary, name, number))
    if not model.features:
        facts["example"] = _example_row(
            model.network.graph, version["dataset"] if has_dataset else None
        )
    return facts


def _boundary(name: str, number: int) -> Markup:
    load.hand_off(load.ORDINARY)
    served = model_cache(current_store()).get(name, str(number))
    return boundary_chart(current_store(), served.row, served.model)


def _forecast(name: str, number: int, query: VersionQuery) -> dict[str, Any]:
    store, history = current_store(), None
    model = model_cache(store).get(name, str(number)).model
    if query.dataset:
        with store.read() as tx:
            row = datasets.find_dataset(tx, query.dataset)
        history = as_history(datasets.open_dataset(store, row))
    forecaster = forecaster_of(model)
    windows = windows_for(forecaster, history)
    names = list(map(str, windows.series.names))
    if query.series not in (None, *names):
        raise NotFound(f"There is no series {quoted(query.series)}.", code="unknown_series")
    index = names.index(query.series) if query.series else 0
    steps = forecast_rows(model, windows, slice(index, index + 1))
    return {
        "chart": forecast_chart(forecaster.window, windows.series, index, steps),
        "steps": steps,
        "names": names[:_MOST_SERIES_LISTED],
        "count": len(names),
        "warnings": forecast_warnings(forecaster, windows, history),
    }


def _example_row(graph: Graph, dataset_id: str | None) -> Any:
    """The first training row, or else zeros. None if that would be too much to edit."""
    shapes = [[size or 1 for size in shape] for shape in graph.input_shapes]
    if sum(map(np.prod, shapes)) > _MOST_EXAMPLE_VALUES:
        return None
    if graph.vectorizers and not graph.inputs[1:]:
        return ""
    if dataset_id:
        with current_store().read() as tx:
            row = datasets.find_dataset(tx, dataset_id)
        with suppress(DamagedFile):
            return datasets.open_dataset(current_store(), row).records(0, 1)[0]["x"]
    zeros = [np.zeros(shape, int).tolist() for shape in shapes]
    return dict(zip(graph.inputs, zeros, strict=True)) if zeros[1:] else zeros[0]
