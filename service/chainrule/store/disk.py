"""The local disk: scratch folders, and space reserved so that deletes work on a full disk."""

import errno
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from chainrule.errors import DiskFull
from chainrule.limits import MB

DISK_FULL = "The disk is full, and nothing can be stored. Delete datasets, versions or jobs."
SHARED_MEMORY = Path("/dev/shm")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Long enough for whoever made a scratch folder to have locked it.
_SCRATCH_GRACE_SECONDS = 10
_RESERVE_BYTES = 8 * MB


@contextmanager
def scratch_folder(data_dir: Path, is_small: bool = False) -> Iterator[Path]:
    """A temporary folder. If the disk fills up during the block, DiskFull is raised.

    With `is_small`, meant for a few kilobytes, the folder is in memory while the disk is full.
    """
    if is_small and is_full(data_dir) and os.access(SHARED_MEMORY, os.W_OK):
        with tempfile.TemporaryDirectory(prefix="chainrule-", dir=SHARED_MEMORY) as name:
            yield Path(name)
        return
    with full_disk_reported():
        (data_dir / "scratch").mkdir(parents=True, exist_ok=True)
        remove_abandoned_scratch(data_dir)
        folder = Path(tempfile.mkdtemp(dir=data_dir / "scratch"))
        try:
            with opened(folder) as descriptor:
                fcntl.flock(descriptor, fcntl.LOCK_SH)
                yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned_scratch(data_dir: Path) -> None:
    """Remove the scratch folders that nobody has locked, which killed processes left behind."""
    for folder in data_dir.glob("scratch/*"):
        with suppress(OSError), opened(folder) as descriptor:
            if folder.stat().st_mtime < time.time() - _SCRATCH_GRACE_SECONDS:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)


def is_full(folder: Path) -> bool:
    return shutil.disk_usage(folder).free < MB


class Reserve:
    """A file that holds back disk space, since even a delete has to write to SQLite's journal."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._path = folder, folder / "reserve"

    def fill(self) -> None:
        """Grow the reserve file to its full size, or as far as the disk has room."""
        with suppress(OSError), opened(self.folder) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with self._path.open("ab", buffering=0) as file:
                # Zeros would take no space on a disk that compresses.
                while (missing := _RESERVE_BYTES - file.tell()) > 0:
                    file.write(os.urandom(min(MB, missing)))

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """If the disk is nearly full, free the reserved space until the block ends."""
        if shutil.disk_usage(self.folder).free >= _RESERVE_BYTES:
            yield
            return
        try:
            with opened(self.folder) as lock:
                fcntl.flock(lock, fcntl.LOCK_SH)
                with suppress(FileNotFoundError):
                    os.truncate(self._path, 0)
                yield
        finally:
            self.fill()


@contextmanager
def full_disk_reported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise DiskFull(DISK_FULL) from error
        raise


def sync(path: Path) -> None:
    with opened(path) as descriptor:
        os.fsync(descriptor)


@contextmanager
def opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
