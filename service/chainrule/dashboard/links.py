"""What a job, a sweep or a version refers to. Each is None once it has been deleted."""

from typing import Any

from sqlalchemy import Connection, Row, select

from chainrule.store.tables import datasets, jobs, models, versions

_MOST_CHOICES = 200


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


def links_of(tx: Connection, work: Row) -> dict[str, Any]:
    """For a job or a sweep. They go by id, since a deleted model's name can be taken again."""
    version = select(versions.c.number).filter_by(model_id=work.model_id, number=work.version)
    return {
        "dataset_name": dataset_name(tx, work.dataset_id),
        "has_model": bool(tx.scalar(select(models.c.id).filter_by(id=work.model_id))),
        "has_version": bool(work.version and tx.scalar(version)),
    }
