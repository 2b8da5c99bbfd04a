"""Datasets: a row that describes each one, and files that never change."""

from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from sqlalchemy import Connection, Row, or_, select

from chainrule.datasets.replies import Dataset
from chainrule.datasets.uploads import read_upload
from chainrule.errors import ChainruleError, Conflict, InvalidInput, NotFound, quoted, suggest
from chainrule.formats.arrays import ArrayData, open_arrays
from chainrule.formats.arrays.stored import file_names
from chainrule.names import timestamp
from chainrule.store import Store, discard, insert_row, new_id
from chainrule.store.pagination import page
from chainrule.store.tables import datasets
from chainrule.store.usage import require_unused
from chainrule.tabular.reading import ReadOptions
from chainrule.tabular.table import Table, open_table

TABLE_FILE = "table.arrow"


def create_dataset(
    store: Store,
    name: str | None,
    upload: Path | dict[str, Path] | Table,
    options: ReadOptions,
    earlier_options: dict[str, Any] | None = None,
) -> Row:
    """Store a dataset made from one file, from one file for each array, or from a stored table."""
    dataset_id = new_id()
    stored = f"datasets/{dataset_id}"
    with store.files.scratch() as folder:
        kind, rows, details = read_upload(upload, folder / TABLE_FILE, options)
        details["options"] = options.added_to(earlier_options or {})
        files = file_names(details["arrays"]).values() if kind == "arrays" else [TABLE_FILE]
        values = {"name": name or dataset_id, "kind": kind, "rows": rows, "details": details}
        with store.files.kept_if_owned(stored):
            for file in files:
                store.files.move_in(f"{stored}/{file}", folder / file)
            with store.write() as tx:
                return insert_row(tx, datasets, id=dataset_id, **values)


def retype_dataset(store: Store, name: str | None, reference: str, options: ReadOptions) -> Row:
    """Copy a table with new column types. The copy takes its source's name unless given one."""
    with store.read() as tx:
        source = find_dataset(tx, reference)
    if not isinstance(table := open_dataset(store, source), Table):
        message = "from_dataset changes the types of a table's columns, and this one holds arrays."
        raise InvalidInput(message, code="wrong_dataset_kind", field="from_dataset")
    name = name or (None if source.name == source.id else source.name)
    return create_dataset(store, name, table, options, source.details.get("options"))


def find_dataset(tx: Connection, reference: str) -> Row:
    """The dataset with this id, or else the newest one with this name."""
    return _matches(tx, reference, 1)[0]


def _matches(tx: Connection, reference: str, limit: int) -> list[Row]:
    is_id = datasets.c.id == reference
    query = select(datasets).where(or_(is_id, datasets.c.name == reference))
    query = query.order_by(is_id.desc(), datasets.c.position.desc()).limit(limit)
    # PostgreSQL refuses a NUL in a query, and no name holds one.
    found = list(tx.execute(query)) if "\0" not in reference else []
    if not found:
        names = tx.scalars(select(datasets.c.name).order_by(datasets.c.position.desc()).limit(1000))
        raise NotFound(
            f"There is no dataset {quoted(reference)}. {suggest(reference, names)}",
            code="unknown_dataset",
        )
    return found


def list_datasets(
    tx: Connection, limit: int, cursor: str | None, name: str | None = None
) -> tuple[list[Row], str | None]:
    query = select(datasets) if name is None else select(datasets).where(datasets.c.name == name)
    return page(tx, query, limit, cursor, datasets.c.details)


def describe_dataset(row: Row) -> Dataset:
    return {
        "id": row.id,
        "name": row.name,
        "kind": row.kind,
        "rows": row.rows,
        "created_at": timestamp(row.created_at),
        **cast(Dataset, row.details),
    }


def open_dataset(store: Store, row: Row) -> ArrayData | Table:
    """The data, memory-mapped."""

    def locate(file: str) -> Path:
        return store.files.path(f"datasets/{row.id}/{file}")

    if row.kind == "arrays":
        return open_arrays(row.details["arrays"], locate)
    return open_table(locate(TABLE_FILE))


class DatasetCache:
    """Files that jobs derive from a dataset. They are deleted with it, and can be made again."""

    def __init__(self, store: Store, row: Row) -> None:
        self._files, self._folder = store.files, f"datasets/{row.id}/derived"

    def read(self, name: str) -> bytes | None:
        with suppress(ChainruleError):
            return self._files.read(f"{self._folder}/{name}")
        return None

    def write(self, name: str, content: bytes) -> None:
        with suppress(ChainruleError):
            self._files.put(f"{self._folder}/{name}", content)


def delete_dataset(store: Store, reference: str) -> None:
    with store.deleting() as tx:
        row, *others = _matches(tx, reference, 10)
        if others and row.id != reference:
            raise Conflict(
                f"Several datasets are named {quoted(reference)}. Delete one by its id: "
                f"{', '.join(match.id for match in (row, *others))}.",
                code="ambiguous_name",
            )
        require_unused(tx, "dataset", row.id)
        tx.execute(datasets.delete().where(datasets.c.id == row.id))
        discard(tx, f"datasets/{row.id}")
