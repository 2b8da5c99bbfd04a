"""Files in an S3 bucket, with a bounded local cache for those that are memory-mapped."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import S3Store

from chainrule.errors import Unavailable
from chainrule.limits import MB
from chainrule.settings import Settings
from chainrule.store.files import Files, full_disk_reported, missing_file

logger = logging.getLogger(__name__)

# A path that was just handed out must last until its caller has opened it.
_EVICTION_GRACE_SECONDS = 2


class S3Files(Files):
    """The endpoint, region and credentials come from the usual AWS_* variables."""

    def __init__(self, settings: Settings, installation: Callable[[], str], url: str) -> None:
        super().__init__(settings, installation)
        self._cache = settings.data_dir / "cache"
        self._cache_bytes = settings.file_cache_mb * MB
        self._bucket = S3Store.from_url(
            url,
            # The timeout covers a whole download, so stalls are caught by the read timeout.
            client_options={
                "allow_http": True,
                "timeout": timedelta(hours=6),
                "read_timeout": timedelta(seconds=30),
            },
            retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
        )

    def put_all(self, folder: str, contents: Mapping[str, bytes]) -> None:
        with _bucket_errors():
            for name, content in contents.items():
                self._bucket.put(self._locate(f"{folder}/{name}"), content)

    def move_in(self, key: str, source: Path) -> None:
        with _bucket_errors():
            self._bucket.put(self._locate(key), source)
        self._keep(key, source)

    def read(self, key: str) -> bytes:
        with _bucket_errors(reading=key):
            return bytes(self._bucket.get(self._locate(key)).bytes())

    def path(self, key: str) -> Path:
        with suppress(FileNotFoundError):
            os.utime(self._cached(key))
            return self._cached(key)
        with self.scratch() as folder:
            download = folder / "download"
            with download.open("wb") as file:
                file.writelines(self._chunks(key))
                file.flush()
                os.fsync(file.fileno())
            return self._keep(key, download)

    def names(self, folder: str) -> list[str]:
        with _bucket_errors():
            listing = self._bucket.list_with_delimiter(self._locate(folder))
        paths = [*listing["common_prefixes"], *(found["path"] for found in listing["objects"])]
        return [path.rpartition("/")[2] for path in paths]

    def written_at(self, folder: str) -> float:
        with _bucket_errors():
            objects = self._bucket.list(self._locate(folder)).collect()
        return max((found["last_modified"].timestamp() for found in objects), default=0)

    def _remove(self, key: str) -> None:
        with _bucket_errors():
            inside = [found["path"] for found in self._bucket.list(self._locate(key)).collect()]
            self._bucket.delete(inside or self._locate(key))
        for path in self._cache.glob(f"{self._cached(key).name}*"):
            path.unlink(missing_ok=True)

    def _locate(self, key: str) -> str:
        return f"{self._installation()}/{key}"

    def _cached(self, key: str) -> Path:
        return self._cache / key.replace("/", "-")

    def _chunks(self, key: str) -> Iterator[bytes]:
        with _bucket_errors(reading=key):
            yield from self._bucket.get(self._locate(key)).stream()

    def _keep(self, key: str, source: Path) -> Path:
        with full_disk_reported():
            self._cache.mkdir(exist_ok=True)
            self._make_room(source.stat().st_size)
            os.utime(source)
            return source.replace(self._cached(key))

    def _make_room(self, needed: int) -> None:
        """Drop the least recently used files. Those who have one open can still read it."""
        entries = []
        for path in self._cache.iterdir():
            with suppress(FileNotFoundError):
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        excess = sum(size for _, size, _ in entries) + needed - self._cache_bytes
        for used_at, size, path in sorted(entries):
            if excess <= 0 or used_at > time.time() - _EVICTION_GRACE_SECONDS:
                return
            path.unlink(missing_ok=True)
            excess -= size


@contextmanager
def _bucket_errors(reading: str | None = None) -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        if reading and isinstance(error, FileNotFoundError):
            raise missing_file(reading) from error
        logger.warning("The S3 storage failed: %s", error)
        raise Unavailable(
            "The S3 storage is unavailable. Try again, or check its bucket and credentials."
        ) from error
