"""Waiting for a sweep, cancelling it and deleting it."""

from contextlib import suppress

from sqlalchemy import Row, select

from chainrule.errors import Conflict
from chainrule.jobs import cancel_job, polls, request_cancel
from chainrule.store import Store, discard
from chainrule.store.tables import jobs, sweeps
from chainrule.store.usage import LIVE
from chainrule.sweeps.records import end_sweep, find_sweep


def wait_for_sweep(store: Store, sweep_id: str, seconds: float) -> Row:
    for _ in polls(seconds):
        with store.read() as tx:
            if tx.scalar(select(sweeps.c.status).filter_by(id=sweep_id)) not in LIVE:
                break
    with store.read() as tx:
        return find_sweep(tx, sweep_id)


def cancel_sweep(store: Store, sweep_id: str) -> Row:
    """Stop all trials. Those that have ended keep their scores, but none becomes a version."""
    with store.deleting() as tx:
        status = find_sweep(tx, sweep_id).status
        if status in ("succeeded", "failed"):
            raise Conflict(
                f"The sweep has already {status}, so there is nothing to cancel.",
                code="sweep_ended",
            )
        request_cancel(tx, jobs.c.sweep_id == sweep_id)
        end_sweep(tx, sweep_id, status="cancelled")
        stopping = tx.scalars(
            select(jobs.c.id).filter_by(sweep_id=sweep_id, status="running")
        ).all()
        sweep = find_sweep(tx, sweep_id)
    for job_id in stopping:
        # It may have ended by itself in the meantime.
        with suppress(Conflict):
            cancel_job(store, job_id)
    return sweep


def delete_sweep(store: Store, sweep_id: str) -> None:
    """Remove an ended sweep with its trials. Its version stays."""
    with store.deleting() as tx:
        if find_sweep(tx, sweep_id).status in LIVE:
            raise Conflict("The sweep is running. Cancel it, then delete it.", code="in_use")
        deleted = tx.scalars(jobs.delete().filter_by(sweep_id=sweep_id).returning(jobs.c.id)).all()
        tx.execute(sweeps.delete().filter_by(id=sweep_id))
        for job_id in deleted:
            discard(tx, f"jobs/{job_id}")
