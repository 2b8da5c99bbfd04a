"""The `chainrule` command. Each subcommand imports what it needs, so that small ones are quick."""

import gc
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click
from pydantic import ValidationError

from chainrule import keys as api_keys
from chainrule.errors import ChainruleError
from chainrule.logs import configure_logging
from chainrule.names import timestamp
from chainrule.processes import supervise
from chainrule.server import claim_address, run_server, shared_metrics
from chainrule.settings import Settings, is_loopback, usable_cores
from chainrule.store import Store
from chainrule.store.broker import check_broker_url

_COUNT = click.IntRange(min=1)
_START_SECONDS = 30

_data_dir = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where data is kept.  [default: $CHAINRULE_DATA_DIR, or ./chainrule-data]",
)
_host = click.option("--host", default="127.0.0.1", help="Any but loopback requires an API key.")
_port = click.option("--port", default=8000, type=click.IntRange(0, 65535), help="0 picks one.")
_api_processes = click.option("--api-processes", default=1, type=_COUNT, help="HTTP processes.")
_workers = click.option(
    "--workers", default=min(usable_cores(), 8), type=_COUNT, help="Jobs that can run at once."
)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (ChainruleError, PermissionError, NotADirectoryError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"show_default": True})
@click.version_option(package_name="chainrule")
def main() -> None:
    """Train Keras-style networks over REST, and serve their predictions."""


@main.command()
@_host
@_port
@_data_dir
@_workers
@_api_processes
def serve(host: str, port: int, data_dir: Path | None, workers: int, api_processes: int) -> None:
    """Everything on one machine: migrate, then run the API and a worker."""
    settings = _configure(data_dir)
    host, port = claim_address(host, port)
    with _store(settings) as store:
        store.migrate()
    with _api(settings, host, port, api_processes) as run_api:
        from chainrule_workers.main import run_worker

        supervise(
            {"API": run_api, "worker": partial(run_worker, settings, workers)},
            on_start=partial(_announce, settings, host, port),
        )


@main.command()
@_host
@_port
@_data_dir
@_api_processes
def api(host: str, port: int, data_dir: Path | None, api_processes: int) -> None:
    """Run the API alone."""
    settings = _configure(data_dir)
    host, port = claim_address(host, port)
    with _api(settings, host, port, api_processes) as run_api:
        run_api()


@main.command()
@_data_dir
@_workers
def worker(data_dir: Path | None, workers: int) -> None:
    """Run a worker alone."""
    settings = _configure(data_dir)
    from chainrule_workers.main import run_worker

    run_worker(settings, workers)


@main.command()
@_data_dir
def migrate(data_dir: Path | None) -> None:
    """Create the database's tables, or bring them up to date."""
    with _store(_configure(data_dir)) as store:
        store.migrate()
    click.echo("The database is up to date.")


@main.command()
@_data_dir
def check(data_dir: Path | None) -> None:
    """Exit with 0 if the database and the file storage answer. A worker's health check."""
    with _store(_configure(data_dir)) as store:
        store.files.names("jobs")
    click.echo("The database and the file storage answer.")


@main.group()
def keys() -> None:
    """Create, list and revoke API keys."""


@keys.command()
@click.option("--name", default="unnamed", help="Who or what the key is for.")
@click.option("--scope", default="write", type=click.Choice(api_keys.SCOPES))
@_data_dir
def create(name: str, scope: str, data_dir: Path | None) -> None:
    """Make a key and print it, this once."""
    with _store(_configure(data_dir)) as store:
        store.migrate()
        created = api_keys.create_key(store, name, scope)
    click.echo(f"Created {created['id']} with the scope {scope}. It is shown only now:", err=True)
    click.echo(created["key"])


@keys.command("list")
@_data_dir
def list_(data_dir: Path | None) -> None:
    """List each key's id, scope, state, time of creation and name."""
    with _store(_configure(data_dir)) as store:
        for key in api_keys.list_keys(store):
            state = "revoked" if key.revoked_at else "active"
            click.echo(
                f"{key.id}  {key.scope:7}  {state:7}  {timestamp(key.created_at)}  {key.name}"
            )


@keys.command()
@click.argument("key")
@_data_dir
def revoke(key: str, data_dir: Path | None) -> None:
    """Revoke a key, given by its id, its name or itself."""
    with _store(_configure(data_dir)) as store:
        click.echo(f"Revoked {api_keys.revoke_key(store, key)}.")


def _configure(data_dir: Path | None) -> Settings:
    try:
        settings = Settings(data_dir=data_dir) if data_dir else Settings()
    except ValidationError as error:
        # Pydantic's own text would quote the value, which may be a secret.
        problems = [
            f"CHAINRULE_{each['loc'][0]}".upper() + f": {each['msg']}." for each in error.errors()
        ]
        raise click.ClickException(" ".join(problems)) from None
    configure_logging(settings.log_level)
    # A bad URL stops the command here. In a child process, it would be restarted for ever.
    with _store(settings) as store:
        check_broker_url(settings)
        store.refuse_later_release()
    return settings


@contextmanager
def _store(settings: Settings) -> Iterator[Store]:
    """A store whose connections are closed afterwards, so that no forked child shares one."""
    store = Store(settings)
    try:
        yield store
    finally:
        store.engine.dispose()


@contextmanager
def _api(settings: Settings, host: str, port: int, processes: int) -> Iterator[Callable[[], None]]:
    """Do once what all the API's processes need, and give the function that runs them."""
    key_required = bool(settings.api_key) or not is_loopback(host)
    if key_required:
        with _store(settings) as store:
            if first_key := api_keys.ensure_first_key(store):
                click.echo(f"This address needs an API key. It is shown only now: {first_key}")
    with shared_metrics():
        gc.disable()  # Imports make many objects and little garbage.
        from chainrule.app import create_app

        _compile_kernels()
        # Collections then skip the libraries' objects, instead of pausing requests to scan them.
        gc.freeze()
        gc.enable()
        make_app = partial(create_app, settings, key_required)
        yield partial(run_server, make_app, host, port, processes, settings.max_open_streams)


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
    key = " -H 'Authorization: Bearer KEY'" if settings.api_key or not is_loopback(host) else ""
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
