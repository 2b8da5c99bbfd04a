"""CSV, TSV and other delimited text.

Python's csv module reads the first rows to find the layout, and `splitting` reads the data.
"""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import dropwhile, islice, takewhile
from pathlib import Path
from typing import Any

from chainrule.errors import InvalidInput, option_fix
from chainrule.limits import MB
from chainrule.tabular.cells import Cells, clean_text, parse_number
from chainrule.tabular.reading.footnotes import TAIL_ROWS, find_notes, notes_left_out
from chainrule.tabular.reading.layout import (
    HEAD_ROWS,
    Row,
    find_layout,
    ragged_row_error,
    usual_width,
)
from chainrule.tabular.reading.options import ReadOptions
from chainrule.tabular.reading.source import Source, one_line
from chainrule.tabular.reading.splitting import Block
from chainrule.tabular.reading.text import Text

# A comma comes last because it also appears inside numbers and sentences.
_DELIMITERS = "\t;|,"
_HEAD_BYTES = 64_000
_LONGEST_ROW = 2 * MB

csv.field_size_limit(2**31 - 1)


def open_delimited(
    text: Text, scratch: Path, options: ReadOptions, known: Collection[str]
) -> Source:
    # Read well past any lines that the options skip.
    min_lines = 60 + (options.header or 0) + (options.skip or 0)
    path, lines = text.path, _first_lines(text.path, min_lines)
    delimiter = options.delimiter or _find_delimiter(_below_comments(lines)[:100])
    is_padded = delimiter == " " or re.search(f'{re.escape(delimiter)} +"', "".join(lines))
    quote = None if options.quotes is False else _find_quote(lines[:200], delimiter)
    # R writes row names with no header cell above them. Such a file is separated by spaces or tabs,
    # or else its lines start with a quoted name.
    may_have_row_names = delimiter in " \t" or all(line.startswith('"') for line in lines[:2])
    if is_padded or quote != '"':
        path = _rewritten(path, scratch / "rewritten", delimiter, quote)
        lines = _first_lines(path, min_lines)
    rows = islice(_numbered_rows(lines, delimiter), HEAD_ROWS)
    head = [Row(line, list(map(clean_text, cells))) for line, cells in rows]
    if len(head) > 1 and sum(len(line.encode()) for line in lines) < path.stat().st_size:
        # The last row may continue on a line that was not read.
        head.pop()
    layout = find_layout(_with_repaired_header(head, delimiter, may_have_row_names), options, known)
    start = sum(len(line.encode()) for line in lines[: layout.body_line - 1])
    end, notes = _body_end(path, start, options.footer, delimiter, bool(known))
    # With one column, a blank line is a missing value, unless every line end was doubled.
    keeps_blanks = len(layout.names) == 1 and "\r\r" not in "".join(lines[:2])
    body = _Body(path, delimiter, len(layout.names), layout.body_line, start, end, keeps_blanks)
    reading = {"format": "tsv" if delimiter == "\t" else "csv", "delimiter": delimiter}
    warnings = layout.warnings + notes_left_out(notes)
    return Source(layout.names, body.blocks, body.place, reading | layout.describe(), warnings)


def _below_comments(lines: list[str]) -> list[str]:
    return list(dropwhile(lambda line: line.startswith("# "), lines)) or lines


def _find_quote(lines: list[str], delimiter: str) -> str:
    """The quote character. It is a single quote only if those often wrap whole cells."""
    start = f"(?:^|{re.escape(delimiter)}) *'"
    opened = [len(re.findall(start, line)) for line in lines]
    closed = re.compile(f"{start}(?:[^']|'')*' *(?={re.escape(delimiter)}|\\s*$)")
    if 5 * sum(map(bool, opened)) < len(lines) or any('"' in line for line in lines):
        return '"'
    return "'" if sum(len(closed.findall(line)) for line in lines) >= 0.9 * sum(opened) else '"'


def _with_repaired_header(head: list[Row], delimiter: str, may_have_row_names: bool) -> list[Row]:
    """Repair the headers that NumPy's savetxt and R write, so that every column has a cell."""
    rows = [row for row in head if row.filled]
    comments = list(takewhile(lambda row: re.match(r"#( (?!of )|$)", row.cells[0]), rows))
    if comments and len(rows) > len(comments):
        width = usual_width([row.cells for row in rows[len(comments) :]])
        text = delimiter.join(comments[-1].cells)[1:].strip()
        # savetxt takes its header as one string, whose delimiter need not be that of the rows.
        splits = (text.split(delimiter), re.split(r"\s*[,;]\s*", text), text.split())
        if names := next((each for each in splits if len(each) == width and all(each)), None):
            comments[-1].cells = [name.strip() for name in names]
        for comment in comments[: -1 if names else None] if delimiter == " " else ():
            comment.cells = [" ".join(comment.cells)]
    elif may_have_row_names and len(rows) > 2:
        header, *data = rows
        are_longer = all(len(row.cells) == len(header.cells) + 1 for row in data)
        are_names = len({row.cells[0] for row in data}) == len(data)
        if are_longer and are_names and any(row.cells[-1] for row in data):
            header.cells.insert(0, "")
    return head


def _first_lines(path: Path, min_lines: int) -> list[str]:
    lines: list[str] = []
    size = 0
    with path.open(encoding="utf-8", newline="") as file:
        while len(lines) < HEAD_ROWS and (size < _HEAD_BYTES or len(lines) < min_lines):
            line = file.readline(_LONGEST_ROW)
            if not line:
                break
            if len(line) == _LONGEST_ROW:
                raise _too_long(f"Line {len(lines) + 1}") if lines else one_line()
            lines.append(line)
            size += len(line)
    if lines and not lines[0].endswith(("\n", "\r")):
        raise one_line()
    return lines


def _too_long(subject: str) -> InvalidInput:
    return InvalidInput(
        f"{subject} is longer than {_LONGEST_ROW // MB} MB. Shorten it, or upload Parquet.",
        code="limit_exceeded",
    )


def _numbered_rows(
    lines: Iterable[str], delimiter: str, first: int = 1, **dialect: Any
) -> Iterator[tuple[int, list[str]]]:
    """Each row with the line that it starts on."""
    reader = csv.reader(lines, delimiter=delimiter, **dialect)
    line = first
    while True:
        try:
            yield line, next(reader)
        except StopIteration:
            return
        except csv.Error:
            # Text after a closing quote loses nothing, unless the quotes took in whole lines.
            if first + reader.line_num - 1 > line:
                raise InvalidInput(
                    f"A quote that opens on line {line} is not closed where its cell ends, so it "
                    'would swallow the next rows. Close it, and write a quote inside a cell as "".',
                    fixes=[option_fix("Read quotes as ordinary characters", quotes="false")],
                    code="unclosed_quote",
                    field="quotes",
                ) from None
        line = first + reader.line_num


def _find_delimiter(lines: list[str]) -> str:
    def agreeing_rows(delimiter: str) -> int:
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        width = usual_width(rows)
        return sum(len(row) == width for row in rows) if width > 1 else 0

    best = max(_DELIMITERS, key=agreeing_rows)
    if not agreeing_rows(best):
        return " " if _is_spaced_grid(lines) else ","
    # Old data files line their numbers up with spaces, and put a tab before the last column.
    return " " if best == "\t" and re.match(r" *([-.\d]+  +){2}", lines[-1]) else best


def _is_spaced_grid(lines: list[str]) -> bool:
    rows = list(filter(None, csv.reader(_spaced(lines), delimiter=" ", skipinitialspace=True)))
    if not rows:
        return False
    numbers = (parse_number(cell, ".") for row in rows[-5:] for cell in row[1:])
    # R leaves the column of row names out of the header.
    is_even = len(set(map(len, rows[1:]))) <= 1 and len(rows[-1]) - len(rows[0]) in (0, 1)
    return is_even and (any(numbers) or (len(rows[-1]) > 1 and '" "' in lines[0]))


def _spaced(lines: Iterable[str]) -> Iterator[str]:
    return (line.replace("\t", " ").strip() + "\n" for line in lines)


def _rewritten(source: Path, path: Path, delimiter: str, quote: str | None) -> Path:
    """Copy the file into the only dialect that `Block` reads.

    That dialect has double quotes, no space before an opening quote, and no runs of spaces as
    delimiters.
    """

    def rows(strict: bool) -> Iterator[list[str]]:
        quoting = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
        with source.open(encoding="utf-8", newline="") as file:
            lines = _spaced(file) if delimiter == " " else file
            dialect: dict[str, Any] = {"quoting": quoting, "quotechar": quote or '"'}
            dialect |= {"skipinitialspace": True, "strict": strict}
            yield from (cells for _, cells in _numbered_rows(lines, delimiter, 1, **dialect))

    for _ in rows(strict=True):
        pass  # Once rewritten, an unclosed quote would look closed.
    with path.open("w", encoding="utf-8", newline="") as copy:
        csv.writer(copy, delimiter=delimiter).writerows(rows(strict=False))
    return path


def _body_end(
    path: Path, start: int, footer: int | None, delimiter: str, is_for_model: bool
) -> tuple[int, list[list[str]]]:
    """Where the rows end, and the notes that were found below them."""
    end = path.stat().st_size
    with path.open("rb") as file:
        file.seek(max(start, end - (8 * MB if footer else MB // 4)))
        lines = file.read().splitlines(keepends=True)
    while lines and (footer or not lines[-1].strip()):
        end -= len(line := lines.pop())
        footer = footer and footer - (not _is_blank(line.decode(errors="replace"), delimiter))
    tail = lines[-TAIL_ROWS:]
    # An odd number of quotes suggests a cell that spans lines, and then lines are not rows.
    if footer is not None or any(line.count(b'"') % 2 for line in tail):
        return end, []
    texts = (line.decode(errors="replace") for line in tail)
    rows = [list(map(clean_text, cells)) for cells in csv.reader(texts, delimiter=delimiter)]
    count = find_notes(rows, is_for_model) if len(rows) == len(tail) else len(tail)
    return end - sum(map(len, tail[count:])), rows[count:]


def _is_blank(line: str, delimiter: str) -> bool:
    return not clean_text(line.replace(delimiter, "").replace('""', "")).strip("\x1a")


@dataclass
class _Body:
    """The rows of data: bytes `start` to `end`, which begin on line `first_line`."""

    path: Path
    delimiter: str
    width: int
    first_line: int
    start: int
    end: int
    keeps_blank_lines: bool
    quotes_checked: bool = False

    def blocks(self) -> Iterator[list[Cells]]:
        # Each column of a block costs a few calls, so wide tables take larger blocks.
        size, position = min(max(_LONGEST_ROW, self.width * 16_000), 16 * MB), self.start
        with self.path.open("rb", buffering=0) as file:
            while position < self.end:
                file.seek(position)
                block = self._block(file.read(min(size, self.end - position)), self.end - position)
                if block.spans_lines and not self.quotes_checked:
                    self._check_quotes()
                if not block.size:
                    raise self._row_error()
                position += block.size
                yield list(block.columns())

    def _block(self, text: bytes, left: int) -> Block:
        def split(lines: bytes | memoryview) -> Block:
            return Block(lines, self.delimiter, self.width, self.keeps_blank_lines, self._check_row)

        if len(text) < left:
            return split(memoryview(text)[: text.rfind(b"\n") + 1 or text.rfind(b"\r") + 1])
        block = split(text if text.endswith((b"\n", b"\r")) else text + b"\n")
        # A quote that is left open on the last line swallows nothing.
        return block if block.size >= left else split(text + b'"\n')

    def _check_row(self, ragged_row: bytes) -> None:
        if not _is_blank(ragged_row.decode(), self.delimiter):
            raise self._row_error()

    def _rows(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        with self.path.open(encoding="utf-8", newline="") as file:
            lines = islice(file, self.first_line - 1, None)
            yield from _numbered_rows(lines, self.delimiter, self.first_line, strict=strict)

    def _check_quotes(self) -> None:
        """Refuse an unclosed quote, which would swallow the rows after it."""
        for _ in self._rows(strict=True):
            pass
        self.quotes_checked = True

    def _row_error(self) -> InvalidInput:
        """The error for a bad row. Blocks do not count lines, so this reads the file again."""
        self._check_quotes()
        for line, cells in self._rows():
            if len(cells) != self.width and not _is_blank("".join(cells), self.delimiter):
                return ragged_row_error(Row(line, cells), self.width)
        return _too_long("A row")

    def place(self, row: int) -> str:
        rows = self._rows()
        lines = (line for line, cells in rows if len(cells) == self.width or self.keeps_blank_lines)
        return f"line {next(islice(lines, row, None), self.first_line + row)}"
