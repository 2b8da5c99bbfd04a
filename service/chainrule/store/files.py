"""Write-once files. The database has a checksum of each, which is compared before every use."""

import logging
import mmap
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

import xxhash
from cachetools import TTLCache
from sqlalchemy import Connection, bindparam, exists, select

from chainrule.errors import ChainruleError, DamagedFile, NotFound
from chainrule.limits import MB
from chainrule.store.database import NOW, Database
from chainrule.store.disk import scratch_folder
from chainrule.store.storage import Storage, damaged, storage_errors
from chainrule.store.tables import (
    backups,
    datasets,
    discarded_folders,
    files,
    jobs,
    models,
    versions,
)

logger = logging.getLogger(__name__)

# A key starts with the name of one of these tables, and the id of the row that owns the file.
OWNERS = {table.name: table for table in (datasets, versions, jobs)}
# Files that the database does not know are moved to this folder instead of being deleted.
SET_ASIDE = "set-aside"
# The name of the folder, inside a job's own, that holds its checkpoints.
_CHECKPOINTS = "checkpoints"
CHECKPOINT_KEY_PART = f"/{_CHECKPOINTS}/"
# A file's checksum is verified again after this long, since a failing disk changes no timestamp.
_REVERIFY_SECONDS = 3600
_MEMORY_MAP_ABOVE_BYTES = 64 * MB
_RECORDED = select(files.c.size, files.c.checksum).where(files.c.key == bindparam("key"))
_REMOVABLE = select(discarded_folders).where(~exists().where(backups.c.expires_at > NOW))
T = TypeVar("T")


class Checksum(NamedTuple):
    size: int
    checksum: str

    @classmethod
    def of(cls, content: bytes | Path) -> "Checksum":
        if not isinstance(content, Path):
            return cls(len(content), xxhash.xxh3_64(content).hexdigest())
        digest = xxhash.xxh3_64()
        with content.open("rb") as file:
            while block := file.read(MB):
                digest.update(block)
            return cls(file.tell(), digest.hexdigest())


def folder_of(key: str) -> str:
    """The folder of the row that owns a file, such as `versions/<id>`."""
    return "/".join(key.split("/")[:2])


def checkpoint_folder(job_id: str) -> str:
    return f"jobs/{job_id}/{_CHECKPOINTS}"


def is_checkpoint(key: str) -> bool:
    return CHECKPOINT_KEY_PART in key


def is_owned(tx: Connection, key: str) -> bool:
    table, row_id = key.split("/")[:2]
    return bool(tx.scalar(select(exists().where(OWNERS[table].c.id == row_id))))


def discard(tx: Connection, folder: str) -> None:
    """Mark a folder for removal. Call this in the transaction that deletes the folder's owner.

    An unowned folder without this mark is set aside, since it may still be wanted.
    """
    tx.execute(files.delete().filter_by(folder=folder))
    tx.execute(discarded_folders.insert().values(folder=folder))


class Files:
    """Stores and reads checksummed files. Call no method inside a transaction that writes."""

    def __init__(self, database: Database, storage: Storage, data_dir: Path) -> None:
        self.storage = storage
        self._database, self._data_dir = database, data_dir
        self._verified: TTLCache = TTLCache(4096, _REVERIFY_SECONDS)
        self._lock = threading.Lock()

    def scratch(self, is_small: bool = False) -> AbstractContextManager[Path]:
        return scratch_folder(self._data_dir, is_small)

    def put(self, key: str, content: bytes) -> None:
        folder, _, name = key.rpartition("/")
        self.put_all(folder, {name: content})

    def put_all(self, folder: str, contents: Mapping[str, bytes]) -> None:
        self.storage.put_all(folder, contents)
        self._record({f"{folder}/{name}": Checksum.of(each) for name, each in contents.items()})

    def move_in(self, key: str, source: Path) -> None:
        """Store a finished scratch file, which is gone afterwards."""
        checksum = Checksum.of(source)
        self.storage.move_in(key, source)
        self._record({key: checksum})

    def read(self, key: str) -> bytes:
        """A file's content. A large weights file is given as a memory map that acts like bytes."""
        recorded = self.recorded(key) if key.endswith(".h5") else None
        if recorded and recorded.size > _MEMORY_MAP_ABOVE_BYTES:
            with self.path(key).open("rb") as file:
                return cast(bytes, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        content = self._fetch(key, self.storage.read)
        self._compare(key, content, recorded or self.recorded(key))
        return content

    def path(self, key: str) -> Path:
        """A local path to open or memory-map at once. It stays readable while it is open."""

        try:
            return self._fetch(key, lambda key: self._verified_path(key, self.storage.path(key)))
        except DamagedFile:
            # Only the cached local copy may be damaged, so check the stored file.
            return self.verify(key)

    def verify(self, key: str) -> Path:
        """Like `path`, but it reads all the stored bytes now."""
        with self._lock:
            self._verified.pop(key, None)
        return self._fetch(key, lambda key: self._verified_path(key, self.storage.fresh_path(key)))

    def recorded(self, key: str) -> Checksum | None:
        with self._database.read() as tx:
            row = tx.execute(_RECORDED, {"key": key}).first()
        return Checksum(*row) if row else None

    def damaged(self, key: str, fault: str) -> DamagedFile:
        """The error for a damaged file, which names the file's owner as users know it."""
        table, row_id = key.split("/")[:2]
        owner = f"the job {row_id}"
        with self._database.read() as tx:
            if table == datasets.name:
                owner = f"the dataset {tx.scalar(select(datasets.c.name).filter_by(id=row_id))!r}"
            elif table == versions.name:
                named = select(versions.c.number, models.c.name).join_from(versions, models)
                version = tx.execute(named.where(versions.c.id == row_id)).first()
                owner = f"version {version.number} of {version.name!r}" if version else ""
        return damaged(key, fault, owner)

    def names(self, folder: str) -> list[str]:
        """The paths of the files below a folder, relative to that folder."""
        return [key.removeprefix(f"{folder}/") for key, _ in self.storage.list(folder)]

    def delete(self, key: str) -> None:
        """Remove a file or a folder that nothing refers to. A failure only leaves it there."""
        below = (files.c.key == key) | files.c.key.startswith(f"{key}/")
        try:
            with self._database.reserve.borrowed(), self._database.write() as tx:
                tx.execute(files.delete().filter_by(folder=folder_of(key)).where(below))
            self.storage.remove(key)
        except ChainruleError as error:
            logger.warning("Could not remove %s: %s", key, error)

    @contextmanager
    def kept_if_owned(self, folder: str) -> Iterator[None]:
        """Delete a new folder when the block ends, unless a row owns it by then."""
        try:
            yield
        except BaseException:
            # A commit that seemed to fail may still land. A write transaction waits for it.
            with self._database.reserve.borrowed():
                self._delete_unless_owned(folder, self._database.write)
            raise
        self._delete_unless_owned(folder, self._database.read)

    def _delete_unless_owned(
        self, folder: str, transaction: Callable[[], AbstractContextManager[Connection]]
    ) -> None:
        with suppress(ChainruleError):
            with transaction() as tx:
                is_unowned = not is_owned(tx, folder)
            if is_unowned:
                self.delete(folder)

    def remove_discarded(self) -> None:
        """Remove discarded folders, unless a backup is running. The janitor retries a failure."""
        try:
            with self._database.read() as tx:
                folders = tx.scalars(_REMOVABLE).all()
            for start in range(0, len(folders), 100):
                for folder in (batch := folders[start : start + 100]):
                    self.storage.remove(folder)
                with self._database.write() as tx:
                    is_gone = discarded_folders.c.folder.in_(batch)
                    tx.execute(discarded_folders.delete().where(is_gone))
        except ChainruleError as error:
            logger.warning("Could not remove deleted files yet: %s", error)

    def _record(self, checksums: Mapping[str, Checksum]) -> None:
        rows = [
            {"key": key, "folder": folder_of(key), **checksum._asdict()}
            for key, checksum in checksums.items()
        ]
        with self._database.write() as tx:
            tx.execute(files.delete().where(files.c.key.in_(checksums)))
            tx.execute(files.insert(), rows)

    def _verified_path(self, key: str, path: Path) -> Path:
        with storage_errors(key):
            stamp = self.storage.stamp(path)
            with self._lock:
                if self._verified.get(key) == stamp:
                    return path
            self._compare(key, path, self.recorded(key))
        with self._lock:
            self._verified[key] = stamp
        return path

    def _compare(self, key: str, content: bytes | Path, recorded: Checksum | None) -> None:
        found = Checksum.of(content)
        if recorded is None:
            from chainrule.formats.wholeness import opens  # Its libraries are slow to import.

            if not opens(key, content):
                raise self.damaged(key, "cannot be opened")
            # Storage format 1 kept no checksums, so record this one on first use.
            with suppress(ChainruleError), self._database.write() as tx:
                if is_owned(tx, key) and not tx.execute(_RECORDED, {"key": key}).first():
                    tx.execute(
                        files.insert().values(key=key, folder=folder_of(key), **found._asdict())
                    )
        elif fault := size_fault(recorded.size, found.size):
            raise self.damaged(key, fault)
        elif found != recorded:
            raise self.damaged(key, "has other bytes than were stored")

    def _fetch(self, key: str, fetch: Callable[[str], T]) -> T:
        """Call `fetch(key)`, first taking the file back if it was set aside."""
        with suppress(FileNotFoundError):
            return fetch(key)
        with self._database.read() as tx:
            if not is_owned(tx, key):
                raise NotFound(f"What the stored file {key} belonged to has been deleted.")
        # The file may have been set aside while an older database, without its row, was in use.
        with suppress(FileNotFoundError):
            self.storage.rename(f"{SET_ASIDE}/{key}", key)
        with suppress(FileNotFoundError):
            return fetch(key)
        raise self.damaged(key, "is missing")


def size_fault(stored: int, found: int) -> str | None:
    return None if found == stored else f"has {found:,} bytes, where {stored:,} were stored"
