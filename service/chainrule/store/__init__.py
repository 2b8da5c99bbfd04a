"""Where everything is kept: SQL rows, write-once files, and the call that wakes the workers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from sqlalchemy import Connection, select, text

from chainrule.errors import InvalidInput, Unavailable, check_format
from chainrule.settings import Settings
from chainrule.store import database, tables
from chainrule.store.broker import Waker
from chainrule.store.database import NOW, insert_row, new_id
from chainrule.store.files import Files, LocalFiles

__all__ = ["NOW", "Store", "insert_row", "new_id"]


class Store:
    """One per process, made after any fork. Threads share it."""

    def __init__(self, settings: Settings) -> None:
        settings.data_dir.mkdir(parents=True, exist_ok=True)
        self.settings = settings
        self.engine = database.connect(settings)
        self.files: Files = _open_files(settings, cache(self._installation))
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

        self.refuse_later_release()
        with self.write() as tx:
            upgrade(tx)
            if tx.scalar(select(tables.installation.c.id)) is None:
                tx.execute(tables.installation.insert().values(id=new_id()))

    def revision(self) -> int:
        """The number of the last migration that the database has had."""
        with self.read() as tx:
            return int(tx.scalar(text("SELECT version_num FROM alembic_version")) or 0)

    def refuse_later_release(self) -> None:
        """A database that is down or empty passes, since both are dealt with where they matter."""
        with suppress(Unavailable):
            check_format(self.revision(), tables.REVISION, "database")

    def _installation(self) -> str:
        with self.read() as tx:
            installation = tx.scalar(select(tables.installation.c.id))
        if installation is None:
            raise Unavailable(database.NOT_MIGRATED)
        return installation


def _open_files(settings: Settings, installation: Callable[[], str]) -> Files:
    url = settings.storage_url
    if not url:
        return LocalFiles(settings, installation, settings.data_dir / "files")
    if url.startswith("file:///"):
        return LocalFiles(settings, installation, Path(unquote(url.removeprefix("file://"))))
    if url.startswith("s3://"):
        from chainrule.store.s3 import S3Files  # Its client is slow to import.

        return S3Files(settings, installation, url)
    raise InvalidInput("CHAINRULE_STORAGE_URL must start with s3:// or file:///.")
