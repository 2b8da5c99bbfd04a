"""Versions: numbered from 1 and never changed, each with its own architecture and weights."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

from sqlalchemy import Connection, Row, bindparam, delete, exists, select, update

from chainrule.errors import ChainruleError, NotFound, quoted, suggest
from chainrule.formats.keras import compatibility
from chainrule.model.as_onnx import onnx_compatibility
from chainrule.model.trained import TrainedModel
from chainrule.names import timestamp
from chainrule.registry.freshness import changing
from chainrule.registry.models import alias_targets, find_model, require_no_alias
from chainrule.registry.replies import Version
from chainrule.store import Store, discard, insert_row, new_id
from chainrule.store.pagination import page
from chainrule.store.tables import aliases, models, versions
from chainrule.store.usage import require_unused

Origin = Literal["trained", "imported", "weights", "initial"]

PRODUCTION = "production"
_NUMBER = re.compile(r"[0-9]{1,9}")

# Predictions run these queries up to 100 times a second, so they are built once and omit `details`.
_VERSIONS = (
    select(*(column for column in versions.c if column.name != "details"))
    .add_columns(models.c.name.label("model"))
    .join_from(versions, models)
    .where(models.c.name == bindparam("model"))
)
_HAS_ALIAS = exists().where(aliases.c.version_id == versions.c.id)
_BY_NUMBER = _VERSIONS.where(versions.c.number == bindparam("reference"))
_BY_ALIAS = _VERSIONS.where(_HAS_ALIAS.where(aliases.c.name == bindparam("reference")))
# The default is the version with the alias `production`, or else the newest. Versions with initial
# weights come last, and those on standby just before them.
_BY_DEFAULT = _VERSIONS.order_by(
    _HAS_ALIAS.where(aliases.c.name == PRODUCTION).desc(),
    versions.c.origin == "initial",
    versions.c.standby,
    versions.c.number.desc(),
).limit(1)


class SavedVersion(NamedTuple):
    """A version whose files are stored, but which has no row yet. `facts` go into `details`."""

    id: str
    facts: dict[str, Any]


def resolve_version(tx: Connection, model: str, reference: int | str | None = None) -> Row:
    """A version by number or alias, or else the model's default, in one query.

    The row has the model's name as `model`, and every column of `versions` except `details`.
    """
    if reference is None:
        query = _BY_DEFAULT
    elif _NUMBER.fullmatch(str(reference)):
        query, reference = _BY_NUMBER, int(reference)
    else:
        query, reference = _BY_ALIAS, str(reference)
    if "\0" not in f"{model}{reference}":
        version = tx.execute(query, {"model": model, "reference": reference}).first()
        if version:
            return version
    raise _missing_version(tx, find_model(tx, model), reference)


def _missing_version(tx: Connection, model: Row, reference: int | str | None) -> NotFound:
    subject = f"The model {quoted(model.name)} has no"
    if isinstance(reference, str) and not reference.isdigit():
        hint = suggest(reference, alias_targets(tx, model.id))
        return NotFound(f"{subject} alias {quoted(reference)}. {hint}", code="alias_not_found")
    if not (numbers := version_numbers(tx, model.id)):
        advice = "Train one with POST /api/v1/jobs, and let it succeed."
        return NotFound(f"{subject} version yet.", code="version_not_found", advice=advice)
    newest = ", ".join(map(str, numbers[-10:]))
    message = f"{subject} version {quoted(reference)}. Its newest are {newest}."
    return NotFound(message, code="version_not_found")


def version_numbers(tx: Connection, model_id: str) -> list[int]:
    query = select(versions.c.number).filter_by(model_id=model_id)
    return list(tx.scalars(query.order_by(versions.c.number)))


def has_given_weights(tx: Connection, model_id: str) -> bool:
    """Whether a user has brought weights of their own to the model."""
    brought = versions.c.origin.in_(("imported", "weights"))
    return bool(tx.scalar(select(exists().where(versions.c.model_id == model_id, brought))))


@contextmanager
def saved_version(store: Store, trained: TrainedModel) -> Iterator[SavedVersion]:
    """Store a version's files, which is too slow to do in a transaction.

    The files are removed again unless the block calls `add_version`.
    """
    exports = compatibility(trained.network.graph) | {"onnx": onnx_compatibility(trained)}
    facts = {**trained.describe(), "compatibility": exports}
    saved = SavedVersion(new_id(), facts)
    with store.files.kept_if_owned(folder := f"versions/{saved.id}"):
        try:
            store.files.put_all(folder, trained.to_files())
        except ChainruleError:
            # No row owns the files yet, so they can be removed even while the database is down.
            store.files.storage.remove(folder)
            raise
        yield saved


def add_version(
    tx: Connection,
    model_id: str,
    saved: SavedVersion,
    origin: Origin = "trained",
    *,
    job_id: str | None = None,
    dataset_id: str | None = None,
    standby: bool = False,
    **details: Any,
) -> Row:
    """Insert the row of a saved version, under the model's next number.

    `details`, such as settings, metrics, report and warnings, are shown to users unchanged.
    """
    counting = update(models).filter_by(id=model_id).values(last_version=models.c.last_version + 1)
    number = tx.scalar(counting.returning(models.c.last_version))
    if number is None:
        raise NotFound("The model was deleted in the meantime.", code="model_not_found")
    return insert_row(
        tx,
        versions,
        id=saved.id,
        model_id=model_id,
        number=number,
        origin=origin,
        job_id=job_id,
        dataset_id=dataset_id,
        standby=standby,
        details={**saved.facts, **details},
    )


def read_version_file(store: Store, version: Row, name: str) -> bytes:
    return store.files.read(f"versions/{version.id}/{name}")


def version_file_path(store: Store, version: Row, name: str) -> Path:
    return store.files.path(f"versions/{version.id}/{name}")


def load_version(store: Store, version: Row) -> TrainedModel:
    return TrainedModel.from_files(lambda name: read_version_file(store, version, name))


def list_versions(
    tx: Connection, model: str, limit: int, cursor: str | None
) -> tuple[list[Row], str | None]:
    find_model(tx, model)
    return page(tx, _VERSIONS.params(model=model), limit, cursor, versions.c.details)


def _aliases_of(tx: Connection, version: Row) -> list[str]:
    query = select(aliases.c.name).filter_by(version_id=version.id)
    return list(tx.scalars(query.order_by(aliases.c.name)))


def describe_version(tx: Connection, version: Row) -> Version:
    query = select(versions.c.details, models.c.name).join_from(versions, models)
    found = tx.execute(query.where(versions.c.id == version.id)).first()
    if found is None:
        raise NotFound("The version was deleted in the meantime.", code="version_not_found")
    return {
        "id": version.id,
        "model": found.name,
        "version": version.number,
        "origin": version.origin,
        "aliases": _aliases_of(tx, version),
        "default": tx.scalar(_BY_DEFAULT.with_only_columns(versions.c.id), {"model": found.name})
        == version.id,
        "job": version.job_id,
        "dataset": version.dataset_id,
        "created_at": timestamp(version.created_at),
        "settings": None,
        "metrics": {},
        "report": None,
        "warnings": [],
        **cast(Version, found.details),
    }


def delete_version(store: Store, model: str, reference: str) -> None:
    with changing(store) as tx:
        version = resolve_version(tx, model, reference)
        require_no_alias(_aliases_of(tx, version), "version")
        require_unused(tx, "version", version.id)
        tx.execute(delete(versions).filter_by(id=version.id))
        discard(tx, f"versions/{version.id}")
