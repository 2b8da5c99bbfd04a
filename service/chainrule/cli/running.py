"""The commands that run the service. Slow imports are deferred, so other commands start fast."""

import gc
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing import Pipe
from pathlib import Path

import click

from chainrule import keys as api_keys
from chainrule.cli.options import configure, data_dir_option
from chainrule.errors import ChainruleError
from chainrule.limits import GB, MB
from chainrule.machine import job_memory, usable_cores, usable_memory
from chainrule.maintenance.audit import migrate
from chainrule.processes import supervise
from chainrule.server import claim_address, run_server, shared_metrics
from chainrule.settings import Settings, is_loopback
from chainrule.store import Store

_COUNT = click.IntRange(min=1)
_START_SECONDS = 30

_host = click.option("--host", default="127.0.0.1", help="Any but loopback requires an API key.")
_port = click.option("--port", default=8000, type=click.IntRange(0, 65535), help="0 picks one.")
_api_processes = click.option("--api-processes", default=1, type=_COUNT, help="HTTP processes.")
_workers = click.option(
    "--workers",
    default=max(1, min(usable_cores(), usable_memory() // GB, 8)),
    type=_COUNT,
    help="Jobs that can run at once.",
)


@click.command()
@_host
@_port
@data_dir_option
@_workers
@_api_processes
def serve(host: str, port: int, data_dir: Path | None, workers: int, api_processes: int) -> None:
    """Everything on one machine: migrate, then run the API and a worker."""
    settings = configure(data_dir)
    host, port = claim_address(host, port)
    with Store(settings) as store:
        migrate(store)
    # Jobs run on the API's machine here, so the API can refuse those that would not fit in memory.
    job_memory_mb = min(settings.max_job_memory_mb, job_memory() // MB)
    settings = settings.model_copy(update={"max_job_memory_mb": job_memory_mb})
    with _api(settings, host, port, api_processes) as parts:
        from chainrule_workers.main import run_worker

        supervise(
            parts | {"worker": partial(run_worker, settings, workers)},
            on_start=partial(_announce, settings, host, port),
        )


@click.command()
@_host
@_port
@data_dir_option
@_api_processes
def api(host: str, port: int, data_dir: Path | None, api_processes: int) -> None:
    """Run the API alone."""
    settings = configure(data_dir)
    host, port = claim_address(host, port)
    with _api(settings, host, port, api_processes) as parts:
        supervise(parts)


@click.command()
@data_dir_option
@_workers
def worker(data_dir: Path | None, workers: int) -> None:
    """Run a worker alone."""
    settings = configure(data_dir)
    from chainrule_workers.main import run_worker

    run_worker(settings, workers)


@contextmanager
def _api(
    settings: Settings, host: str, port: int, processes: int
) -> Iterator[dict[str, Callable[[], None]]]:
    """Do the setup that all API processes share, and yield the processes to supervise, by name."""
    key_required = _needs_key(settings, host)
    if key_required:
        with Store(settings) as store:
            if first_key := api_keys.ensure_first_key(store):
                click.echo(f"This service needs an API key. It is shown only now: {first_key}")
    with shared_metrics(settings.data_dir):
        gc.disable()  # Imports make many objects and little garbage.
        from chainrule.app import create_app
        from chainrule.web.helpers import make_helpers_forever

        _compile_kernels()
        # The garbage collector then skips the imported objects, and pauses requests less.
        gc.freeze()
        gc.enable()
        to_helper_maker, from_api = Pipe()
        make_app = partial(create_app, settings, key_required, to_helper_maker)
        yield {
            "helper maker": partial(make_helpers_forever, from_api, settings),
            "API": partial(run_server, make_app, host, port, processes, settings),
        }


def _needs_key(settings: Settings, host: str) -> bool:
    """Whether a key is configured, or the service may be reachable from other machines.

    An allowed host name other than loopback implies a proxy, even on a loopback address.
    """
    return bool(settings.api_key) or not all(map(is_loopback, [host, *settings.allowed_names]))


def _compile_kernels() -> None:
    from chainrule.warm_up import warm_up

    text = "Compiling the engine for this machine. This happens once."
    notice = threading.Timer(3, click.echo, [text])
    notice.start()
    try:
        warm_up()
    finally:
        notice.cancel()
        notice.join()


def _announce(settings: Settings, host: str, port: int) -> None:
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    deadline = time.monotonic() + _START_SECONDS
    while not _accepts(reachable, port):
        if time.monotonic() > deadline:
            raise ChainruleError("The API did not start. The log above has the cause.")
        time.sleep(0.02)
    url = f"http://[{reachable}]:{port}" if ":" in reachable else f"http://{reachable}:{port}"
    key = " -H 'Authorization: Bearer KEY'" if _needs_key(settings, host) else ""
    click.echo(
        f"chainrule is ready at {url}\n"
        f"  Dashboard: {url}/   API docs: {url}/docs   Data: {settings.data_dir}\n"
        "  Upload a first dataset:\n"
        f"    curl{key} '{url}/api/v1/datasets?name=xor' "
        """-d '{"x": [[0,0],[0,1],[1,0],[1,1]], "y": [0,1,1,0]}'"""
    )


def _accepts(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=1).close()
    except OSError:
        return False
    return True
