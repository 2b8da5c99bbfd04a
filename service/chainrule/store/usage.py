"""Which live job or sweep needs a dataset, a model or a version."""

from collections.abc import Iterator

from sqlalchemy import Column, Connection, or_, select

from chainrule.errors import Conflict
from chainrule.store.tables import jobs, sweeps, versions

LIVE = ("queued", "running")

_REFERENCES: dict[str, dict[str, list[Column]]] = {
    "dataset": {
        "job": [jobs.c.dataset_id, jobs.c.validation_dataset_id, jobs.c.promotion_dataset_id],
        "sweep": [sweeps.c.dataset_id],
    },
    "model": {"job": [jobs.c.model_id], "sweep": [sweeps.c.model_id]},
    "version": {"job": [jobs.c.source_version_id]},
}


def require_unused(tx: Connection, kind: str, resource_id: str) -> None:
    """Answer 409 if live work needs this "dataset", "model" or "version"."""
    if user := next(_users(tx, kind, resource_id), None):
        raise Conflict(
            f"The {user} needs this {kind}. Cancel it or let it end, then try again.", code="in_use"
        )


def _users(tx: Connection, kind: str, resource_id: str) -> Iterator[str]:
    for user, columns in _REFERENCES[kind].items():
        table = columns[0].table
        needs_it = or_(*(column == resource_id for column in columns))
        live = select(table.c.id).where(table.c.status.in_(LIVE), needs_it)
        if found := tx.scalar(live.limit(1)):
            yield f"{user} {found}"
    if kind == "model":
        # Another model's job may start from one of its versions.
        sources = select(versions.c.id).where(versions.c.model_id == resource_id)
        starting = select(jobs.c.id).where(
            jobs.c.status.in_(LIVE), jobs.c.source_version_id.in_(sources)
        )
        yield from (f"job {job}" for job in tx.scalars(starting.limit(1)).all())
    if kind == "version":
        # A comparison lists its versions by number.
        evaluations = (
            select(jobs.c.id, jobs.c.request, versions.c.number)
            .join(versions, versions.c.model_id == jobs.c.model_id)
            .where(versions.c.id == resource_id, jobs.c.status.in_(LIVE), jobs.c.kind == "evaluate")
        )
        for job in tx.execute(evaluations).all():
            if job.number in (job.request.get("versions") or ()):
                yield f"job {job.id}"
