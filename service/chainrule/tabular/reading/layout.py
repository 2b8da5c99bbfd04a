"""Finding the table in the first rows of a text file or a worksheet: title, header and data."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from chainrule.errors import InvalidInput, option_fix, quoted
from chainrule.tabular.cells import BLANKS, parse_number
from chainrule.tabular.dates import is_date, parse_time
from chainrule.tabular.reading.options import ReadOptions
from chainrule.tabular.reading.source import check_width, no_rows, warning
from chainrule.tabular.table import loose_key

HEAD_ROWS = 1_600
_OTHER_HEADER = option_fix("Take the column names from another line", header=None)
_LONGEST_PREAMBLE = 50
_MOST_EXTRA_HEADERS = 3
# How many rows and columns are examined to find the columns that hold numbers or dates.
_TYPED_ROWS = 40
_TYPED_COLUMNS = 60


@dataclass
class Row:
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


@dataclass
class Layout:
    names: list[str]
    header_line: int | None
    data_line: int
    # Where the body starts. Unlike `data_line`, it includes empty rows above the first filled one.
    body_line: int
    warnings: list[dict[str, Any]]

    def describe(self) -> dict[str, Any]:
        return {
            "header": self.header_line is not None,
            "header_line": self.header_line,
            "first_data_line": self.data_line,
        }


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    """The commonest row length. Rows are weighted by their filled cells, so titles count little."""
    weights = Counter[int]()
    for row in rows:
        weights[len(row)] += sum(map(bool, row))
    return max(weights, key=weights.__getitem__, default=0)


def ragged_row_error(row: Row, width: int) -> InvalidInput:
    found = f"{len(row.cells)} cells" if len(row.cells) != 1 else f"only {quoted(row.cells[0])}"
    return InvalidInput(
        f"Line {row.line} has {found}, but the table has {width} columns. "
        "Complete the row, or put quotes around cells that hold the delimiter.",
        fixes=[
            option_fix("Split the columns at another character", delimiter=None),
            _OTHER_HEADER,
            option_fix("Leave out rows at the end", footer=None),
        ],
        code="ragged_row",
        field="delimiter",
    )


def find_layout(head: list[Row], options: ReadOptions, known: Collection[str]) -> Layout:
    """`known` holds the `loose_key` of each column that a model expects."""
    rows = [row for row in head if row.filled]
    if not rows:
        raise no_rows()
    width = usual_width([row.cells for row in rows[:200]])
    check_width(width)
    top, has_header = _find_top(rows, width, options, known)
    data = rows[top + has_header + (options.skip or 0) :]
    above = rows[: len(rows) - len(data)]
    body = [row for row in head if not above or row.line > above[-1].line]
    # For a model, rows of empty cells are data too, since each gets a prediction.
    if not (data or (known and has_header and (data := [row for row in body if row.cells]))):
        raise no_rows()
    if has_header and options.skip is None:
        _check_one_header(data, width)
    names = _names(rows[top], data, width) if has_header else [""] * width
    header_line = rows[top].line if has_header else None
    layout = Layout(names, header_line, data[0].line, (body if has_header else data)[0].line, [])
    if top and type(options.header) is not int:
        message = (
            f"The table was found on line {rows[top].line}, and what is above it was left out, "
            f"starting with {quoted(next(filter(None, rows[0].cells)))}."
        )
        layout.warnings.append(warning("skipped_lines", message, fixes=[_OTHER_HEADER]))
    return layout


def _check_one_header(data: list[Row], width: int) -> None:
    """Refuse extra header rows below the names, such as a survey's questions or units."""
    for count in range(min(_MOST_EXTRA_HEADERS, len(data) - 1), 0, -1):
        below = [row for row in data[count : count + _TYPED_ROWS] if len(row.cells) == width]
        columns = range(min(width, _TYPED_COLUMNS, len(data[0].cells)))
        if not any(_holds_values(below, each) for each in columns if _is_word(data[0].cells[each])):
            continue
        typed = [column for column in columns if _holds_values(below, column)]
        above = [_words_and_values(row, typed) for row in data[:count]]
        words = {word for own, _ in above for word in own}
        if len(words) > 1 and all(own and not values for own, values in above):
            rows, last = f"{count} rows" if count > 1 else "row", data[count - 1].line
            raise InvalidInput(
                f"Below the names, line {data[0].line} has {quoted(above[0][0][0])} where later "
                f"rows have numbers or dates. The first {rows} may hold units, questions or names.",
                fixes=[
                    option_fix(f"Leave out the first {rows}", skip=str(count)),
                    option_fix(f"Take the column names from line {last}", header=str(last)),
                    option_fix("Keep every row", skip="0"),
                ],
                code="stray_text",
                field="skip",
            )


def _holds_values(rows: list[Row], column: int) -> bool:
    cells = _present([row.cells[column] for row in rows])
    return bool(cells) and all(map(_is_value, cells))


def _names(header: Row, data: list[Row], width: int) -> list[str]:
    if len(header.cells) != width:
        # A delimiter at the end of the header alone, or of the data rows alone, is harmless.
        shared = min(width, len(header.cells))
        mismatched = next((row for row in data if len(row.cells) != len(header.cells)), None)
        if mismatched and any(any(row.cells[shared:]) for row in (header, *data)):
            raise ragged_row_error(mismatched, len(header.cells))
        width = width if mismatched else len(header.cells)
    return (header.cells + [""] * width)[:width]


def _find_top(
    rows: list[Row], width: int, options: ReadOptions, known: Collection[str]
) -> tuple[int, bool]:
    """The table's first row, and whether it holds the column names."""
    if options.header is False:
        return 0, False
    if type(options.header) is int:
        for index, row in enumerate(rows):
            if row.line == options.header:
                return index, True
        cause = f"Line {options.header} is empty or absent."
        raise InvalidInput(cause, field="header", fixes=[_OTHER_HEADER])
    typed = _typed_columns(rows, width)
    top = _table_top(rows[:_LONGEST_PREAMBLE], typed)
    if options.header or any(loose_key(cell) in known for cell in rows[top].cells):
        return top, True
    expects_none = bool(known) and all(name.startswith("column_") for name in known)
    if not expects_none and _is_header(rows[top], rows[top + 1 :], typed):
        return top, True
    # Without a header, a title cannot be told from a row with missing values. So rows at the top
    # are dropped only if each is a single cell of text.
    are_remarks = all(row.filled == 1 and _is_word(row.cells[0]) for row in rows[:top])
    return top if are_remarks and width > 2 and not options.skip else 0, False


def _is_word(cell: str) -> bool:
    """Whether the cell is text: neither a missing value nor what `_is_value` accepts."""
    return bool(_present([cell])) and not _is_value(cell)


def _is_value(cell: str) -> bool:
    """Whether the cell is a number, date, time or boolean, and so an unlikely column name."""
    number = parse_number(cell, ".") or parse_number(cell, ",")
    if number:
        return not (number[1] or "")[-1:].isalpha()
    return is_date(cell) or bool(parse_time(cell)) or cell.lower() in ("true", "false")


def _present(cells: Sequence[str]) -> list[str]:
    return [cell for cell in cells if cell.lower() not in BLANKS]


def _typed_columns(rows: list[Row], width: int) -> list[int]:
    """The columns that mostly hold values, judged by the last rows to avoid any title."""
    body = [row.cells for row in rows[1:] if len(row.cells) == width][-_TYPED_ROWS:]
    columns = sorted({*range(min(width, _TYPED_COLUMNS)), max(0, width - 1)})
    present = {column: _present([cells[column] for cells in body]) for column in columns}
    return [
        column
        for column, cells in present.items()
        if cells and 2 * sum(map(_is_value, cells)) >= len(cells)
    ]


def _words_and_values(row: Row, typed: list[int]) -> tuple[list[str], list[str]]:
    cells = _present([row.cells[column] for column in typed if column < len(row.cells)])
    values = [cell for cell in cells if _is_value(cell)]
    return [cell for cell in cells if cell not in values], values


def _table_top(rows: list[Row], typed: list[int]) -> int:
    """The index of the table's first row. Titles and notes above it fill fewer cells."""
    filled = [row.filled for row in rows]
    most = max(filled)
    for index, row in enumerate(rows[: filled.index(most) + 1]):
        words, values = _words_and_values(row, typed)
        # The column of row labels often has no name.
        is_full = row.filled == most or (row.filled == most - 1 and not row.cells[0])
        if is_full and len(words) > len(values):
            return index
    return next(index for index, count in enumerate(filled) if 2 * count > most)


def _is_header(row: Row, below: list[Row], typed: list[int]) -> bool:
    words, values = _words_and_values(row, typed)
    if not below:
        return not any(map(_is_value, row.cells))
    if not words and not values:
        return not _labels_recur(row, below)
    if len(words) >= len(values) or _is_series(values, below[0], typed):
        return True
    if not words:
        return False
    if len(set(values)) == len(values) and not _labels_recur(row, below) and _are_years(values):
        return True
    raise InvalidInput(
        f"Line {row.line} could be the header or data: it holds both {quoted(words[0])} and "
        f"{quoted(values[0])} above numbers.",
        fixes=[
            option_fix("Read it as the column names", header="true"),
            option_fix("Read it as data", header="false"),
        ],
        code="ambiguous_header",
        field="header",
    )


def _are_years(values: list[str]) -> bool:
    return all(len(value) == 4 and "1800" <= value <= "2100" for value in values)


def _is_series(values: list[str], following: Row, typed: list[int]) -> bool:
    """Whether the values are names such as 0, 1, 2 or 2019, 2020, and the next row's are not."""

    def is_series(cells: list[str]) -> bool:
        if len(cells) < 2 or not all(cell.isascii() and cell.isdigit() for cell in cells):
            return False
        steps = [int(later) - int(earlier) for earlier, later in pairwise(cells)]
        if _are_years(cells):
            return min(steps) > 0
        # The last column may lie far beyond the others that were examined.
        return cells[0] in "01" and len(cells) > 2 + int(cells[0]) and set(steps[:50]) == {1}

    below = _words_and_values(following, typed)[1]
    return is_series(values) and not (is_series(below) or _are_years(below[:1] or [""]))


def _labels_recur(row: Row, below: list[Row]) -> bool:
    """Whether the row's labels recur below it, which suggests that it is data, not a header.

    Only the columns that repeat their labels are considered.
    """
    others = [other.cells for other in below if len(other.cells) == len(row.cells)]
    columns = list(zip(*(cells for cells in others if cells != row.cells), strict=True))
    repeating = [
        cell in column
        for cell, column in zip(row.cells, columns, strict=False)
        if cell and (cell in column or 2 * len(set(column)) <= len(column))
    ]
    return any(repeating) and 2 * sum(repeating) >= len(repeating)
