"""From a source's raw cells to a stored table, in one pass when the first guesses hold."""

import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from chainrule.errors import InvalidInput, quoted
from chainrule.tabular.cells import Cells, as_text, read_cells
from chainrule.tabular.reading.options import ReadOptions
from chainrule.tabular.reading.profiles import Profile
from chainrule.tabular.reading.source import Source, column_names, no_rows
from chainrule.tabular.reading.typer import Typer
from chainrule.tabular.table import ARROW_TYPES, Column, finish_table

_TOTAL = re.compile(r"((grand|sub) ?)?totals?:?|sum:?|summe|gesamt|totale?|totaal", re.IGNORECASE)
_ANYTHING = Column("", "text", markers=("",))


def write_table(
    source: Source, destination: Path, options: ReadOptions, known: Sequence[Column]
) -> None:
    typer = Typer(source, column_names(source), options, known)
    blocks = _filled_blocks(source)
    first = next(blocks, None)
    if first is None:
        raise no_rows()
    typer.study(first)
    blocks = chain([first], blocks)
    check_totals = options.footer is None and "header" in source.reading and not known
    while not _write_pass(source, blocks, typer, destination, check_totals):
        blocks = _filled_blocks(source)


def _filled_blocks(source: Source) -> Iterator[list[Cells]]:
    return (block for block in source.blocks() if block and len(block[0]))


def _write_pass(
    source: Source, blocks: Iterable[list[Cells]], typer: Typer, path: Path, check_totals: bool
) -> bool:
    """False if a column's type changed. The pass still goes on, to meet every other surprise."""
    columns = typer.columns
    profiles = [Profile(column) for column in columns]
    schema = pa.schema([(column.name, ARROW_TYPES[column.type]) for column in columns])
    last_row: dict[str, Any] = {}
    with pa.ipc.new_file(str(path), schema) as writer, ThreadPoolExecutor(2) as pool:
        for block in blocks:
            arrays = list(pool.map(typer.try_convert, range(len(block)), block))
            for index, result in enumerate(arrays):
                if isinstance(result, int):
                    arrays[index] = typer.revise(index, block[index], result)
            if typer.columns == columns:
                batch = _without_empty_rows(pa.record_batch(arrays, schema=schema), block)
                profiled = pool.map(Profile.add, profiles, batch.columns)
                writer.write_batch(batch)
                list(profiled)
                last_row = batch[-1:].to_pylist()[0] if len(batch) else last_row
            else:
                columns = []
        typer.settle()
        if typer.columns != columns:
            return False
        if not last_row:
            raise no_rows()
        if check_totals:
            _check_totals(last_row, profiles)
        finish_table(writer, schema, *_findings(source, profiles, typer.fixed))
    return True


def _without_empty_rows(batch: pa.RecordBatch, block: list[Cells]) -> pa.RecordBatch:
    """A row of NA is a row. One of empty cells is not."""
    if not all(column.null_count for column in batch.columns):
        return batch
    if not reduce(pc.and_, map(pc.is_null, batch.columns)).true_count:
        return batch
    return batch.filter(
        reduce(pc.or_, (pc.is_valid(read_cells(_ANYTHING, cells)) for cells in block))
    )


def _check_totals(last_row: dict[str, Any], profiles: list[Profile]) -> None:
    if not any(isinstance(value, float) for value in last_row.values()):
        return
    for profile, value in zip(profiles, last_row.values(), strict=True):
        if isinstance(value, str) and _TOTAL.fullmatch(value) and profile.counts[value] <= 1:
            raise InvalidInput(
                f"The last row has {quoted(value)} in the column {quoted(profile.column.name)}, "
                "so it looks like a row of totals. Leave it out with the option footer=1, or keep "
                "it with footer=0.",
                code="totals_row",
                field="footer",
            )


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
            warnings += profile.lookalikes() if columns[-1].type == "category" else []
    if not columns:
        raise no_rows()
    has_commas = any(column.type == "number" and column.decimal == "," for column in columns)
    reading = source.reading | {"decimal": "," if has_commas else "."}
    if orders := {column.day_first for column in columns if column.type == "date"} - {None}:
        reading["dates"] = "day_first" if True in orders else "month_first"
    return columns, reading, warnings[:100]
