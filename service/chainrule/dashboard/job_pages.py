"""The overview, and the pages about jobs."""

from typing import Any

from flask import Blueprint, render_template
from sqlalchemy import ColumnElement, Connection, func, select

from chainrule import jobs
from chainrule.charts.curves import history_chart, history_metrics
from chainrule.charts.histograms import layer_histograms
from chainrule.dashboard.advice import draft_of_job
from chainrule.dashboard.links import links_of
from chainrule.dashboard.listing import PAGE_SIZE, ListQuery, Query, listing
from chainrule.jobs.history import read_document
from chainrule.jobs.records import JOBS
from chainrule.store import tables
from chainrule.store.usage import LIVE
from chainrule.web import current_store, route

blueprint = Blueprint("job_pages", __name__)

RECENT_JOBS = 6
_COLUMNS, _DOCUMENT = tables.jobs.c, tables.job_documents.c
_SHOWN_IN_LISTS = ("metrics", "baseline", "flags", "threshold", "rolling")
_SCORES = select(
    _DOCUMENT.job_id, *(_DOCUMENT.content[key].label(key) for key in _SHOWN_IN_LISTS)
).filter_by(name="report")


class JobsQuery(ListQuery):
    status: str | None = None
    model: str | None = None
    dataset: str | None = None


def job_table(
    tx: Connection, *which: ColumnElement[bool], cursor: str | None = None, size: int = PAGE_SIZE
) -> dict[str, Any]:
    """What the template of a list of jobs needs."""
    rows, following, total = listing(tx, JOBS.where(*which), cursor, _COLUMNS.settings, size=size)
    ids = [row.id for row in rows]
    links = links_of(tx, tables.jobs, *ids)
    reports = {
        row.job_id: row._asdict() for row in tx.execute(_SCORES.where(_DOCUMENT.job_id.in_(ids)))
    }
    listed = [
        {**job, **links[job["id"]], "report": reports.get(job["id"])}
        for job in jobs.describe_jobs(tx, rows)
    ]
    is_live = any(row.status in LIVE for row in rows)
    return {"jobs": listed, "next": following, "total": total, "live": is_live}


@route(blueprint, "GET /", query=Query)
def overview(query: Query) -> str:
    counted = (tables.datasets, tables.jobs, tables.models, tables.sweeps)
    with current_store().read() as tx:
        counts = {each.name: tx.scalar(select(func.count()).select_from(each)) for each in counted}
        recent = job_table(tx, size=RECENT_JOBS)
    return render_template("dashboard/overview.html", counts=counts, **recent)


@route(blueprint, "GET /jobs", query=JobsQuery)
def job_list(query: JobsQuery) -> str:
    filters = {"status": query.status, "model": query.model, "dataset_id": query.dataset}
    which = [_COLUMNS[name] == value for name, value in filters.items() if value]
    if query.q:
        named = select(tables.datasets.c.id).where(query.matches(tables.datasets.c.name))
        own = query.matches(_COLUMNS.model, _COLUMNS.id, _COLUMNS.settings["target"].as_string())
        which.append(own | _COLUMNS.dataset_id.in_(named))
    with current_store().read() as tx:
        table = job_table(tx, *which, cursor=query.cursor)
    return render_template("dashboard/jobs.html", query=query, **table)


@route(blueprint, "GET /jobs/<job_id>", query=Query)
def job_page(job_id: str, query: Query) -> str:
    with current_store().read() as tx:
        row = jobs.find_job(tx, job_id)
        job = {**jobs.describe_job(tx, row), **links_of(tx, tables.jobs, row.id)[row.id]}
        history, diagnostics = jobs.read_history(tx, job_id), jobs.read_diagnostics(tx, job_id)
        report = read_document(tx, job_id, "report") or {}
        is_live = row.status in LIVE
        draft = draft_of_job(tx, row) if row.kind == "train" and not is_live else None
    metrics, kept = history_metrics(history) or ["loss"], report.get("kept_epochs", ())
    return render_template(
        "dashboard/job.html",
        job=job,
        report=report,
        draft=draft,
        curves={metric: history_chart(history, metric, kept) for metric in metrics},
        histograms=layer_histograms(diagnostics["snapshots"]),
        findings=diagnostics["findings"],
        live=is_live,
    )
