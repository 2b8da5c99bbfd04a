"""Pages about work in progress: the overview, jobs and sweeps."""

from collections.abc import Iterable, Mapping
from typing import Any

from flask import Blueprint, render_template
from sqlalchemy import Connection, func, select

from chainrule import jobs, sweeps
from chainrule.charts.curves import history_chart, history_metrics, trials_chart
from chainrule.charts.histograms import layer_histograms
from chainrule.dashboard.formatting import PAGE_SIZE
from chainrule.errors import Schema
from chainrule.store import tables
from chainrule.store.usage import LIVE
from chainrule.web import current_store, route

blueprint = Blueprint("work", __name__)

_RECENT_JOBS = 6


class ListQuery(Schema):
    cursor: str | None = None


class JobsQuery(ListQuery):
    status: str | None = None
    model: str | None = None


def dataset_name(tx: Connection, dataset_id: str | None) -> str | None:
    """None once the dataset has been deleted."""
    return tx.scalar(select(tables.datasets.c.name).filter_by(id=dataset_id))


def _any_live(items: Iterable[Mapping[str, Any]]) -> bool:
    return any(item["status"] in LIVE for item in items)


@route(blueprint, "GET /")
def overview() -> str:
    counted = (tables.datasets, tables.jobs, tables.models, tables.sweeps)
    with current_store().read() as tx:
        counts = {
            table.name: tx.scalar(select(func.count()).select_from(table)) for table in counted
        }
        recent = jobs.describe_jobs(tx, jobs.list_jobs(tx, _RECENT_JOBS, None)[0])
    return render_template(
        "dashboard/overview.html", counts=counts, jobs=recent, live=_any_live(recent)
    )


@route(blueprint, "GET /jobs", query=JobsQuery)
def job_list(query: JobsQuery) -> str:
    with current_store().read() as tx:
        rows, cursor = jobs.list_jobs(
            tx, PAGE_SIZE, query.cursor, status=query.status, model=query.model
        )
        listed = jobs.describe_jobs(tx, rows)
    return render_template(
        "dashboard/jobs.html", jobs=listed, next=cursor, query=query, live=_any_live(listed)
    )


@route(blueprint, "GET /jobs/<job_id>")
def job_page(job_id: str) -> str:
    with current_store().read() as tx:
        row = jobs.find_job(tx, job_id)
        job = jobs.describe_job(tx, row)
        history = jobs.read_history(tx, job_id)
        diagnostics = jobs.read_diagnostics(tx, job_id)
        dataset = dataset_name(tx, row.dataset_id)
    metrics = history_metrics(history) or ["loss"]
    return render_template(
        "dashboard/job.html",
        job=job,
        dataset=dataset,
        curves={metric: history_chart(history, metric) for metric in metrics},
        histograms=layer_histograms(diagnostics["snapshots"]),
        findings=diagnostics["findings"],
        live=row.status in LIVE,
    )


@route(blueprint, "GET /sweeps", query=ListQuery)
def sweep_list(query: ListQuery) -> str:
    with current_store().read() as tx:
        rows, cursor = sweeps.list_sweeps(tx, PAGE_SIZE, query.cursor)
        listed = [{**sweeps.summarize_sweep(tx, row), "request": row.request} for row in rows]
    return render_template(
        "dashboard/sweeps.html", sweeps=listed, next=cursor, live=_any_live(listed)
    )


@route(blueprint, "GET /sweeps/<sweep_id>")
def sweep_page(sweep_id: str) -> str:
    with current_store().read() as tx:
        sweep = sweeps.describe_sweep(tx, sweeps.find_sweep(tx, sweep_id))
        charted = sweeps.charted_metric(tx, sweep)
        curves = sweeps.trial_curves(tx, sweep["trials"], charted)
        dataset = dataset_name(tx, sweep["dataset"])
    return render_template(
        "dashboard/sweep.html",
        sweep=sweep,
        dataset=dataset,
        charted=charted,
        curves=trials_chart(charted, curves),
        live=sweep["status"] in LIVE,
    )
