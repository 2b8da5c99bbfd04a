"""The outbox. An event is stored by the transaction that it tells of, so none can be lost."""

from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import Connection

from chainrule.store.database import insert_row
from chainrule.store.tables import events

Event = tuple[str, Mapping[str, Any]]


def record_events(tx: Connection, happened: Iterable[Event]) -> None:
    """Each is a type and its data. Without a webhook, `happened` is not even read."""
    if tx.get_execution_options()["has_webhook"]:
        for kind, data in happened:
            insert_row(tx, events, type=kind, data=data)
