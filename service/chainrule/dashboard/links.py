"""What a job, a sweep or a version refers to. Each is None once it has been deleted."""

from typing import Any

from sqlalchemy import Connection, Row, Table, exists, select

from chainrule.store.tables import datasets, jobs, models, versions

_MOST_CHOICES = 200
_NO_LINKS = {"dataset_name": None, "has_model": False, "has_version": False}


def dataset_name(tx: Connection, dataset_id: str | None) -> str | None:
    return tx.scalar(select(datasets.c.name).filter_by(id=dataset_id))


def dataset_choices(tx: Connection) -> list[tuple[str, str]]:
    """The ids and labels of the newest, for a form. An older upload of a name is told apart."""
    newest = select(datasets.c.id, datasets.c.name).order_by(datasets.c.position.desc())
    choices, seen = [], set()
    for dataset_id, name in tx.execute(newest.limit(_MOST_CHOICES)):
        choices.append(
            (dataset_id, f"{name} (earlier: {dataset_id[:6]})" if name in seen else name)
        )
        seen.add(name)
    return choices


def job_row(tx: Connection, job_id: str | None) -> Row | None:
    return tx.execute(select(jobs).filter_by(id=job_id)).first()


def links_of(tx: Connection, table: Table, *ids: str) -> dict[str, dict[str, Any]]:
    """The links of these jobs or sweeps. They go by id, since a deleted name can be taken again."""
    work = table.c
    own_version = (versions.c.model_id == work.model_id) & (versions.c.number == work.version)
    query = select(
        work.id,
        select(datasets.c.name).filter_by(id=work.dataset_id).label("dataset_name"),
        exists().where(models.c.id == work.model_id).label("has_model"),
        exists().where(own_version).label("has_version"),
    )
    found = {row.id: row._asdict() for row in tx.execute(query.where(work.id.in_(ids)))}
    # One may have been deleted since its page read it.
    return dict.fromkeys(ids, _NO_LINKS) | found
