"""Copying all rows between two databases of the same revision, each SQLite or PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import JSON, Connection, MetaData, Table, Text, cast, column, func, select, table

from chainrule.store import Store
from chainrule.store.tables import installation, metadata

# These tables are one database's own bookkeeping, and hold none of the users' data.
_NOT_COPIED = ("alembic_version", "installation", "backups", "discarded_folders")
# Batches are small, since one row can hold megabytes.
_ROWS_AT_ONCE = 200


def copied_tables(tx: Connection) -> list[Table]:
    """The tables to copy, reflected from the database, whose schema may be an older one."""
    (schema := MetaData()).reflect(tx, only=lambda name, _: name in metadata.tables)
    return [each for each in schema.sorted_tables if each.name not in _NOT_COPIED]


def copy_rows(source: Connection, target: Connection) -> None:
    for each in copied_tables(source):
        # JSON is copied as text, so that a JSON null does not become an SQL NULL.
        columns: list[Any] = [
            cast(c, Text).label(c.name) if isinstance(c.type, JSON) else c for c in each.columns
        ]
        untyped = table(each.name, *(column(c.name) for c in each.columns))
        query = select(*columns).execution_options(yield_per=_ROWS_AT_ONCE)
        for rows in source.execute(query).mappings().partitions():
            target.execute(untyped.insert(), [dict(row) for row in rows])
        if target.dialect.name == "postgresql" and "position" in each.c:
            sequence = func.pg_get_serial_sequence(each.name, "position")
            target.execute(select(func.setval(sequence, func.max(each.c.position))))


def snapshot(source: Store, target: Store) -> None:
    """Fill an empty SQLite database with a consistent snapshot, while writers carry on."""
    if source.engine.dialect.name == "sqlite":
        with source.read() as tx:
            tx.exec_driver_sql("VACUUM INTO ?", (target.engine.url.database,))
        return
    target.migrate(source.revision())
    with _repeatable_read(source) as tx, target.write(unhurried=True) as copy:
        copy_rows(tx, copy)
        copy.execute(installation.update().values(id=source.files.storage.installation()))


@contextmanager
def _repeatable_read(store: Store) -> Iterator[Connection]:
    with store.read(unhurried=True) as tx:
        yield tx.execution_options(isolation_level="REPEATABLE READ")
