"""Write-once files. A key such as `versions/<id>/weights.h5` is whole or absent, never partial."""

import errno
import fcntl
import logging
import os
import shutil
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from chainrule.errors import ChainruleError, DiskFull, NotFound, Unavailable
from chainrule.settings import Settings
from chainrule.store.database import DISK_FULL, new_id

logger = logging.getLogger(__name__)

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Long enough for whoever made a scratch folder to have locked it.
_SCRATCH_GRACE_SECONDS = 10


class Files(ABC):
    """Files lie under the id of their database, which so never takes another's for orphans."""

    def __init__(self, settings: Settings, installation: Callable[[], str]) -> None:
        self._scratch = settings.data_dir / "scratch"
        self._installation = installation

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
    def names(self, folder: str) -> list[str]:
        """The files and folders directly inside a folder."""

    @abstractmethod
    def written_at(self, folder: str) -> float:
        """When anything in a folder was last written, in seconds since 1970."""

    @abstractmethod
    def _remove(self, key: str) -> None: ...

    def put(self, key: str, content: bytes) -> None:
        folder, _, name = key.rpartition("/")
        self.put_all(folder, {name: content})

    def delete(self, key: str) -> None:
        """Remove a file or a folder that no row refers to. The janitor makes up for a failure."""
        try:
            self._remove(key.rstrip("/"))
        except ChainruleError as error:
            logger.warning("Could not remove %s: %s", key, error)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A local folder for the length of the block. A full disk inside it raises DiskFull."""
        with full_disk_reported():
            self._scratch.mkdir(parents=True, exist_ok=True)
            self.remove_abandoned_scratch()
            folder = Path(tempfile.mkdtemp(dir=self._scratch))
            try:
                with _opened(folder) as descriptor:
                    fcntl.flock(descriptor, fcntl.LOCK_SH)
                    yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)

    def remove_abandoned_scratch(self) -> None:
        """A scratch folder that nobody has locked was left by a killed process."""
        for folder in self._scratch.glob("*"):
            with suppress(OSError), _opened(folder) as descriptor:
                if folder.stat().st_mtime < time.time() - _SCRATCH_GRACE_SECONDS:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)


class LocalFiles(Files):
    def __init__(self, settings: Settings, installation: Callable[[], str], root: Path) -> None:
        super().__init__(settings, installation)
        self._root = root

    def put_all(self, folder: str, contents: Mapping[str, bytes]) -> None:
        with self._drafts(folder, contents) as drafts:
            for name, content in contents.items():
                drafts[name].write_bytes(content)

    def move_in(self, key: str, source: Path) -> None:
        folder, _, name = key.rpartition("/")
        with self._drafts(folder, [name]) as drafts:
            shutil.move(source, drafts[name])

    def read(self, key: str) -> bytes:
        with _storage_errors():
            return self.path(key).read_bytes()

    def path(self, key: str) -> Path:
        if not (path := self._locate(key)).is_file():
            raise missing_file(key)
        return path

    def names(self, folder: str) -> list[str]:
        return [path.name for path in self._locate(folder).glob("*")]

    def written_at(self, folder: str) -> float:
        top = self._locate(folder)
        with _storage_errors():
            return max(path.stat().st_mtime for path in [top, *top.rglob("*")])

    def _remove(self, key: str) -> None:
        path = self._locate(key)
        with _storage_errors(), suppress(FileNotFoundError):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _locate(self, key: str) -> Path:
        return self._root / self._installation() / key

    @contextmanager
    def _drafts(self, folder: str, names: Iterable[str]) -> Iterator[dict[str, Path]]:
        """Paths to write to. Once all are written, they are synced and take their real names."""
        directory = self._locate(folder)
        drafts = {name: directory / f"{name}.{new_id()}.draft" for name in names}
        with _storage_errors():
            changed = [directory]
            while not changed[-1].exists():
                changed.append(changed[-1].parent)
            directory.mkdir(parents=True, exist_ok=True)
            try:
                yield drafts
                for name, draft in drafts.items():
                    _sync(draft)
                    draft.rename(directory / name)
            except OSError:
                for draft in drafts.values():
                    draft.unlink(missing_ok=True)
                raise
            for path in changed:
                _sync(path)


def missing_file(key: str) -> NotFound:
    return NotFound(f"The stored file {key} is gone: what it belonged to has been deleted.")


@contextmanager
def full_disk_reported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise DiskFull(DISK_FULL) from error
        raise


@contextmanager
def _storage_errors() -> Iterator[None]:
    try:
        with full_disk_reported():
            yield
    except OSError as error:
        raise Unavailable(f"The file storage failed: {error.strerror}. Try again.") from error


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _sync(path: Path) -> None:
    with _opened(path) as descriptor:
        os.fsync(descriptor)
