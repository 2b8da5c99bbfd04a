"""Taking one worksheet out of a workbook. This runs in a disposable process.

calamine allocates the whole rectangle that a sheet spans, and aborts when it cannot.
"""

from datetime import date, time, timedelta
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from chainrule.errors import InvalidInput, quoted, suggest

# A sheet with less than this share of the largest one's values is taken for notes.
_NOTES = 0.25


def read_sheet(path: str, wanted: str | None) -> dict[str, Any]:
    with Path(path).open("rb") as file:
        workbook = CalamineWorkbook.from_filelike(file)
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if wanted is None:
        visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        loaded = {name: workbook.get_sheet_by_name(name) for name in visible or names}
        name = _only_table(loaded)
        sheet = loaded[name]
    else:
        name = _named(wanted, names)
        sheet = workbook.get_sheet_by_name(name)
    rows = [list(map(_plain, row)) for row in sheet.to_python()]
    return {"name": name, "names": names, "first_row": (sheet.start or (0,))[0] + 1, "rows": rows}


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
    tables = [name for name in grids if sizes[name] >= _NOTES * sizes[largest]]
    if len(tables) > 1:
        raise InvalidInput(
            f"The workbook has a table on several sheets: {', '.join(map(quoted, tables[:20]))}. "
            "Choose one with the option `sheet`.",
            code="ambiguous_sheet",
            field="sheet",
        )
    return largest


def _plain(cell: Any) -> Any:
    if isinstance(cell, date | time | timedelta):
        return str(cell)
    return None if cell == "" else cell
