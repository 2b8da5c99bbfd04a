"""Taking one worksheet out of a workbook. This runs in a disposable process.

calamine allocates the whole rectangle that a sheet spans, and aborts when it cannot.
"""

import io
from datetime import date, time, timedelta
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from chainrule.errors import Fix, InvalidInput, option_fix, quoted, suggest
from chainrule.formats.worksheet_formats import formatted_cells
from chainrule.limits import SHEET_CELLS, check_limit

# A sheet with less than this share of the largest sheet's cells counts as notes, not as a table.
_MIN_TABLE_SHARE = 0.25


def read_sheet(path: str, kind: str, wanted: str | None) -> dict[str, Any]:
    """Read the sheet `wanted`, or by default the only one that holds a table.

    In the rows, a number whose format shows a unit is given as [number, unit].
    """
    content = io.BytesIO(Path(path).read_bytes()) if kind == "xls" else _repacked(path)
    workbook = CalamineWorkbook.from_filelike(content)
    load = partial(workbook.get_sheet_by_name, load_merged_cells=kind != "ods")
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if wanted is None:
        visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        loaded = {name: load(name) for name in visible or names}
        name = _only_table(loaded)
        sheet = loaded[name]
    else:
        name = _named(wanted, names)
        sheet = load(name)
    fix = "Delete any stray cell far from the table, or save the sheet as CSV."
    check_limit(
        sheet.height * sheet.width, SHEET_CELLS, "The number of cells that the sheet spans", fix
    )
    rows, (top, left) = [list(map(_plain, row)) for row in sheet.to_python()], sheet.start or (0, 0)
    formats = formatted_cells(ZipFile(content), name) if kind == "xlsx" else {}
    for (row, column), number_format in formats.items():
        if 0 <= row - top < sheet.height and 0 <= column - left < sheet.width:
            cell = rows[row - top][column - left]
            rows[row - top][column - left] = (
                number_format.cell(cell) if type(cell) in (int, float) else cell
            )
    for (first, column), (last, _) in () if kind == "ods" else sheet.merged_cell_ranges:
        # A merged cell stores its value once, so copy the value to every row that it spans.
        if first >= top and 0 <= column - left < sheet.width:
            for cells in rows[first - top + 1 : last - top + 1]:
                cells[column - left] = rows[first - top][column - left]
    return {"name": name, "names": names, "first_row": top + 1, "rows": rows}


def _repacked(path: str) -> io.BytesIO:
    """A fresh copy of the zip archive.

    calamine refuses an archive in which a member's local header and directory entry differ, even if
    only in their timestamps.
    """
    with ZipFile(path) as archive, ZipFile(content := io.BytesIO(), "w") as copy:
        for name in dict.fromkeys(archive.namelist()):
            copy.writestr(name, archive.read(name))
    content.seek(0)
    return content


def _named(wanted: str, names: list[str]) -> str:
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    if wanted not in names and wanted not in by_number:
        message = f"The workbook has no sheet {quoted(wanted)}. {suggest(wanted, names)}"
        raise InvalidInput(message, code="unknown_sheet", field="sheet")
    return wanted if wanted in names else by_number[wanted]


def _only_table(sheets: dict[str, Any]) -> str:
    sizes = {name: sheet.height * sheet.width for name, sheet in sheets.items()}
    grids = [name for name, sheet in sheets.items() if min(sheet.height, sheet.width) > 1]
    largest = max(grids or sizes, key=sizes.__getitem__)
    tables = [name for name in grids if sizes[name] >= _MIN_TABLE_SHARE * sizes[largest]]
    if len(tables) > 1:
        raise InvalidInput(
            "The workbook has a table on several sheets.",
            fixes=sheet_fixes(tables),
            code="ambiguous_sheet",
            field="sheet",
        )
    return largest


def sheet_fixes(names: list[str]) -> list[Fix]:
    return [option_fix(f"Read the sheet {quoted(name)}", sheet=name) for name in names[:20]]


def _plain(cell: Any) -> Any:
    if isinstance(cell, date | time | timedelta):
        return str(cell)
    return None if cell == "" else cell
