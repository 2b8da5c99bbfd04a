"""Excel and OpenDocument workbooks."""

from collections.abc import Collection
from pathlib import Path

from chainrule.formats.isolation import disposable_process
from chainrule.tabular.cells import as_text
from chainrule.tabular.reading.layout import HEAD_ROWS, Row, find_layout
from chainrule.tabular.reading.options import ReadOptions
from chainrule.tabular.reading.source import Source, as_cells, warning


def open_sheet(path: Path, kind: str, options: ReadOptions, known: Collection[str]) -> Source:
    from chainrule.formats.workbook import read_sheet

    options.refuse("a workbook", "delimiter", "quotes", "encoding")
    with disposable_process(seconds=300) as call:
        sheet = call(read_sheet, path, options.sheet)
    rows, first = sheet["rows"], sheet["first_row"]
    head = [Row(line, list(map(as_text, row))) for line, row in enumerate(rows[:HEAD_ROWS], first)]
    layout = find_layout(head, options, known)
    data = rows[layout.data_line - first :]
    for _ in range(options.footer or 0):
        while data and not any(map(as_text, data.pop())):
            pass
    block = [as_cells(column) for column in zip(*data, strict=True)]
    others = [name for name in sheet["names"] if name != sheet["name"]]
    if others and options.sheet is None:
        message = (
            f"The sheet {sheet['name']!r} was read. The option `sheet` chooses another: "
            f"{', '.join(map(repr, others[:20]))}."
        )
        layout.warnings.append(warning("other_sheets", message))
    return Source(
        layout.names,
        lambda: [block] if block else [],
        lambda row: f"row {layout.data_line + row}",
        {"format": kind, "sheet": sheet["name"], **layout.describe()},
        layout.warnings,
    )
