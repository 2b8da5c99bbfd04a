"""The webhook's outbox. An event commits with the change that it reports, so none is lost."""

from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import Connection

from chainrule.store.database import insert_row
from chainrule.store.tables import events

Event = tuple[str, Mapping[str, Any]]


def record_events(tx: Connection, happened: Iterable[Event]) -> None:
    """Store events, each a type and its data. Without a webhook, `happened` is not iterated."""
    if tx.get_execution_options()["has_webhook"]:
        for kind, data in happened:
            insert_row(tx, events, type=kind, data=data)
