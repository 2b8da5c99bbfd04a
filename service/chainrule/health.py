"""What the health checks ask of this machine."""

import socket
import time
from contextlib import suppress
from pathlib import Path

from chainrule.errors import DiskFull, Unavailable
from chainrule.settings import Settings
from chainrule.store import Store
from chainrule.store.disk import DISK_FULL, is_full

_SILENT_SECONDS = 30


def require_ready(store: Store) -> None:
    store.require_migrated()
    if any(map(is_full, store.local_folders)):
        raise Unavailable(DISK_FULL, code=DiskFull.code)


def note_worker_alive(settings: Settings) -> None:
    with suppress(OSError):
        _heartbeat_file(settings).parent.mkdir(exist_ok=True)
        _heartbeat_file(settings).touch()


def require_live_worker(settings: Settings) -> None:
    with suppress(FileNotFoundError):
        if _heartbeat_file(settings).stat().st_mtime > time.time() - _SILENT_SECONDS:
            return
    raise Unavailable(
        f"No worker on this machine has looked at the queue for {_SILENT_SECONDS} seconds."
    )


def _heartbeat_file(settings: Settings) -> Path:
    """The file is named after the host, since containers may share a data folder."""
    return settings.data_dir / "workers" / socket.gethostname()
