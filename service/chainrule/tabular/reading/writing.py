"""From a source's raw cells to a stored table, in one pass when the first guesses hold."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import reduce
from itertools import chain, count
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chainrule.errors import InvalidInput, option_fix, quoted
from chainrule.limits import MB
from chainrule.tabular.cells import Cells, as_text, read_cells
from chainrule.tabular.reading.options import ReadOptions
from chainrule.tabular.reading.profiles import Profile
from chainrule.tabular.reading.source import Source, column_names, no_rows, warning
from chainrule.tabular.reading.totals import check_totals
from chainrule.tabular.reading.typer import Typer
from chainrule.tabular.table import ARROW_TYPES, Column, Table, finish_table, match_spelling

_SYNC_BYTES = 8 * MB
# Reads blank cells and dashes as missing. Sheets use a row of dashes to separate their parts.
_BLANK_COLUMN = Column("", "text", markers=("", "-", "--", "–", "—"))


def write_table(
    source: Source, destination: Path, options: ReadOptions, known: Sequence[Column]
) -> None:
    names = match_spelling(column_names(source), {column.name for column in known})
    if source.reading.get("header") is False and len(names) == len(known) - 1:
        names = _without_target(names, known)
    # While one block is converted, the next is split and the one before is profiled and written.
    with ThreadPoolExecutor(3) as pool:
        blocks = _read_ahead(source, pool)
        first = next(blocks, None)
        if first is None:
            raise no_rows()
        typer = Typer(source, names, options, known)
        typer.guess_types(first)
        blocks = chain([first], blocks)
        while not _write_pass(source, blocks, typer, destination, pool):
            blocks = _read_ahead(source, pool)


def _without_target(names: list[str], known: Sequence[Column]) -> list[str]:
    """The names for a file with no header and one column fewer than the model has.

    The absent column is taken to be the target, so the columns after it keep their original names.
    """
    every = [*names, f"column_{len(known)}"]
    types, target = {column.name: column.type for column in known}, known[-1].name
    if types.keys() != set(every):
        return names
    if every[-1] != target and types[every[-1]] == "text":
        raise InvalidInput(
            f"The file has one column fewer than the training table, which could be the target "
            f"{quoted(target)} or the unused {quoted(every[-1])}. Keep every column, even if "
            "empty, or add a header line with their names.",
            code="ambiguous_columns",
        )
    return [name for name in every if name != target]


def _read_ahead(source: Source, pool: Executor) -> Iterator[list[Cells]]:
    blocks = (block for block in source.blocks() if block and len(block[0]))
    next_block = pool.submit(next, blocks, None)
    while block := next_block.result():
        next_block = pool.submit(next, blocks, None)
        yield block


def _write_pass(
    source: Source, blocks: Iterable[list[Cells]], typer: Typer, path: Path, pool: Executor
) -> bool:
    """Write the whole table once. Returns False if a column's reading changed on the way.

    The caller then starts another pass. This one still reads to the end, so that it finds all other
    changes first.
    """
    columns, options = typer.columns, typer.options
    with _Writer(path, columns, pool, source.is_grid, not typer.is_for_model) as writer:
        for block in blocks:
            arrays, raw = zip(*map(typer.convert, count(), block), strict=True)
            if typer.columns == columns:
                writer.write(list(arrays), list(raw))
            else:
                columns = []
        typer.finalize()
        if typer.columns != columns:
            return False
        writer.wait()
        if not (writer.first_and_last or typer.is_for_model):
            raise no_rows()
        if source.is_grid and not typer.is_for_model:
            first, last = (list(row.to_pylist()[0].values()) for row in writer.first_and_last)
            if options.footer is None:
                check_totals(last, writer.profiles, is_first=False)
            if options.skip is None:
                check_totals(first, writer.profiles, is_first=True)
        finish_table(writer.file, _table_description(source, writer, typer))
    return True


class _Writer:
    """Profiles and writes one batch at a time, in the background."""

    def __init__(
        self, path: Path, columns: list[Column], pool: Executor, is_grid: bool, is_permanent: bool
    ) -> None:
        self.profiles = [Profile(column) for column in columns]
        self.schema = pa.schema([(column.name, ARROW_TYPES[column.type]) for column in columns])
        self.file = pa.ipc.new_file(str(path), self.schema)
        # The first row and the last.
        self.first_and_last: list[pa.RecordBatch] = []
        self._empty_rows: list[np.ndarray] = []
        self._rows_seen = 0
        self._pool, self._is_grid = pool, is_grid
        self._writing: Future[None] | None = None
        self._path, self._is_permanent, self._unsynced_bytes = path, is_permanent, 0
        self._syncing: Future[None] = Future()
        self._syncing.set_result(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.file:
            self.wait()
            self._syncing.result()

    def wait(self) -> None:
        if self._writing:
            self._writing.result()

    def write(self, arrays: list[pa.Array], block: list[Cells]) -> None:
        self.wait()
        self._writing = self._pool.submit(self._write, arrays, block)

    def _write(self, arrays: list[pa.Array], block: list[Cells]) -> None:
        rows = len(arrays[0])
        if self._is_grid and len(empty := _empty_rows(arrays, block)):
            self._empty_rows.append(self._rows_seen + empty)
            kept = np.delete(np.arange(rows), empty)
            arrays, block = ([_taken(cells, kept) for cells in each] for each in (arrays, block))
        self._rows_seen += rows
        for profile, cells, raw in zip(self.profiles, arrays, block, strict=True):
            profile.add(cells, raw)
        batch = pa.record_batch(arrays, schema=self.schema)
        self.file.write_batch(batch)
        self._sync_ahead(batch.get_total_buffer_size())
        if len(batch):
            self.first_and_last = [
                self.first_and_last[0] if self.first_and_last else batch[:1],
                batch[-1:],
            ]

    def _sync_ahead(self, written: int) -> None:
        """Run fsync in the background now and then, so that the final one has little to do."""
        self._unsynced_bytes += written
        if self._is_permanent and self._unsynced_bytes > _SYNC_BYTES and self._syncing.done():
            self._syncing.result()
            self._syncing, self._unsynced_bytes = self._pool.submit(_sync, self._path), 0

    def empty_rows(self) -> list[int]:
        """The positions of the empty rows, without a run of several at the end of the file.

        Spreadsheets leave such rows behind.
        """
        rows = np.concatenate([*self._empty_rows, np.empty(0, int)])
        is_trailing = rows + np.arange(len(rows), 0, -1) == self._rows_seen
        return (
            rows[~is_trailing] if self.first_and_last and is_trailing.sum() > 1 else rows
        ).tolist()


def _sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _taken(cells: Cells, rows: np.ndarray) -> Cells:
    return cells.take(rows) if isinstance(cells, pa.Array) else [cells[i] for i in rows.tolist()]


def _empty_rows(arrays: list[pa.Array], block: list[Cells]) -> np.ndarray:
    """The indices of the rows that have only blanks or dashes. A row of NA is not empty."""
    has_gaps = all(column.null_count for column in arrays)
    if not (has_gaps and reduce(pc.and_, map(pc.is_null, arrays)).true_count):
        return np.empty(0, int)
    return np.flatnonzero(reduce(pc.and_, (read_cells(_BLANK_COLUMN, c).is_null() for c in block)))


def _table_description(source: Source, writer: _Writer, typer: Typer) -> Table:
    """The table's description, with no rows."""
    profiles = writer.profiles
    # A delimiter at the end of every line leaves a column with neither name nor values.
    named = [
        bool(as_text(name)) or bool(p.present)
        for name, p in zip(source.names, profiles, strict=True)
    ]
    columns, warnings = [], list(source.warnings)
    for index, (profile, fixed) in enumerate(zip(profiles, typer.fixed, strict=True)):
        if named[index] or (not source.reading.get("header") and any(named[index:])):
            columns.append(profile.finished(fixed))
            warnings += profile.warnings(columns[-1], fixed)
        if index in typer.with_na_label and profile.counts["NA"]:
            name = profile.column.name
            cause = f"Among the codes in {quoted(name)}, NA was read as a label."
            fixes = [option_fix("Read it as a missing value", missing="NA")]
            warnings.append(warning("marker_as_label", cause, name, fixes))
    if not columns:
        raise no_rows()
    if empty_rows := writer.empty_rows():
        message = (
            f"{len(empty_rows):,} empty row(s) were left out. Predictions still have an answer for "
            "each, so that they line up with the file."
        )
        warnings.append(warning("empty_rows", message))
    has_commas = any(column.type == "number" and column.decimal == "," for column in columns)
    reading = source.reading | {"decimal": "," if has_commas else "."}
    if orders := [column.order for column in columns if column.type == "date" and column.order]:
        reading["dates"] = min(orders)
    return Table(tuple(columns), writer.schema.empty_table(), reading, warnings[:100], empty_rows)
