"""Finding, listing and describing jobs."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Connection, Row, bindparam, func, select

from chainrule.errors import NotFound, quoted
from chainrule.jobs.replies import Job
from chainrule.names import timestamp
from chainrule.registry import hold_until_fresh
from chainrule.store import NOW
from chainrule.store.events import record_events
from chainrule.store.pagination import page
from chainrule.store.tables import jobs

# `finished_at` is set before the commit, so a job counts as just finished for this long after it.
_JUST_FINISHED_SECONDS = 1
# The same settings on the same data would only fail in the same way again.
_PERMANENT_ERRORS = ("diverged", "not_finite", "invalid_input", "invalid_value", "not_comparable")

JOBS = select(jobs, NOW.label("read_at"))
_BY_ID = JOBS.where(jobs.c.id == bindparam("id"))
_IS_QUEUED = jobs.c.status == "queued"
_QUEUED = select(func.count()).where(_IS_QUEUED)


def find_job(tx: Connection, job_id: str) -> Row:
    if job := tx.execute(_BY_ID, {"id": job_id}).first():
        return job
    raise NotFound(
        f"There is no job {quoted(job_id)}.",
        code="job_not_found",
        advice="GET /api/v1/jobs lists them.",
    )


def list_jobs(
    tx: Connection, limit: int, cursor: str | None, **filters: str | None
) -> tuple[list[Row], str | None]:
    """Newest first. A filter is a column, such as `status`, `model`, `dataset_id` or `sweep_id`."""
    given = [jobs.c[column] == value for column, value in filters.items() if value is not None]
    return page(
        tx, JOBS.where(*given), limit, cursor, jobs.c.request, jobs.c.settings, jobs.c.warnings
    )


def count_queued(tx: Connection) -> int:
    return tx.execute(_QUEUED).scalar_one()


def describe_job(tx: Connection, job: Row) -> Job:
    return describe_jobs(tx, [job])[0]


def describe_jobs(tx: Connection, rows: Sequence[Row]) -> list[Job]:
    """Describe rows selected with `JOBS`.

    If a job has just made a version, this waits until every API process would serve it.
    """
    if any(job.version and job.read_at - job.finished_at < _JUST_FINISHED_SECONDS for job in rows):
        hold_until_fresh()
    places = _places_in_queue(tx, [job.position for job in rows if job.status == "queued"])
    return [describe_row(job, places.get(job.position)) for job in rows]


def _places_in_queue(tx: Connection, positions: list[int]) -> dict[int, int]:
    """Map each row's `position` to its place in the queue, counting from 1.

    A job that a worker has claimed since its row was read still gets a place.
    """
    if not positions:
        return {}
    first, last = min(positions), max(positions)
    ahead = tx.execute(_QUEUED.where(jobs.c.position < first)).scalar_one()
    between = select(jobs.c.position).where(_IS_QUEUED, jobs.c.position.between(first, last))
    queue = {*positions, *tx.scalars(between)} if first < last else positions
    return {position: place for place, position in enumerate(sorted(queue), ahead + 1)}


def describe_row(job: Row, queue_position: int | None = None) -> Job:
    progress, result = job.progress, job.result or {}
    return {
        "id": job.id,
        "kind": job.kind,
        "status": job.status,
        "model": job.model,
        "version": job.version,
        "dataset": job.dataset_id,
        "sweep": job.sweep_id,
        "queue_position": queue_position,
        "epoch": progress.get("epoch", 0),
        "epochs": progress.get("epochs"),
        "progress": progress["fraction"],
        "metrics": progress.get("metrics", {}),
        "eta_seconds": progress.get("eta_seconds") if job.status == "running" else None,
        "seconds": progress.get("seconds"),
        "can_resume": _can_resume(job),
        "attempt": job.attempt,
        "threads": job.threads,
        "error": job.error,
        "warnings": job.warnings,
        "settings": job.settings,
        "promotion": result.get("promotion"),
        "result": None if job.kind == "train" else job.result,
        "created_at": timestamp(job.created_at),
        "started_at": job.started_at and timestamp(job.started_at),
        "finished_at": job.finished_at and timestamp(job.finished_at),
    }


def _can_resume(job: Row) -> bool:
    has_stopped = job.status in ("cancelled", "failed") and not job.sweep_id
    return has_stopped and (job.error or {}).get("code") not in _PERMANENT_ERRORS


def record_ends(tx: Connection, job_ids: Iterable[str]) -> None:
    """Record an event for each job that has ended. Call it in the transaction that ends them."""
    rows = (find_job(tx, job_id) for job_id in job_ids)
    record_events(tx, ((f"job.{job.status}", describe_row(job)) for job in rows if job.finished_at))
