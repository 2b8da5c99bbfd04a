"""Where everything is kept: SQL rows, write-once files, and the call that wakes the workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from sqlalchemy import Connection, select

from chainrule.errors import Unavailable
from chainrule.settings import Settings
from chainrule.store import database, tables
from chainrule.store.broker import Waker
from chainrule.store.database import NOW, insert_row, new_id
from chainrule.store.files import Files, open_files

__all__ = ["NOW", "Store", "insert_row", "new_id"]


class Store:
    """One per process, made after any fork. Threads share it."""

    def __init__(self, settings: Settings) -> None:
        settings.data_dir.mkdir(parents=True, exist_ok=True)
        self.settings = settings
        self.engine = database.connect(settings)
        self.files: Files = open_files(settings, cache(self._installation))
        self._waker = Waker(settings)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Each statement sees all that was committed before it, and holds no lock afterwards."""
        with database.translated_errors(), self.engine.connect() as tx:
            yield tx

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction that commits when the block ends.

        Writers take turns on both databases, so what one has checked stays true until it commits.
        Do slow work, files included, before or after.
        """
        with self.read() as tx, database.exclusive_transaction(tx):
            yield tx

    def wake_workers(self) -> None:
        """Call after committing queued jobs. It neither waits for the broker nor fails."""
        self._waker.wake()

    def migrate(self) -> None:
        from chainrule_migrations import upgrade  # Alembic is slow to import.

        with self.write() as tx:
            upgrade(tx)
            if tx.scalar(select(tables.installation.c.id)) is None:
                tx.execute(tables.installation.insert().values(id=new_id()))

    def _installation(self) -> str:
        with self.read() as tx:
            installation = tx.scalar(select(tables.installation.c.id))
        if installation is None:
            raise Unavailable("The database is not set up. Run `chainrule migrate`.")
        return installation
