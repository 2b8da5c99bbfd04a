"""Converting a stored column to what other settings would have read from the original file."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from chainrule.errors import InvalidInput, quoted
from chainrule.tabular.cells import CURRENCIES, Cells, Quantity, as_text, read_cell, read_cells
from chainrule.tabular.table import ARROW_TYPES, TEXT_TYPES, Column, Table


def read_as(table: Table, wanted: Column) -> pa.Array | pa.ChunkedArray:
    """The stored column as `wanted` would have read it from the file. Raises InvalidCell.

    A model version thus gets the same values from a stored dataset as from the dataset's file.
    """
    stored, cells = table.column(wanted.name), table.arrow[wanted.name]
    if _are_compatible(stored, wanted) or (
        cells.null_count == len(cells) and not _lost_labels(stored, wanted)
    ):
        if cells.type != ARROW_TYPES[wanted.type]:
            return pa.nulls(len(cells), ARROW_TYPES[wanted.type])
        return cells
    return read_cells(wanted, as_written(table, stored, cells.combine_chunks(), wanted))


def _are_compatible(stored: Column, wanted: Column) -> bool:
    """Whether the stored cells can be used for `wanted` without conversion."""
    if ARROW_TYPES[stored.type] != ARROW_TYPES[wanted.type] or _lost_labels(stored, wanted):
        return False
    if wanted.type in TEXT_TYPES:
        return set(wanted.markers) <= set(stored.markers)
    if wanted.type == "date":
        has_other_century = stored.has_short_years and stored.first_year != wanted.first_year
        return {stored.zone, wanted.zone} != {"none", "offsets"} and not has_other_century
    is_price = not wanted.unit and stored.unit in CURRENCIES
    has_unit = stored.unit in (None, wanted.unit) or is_price
    return has_unit and set(wanted.missing_numbers) <= set(stored.missing_numbers)


def _lost_labels(stored: Column, wanted: Column) -> list[str]:
    """Labels of the wanted column that were stored as missing."""
    is_text = wanted.type in TEXT_TYPES
    return [text for text in stored.missing_as if is_text and read_cell(wanted, text) is not None]


def as_written(table: Table, stored: Column, cells: pa.Array, wanted: Column) -> Cells:
    """Rebuild the raw cells: restore their unit, their zone, or a label stored as missing."""
    lost = _lost_labels(stored, wanted)
    if lost and len(stored.missing_as) > 1:
        raise InvalidInput(
            f"In the column {quoted(stored.name)}, {quoted(lost[0])} is a label here, but the "
            "dataset stored it as missing, along with other cells. Upload the file again with the "
            f"option not_missing={lost[0]}.",
            code="lost_label",
            field="dataset",
        )
    write = _raw_cell_writer(table, stored, wanted)
    if not (write or lost):
        return cells
    distinct = pc.dictionary_encode(cells)
    written = list(map(write or as_text, distinct.dictionary.to_pylist()))
    written.append(lost[0] if lost else None)
    return [written[i] for i in distinct.indices.fill_null(-1).to_pylist()]


def _raw_cell_writer(table: Table, stored: Column, wanted: Column) -> Callable[[Any], Any] | None:
    """A function that turns a stored value back into a raw cell, or None if none is needed."""
    if stored.type == "boolean":
        return lambda flag: stored.labels[flag]
    if stored.type == "date" and wanted.type == "date":
        form = "%d %b %y %T.%f" if stored.has_short_years else "%FT%T.%f"
        if stored.zone == "none":
            return lambda moment: moment.strftime(form)
        # The original offsets were not stored. Any but zero marks the times as having had one.
        hours = int(stored.zone == "offsets")
        return lambda moment: f"{moment + timedelta(hours=hours):{form}}+{hours:02}:00"
    if not (unit := stored.unit) or (
        unit in CURRENCIES and wanted.type == "number" and not wanted.unit
    ):
        return None
    if table.reading.get("format") == "xlsx":
        return lambda number: Quantity(number, unit)
    return lambda number: as_text(Quantity(number, unit)).replace(".", wanted.decimal)
