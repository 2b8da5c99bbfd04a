"""Backing up and restoring.

A backup is a data folder with an SQLite database and its files, even if the service runs on
PostgreSQL or S3.
"""

import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from sqlalchemy import URL, Connection, select

from chainrule.errors import ChainruleError, Conflict, DamagedFile, InvalidInput
from chainrule.maintenance.audit import find_damage, migrate, owned_folders
from chainrule.maintenance.rows import copied_tables, copy_rows, snapshot
from chainrule.settings import Settings
from chainrule.store import NOW, Store, new_id
from chainrule.store.database import SQLITE_FILE
from chainrule.store.disk import sync
from chainrule.store.files import (
    CHECKPOINT_KEY_PART,
    Checksum,
    checkpoint_folder,
    folder_of,
    is_checkpoint,
)
from chainrule.store.storage import DRAFT_SUFFIX, Storage
from chainrule.store.tables import REVISION, api_keys, backups, files, jobs

_LEASE_SECONDS = 30


def back_up(store: Store, destination: Path) -> list[DamagedFile]:
    """Write a backup, and return an error for each file that was already damaged."""
    if not store.has_tables():
        raise InvalidInput(
            "There is nothing to back up. Give the service's settings or --data-dir."
        )
    if destination.exists() and any(destination.iterdir()):
        raise Conflict(f"{destination} is not empty. Name a new folder.")
    destination.mkdir(mode=0o700, parents=True, exist_ok=True)
    unfinished = destination / f"{SQLITE_FILE}{DRAFT_SUFFIX}"
    with (
        _file_removal_paused(store),
        _open_sqlite_store(destination, unfinished, destination) as copy,
    ):
        snapshot(store, copy)
        faults = list(_copy_files(copy, store.files.storage, copy))
    shutil.rmtree(destination / "scratch", ignore_errors=True)
    for leftover in ("reserve", f"{unfinished.name}-journal"):
        (destination / leftover).unlink(missing_ok=True)
    sync(unfinished)
    unfinished.rename(destination / SQLITE_FILE)
    sync(destination)
    return faults


def restore(store: Store, source: Path) -> list[DamagedFile]:
    """Restore a backup into an empty store, and return an error for each damaged file in it."""
    with _open_backup(store, source) as backup:
        store.migrate()
        with store.read() as tx:
            _require_empty(tx)
        faults = list(_copy_files(backup, backup.files.storage, store))
        with backup.read() as rows, store.write(unhurried=True) as tx:
            _require_empty(tx)
            own_keys = tx.execute(api_keys.delete().returning(api_keys)).mappings().all()
            copy_rows(rows, tx)
            for key in own_keys:
                if not tx.scalar(select(api_keys.c.id).filter_by(digest=key["digest"])):
                    tx.execute(api_keys.insert(), {k: v for k, v in key.items() if k != "position"})
            interrupted = jobs.update().filter_by(status="running", cancel_requested=False)
            tx.execute(interrupted.values(status="queued"))
    return faults


def restore_damaged(store: Store, source: Path) -> tuple[list[str], list[DamagedFile]]:
    """Replace damaged files from a backup. Return the repaired keys, and errors for the rest."""
    repaired, faults = [], []
    with _open_backup(store, source) as backup:
        for key, fault in list(find_damage(store, reads_all=True)):
            with suppress(FileNotFoundError, DamagedFile):
                path = backup.files.storage.path(key)
                if store.files.recorded(key) == Checksum.of(path):
                    _copy(path, store, key)
                    repaired.append(key)
                    continue
            faults.append(fault)
    return repaired, faults


def _require_empty(tx: Connection) -> None:
    for each in copied_tables(tx):
        if each.name != api_keys.name and tx.execute(select(1).select_from(each).limit(1)).first():
            raise Conflict(
                f"The database already holds {each.name}, and a restore replaces nothing. Give a "
                "new --data-dir, or an empty database in CHAINRULE_DATABASE_URL. To put back only "
                "damaged files, add --damaged."
            )


def _copy_files(catalogue: Store, source: Storage, target: Store) -> Iterator[DamagedFile]:
    """Copy the files of the rows in `catalogue`, which is a private copy of a database."""
    _copy_checkpoints(catalogue, source, target)
    with catalogue.read() as tx:
        owned = owned_folders(tx)
        rows = tx.execute(select(files)) if catalogue.revision() == REVISION else ()
        recorded = {row.key: Checksum(row.size, row.checksum) for row in rows}
    for key in sorted({key for key, _ in source.list()} | recorded.keys()):
        if folder_of(key) not in owned or key.endswith(DRAFT_SUFFIX) or is_checkpoint(key):
            continue
        try:
            found = _copy(source.fresh_path(key), target, key)
            if recorded.get(key, found) != found:
                yield catalogue.files.damaged(key, "has other bytes than were stored")
        except FileNotFoundError:
            yield catalogue.files.damaged(key, "is missing")
        except DamagedFile as fault:
            yield fault


def _copy_checkpoints(catalogue: Store, source: Storage, target: Store) -> None:
    """Copy one checkpoint of each job. Any will do, since all lead to the same final weights."""
    copied = []
    with catalogue.read() as tx:
        job_ids = tx.scalars(select(jobs.c.id).where(jobs.c.checkpoint.is_not(None))).all()
    for job_id in job_ids:
        folder, name = checkpoint_folder(job_id), None
        # A running job may replace its checkpoint before it is copied, so list up to three times.
        listings = map(source.list, [folder] * 3)
        for key, _ in chain.from_iterable(listings):
            with suppress(FileNotFoundError, DamagedFile):
                if not key.endswith(DRAFT_SUFFIX):
                    _copy(source.fresh_path(key), target, key)
                    copied.append(key)
                    name = key.rpartition("/")[2]
                    break
        with catalogue.write() as tx:
            tx.execute(jobs.update().filter_by(id=job_id).values(checkpoint=name))
    if catalogue.revision() == REVISION:
        with catalogue.write() as tx:
            tx.execute(
                files.delete().where(
                    files.c.key.contains(CHECKPOINT_KEY_PART), files.c.key.not_in(copied)
                )
            )


def _copy(path: Path, target: Store, key: str) -> Checksum:
    with target.files.scratch() as folder:
        checksum = Checksum.of(shutil.copyfile(path, folder / "copy"))
        target.files.storage.move_in(key, folder / "copy")
    return checksum


@contextmanager
def _file_removal_paused(store: Store) -> Iterator[None]:
    """Keep deleted files in the storage until the block ends, so the backup can copy them.

    The pause is a lease in the `backups` table, which expires if this process dies.
    """
    if store.revision() < REVISION:
        yield  # No process of this release can be using an unmigrated database.
        return
    lease_id, done = new_id(), threading.Event()

    def renew_lease() -> None:
        with store.deleting() as tx:
            tx.execute(
                backups.delete().where((backups.c.id == lease_id) | (backups.c.expires_at < NOW))
            )
            tx.execute(backups.insert().values(id=lease_id, expires_at=NOW + _LEASE_SECONDS))

    def keep_renewing() -> None:
        while not done.wait(_LEASE_SECONDS / 10):
            with suppress(ChainruleError):
                renew_lease()

    renew_lease()
    (renewer := threading.Thread(target=keep_renewing, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
        with suppress(ChainruleError), store.deleting() as tx:
            tx.execute(backups.delete().filter_by(id=lease_id))


@contextmanager
def _open_backup(store: Store, source: Path) -> Iterator[Store]:
    """Open a backup. A copy of its database is migrated, so that the backup is only read."""
    if source == store.settings.data_dir:
        raise InvalidInput("The backup is also the data folder. Give another --data-dir.")
    if not (source / SQLITE_FILE).is_file():
        raise InvalidInput(
            f"{source} is no folder with a {SQLITE_FILE}, and so not a finished backup. Name a "
            "folder that `chainrule backup` made."
        )
    with store.files.scratch() as folder:
        for part in source.glob(f"{SQLITE_FILE}*"):
            shutil.copyfile(part, folder / part.name)
        with _open_sqlite_store(folder, folder / SQLITE_FILE, source) as backup:
            migrate(backup)
            yield backup


@contextmanager
def _open_sqlite_store(data_dir: Path, database: Path, files_in: Path) -> Iterator[Store]:
    settings = Settings.model_construct(
        data_dir=data_dir,
        database_url=URL.create("sqlite", database=str(database)).render_as_string(),
        storage_url=(files_in.resolve() / "files").as_uri(),
    )
    with Store(settings) as store:
        yield store
