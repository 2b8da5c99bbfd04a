"""The commands that work on the database and the stored files."""

from collections.abc import Sequence
from pathlib import Path

import click

from chainrule.cli.options import configure, data_dir_option
from chainrule.errors import DamagedFile
from chainrule.health import require_live_worker, require_ready
from chainrule.maintenance import audit, backups
from chainrule.store import Store
from chainrule.store.broker import broker_fault
from chainrule.store.storage import DAMAGE_ADVICE


def _local_folder(_context: click.Context, _parameter: click.Parameter, given: str) -> Path:
    if "://" in given:
        raise click.BadParameter("a backup is a folder on this machine, and not a URL.")
    return Path(given).resolve()


def _fail_for(faults: Sequence[DamagedFile], outcome: str) -> None:
    for fault in faults:
        click.echo(f"{fault.code}: {fault.cause}", err=True)
    if faults:
        raise click.ClickException(f"Damaged files: {len(faults):,}. {outcome}".strip())


@click.command()
@data_dir_option
def migrate(data_dir: Path | None) -> None:
    """Create the database's tables, or bring them up to date."""
    with Store(configure(data_dir)) as store:
        audit.migrate(store)
    click.echo("The database is up to date.")


@click.command()
@click.option("--files", is_flag=True, help="Also read every stored file, and compare checksums.")
@click.option("--worker", is_flag=True, help="Only that a worker here is well. A health check.")
@data_dir_option
def check(files: bool, worker: bool, data_dir: Path | None) -> None:
    """Exit with 0 if the database answers, the disk has room, and every file has its size."""
    if files and worker:
        raise click.UsageError("--files and --worker exclude each other. Give one.")
    with Store(configure(data_dir, must_exist=True)) as store:
        if worker:
            require_ready(store)
            next(store.files.storage.list("jobs"), None)
            require_live_worker(store.settings)
            click.echo("A worker on this machine is taking jobs.")
            return
        store.require_migrated()
        faults = [fault for _, fault in audit.find_damage(store, reads_all=files)]
        for line in audit.describe_unknown(store):
            click.echo(line)
        if cause := store.settings.broker_url and broker_fault(store.settings):
            click.echo(f"The broker cannot be reached, so jobs start a moment later: {cause}")
        _fail_for(faults, DAMAGE_ADVICE)
        require_ready(store)
    whole = "matches its checksum" if files else "has its size"
    click.echo(f"The database and the file storage answer, and every file {whole}.")


@click.command()
@click.argument("destination", metavar="DEST", callback=_local_folder)
@data_dir_option
def backup(destination: Path, data_dir: Path | None) -> None:
    """Copy the database and the stored files to a new folder. The service may keep running."""
    with Store(configure(data_dir, must_exist=True)) as store:
        _fail_for(backups.back_up(store, destination), f"All else is backed up in {destination}.")
    click.echo(f"Backed up in {destination}.")


@click.command()
@click.argument("source", callback=_local_folder)
@click.option("--damaged", is_flag=True, help="Only put back the files that are damaged.")
@data_dir_option
def restore(source: Path, damaged: bool, data_dir: Path | None) -> None:
    """Fill an empty database and its storage from a backup."""
    with Store(configure(data_dir, must_exist=damaged)) as store:
        if damaged:
            mended, faults = backups.restore_damaged(store, source)
            click.echo("".join(f"Put back {key}\n" for key in mended), nl=False)
            _fail_for(faults, "This backup has no whole copy of them.")
            click.echo("Every file matches its checksum.")
        else:
            _fail_for(
                backups.restore(store, source), "They are so in the backup. All else is restored."
            )
            click.echo(f"Restored from {source}.")
