"""Sweeps: grids, searches and cross-validation."""

from contextlib import suppress

from flask import Blueprint
from sqlalchemy import Row

from chainrule import limits, load, sweeps
from chainrule.api.jobs import (
    IDEMPOTENCY_HEADER,
    WaitQuery,
    after_waiting,
    idempotency_key,
)
from chainrule.errors import Overloaded, Unavailable
from chainrule.jobs.replies import Json, Status
from chainrule.registry import hold_until_fresh
from chainrule.sweeps.replies import Sweep, SweepSummary
from chainrule.web import (
    PageQuery,
    Reply,
    current_store,
    here_or_in_helper,
    json_reply,
    page_of,
    read_json,
    route,
)

blueprint = Blueprint("sweeps", __name__, url_prefix="/api/v1")


class SweepsQuery(PageQuery):
    status: Status | None = None
    """Only sweeps in this state."""
    model: str | None = None
    """Only sweeps of the model with this name."""


def _describe(sweep: Row) -> Sweep:
    if sweep.version:
        hold_until_fresh()
    with current_store().read() as tx:
        return sweeps.describe_sweep(tx, sweep)


@route(
    blueprint,
    "POST /sweeps",
    query=WaitQuery,
    body=sweeps.SweepRequest,
    reply=Sweep,
    status=202,
    headers=IDEMPOTENCY_HEADER,
)
def submit_sweep(query: WaitQuery) -> Reply:
    """Try a job with many settings. Only the best trial becomes a version.

    `grid` maps dotted paths into `job` to lists of values, and every combination is tried. `space`
    maps them to lists or ranges, and `search` draws as many combinations as `trials` says.
    `job.folds` scores each trial by cross-validation.
    """
    sweep = here_or_in_helper(_submit)
    described = _describe(sweep)
    if query.wait:
        # The sweep is queued by now, and a refusal would have the client submit it again.
        with suppress(Overloaded, Unavailable):
            described = _describe(after_waiting(sweep, query.wait, sweeps.wait_for_sweep))
    location = ("Location", f"{blueprint.url_prefix}/sweeps/{sweep.id}")
    return json_reply(query.check(described, "sweep"), 202, [location])


def _submit() -> Row:
    """Separate from the waiting, so that a long wait does not hold a helper process."""
    request = read_json(2 * limits.DEFINITION_BYTES)
    load.hand_off(load.ORDINARY)
    return sweeps.submit_sweep(
        current_store(), sweeps.SweepRequest.parse(request), idempotency_key()
    )


@route(blueprint, "GET /sweeps", query=SweepsQuery, reply=page_of(SweepSummary))
def list_sweeps(query: SweepsQuery) -> Json:
    """List sweeps, newest first, without their trials."""
    with current_store().read() as tx:
        rows, cursor = sweeps.list_sweeps(
            tx, query.limit, query.cursor, status=query.status, model=query.model
        )
        items = [sweeps.summarize_sweep(tx, row) for row in rows]
    hold_until_fresh()
    return {"items": items, "next": cursor}


@route(blueprint, "GET /sweeps/<sweep_id>", query=WaitQuery, reply=Sweep)
def get_sweep(sweep_id: str, query: WaitQuery) -> Sweep:
    """Get a sweep with its trials, best first, at once or when it has ended."""
    with current_store().read() as tx:
        sweep = sweeps.find_sweep(tx, sweep_id)
    return query.check(_describe(after_waiting(sweep, query.wait, sweeps.wait_for_sweep)), "sweep")


@route(blueprint, "POST /sweeps/<sweep_id>/cancel", reply=Sweep)
def cancel_sweep(sweep_id: str) -> Sweep:
    """Cancel a sweep and its unfinished trials. It makes no version."""
    return _describe(sweeps.cancel_sweep(current_store(), sweep_id))


@route(blueprint, "DELETE /sweeps/<sweep_id>", status=204)
def delete_sweep(sweep_id: str) -> None:
    """Delete an ended sweep with its trials. Its version stays."""
    sweeps.delete_sweep(current_store(), sweep_id)
