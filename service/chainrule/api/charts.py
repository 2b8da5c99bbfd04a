"""The dashboard's charts, as SVG files."""

from typing import Any

from flask import Blueprint

from chainrule import jobs, load, registry, sweeps
from chainrule.api.jobs import history_of
from chainrule.charts.classes import calibration_chart, precision_recall_chart
from chainrule.charts.curves import history_chart, trials_chart
from chainrule.charts.histograms import histograms_chart
from chainrule.charts.network import network_chart
from chainrule.charts.versions import boundary_chart
from chainrule.errors import Schema
from chainrule.jobs.history import read_document
from chainrule.serving.cache import model_cache
from chainrule.web import Reply, current_store, route

blueprint = Blueprint("charts", __name__, url_prefix="/api/v1")

_SVG = {"image/svg+xml": {"type": "string"}}
_VERSION = "GET /models/<name>/versions/<version>"


class MetricQuery(Schema):
    metric: str | None = None
    """A key of the history, such as `accuracy`. Default: `loss` for a job, and the ranking metric
    for a sweep."""


class BoundaryQuery(Schema):
    dataset: str | None = None
    """The id or name of a dataset whose rows to draw. Default: the training rows."""


def _image(chart: str) -> Reply:
    # Opened by itself, an SVG file is a document that could run scripts.
    policy = ("Content-Security-Policy", "default-src 'none'")
    return chart.encode(), 200, [("Content-Type", "image/svg+xml"), policy]


@route(blueprint, "GET /jobs/<job_id>/history.svg", query=MetricQuery, reply=_SVG)
def draw_history(job_id: str, query: MetricQuery) -> Reply:
    """The loss or a metric by epoch, on training and held-out rows."""
    history = history_of(job_id)
    with current_store().read() as tx:
        kept_epochs = (read_document(tx, job_id, "report") or {}).get("kept_epochs", ())
    return _image(history_chart(history, query.metric or "loss", kept_epochs))


@route(blueprint, "GET /jobs/<job_id>/histograms.svg", reply=_SVG)
def draw_histograms(job_id: str) -> Reply:
    """Each layer's outputs: filled for the latest snapshot, outlined before training."""
    with current_store().read() as tx:
        diagnostics = jobs.read_diagnostics(tx, jobs.find_job(tx, job_id).id)
    return _image(histograms_chart(diagnostics["snapshots"]))


@route(blueprint, "GET /sweeps/<sweep_id>/curves.svg", query=MetricQuery, reply=_SVG)
def draw_trials(sweep_id: str, query: MetricQuery) -> Reply:
    """A sweep's trials on one chart, by the metric that ranks them unless another is named."""
    load.hand_off(load.ORDINARY)
    with current_store().read() as tx:
        sweep = sweeps.describe_sweep(tx, sweeps.find_sweep(tx, sweep_id))
        metric = query.metric or sweeps.charted_metric(tx, sweep)
        curves = sweeps.trial_curves(tx, sweep["trials"], metric)
    return _image(trials_chart(metric, curves))


@route(blueprint, f"{_VERSION}/network.svg", reply=_SVG)
def draw_network(name: str, version: str) -> Reply:
    """The layers. Connections are blue for a positive weight and orange for a negative one."""
    return _image(network_chart(model_cache(current_store()).get(name, version).model.network))


@route(blueprint, f"{_VERSION}/precision-recall.svg", reply=_SVG)
def draw_precision_recall(name: str, version: str) -> Reply:
    """Precision against recall for the positive class, with the version's threshold marked."""
    return _image(precision_recall_chart(_report(name, version)))


@route(blueprint, f"{_VERSION}/calibration.svg", reply=_SVG)
def draw_calibration(name: str, version: str) -> Reply:
    """The probabilities that a classifier gave, against how often they came true."""
    return _image(calibration_chart(_report(name, version)))


def _report(name: str, version: str) -> dict[str, Any]:
    with current_store().read() as tx:
        found = registry.resolve_version(tx, name, version)
        return registry.describe_version(tx, found)["report"] or {}


@route(blueprint, f"{_VERSION}/boundary.svg", query=BoundaryQuery, reply=_SVG)
def draw_boundary(name: str, version: str, query: BoundaryQuery) -> Reply:
    """What a version with two numeric inputs answers at every point of the plane."""
    load.hand_off(load.ORDINARY)
    served = model_cache(current_store()).get(name, version)
    return _image(boundary_chart(current_store(), served.row, served.model, query.dataset))
