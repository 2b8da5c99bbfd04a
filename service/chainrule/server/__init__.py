"""Running the application under granian."""

import errno
import fcntl
import os
import resource
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from granian.constants import HTTPModes, Interfaces, RuntimeModes
from granian.server.mp import MPServer, WorkerProcess
from threadpoolctl import threadpool_limits

from chainrule.errors import ChainruleError
from chainrule.logs import configure_logging
from chainrule.processes import START_METHOD, when_orphaned
from chainrule.server.stalls import time_out_stalled_bodies
from chainrule.settings import Settings
from chainrule.store.disk import SHARED_MEMORY, opened

# Requests in progress, besides streams and long polls.
_OTHER_REQUESTS = 4096
_MOST_FILES = 10_240
_METRICS_PREFIX = "chainrule-metrics-"
_PORT_WAIT_SECONDS = 2


def claim_address(host: str, port: int) -> tuple[str, int]:
    """Resolve the host and check the port, which granian would silently share with its holder."""
    deadline = time.monotonic() + _PORT_WAIT_SECONDS
    while True:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            with socket.create_server((host, port), family=family) as probe:
                return probe.getsockname()[:2]
        except OSError as error:
            # The last run's server may be on its way out.
            if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                reason = str(error.strerror).partition(" (while")[0]
                raise ChainruleError(
                    f"Cannot listen on {host}:{port}: {reason}. Choose another --host or --port."
                ) from None
            time.sleep(0.1)


@contextmanager
def shared_metrics(data_dir: Path) -> Iterator[None]:
    """Give prometheus_client its folder. It reads the variable when it is first imported."""
    # In memory where possible: on a full disk, writing to a mapped file kills the process.
    root = SHARED_MEMORY if os.access(SHARED_MEMORY, os.W_OK) else data_dir
    # A folder with files in it and no lock on it was left by a server that was killed.
    for old in {path.parent for path in root.glob(f"{_METRICS_PREFIX}*/*.db")}:
        with suppress(OSError), _locked(old):
            shutil.rmtree(old)
    with tempfile.TemporaryDirectory(None, _METRICS_PREFIX, root) as folder, _locked(Path(folder)):
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        yield


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def _load(make_app: Callable[[], Any], settings: Settings, master: int) -> Any:
    configure_logging(settings.log_level)
    # granian's own workers would outlive a killed master, and keep the port.
    when_orphaned(master, lambda: os._exit(1))
    time_out_stalled_bodies(settings.body_timeout_seconds)
    # Requests are the unit of parallelism here, and the other cores are for training.
    threadpool_limits(1)
    # A prediction often gives up the GIL, and by default may wait 5 ms to get it back.
    sys.setswitchinterval(0.001)
    return make_app()


def _allow_many_files() -> None:
    """An upload keeps three files open, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, and yet refuses more than this.
    most = _MOST_FILES if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))


def run_server(
    make_app: Callable[[], Any], host: str, port: int, processes: int, settings: Settings
) -> None:
    most_requests = settings.max_open_streams + _OTHER_REQUESTS
    _allow_many_files()
    # granian has no option for this.
    WorkerProcess._spawn_method = START_METHOD
    MPServer(
        "chainrule",
        address=host,
        port=port,
        interface=Interfaces.WSGI,
        http=HTTPModes.http1,
        websockets=False,
        workers=processes,
        runtime_mode=RuntimeModes.st,
        # A slow client keeps its thread, so no request may have to wait for another's.
        # Threads start on demand, and end when idle.
        blocking_threads=most_requests,
        backpressure=most_requests,
        respawn_failed_workers=True,
        # Without this, one open event stream would hold up a stop for ever.
        workers_kill_timeout=3,
        log_level="error",  # type: ignore[arg-type]
        log_dictconfig={"loggers": {"_granian": {"handlers": [], "propagate": True}}},
    ).serve(target_loader=partial(_load, make_app, settings, os.getpid()), wrap_loader=False)
