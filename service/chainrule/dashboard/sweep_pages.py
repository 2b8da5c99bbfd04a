"""The pages about sweeps."""

from flask import Blueprint, render_template
from sqlalchemy import select

from chainrule import sweeps
from chainrule.charts.curves import trials_chart
from chainrule.dashboard.links import links_of
from chainrule.dashboard.listing import ListQuery, Query, listing
from chainrule.jobs.history import read_document
from chainrule.store import tables
from chainrule.store.usage import LIVE
from chainrule.web import current_store, route

blueprint = Blueprint("sweep_pages", __name__)


@route(blueprint, "GET /sweeps", query=ListQuery)
def sweep_list(query: ListQuery) -> str:
    columns = tables.sweeps.c
    found = select(tables.sweeps).where(query.matches(columns.model, columns.id))
    with current_store().read() as tx:
        rows, following, total = listing(tx, found, query.cursor, columns.request, columns.state)
        listed = [{**sweeps.summarize_sweep(tx, row), "request": row.request} for row in rows]
    is_live = any(row.status in LIVE for row in rows)
    return render_template(
        "dashboard/sweeps.html", sweeps=listed, next=following, total=total, live=is_live
    )


@route(blueprint, "GET /sweeps/<sweep_id>", query=Query)
def sweep_page(sweep_id: str, query: Query) -> str:
    with current_store().read() as tx:
        row = sweeps.find_sweep(tx, sweep_id)
        sweep = sweeps.describe_sweep(tx, row)
        links = links_of(tx, tables.sweeps, row.id)[row.id]
        charted = sweeps.charted_metric(tx, sweep)
        curves = sweeps.trial_curves(tx, sweep["trials"], charted)
        best = next((trial for trial in sweep["trials"] if trial["score"] is not None), None)
        report = read_document(tx, best["job"] or "", "report") if best else None
    return render_template(
        "dashboard/sweep.html",
        sweep={**sweep, **links},
        best=best,
        report=report or {},
        charted=charted,
        curves=trials_chart(charted, curves),
        live=row.status in LIVE,
    )
