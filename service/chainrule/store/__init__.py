"""Where everything is kept: SQL rows, write-once files, and the call that wakes the workers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Self
from urllib.parse import unquote

from sqlalchemy import Connection, inspect, select, text

from chainrule.errors import InvalidInput, Unavailable, check_format
from chainrule.settings import Settings
from chainrule.store import tables
from chainrule.store.broker import Waker
from chainrule.store.database import NOT_MIGRATED, NOW, Database, insert_row, new_id
from chainrule.store.files import Files, discard
from chainrule.store.storage import LocalStorage, Storage

__all__ = ["NOW", "Store", "discard", "insert_row", "new_id"]


class Store(Database):
    """The database, the files and the broker. Make one per process, after any fork.

    Threads share it.
    """

    def __init__(self, settings: Settings) -> None:
        settings.data_dir.mkdir(parents=True, exist_ok=True)
        super().__init__(settings)
        self.settings = settings
        storage = _open_storage(settings, cache(self._installation))
        self.files = Files(self, storage, settings.data_dir)
        self._waker = Waker(settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Close the connections, so that no forked child shares one."""
        self.engine.dispose()

    @property
    def local_folders(self) -> set[Path]:
        """The folders that this machine writes to, which may be on different disks."""
        storage = self.files.storage
        root = [storage.root] if isinstance(storage, LocalStorage) else []
        return {
            each for each in (self.settings.data_dir, self.reserve.folder, *root) if each.exists()
        }

    @contextmanager
    def deleting(self) -> Iterator[Connection]:
        """A write that works on a full disk. The folders that it discards are removed after it."""
        with self.reserve.borrowed():
            with self.write() as tx:
                yield tx
            self.files.remove_discarded()

    def wake_workers(self) -> None:
        """Call after committing queued jobs. It neither waits for the broker nor fails."""
        self._waker.wake()

    def migrate(self, revision: int = tables.REVISION) -> None:
        from chainrule_migrations import upgrade  # Alembic is slow to import.

        self.refuse_later_release()
        with self.write(unhurried=True) as tx:
            upgrade(tx, revision)
            if tx.scalar(select(tables.installation.c.id)) is None:
                tx.execute(tables.installation.insert().values(id=new_id()))
        self.reserve.fill()

    def revision(self) -> int:
        """The number of the last migration that the database has had."""
        with self.read() as tx:
            return int(tx.scalar(text("SELECT version_num FROM alembic_version")) or 0)

    def has_tables(self) -> bool:
        with self.read() as tx:
            return inspect(tx).has_table(tables.installation.name)

    def require_migrated(self) -> None:
        if self.revision() < tables.REVISION:
            raise Unavailable(NOT_MIGRATED)

    def refuse_later_release(self) -> None:
        """Refuse a database that a newer release has migrated.

        One that is down or empty passes, since both cases are reported where it is used.
        """
        with suppress(Unavailable):
            check_format(self.revision(), tables.REVISION, "database")

    def _installation(self) -> str:
        with self.read() as tx:
            installation = tx.scalar(select(tables.installation.c.id))
        if installation is None:
            raise Unavailable(NOT_MIGRATED)
        return installation


def _open_storage(settings: Settings, installation: Callable[[], str]) -> Storage:
    url = settings.storage_url
    if not url:
        return LocalStorage(installation, settings.data_dir / "files")
    if url.startswith("file:///"):
        return LocalStorage(installation, Path(unquote(url.removeprefix("file://"))))
    if url.startswith("s3://"):
        from chainrule.store.s3 import S3Storage  # Its client is slow to import.

        return S3Storage(installation, url, settings)
    raise InvalidInput("CHAINRULE_STORAGE_URL must start with s3:// or file:///.")
