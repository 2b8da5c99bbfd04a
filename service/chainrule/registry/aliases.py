"""Aliases: names such as `production` that point at a version and remember the earlier ones."""

from sqlalchemy import Connection, Row, delete, select, update
from typing_extensions import TypedDict

from chainrule.errors import Conflict, InvalidInput, NotFound, quoted, suggest
from chainrule.names import check_name, timestamp
from chainrule.registry.models import alias_targets, find_model
from chainrule.store import NOW, insert_row
from chainrule.store.events import record_events
from chainrule.store.pagination import page
from chainrule.store.tables import aliases, models, versions

_MOST_REMEMBERED = 100
_ALIASES = (
    select(aliases, versions.c.number, models.c.name.label("model"))
    .join_from(aliases, versions)
    .join(models, models.c.id == aliases.c.model_id)
)


class Alias(TypedDict):
    model: str
    """The model's name."""
    alias: str
    """The alias's name."""
    version: int
    """The number of the version that it points at."""
    earlier_versions: list[int]
    """The versions that rollbacks would go to, the next one first."""
    updated_at: str
    """When it last moved, in ISO 8601 and UTC."""


def check_alias_name(name: str, field: str = "alias") -> None:
    check_name(name, field)
    if name.isdigit():
        raise InvalidInput(
            f"The alias {quoted(name)} would be taken for a version number. Put a letter in it.",
            field=field,
        )


def _lookup(tx: Connection, model_id: str, name: str) -> Row | None:
    query = _ALIASES.where(aliases.c.model_id == model_id, aliases.c.name == name)
    return tx.execute(query).first()


def find_alias(tx: Connection, model: str, name: str) -> Row:
    model_id = find_model(tx, model).id
    alias = _lookup(tx, model_id, name)
    if alias is None:
        hint = suggest(name, alias_targets(tx, model_id))
        raise NotFound(
            f"The model {quoted(model)} has no alias {quoted(name)}. {hint}", code="alias_not_found"
        )
    return alias


def set_alias(tx: Connection, version: Row, name: str) -> None:
    """Point an alias of the version's model at it."""
    check_alias_name(name)
    alias = _lookup(tx, version.model_id, name)
    if alias is None:
        created = {"model_id": version.model_id, "name": name, "earlier_version_ids": []}
        insert_row(tx, aliases, **created, version_id=version.id, updated_at=tx.scalar(select(NOW)))
        _record_move(tx, version.model_id, name, None)
    elif alias.version_id != version.id:
        _move(tx, alias, [*alias.earlier_version_ids, alias.version_id, version.id])


def roll_back_alias(tx: Connection, alias: Row) -> None:
    earlier = _earlier_versions(tx, alias)
    if not earlier:
        raise Conflict(
            f"The alias {quoted(alias.name)} has no earlier version that still exists. "
            "Point it at a version with PUT.",
            code="nothing_to_roll_back",
        )
    _move(tx, alias, [version_id for version_id, _ in earlier])


def _move(tx: Connection, alias: Row, version_ids: list[str]) -> None:
    """The last of `version_ids` is the new target, and the others are its history."""
    *earlier, target = version_ids[-_MOST_REMEMBERED:]
    moved = {"version_id": target, "earlier_version_ids": earlier, "updated_at": NOW}
    tx.execute(update(aliases).filter_by(id=alias.id).values(moved))
    _record_move(tx, alias.model_id, alias.name, alias.number)


def _record_move(tx: Connection, model_id: str, name: str, previous: int | None) -> None:
    alias = _lookup(tx, model_id, name)
    assert alias
    record_events(
        tx, [("alias.moved", {**describe_alias(tx, alias), "previous_version": previous})]
    )


def _earlier_versions(tx: Connection, alias: Row) -> list[tuple[str, int]]:
    """The ids and numbers that rollbacks would go through, oldest first."""
    query = select(versions.c.id, versions.c.number)
    rows = tx.execute(query.where(versions.c.id.in_(alias.earlier_version_ids)))
    numbers = {row.id: row.number for row in rows}
    earlier = [(id_, numbers[id_]) for id_ in alias.earlier_version_ids if id_ in numbers]
    # Skip the current version. It comes last if the alias went 1, 2, 1 and 2 was then deleted.
    while earlier and earlier[-1][0] == alias.version_id:
        earlier.pop()
    return earlier


def delete_alias(tx: Connection, alias: Row) -> None:
    tx.execute(delete(aliases).filter_by(id=alias.id))


def list_aliases(
    tx: Connection, model: str, limit: int, cursor: str | None
) -> tuple[list[Row], str | None]:
    return page(tx, _ALIASES.where(aliases.c.model_id == find_model(tx, model).id), limit, cursor)


def describe_alias(tx: Connection, alias: Row) -> Alias:
    return {
        "model": alias.model,
        "alias": alias.name,
        "version": alias.number,
        "earlier_versions": [number for _, number in reversed(_earlier_versions(tx, alias))],
        "updated_at": timestamp(alias.updated_at),
    }
