"""The file storage interface, and its local implementation.

A file, under a key such as `versions/<id>/weights.h5`, is whole or absent, never partial.
"""

import errno
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from chainrule.errors import DamagedFile, Unavailable
from chainrule.store.database import new_id
from chainrule.store.disk import full_disk_reported, sync

DRAFT_SUFFIX = ".draft"
DAMAGE_ADVICE = (
    "`chainrule restore --damaged BACKUP` puts such files back. Without a backup, delete what "
    "they belong to and make that again."
)


class Entry(NamedTuple):
    size: int
    # In seconds since 1970.
    written_at: float


class Storage(ABC):
    """Keys are prefixed with the database's id, so that two databases can share one storage.

    Reading a key that is absent raises FileNotFoundError.
    """

    def __init__(self, installation: Callable[[], str]) -> None:
        self.installation = installation

    @abstractmethod
    def put_all(self, folder: str, contents: Mapping[str, bytes]) -> None:
        """Write several files, given by name, into one folder."""

    @abstractmethod
    def move_in(self, key: str, source: Path) -> None:
        """Store a finished scratch file, which is gone afterwards."""

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    @abstractmethod
    def path(self, key: str) -> Path:
        """A local path to open or memory-map at once. It stays readable while it is open."""

    @abstractmethod
    def fresh_path(self, key: str) -> Path:
        """Like `path`, but from the stored bytes and never from a cached copy."""

    @abstractmethod
    def stamp(self, path: Path) -> tuple[int, ...]:
        """A value that changes whenever the local file at `path` is written to."""

    @abstractmethod
    def list(self, folder: str = "") -> Iterator[tuple[str, Entry]]:
        """The keys at any depth below a folder."""

    @abstractmethod
    def rename(self, key: str, new_key: str) -> None: ...

    @abstractmethod
    def remove(self, key: str) -> None:
        """Remove a file or a folder, if it exists."""

    @abstractmethod
    def locate(self, key: str) -> str:
        """The key's full path or URL, for messages to an operator."""


class LocalStorage(Storage):
    def __init__(self, installation: Callable[[], str], root: Path) -> None:
        super().__init__(installation)
        self.root = root

    def put_all(self, folder: str, contents: Mapping[str, bytes]) -> None:
        with self._drafts(folder, contents) as drafts:
            for name, content in contents.items():
                drafts[name].write_bytes(content)

    def move_in(self, key: str, source: Path) -> None:
        folder, _, name = key.rpartition("/")
        with self._drafts(folder, [name]) as drafts:
            shutil.move(source, drafts[name])

    def read(self, key: str) -> bytes:
        with storage_errors(key):
            return self._path(key).read_bytes()

    def path(self, key: str) -> Path:
        with storage_errors(key):
            self._path(key).stat()
        return self._path(key)

    fresh_path = path

    def stamp(self, path: Path) -> tuple[int, ...]:
        status = path.stat()
        return status.st_ino, status.st_size, status.st_ctime_ns

    def list(self, folder: str = "") -> Iterator[tuple[str, Entry]]:
        root = self._path("")
        for parent, _, names in os.walk(root / folder, followlinks=True):
            for path in (Path(parent, name) for name in names):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    yield str(path.relative_to(root)), Entry(status.st_size, status.st_mtime)

    def rename(self, key: str, new_key: str) -> None:
        source = self.path(key)
        with storage_errors(key):
            self._path(new_key).parent.mkdir(parents=True, exist_ok=True)
            source.rename(self._path(new_key))
        with suppress(OSError):  # It still holds other files.
            source.parent.rmdir()

    def remove(self, key: str) -> None:
        path = self._path(key)
        with storage_errors(), suppress(FileNotFoundError):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def locate(self, key: str) -> str:
        return str(self._path(key))

    def _path(self, key: str) -> Path:
        return self.root / self.installation() / key

    @contextmanager
    def _drafts(self, folder: str, names: Iterable[str]) -> Iterator[dict[str, Path]]:
        """Yield temporary paths to write to. They are then synced and given their real names."""
        directory = self._path(folder)
        drafts = {name: directory / f"{name}.{new_id()}{DRAFT_SUFFIX}" for name in names}
        with storage_errors():
            changed = [directory]
            while not changed[-1].exists():
                changed.append(changed[-1].parent)
            directory.mkdir(parents=True, exist_ok=True)
            try:
                yield drafts
                for name, draft in drafts.items():
                    sync(draft)
                    draft.rename(directory / name)
            except OSError:
                for draft in drafts.values():
                    draft.unlink(missing_ok=True)
                raise
            for path in changed:
                sync(path)


def damaged(key: str, fault: str, owner: str = "") -> DamagedFile:
    whose = f" of {owner}" if owner else ""
    return DamagedFile(f"The stored file {key}{whose} {fault}.", advice=DAMAGE_ADVICE)


@contextmanager
def storage_errors(reading: str | None = None) -> Iterator[None]:
    """Translate an OSError into the service's errors. `reading` is the key being read, if any."""
    try:
        with full_disk_reported():
            yield
    except OSError as error:
        if reading and isinstance(error, FileNotFoundError):
            raise
        if reading and error.errno in (errno.EIO, errno.EISDIR, errno.ENOTDIR):
            raise damaged(reading, f"cannot be read ({error.strerror})") from error
        raise Unavailable(f"The file storage failed: {error.strerror}. Try again.") from error
