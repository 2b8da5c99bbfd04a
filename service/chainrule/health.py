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
        _pulse(settings).parent.mkdir(exist_ok=True)
        _pulse(settings).touch()


def require_live_worker(settings: Settings) -> None:
    with suppress(FileNotFoundError):
        if _pulse(settings).stat().st_mtime > time.time() - _SILENT_SECONDS:
            return
    raise Unavailable(
        f"No worker on this machine has looked at the queue for {_SILENT_SECONDS} seconds."
    )


def _pulse(settings: Settings) -> Path:
    """Containers may share a data folder."""
    return settings.data_dir / "workers" / socket.gethostname()
