"""Copying a stored table with new types for some of its columns."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from chainrule.errors import InvalidInput
from chainrule.tabular.cells import Cells
from chainrule.tabular.reading.options import ReadOptions
from chainrule.tabular.reading.source import Source
from chainrule.tabular.reading.typer import with_options
from chainrule.tabular.reading.writing import write_table
from chainrule.tabular.rereading import as_written
from chainrule.tabular.table import TEXT_TYPES, Column, Table, finish_table, open_table


def retype_table(table: Table, destination: Path, options: ReadOptions) -> Table:
    """The options apply to the columns that `types` names. The others are copied."""
    options.refuse("a stored dataset", *options.LAYOUT)
    if table.photo_column:
        raise InvalidInput("The columns of a zip of photos have fixed types.", field="from_dataset")
    if not (types := options.column_types(table.names)):
        raise InvalidInput("Name the columns to change, as in types=zip:category.", field="types")

    if all(table.column(name).type not in TEXT_TYPES for name in types):
        options.refuse("columns that are stored as numbers or dates already", "decimal", "dates")

    def blocks() -> Iterator[list[Cells]]:
        stored = [table.column(name) for name in types]
        wanted = [with_options(Column(c.name, c.type, unit=c.unit), types, options) for c in stored]
        for batch in table.arrow.select(list(types)).to_batches():
            parts = zip(stored, batch.columns, wanted, strict=True)
            yield [as_written(table, *each) for each in parts]

    source = Source(list(types), blocks, lambda row: f"row {row + 1}", {})
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        write_table(source, Path(scratch, "changed"), options, ())
        changed = open_table(Path(scratch, "changed"))
        columns, arrow = list(table.columns), table.arrow
        for column in changed.columns:
            index = table.names.index(column.name)
            columns[index] = column
            arrow = arrow.set_column(index, column.name, changed.arrow[column.name])
        warnings = [each for each in table.warnings if each["column"] not in types]
        with pa.ipc.new_file(str(destination), arrow.schema) as writer:
            writer.write_table(arrow)
            facts = {"columns": tuple(columns), "warnings": warnings + changed.warnings}
            finish_table(writer, replace(table, arrow=arrow, **facts))  # type: ignore[arg-type]
    return open_table(destination)
