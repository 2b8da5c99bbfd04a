"""Cancelling, resuming and deleting jobs."""

from sqlalchemy import ColumnElement, Connection, Row, Table, select

from chainrule.errors import Conflict, Overloaded
from chainrule.jobs.following import wait_for_job
from chainrule.jobs.records import count_queued, find_job, record_ends
from chainrule.registry import require_same_target
from chainrule.store import NOW, Store, discard
from chainrule.store.tables import datasets, jobs, models, sweeps, versions
from chainrule.store.usage import LIVE

# How long a worker gets to save a checkpoint before the job is cancelled without one.
_CANCEL_GRACE_SECONDS = 0.8


def request_cancel(tx: Connection, which: ColumnElement[bool]) -> None:
    """End the queued jobs among `which`, and ask the workers to end the running ones."""
    _end_as_cancelled(tx, which & (jobs.c.status == "queued"))
    tx.execute(jobs.update().where(which, jobs.c.status == "running").values(cancel_requested=True))


def cancel_job(store: Store, job_id: str) -> Row:
    with store.deleting() as tx:
        request_cancel(tx, jobs.c.id == find_job(tx, job_id).id)
    wait_for_job(store, job_id, _CANCEL_GRACE_SECONDS)
    with store.deleting() as tx:
        still_running = (jobs.c.status == "running") & jobs.c.cancel_requested
        _end_as_cancelled(tx, (jobs.c.id == job_id) & still_running)
        job = find_job(tx, job_id)
    if job.status in ("succeeded", "failed"):
        raise Conflict(
            f"The job has already {job.status}, so there is nothing to cancel.", code="job_ended"
        )
    return job


def _end_as_cancelled(tx: Connection, which: ColumnElement[bool]) -> None:
    cancel = jobs.update().where(which).values(status="cancelled", finished_at=NOW)
    record_ends(tx, tx.scalars(cancel.returning(jobs.c.id)).all())


def resume_job(store: Store, job_id: str) -> Row:
    with store.write() as tx:
        job = find_job(tx, job_id)
        if job.status not in ("cancelled", "failed"):
            raise Conflict(
                f"Only a cancelled or failed job can be resumed, and this one's status is "
                f"{job.status}. To train a version further, submit a job with `from_version`.",
                code="not_resumable",
            )
        _refuse_trial(tx, job, "Submit its settings as a job of its own.")
        require_inputs(tx, job._asdict())
        if job.kind == "train":
            require_same_target(tx, job.model, job.settings["target"])
        require_queue_space(tx, store.settings.max_queued_jobs)
        fresh = {"crashes": 0, "cancel_requested": False, "error": None, "finished_at": None}
        tx.execute(jobs.update().where(jobs.c.id == job_id).values(status="queued", **fresh))
        job = find_job(tx, job_id)
    store.wake_workers()
    return job


def delete_job(store: Store, job_id: str) -> None:
    """Remove an ended job with its history and checkpoint. Its version stays."""
    with store.deleting() as tx:
        job = find_job(tx, job_id)
        if job.status in LIVE:
            raise Conflict(f"The job is {job.status}. Cancel it, then delete it.", code="in_use")
        _refuse_trial(tx, job, "Delete the sweep, and its trials go with it.")
        tx.execute(jobs.delete().where(jobs.c.id == job_id))
        discard(tx, f"jobs/{job_id}")


def _refuse_trial(tx: Connection, job: Row, fix: str) -> None:
    if job.sweep_id and _exists(tx, sweeps, job.sweep_id):
        raise Conflict(f"The job is a trial of the sweep {job.sweep_id}. {fix}", code="in_use")


def require_inputs(tx: Connection, job: dict) -> None:
    """Refuse a job whose inputs are gone. Only a queued or running job prevents their deletion."""
    for column, table, what in (
        ("model_id", models, "model"),
        ("dataset_id", datasets, "dataset"),
        ("validation_dataset_id", datasets, "validation dataset"),
        ("promotion_dataset_id", datasets, "dataset for promotion"),
        ("source_version_id", versions, "starting version"),
    ):
        if job.get(column) and not _exists(tx, table, job[column]):
            raise Conflict(
                f"The job's {what} has been deleted. Submit a new job.", code="input_deleted"
            )


def require_queue_space(tx: Connection, max_queued_jobs: int) -> None:
    if count_queued(tx) >= max_queued_jobs:
        raise Overloaded(
            f"The queue is at its limit of {max_queued_jobs:,} jobs. Wait for some to end, "
            "cancel some, or raise CHAINRULE_MAX_QUEUED_JOBS.",
            code="queue_full",
        )


def _exists(tx: Connection, table: Table, row_id: str) -> bool:
    return tx.scalar(select(table.c.position).where(table.c.id == row_id)) is not None
