"""Copying all rows from one database to another of the same revision, of either kind."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import JSON, Connection, MetaData, Table, Text, cast, column, func, select, table

from chainrule.store import Store
from chainrule.store.tables import installation, metadata

# These say something of one database and its storage, and nothing of what they hold.
_NOT_COPIED = ("alembic_version", "installation", "backups", "discarded_folders")
# Rows can hold megabytes.
_ROWS_AT_ONCE = 200


def copied_tables(tx: Connection) -> list[Table]:
    """As the database has them, which may be as an earlier release made them."""
    (schema := MetaData()).reflect(tx, only=lambda name, _: name in metadata.tables)
    return [each for each in schema.sorted_tables if each.name not in _NOT_COPIED]


def copy_rows(source: Connection, target: Connection) -> None:
    for each in copied_tables(source):
        # As text, JSON's null stays apart from SQL's.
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
    """Fill an empty SQLite database with the rows of one moment, while writers carry on."""
    if source.engine.dialect.name == "sqlite":
        with source.read() as tx:
            tx.exec_driver_sql("VACUUM INTO ?", (target.engine.url.database,))
        return
    target.migrate(source.revision())
    with _one_moment(source) as tx, target.write(unhurried=True) as copy:
        copy_rows(tx, copy)
        copy.execute(installation.update().values(id=source.files.storage.installation()))


@contextmanager
def _one_moment(store: Store) -> Iterator[Connection]:
    with store.read(unhurried=True) as tx:
        yield tx.execution_options(isolation_level="REPEATABLE READ")
