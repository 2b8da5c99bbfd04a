"""SQLite and PostgreSQL, set up to behave alike."""

import logging
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import orjson
from sqlalchemy import URL, Connection, Double, Engine, Row, Table, create_engine, event, exc
from sqlalchemy.engine import make_url
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from chainrule.errors import DiskFull, InvalidInput, Unavailable
from chainrule.settings import Settings
from chainrule.store.disk import DISK_FULL, Reserve

logger = logging.getLogger(__name__)

SQLITE_FILE = "chainrule.db"
NOT_MIGRATED = "The database is not set up for this release. Run `chainrule migrate`."
_LOCK_WAIT_SECONDS = 15
# PostgreSQL ends the transaction of a frozen process after this long, so that others can write.
_STALLED_WRITER_SECONDS = 5
_STATEMENT_TIMEOUT_SECONDS = 4
_statement_timeout: ContextVar[float | None] = ContextVar(
    "statement_timeout", default=_STATEMENT_TIMEOUT_SECONDS
)
# The key of the PostgreSQL advisory lock that every writer takes. It must fit in eight bytes.
_WRITERS_LOCK = int.from_bytes(b"chainrul")
_POSTGRES_DISK_FULL = "53100"
_POSTGRES_NO_TABLE_OR_COLUMN = ("42P01", "42703")


class _Now(FunctionElement):
    type = Double()
    inherit_cache = True


@compiles(_Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    # 2440587.5 is the Julian day of 1970-01-01.
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(_Now, "postgresql")
def _postgres_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


# Seconds since 1970 by the database's clock: the one clock that all machines share.
NOW = _Now()


def new_id() -> str:
    return secrets.token_hex(10)


def insert_row(tx: Connection, table: Table, **values: Any) -> Row:
    """Add a resource. It gets a new `id` unless one is given."""
    statement = table.insert().values(created_at=NOW).returning(table)
    return tx.execute(statement, {"id": new_id(), **values}).one()


def to_json(value: Any) -> str:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS).decode()


class Database:
    def __init__(self, settings: Settings) -> None:
        self.engine = _connect(settings)
        file = self.engine.dialect.name == "sqlite" and self.engine.url.database
        self.reserve = Reserve(Path(file).parent if file else settings.data_dir)

    @contextmanager
    def read(self, *, unhurried: bool = False) -> Iterator[Connection]:
        """Each statement sees all that was committed before it, and holds no lock afterwards.

        On PostgreSQL, a statement times out after a few seconds, unless `unhurried` is set.
        """
        seconds = None if unhurried else _STATEMENT_TIMEOUT_SECONDS
        with _translated_errors(), self.engine.connect() as tx, _with_statement_timeout(seconds):
            yield tx

    @contextmanager
    def write(self, *, unhurried: bool = False) -> Iterator[Connection]:
        """A transaction that commits when the block ends.

        Writers take turns on both databases, so what one has checked stays true until it commits.
        Do slow work, files included, before or after.
        """
        seconds = None if unhurried else _LOCK_WAIT_SECONDS + _STATEMENT_TIMEOUT_SECONDS
        with self.read() as tx, _with_statement_timeout(seconds), _exclusive_transaction(tx):
            yield tx


@contextmanager
def _with_statement_timeout(seconds: float | None) -> Iterator[None]:
    token = _statement_timeout.set(seconds)
    try:
        yield
    finally:
        _statement_timeout.reset(token)


def _connect(settings: Settings) -> Engine:
    embedded = URL.create("sqlite", database=str(settings.data_dir / SQLITE_FILE))
    try:
        url = make_url(settings.database_url or embedded)
    except ValueError:
        raise InvalidInput(
            "CHAINRULE_DATABASE_URL is not of the form postgresql://user:password@host:5432/name. "
            "Percent-encode any punctuation in the password."
        ) from None
    options: dict[str, Any] = {
        # The drivers must not begin transactions themselves: see `_exclusive_transaction`.
        "isolation_level": "AUTOCOMMIT",
        "json_serializer": to_json,
        "json_deserializer": orjson.loads,
        "hide_parameters": True,
        "pool_timeout": _LOCK_WAIT_SECONDS,
        "execution_options": {"has_webhook": bool(settings.webhook_url)},
    }
    if url.get_backend_name() == "sqlite":
        waiting = {"timeout": _LOCK_WAIT_SECONDS}
        engine = create_engine(url, connect_args=waiting, max_overflow=-1, **options)
        event.listen(engine, "connect", _configure_sqlite)
        return engine
    if url.get_backend_name() in ("postgres", "postgresql"):
        from chainrule.store.postgres import postgres_engine  # Its driver is slow to import.

        return postgres_engine(url, _statement_timeout.get, options)
    raise InvalidInput("CHAINRULE_DATABASE_URL must start with postgresql:// or sqlite:///.")


def _configure_sqlite(connection: sqlite3.Connection, _record: Any) -> None:
    # Before 3.51.3, a write racing a checkpoint can corrupt a write-ahead log.
    journal = "WAL" if sqlite3.sqlite_version_info >= (3, 51, 3) else "TRUNCATE"
    # A large transaction that spilled to the file would lock out readers from then on.
    for pragma in (
        f"journal_mode={journal}",
        "synchronous=FULL",
        "foreign_keys=ON",
        "cache_spill=OFF",
    ):
        connection.execute(f"PRAGMA {pragma}").close()


@contextmanager
def _exclusive_transaction(tx: Connection) -> Iterator[None]:
    """Take the writers' lock at the start. Taking it at the first write would lose updates."""
    try:
        if tx.dialect.name == "sqlite":
            tx.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            tx.exec_driver_sql(
                f"BEGIN; SET LOCAL lock_timeout = '{_LOCK_WAIT_SECONDS}s';"
                f" SET LOCAL idle_in_transaction_session_timeout = '{_STALLED_WRITER_SECONDS}s';"
                f" SELECT pg_advisory_xact_lock({_WRITERS_LOCK})"
            )
        yield
        tx.exec_driver_sql("COMMIT")
    except BaseException:
        # The transaction may have ended with its connection, or never have begun.
        with suppress(exc.SQLAlchemyError):
            tx.exec_driver_sql("ROLLBACK")
        raise


@contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except (exc.DataError, OverflowError) as error:
        raise InvalidInput(
            "The request holds a NUL character or a number too large to store. Remove it."
        ) from error
    except exc.TimeoutError as error:
        raise Unavailable("The database is too busy. Try again shortly.") from error
    except exc.DBAPIError as error:
        state = getattr(error.orig, "sqlstate", None)
        if state == _POSTGRES_DISK_FULL or "disk is full" in str(error.orig):
            raise DiskFull(DISK_FULL) from error
        is_absent = any(f"no such {what}" in str(error.orig) for what in ("table", "column"))
        if is_absent or state in _POSTGRES_NO_TABLE_OR_COLUMN:
            raise Unavailable(NOT_MIGRATED) from error
        if error.connection_invalidated or isinstance(error, exc.OperationalError):
            logger.warning("The database is unavailable: %s", error.orig)
            raise Unavailable("The database is unavailable. Try again shortly.") from error
        raise
