"""Comparing the storage with what the database says that it holds."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from sqlalchemy import Connection, select

from chainrule.errors import DamagedFile, NotFound
from chainrule.store import Store
from chainrule.store.files import OWNERS, SET_ASIDE, folder_of, is_checkpoint, is_owned, size_fault
from chainrule.store.storage import DRAFT_SUFFIX, Entry
from chainrule.store.tables import discarded_folders, files

logger = logging.getLogger(__name__)

# An unknown folder is left alone for this long. Files are written before their row, and a large
# upload to S3 takes a while.
_GRACE_SECONDS = 3600
# The first schema revision that records checksums.
_FIRST_WITH_CHECKSUMS = 4


def owned_folders(tx: Connection) -> set[str]:
    return {
        f"{name}/{row_id}"
        for name, table in OWNERS.items()
        for row_id in tx.scalars(select(table.c.id))
    }


def find_damage(store: Store, *, reads_all: bool) -> Iterator[tuple[str, DamagedFile]]:
    """Yield the key and the error of each damaged file. Without `reads_all`, only sizes count.

    Reading a file records its checksum if it has none.
    """
    with store.read(unhurried=True) as tx:
        owned = owned_folders(tx)
        sizes = {row.key: row.size for row in tx.execute(select(files.c.key, files.c.size))}
    stored = {key: each.size for key, each in store.files.storage.list() if not _is_draft(key)}
    keys = sorted(key for key in sizes.keys() | stored.keys() if folder_of(key) in owned)
    for key in keys:
        is_doubtful = key in sizes and size_fault(sizes[key], stored.get(key, -1))
        try:
            with suppress(NotFound):
                if reads_all or is_doubtful:
                    store.files.verify(key)
        except DamagedFile as error:
            # A running job may have replaced its checkpoint since the files were listed.
            if not is_checkpoint(key) or store.files.recorded(key):
                yield key, error
    for folder in sorted(owned - set(map(folder_of, keys))):
        if not folder.startswith("jobs/"):
            with store.read() as tx:
                if is_owned(tx, folder):
                    yield folder, store.files.damaged(f"{folder}/*", "is missing")


def _is_draft(key: str) -> bool:
    return key.endswith(DRAFT_SUFFIX)


def unknown_folders(store: Store) -> dict[str, dict[str, Entry]]:
    """The folders that no row owns and that nobody has deleted, with their files."""
    found: dict[str, dict[str, Entry]] = defaultdict(dict)
    for name in OWNERS:
        for key, entry in store.files.storage.list(name):
            found[folder_of(key)][key] = entry
    with store.read(unhurried=True) as tx:
        known = owned_folders(tx) | set(tx.scalars(select(discarded_folders)))
    return {folder: entries for folder, entries in found.items() if folder not in known}


def set_aside_unknown(store: Store) -> None:
    """Move unknown folders aside instead of deleting them.

    They may be all that is left of work that is newer than a restored database.
    """
    storage = store.files.storage
    for folder, entries in unknown_folders(store).items():
        if max(entry.written_at for entry in entries.values()) < time.time() - _GRACE_SECONDS:
            for key in entries:
                with suppress(FileNotFoundError):  # Another worker was quicker.
                    storage.rename(key, f"{SET_ASIDE}/{key}")
            place = storage.locate(f"{SET_ASIDE}/{folder}")
            logger.warning("The database does not know %s. It was set aside as %s", folder, place)


def describe_unknown(store: Store) -> Iterator[str]:
    storage = store.files.storage
    for folder in sorted(unknown_folders(store)):
        yield f"Unknown to the database, or still being written: {storage.locate(folder)}"
    aside = {folder_of(key.partition("/")[2]) for key, _ in storage.list(SET_ASIDE)}
    for folder in sorted(aside):
        yield f"Unknown to the database, and set aside: {storage.locate(f'{SET_ASIDE}/{folder}')}"


def migrate(store: Store) -> None:
    """Migrate the database, and record checksums for files from a release that kept none.

    A file that is missed here gets its checksum when it is first used.
    """
    had_none = store.has_tables() and store.revision() < _FIRST_WITH_CHECKSUMS
    store.migrate()
    if had_none:
        for _, error in find_damage(store, reads_all=True):
            logger.error(error.message)
