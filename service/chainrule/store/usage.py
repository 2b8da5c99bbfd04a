"""Which live job or sweep needs a dataset, a model or a version."""

from sqlalchemy import Column, Connection, or_, select

from chainrule.errors import Conflict
from chainrule.store.tables import jobs, sweeps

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
    for user, columns in _REFERENCES[kind].items():
        table = columns[0].table
        needs_it = or_(*(column == resource_id for column in columns))
        found = tx.scalar(select(table.c.id).where(table.c.status.in_(LIVE), needs_it).limit(1))
        if found:
            raise Conflict(
                f"The {user} {found} needs this {kind}. Cancel it or let it end, then try again.",
                code="in_use",
            )
