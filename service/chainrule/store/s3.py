"""Files in an S3 bucket, with a bounded local cache for those that are memory-mapped."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import chain
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import S3Store

from chainrule.errors import Unavailable
from chainrule.limits import MB
from chainrule.settings import Settings
from chainrule.store.disk import full_disk_reported, scratch_folder
from chainrule.store.storage import Entry, Storage

logger = logging.getLogger(__name__)

# A path that was just handed out must last until its caller has opened it.
_EVICTION_GRACE_SECONDS = 2
_ANSWER_SECONDS = 30
# The client's read timeout also runs while it uploads, up to 60 MB at once. So an upload's timeout
# is extended by the time that those bytes take at this rate.
_SLOWEST_BYTES_A_SECOND = 100_000
_BYTES_IN_FLIGHT = 60 * MB


class S3Storage(Storage):
    """The endpoint, region and credentials come from the usual AWS_* variables."""

    def __init__(self, installation: Callable[[], str], url: str, settings: Settings) -> None:
        super().__init__(installation)
        self._url, self._data_dir = url.rstrip("/"), settings.data_dir
        self._cache = settings.data_dir / "cache"
        # The cache's size is unknown at first. Starting this high makes the first file scan it.
        self._cache_bytes = self._added_bytes = settings.file_cache_mb * MB
        self._bucket = self._client(_ANSWER_SECONDS)

    def _client(self, answer_seconds: float) -> S3Store:
        return S3Store.from_url(
            self._url,
            # The timeout covers a whole download, so stalls are caught by the read timeout.
            client_options={
                "allow_http": True,
                "timeout": timedelta(hours=6),
                "read_timeout": timedelta(seconds=answer_seconds),
            },
            retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
        )

    def _put(self, key: str, content: bytes | Path, size: int) -> None:
        sending = min(size, _BYTES_IN_FLIGHT) / _SLOWEST_BYTES_A_SECOND
        bucket = self._bucket if size < MB else self._client(_ANSWER_SECONDS + sending)
        with self._errors():
            bucket.put(self._object_name(key), content)

    def put_all(self, folder: str, contents: Mapping[str, bytes]) -> None:
        for name, content in contents.items():
            self._put(f"{folder}/{name}", content, len(content))

    def move_in(self, key: str, source: Path) -> None:
        self._put(key, source, source.stat().st_size)
        self._add_to_cache(key, source)

    def read(self, key: str) -> bytes:
        with self._errors(is_reading=True):
            return bytes(self._bucket.get(self._object_name(key)).bytes())

    def path(self, key: str) -> Path:
        with suppress(FileNotFoundError):
            # Set the access time, which orders eviction. Keep the mtime, which `stamp` uses.
            os.utime(path := self._cached(key), ns=(time.time_ns(), path.stat().st_mtime_ns))
            return path
        return self.fresh_path(key)

    def fresh_path(self, key: str) -> Path:
        with scratch_folder(self._data_dir) as folder:
            with (folder / "download").open("wb") as file:
                file.writelines(self._chunks(key))
            return self._add_to_cache(key, folder / "download")

    def stamp(self, path: Path) -> tuple[int, ...]:
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def list(self, folder: str = "") -> Iterator[tuple[str, Entry]]:
        root = self._object_name("")
        with self._errors():
            for found in chain.from_iterable(self._bucket.list(self._object_name(folder))):
                entry = Entry(found["size"], found["last_modified"].timestamp())
                yield found["path"].removeprefix(root), entry

    def rename(self, key: str, new_key: str) -> None:
        # S3's own copy refuses more than 5 GB.
        self.move_in(new_key, self.fresh_path(key))
        self.remove(key)

    def remove(self, key: str) -> None:
        inside = [self._object_name(each) for each, _ in self.list(key)]
        with self._errors():
            self._bucket.delete(inside or self._object_name(key))
        for path in (self._cached(key), *self._cache.glob(f"{self._cached(key).name}-*")):
            path.unlink(missing_ok=True)

    def locate(self, key: str) -> str:
        return f"{self._url}/{self._object_name(key)}"

    def _object_name(self, key: str) -> str:
        return f"{self.installation()}/{key}"

    def _cached(self, key: str) -> Path:
        return self._cache / key.replace("/", "-")

    def _chunks(self, key: str) -> Iterator[bytes]:
        with self._errors(is_reading=True):
            yield from self._bucket.get(self._object_name(key)).stream()

    def _add_to_cache(self, key: str, source: Path) -> Path:
        with full_disk_reported():
            self._cache.mkdir(exist_ok=True)
            self._evict(source.stat().st_size)
            os.utime(source)
            return source.replace(self._cached(key))

    def _evict(self, needed: int) -> None:
        """Drop the least recently used files. A process that has one open can still read it."""
        # Looking at the whole cache for each small file would make a check of all files quadratic.
        self._added_bytes += needed
        if self._added_bytes < self._cache_bytes / 100:
            return
        self._added_bytes, entries = 0, []
        for path in self._cache.iterdir():
            with suppress(FileNotFoundError):
                status = path.stat()
                entries.append((status.st_atime, status.st_size, path))
        excess = sum(size for _, size, _ in entries) + needed - self._cache_bytes
        for used_at, size, path in sorted(entries):
            if excess <= 0 or used_at > time.time() - _EVICTION_GRACE_SECONDS:
                return
            path.unlink(missing_ok=True)
            excess -= size

    @contextmanager
    def _errors(self, is_reading: bool = False) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            bucket = self._url.split("/")[2]
            if "NoSuchBucket" in str(error):
                message = f"The S3 bucket {bucket!r} does not exist. Check CHAINRULE_STORAGE_URL."
                raise Unavailable(message) from error
            if is_reading and isinstance(error, FileNotFoundError):
                raise
            logger.warning("The S3 storage failed: %s", error)
            raise Unavailable(
                f"The S3 bucket {bucket!r} is unavailable. Try again, or check the credentials."
            ) from error
