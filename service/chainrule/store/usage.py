"""Which queued or running job or sweep needs a dataset, a model or a version."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from sqlalchemy import Column, Connection, or_, select

from chainrule.errors import Conflict
from chainrule.store.tables import jobs, models, sweeps, versions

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
    if dependent := next(_dependents(tx, kind, resource_id), None):
        work, work_id = dependent
        message = (
            f"The {work} {work_id} needs this {kind}. Cancel it or let it end, then try again."
        )
        raise Conflict(message, code="in_use", details=[{"message": message, work: work_id}])


def _dependents(tx: Connection, kind: str, resource_id: str) -> Iterator[tuple[str, str]]:
    """Yield ("job", id) or ("sweep", id) for live work that needs the resource."""
    for work, columns in _REFERENCES[kind].items():
        table = columns[0].table
        needs_it = or_(*(column == resource_id for column in columns))
        live = select(table.c.id).where(table.c.status.in_(LIVE), needs_it)
        if found := tx.scalar(live.limit(1)):
            yield work, found
    # A sweep's later trials have no jobs yet, so their inputs are read from its request.
    for sweep in tx.execute(
        select(sweeps.c.id, sweeps.c.request).filter_by(status="running")
    ).all():
        if resource_id in _sweep_input_ids(tx, sweep.request):
            yield "sweep", sweep.id
    if kind == "model":
        # Another model's job may start from one of its versions.
        sources = select(versions.c.id).where(versions.c.model_id == resource_id)
        starting = select(jobs.c.id).where(
            jobs.c.status.in_(LIVE), jobs.c.source_version_id.in_(sources)
        )
        yield from (("job", job) for job in tx.scalars(starting.limit(1)).all())
    if kind == "version":
        # A comparison lists its versions by number.
        evaluations = (
            select(jobs.c.id, jobs.c.request, versions.c.number)
            .join(versions, versions.c.model_id == jobs.c.model_id)
            .where(versions.c.id == resource_id, jobs.c.status.in_(LIVE), jobs.c.kind == "evaluate")
        )
        for job in tx.execute(evaluations).all():
            if job.number in (job.request.get("versions") or ()):
                yield "job", job.id


def _sweep_input_ids(tx: Connection, sweep: dict[str, Any]) -> set[str]:
    """The ids of a sweep's validation dataset, and of the versions and models it starts from."""

    def values(field: str) -> list[Any]:
        tried = sweep.get("grid", {}).get(field) or sweep.get("space", {}).get(field)
        return tried if isinstance(tried, list) else [sweep["job"].get(field)]

    names = [name or sweep["job"]["model"] for name in values("from_model")]
    numbers = [int(each) for each in values("from_version") if str(each).isdecimal()]
    sources = select(versions.c.id, versions.c.model_id).join_from(versions, models)
    found = tx.execute(sources.where(models.c.name.in_(names), versions.c.number.in_(numbers)))
    return {*values("validation_dataset"), *chain.from_iterable(found)}
