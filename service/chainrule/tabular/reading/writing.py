"""From a source's raw cells to a stored table, in one pass when the first guesses hold."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from chainrule.errors import InvalidInput, quoted
from chainrule.tabular.cells import Cells, as_text, read_cells
from chainrule.tabular.reading.options import ReadOptions
from chainrule.tabular.reading.profiles import Profile
from chainrule.tabular.reading.source import Source, column_names, is_total, no_rows, totals_row
from chainrule.tabular.reading.typer import Typer
from chainrule.tabular.table import ARROW_TYPES, Column, finish_table, respelt

# Dashes alone rule off one part of a sheet from another.
_FILLING = Column("", "text", markers=("", "-", "--", "–", "—"))


def write_table(
    source: Source, destination: Path, options: ReadOptions, known: Sequence[Column]
) -> None:
    names = respelt(column_names(source), {column.name for column in known})
    if source.reading.get("header") is False and len(names) == len(known) - 1:
        names = _without_target(names, known)
    # While one block is converted, the next is split and the one before is profiled and written.
    with ThreadPoolExecutor(2) as pool:
        blocks = _read_ahead(source, pool)
        first = next(blocks, None)
        if first is None:
            raise no_rows()
        typer = Typer(source, names, options, known)
        typer.study(first)
        blocks = chain([first], blocks)
        while not _write_pass(source, blocks, typer, destination, pool):
            blocks = _read_ahead(source, pool)


def _without_target(names: list[str], known: Sequence[Column]) -> list[str]:
    """Where columns are known only by position, those after an absent target keep their names."""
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
    coming = pool.submit(next, blocks, None)
    while block := coming.result():
        coming = pool.submit(next, blocks, None)
        yield block


def _write_pass(
    source: Source, blocks: Iterable[list[Cells]], typer: Typer, path: Path, pool: Executor
) -> bool:
    """False if a column's type changed. The pass still goes on, to meet every other surprise."""
    columns = typer.columns
    with _Writer(path, columns, pool) as writer:
        for block in blocks:
            arrays = [typer.convert(index, cells) for index, cells in enumerate(block)]
            if typer.columns == columns:
                writer.write(arrays, block)
            else:
                columns = []
        typer.settle()
        if typer.columns != columns:
            return False
        writer.wait()
        if not writer.last_row:
            raise no_rows()
        if typer.may_have_totals:
            _check_totals(writer.last_row, writer.profiles)
        finish_table(writer.file, writer.schema, *_findings(source, writer.profiles, typer.fixed))
    return True


class _Writer:
    """Profiles and writes one batch at a time, in the background."""

    def __init__(self, path: Path, columns: list[Column], pool: Executor) -> None:
        self.profiles = [Profile(column) for column in columns]
        self.schema = pa.schema([(column.name, ARROW_TYPES[column.type]) for column in columns])
        self.file = pa.ipc.new_file(str(path), self.schema)
        self.last_row: pa.RecordBatch | None = None
        self._pool = pool
        self._writing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.file:
            self.wait()

    def wait(self) -> None:
        if self._writing:
            self._writing.result()

    def write(self, arrays: list[pa.Array], block: list[Cells]) -> None:
        self.wait()
        self._writing = self._pool.submit(self._write, arrays, block)

    def _write(self, arrays: list[pa.Array], block: list[Cells]) -> None:
        batch = _without_empty_rows(pa.record_batch(arrays, schema=self.schema), block)
        for profile, cells in zip(self.profiles, batch.columns, strict=True):
            profile.add(cells)
        self.file.write_batch(batch)
        self.last_row = batch[-1:] or self.last_row


def _without_empty_rows(batch: pa.RecordBatch, block: list[Cells]) -> pa.RecordBatch:
    """A row of NA is a row. One of empty cells is not."""
    if not all(column.null_count for column in batch.columns):
        return batch
    if not reduce(pc.and_, map(pc.is_null, batch.columns)).true_count:
        return batch
    filled = (pc.is_valid(read_cells(_FILLING, cells)) for cells in block)
    return batch.filter(reduce(pc.or_, filled))


def _check_totals(last_row: pa.RecordBatch, profiles: list[Profile]) -> None:
    values = last_row.to_pylist()[0].values()
    if any(isinstance(value, float) for value in values):
        for profile, value in zip(profiles, values, strict=True):
            if isinstance(value, str) and is_total(value) and profile.counts[value] <= 1:
                raise totals_row(value, profile.column.name, "the last row")


def _findings(
    source: Source, profiles: list[Profile], fixed: list[bool]
) -> tuple[list[Column], dict[str, Any], list[dict[str, Any]]]:
    # A delimiter at the end of every line leaves a column with neither name nor values.
    named = [
        bool(as_text(name)) or bool(p.present)
        for name, p in zip(source.names, profiles, strict=True)
    ]
    columns, warnings = [], list(source.warnings)
    for index, profile in enumerate(profiles):
        if named[index] or (not source.reading.get("header") and any(named[index:])):
            columns.append(profile.finished(fixed[index]))
            warnings += profile.warnings(columns[-1], fixed[index])
    if not columns:
        raise no_rows()
    has_commas = any(column.type == "number" and column.decimal == "," for column in columns)
    reading = source.reading | {"decimal": "," if has_commas else "."}
    if orders := {column.day_first for column in columns if column.type == "date"} - {None}:
        reading["dates"] = "day_first" if True in orders else "month_first"
    return columns, reading, warnings[:100]
