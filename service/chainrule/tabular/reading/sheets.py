"""Excel and OpenDocument workbooks."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from chainrule.formats.isolation import disposable_process
from chainrule.formats.workbook import sheet_fixes
from chainrule.tabular.cells import Quantity, as_text
from chainrule.tabular.reading.footnotes import TAIL_ROWS, find_notes, notes_left_out
from chainrule.tabular.reading.layout import HEAD_ROWS, Row, find_layout
from chainrule.tabular.reading.options import ReadOptions
from chainrule.tabular.reading.source import Source, as_cells, warning


def open_sheet(path: Path, kind: str, options: ReadOptions, known: Collection[str]) -> Source:
    from chainrule.formats.workbook import read_sheet

    options.refuse("a workbook", "delimiter", "quotes", "encoding")
    with disposable_process(seconds=300) as call:
        sheet = call(read_sheet, path, kind, options.sheet)
    rows, first = sheet["rows"], sheet["first_row"]
    head = [Row(line, _texts(row)) for line, row in enumerate(rows[:HEAD_ROWS], first)]
    layout = find_layout(head, options, known)
    data = rows[layout.body_line - first :]
    for _ in range(options.footer or 0):
        while data and not any(_texts(data.pop())):
            pass
    if options.footer is None:
        tail = list(map(_texts, data[-TAIL_ROWS:]))
        notes = tail[find_notes(tail, bool(known)) :]
        layout.warnings += notes_left_out(notes)
        del data[len(data) - len(notes) :]
    block = [as_cells(_with_units(column)) for column in zip(*data, strict=True)]
    others = [name for name in sheet["names"] if name != sheet["name"]]
    if others and options.sheet is None:
        cause = f"The sheet {sheet['name']!r} was read, and the workbook has {len(others)} more."
        layout.warnings.append(warning("other_sheets", cause, fixes=sheet_fixes(others)))
    return Source(
        layout.names,
        lambda: [block] if block else [],
        lambda row: f"row {layout.body_line + row}",
        {"format": kind, "sheet": sheet["name"], **layout.describe()},
        layout.warnings,
    )


def _texts(row: list[Any]) -> list[str]:
    return [as_text(Quantity(*cell) if type(cell) is list else cell) for cell in row]


def _with_units(column: Sequence[Any]) -> Sequence[Any]:
    """Turn [number, unit] cells into Quantity values, with the whole column on one scale.

    A sheet stores 50% as 0.5. If the percentages are at least as many as the plain numbers, those
    become percentages too. Otherwise the percentages become fractions.
    """
    if list not in map(type, column):
        return column
    percentages = sum(type(cell) is list and cell[1] == "%" for cell in column)
    is_percent_column = (
        percentages >= sum(type(cell) in (int, float) for cell in column) and percentages > 0
    )

    def with_unit(cell: Any) -> Any:
        if type(cell) is not list:
            return (
                Quantity(100 * cell, "%")
                if is_percent_column and type(cell) in (int, float)
                else cell
            )
        return cell[0] / 100 if cell[1] == "%" and not is_percent_column else Quantity(*cell)

    return list(map(with_unit, column))
