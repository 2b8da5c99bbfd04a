"""What the readers of all formats give: named columns of raw cells, a block of rows at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from chainrule.errors import Fix, InvalidInput, explained, quoted
from chainrule.limits import PREDICTION_CELLS, PREDICTION_FILE_ROWS, TABLE_COLUMNS, check_limit
from chainrule.tabular.cells import Cells, clean_text

_LONGEST_NAME = 1_000
_ARROW_TYPES = (({str}, pa.string()), ({int, float}, pa.float64()), ({bool}, pa.bool_()))


@dataclass
class Source:
    # A column that has no name has an empty one.
    names: list[str]
    # May be called more than once.
    blocks: Callable[[], Iterable[list[Cells]]]
    # Where a row, counted from 0, is in the file: "line 12".
    place: Callable[[int], str]
    # How the file was read: its format, delimiter, header line and so on.
    reading: dict[str, Any]
    warnings: list[dict[str, Any]] = field(default_factory=list)

    @property
    def is_grid(self) -> bool:
        """Whether it is delimited text or a worksheet, which may have empty rows and totals."""
        return "header" in self.reading


def warning(
    code: str, cause: str, column: str | None = None, fixes: Sequence[Fix] = ()
) -> dict[str, Any]:
    return {"code": code, "column": column, **explained(cause, fixes)}


def no_rows() -> InvalidInput:
    return InvalidInput(
        "The file has no rows of data. Send a table with at least one row below its header.",
        code="empty_table",
    )


def one_line() -> InvalidInput:
    return InvalidInput(
        "The table is all on one line. If it does have just one row, end that with a line break.",
        advice="curl -d strips a file's line ends, so send it with --data-binary @FILE.",
        code="no_line_ends",
    )


def check_request_size(rows: int, columns: int) -> None:
    """Refuse a file that is too large to predict for within one request."""
    fix = "Upload the file as a dataset, and predict for that."
    check_limit(rows, PREDICTION_FILE_ROWS, "The number of rows", fix)
    check_limit(rows * columns, PREDICTION_CELLS, "The number of cells", fix)


def check_width(columns: int) -> None:
    check_limit(columns, TABLE_COLUMNS, "The number of columns", "Upload the data as arrays.")


def column_names(source: Source) -> list[str]:
    """Distinct, tidy names. Renaming is noted among the source's warnings."""
    check_width(len(source.names))
    given = [" ".join(clean_text(name).replace("\0", "").splitlines()) for name in source.names]
    reserved, names = set(given), dict[str, None]()
    for position, name in enumerate(given, 1):
        check_limit(len(name), _LONGEST_NAME, f"The length of name {position}", "Shorten it.")
        chosen = name
        if not name or name in names:
            chosen = f"{name or 'column'}_{position}"
            while chosen in reserved or chosen in names:
                chosen += "_"
        if name and chosen != name:
            message = (
                f"Column {position} repeats the name {quoted(name)}, so it is {quoted(chosen)}."
            )
            source.warnings.append(warning("renamed_column", message, chosen))
        names[chosen] = None
    return list(names)


def as_cells(values: Sequence[Any]) -> Cells:
    """Python values as an Arrow array, where one type holds them all exactly."""
    kinds = set(map(type, values)) - {type(None)}
    arrow_type = next((kind for held, kind in _ARROW_TYPES if kinds <= held), None)
    try:
        return pa.array(values, arrow_type) if arrow_type else values
    except (pa.ArrowInvalid, OverflowError, UnicodeError):
        return values


def as_list(cells: Cells) -> list[Any]:
    return cells.to_pylist() if isinstance(cells, pa.Array) else list(cells)
