"""The default version, used when a request names none, and the rules for replacing it."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, select

from chainrule.errors import Conflict, NotFound, quoted
from chainrule.registry.versions import PRODUCTION, resolve_version
from chainrule.store.tables import jobs, versions
from chainrule.store.usage import LIVE
from chainrule.tabular.table import name_key


class VersionsToBeat(NamedTuple):
    """The versions that a job with `promote` has to beat."""

    # The version that holds the alias now.
    holder: Row | None
    # The default version, if the new one would otherwise replace it just by being the newest.
    default: Row | None


def lookup_version(tx: Connection, model: str, reference: int | str | None) -> Row | None:
    try:
        return resolve_version(tx, model, reference)
    except NotFound:
        return None


def default_version(tx: Connection, model: str) -> Row | None:
    """The default version, or None if there is none or it has only untrained initial weights."""
    version = lookup_version(tx, model, None)
    return version if version and version.origin != "initial" else None


def versions_to_beat(tx: Connection, model: str, alias: str) -> VersionsToBeat:
    holder, default = lookup_version(tx, model, alias), default_version(tx, model)
    if alias == PRODUCTION:
        return VersionsToBeat(holder or default, None)
    return VersionsToBeat(holder, None if lookup_version(tx, model, PRODUCTION) else default)


def require_same_target(tx: Connection, model: str, target: str | None) -> None:
    """Refuse a target column other than the model's, since callers rely on what it predicts."""
    if target is None:
        return
    live = select(jobs.c.settings).where(jobs.c.model == model, jobs.c.status.in_(LIVE))
    descriptions: list[dict[str, Any]] = list(tx.scalars(live.filter_by(kind="train").limit(1)))
    if version := lookup_version(tx, model, None):
        descriptions += tx.scalars(select(versions.c.details).filter_by(id=version.id))
    for other in filter(None, (each.get("target") for each in descriptions)):
        if name_key(other) != name_key(target):
            raise Conflict(
                f"The model {quoted(model)} predicts {quoted(other)}, and this job's target is "
                f"{quoted(target)}. Train it under another model name.",
                code="other_target",
                field="model",
            )
