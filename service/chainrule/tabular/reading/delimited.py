"""CSV, TSV and their kin. Python's csv module studies the first rows, and Arrow splits the rest."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from chainrule.errors import InvalidInput
from chainrule.limits import MB
from chainrule.tabular.cells import Cells, clean_text, holds, parse_number
from chainrule.tabular.reading.layout import HEAD_ROWS, Row, find_layout, ragged, usual_width
from chainrule.tabular.reading.options import ReadOptions
from chainrule.tabular.reading.source import Source, one_line
from chainrule.tabular.reading.text import Text

# A comma comes last because it also appears inside numbers and sentences.
_DELIMITERS = "\t;|,"
_HEAD_BYTES = 64_000
_LONGEST_ROW = 2 * MB

csv.field_size_limit(2**31 - 1)


def open_delimited(
    text: Text, scratch: Path, options: ReadOptions, known: Collection[str]
) -> Source:
    # The head reaches well past any lines that the options leave out.
    least = 60 + (options.header or 0) + (options.skip or 0)
    path, lines = text.path, _first_lines(text.path, least)
    delimiter = options.delimiter or _find_delimiter(lines[:100])
    is_padded = delimiter == " " or re.search(f'{re.escape(delimiter)} +"', "".join(lines))
    if is_padded or options.quotes is False:
        path = _rewritten(path, scratch / "rewritten", delimiter, options.quotes is not False)
        lines = _first_lines(path, least)
    rows = islice(_numbered_rows(lines, delimiter), HEAD_ROWS)
    head = [Row(line, list(map(clean_text, cells))) for line, cells in rows]
    if len(head) > 1 and sum(len(line.encode()) for line in lines) < path.stat().st_size:
        head.pop()  # It may go on in a line that was not read.
    layout = find_layout(head, options, known)
    start = sum(len(line.encode()) for line in lines[: layout.data_line - 1])
    end = max(start, _footer_start(path, options.footer or 0, delimiter))
    body = _Body(path, delimiter, len(layout.names), layout.data_line, start, end)
    reading = {"format": "tsv" if delimiter == "\t" else "csv", "delimiter": delimiter}
    return Source(
        layout.names, body.blocks, body.place, reading | layout.describe(), layout.warnings
    )


def _first_lines(path: Path, least: int) -> list[str]:
    lines: list[str] = []
    size = 0
    with path.open(encoding="utf-8", newline="") as file:
        while len(lines) < HEAD_ROWS and (size < _HEAD_BYTES or len(lines) < least):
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
                    'would swallow the next rows. Close it, and write a quote inside a cell as "". '
                    "If quotes are ordinary characters in this file, set the option quotes=false.",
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
    numbers = (parse_number(cell, ".") for row in rows[-5:] for cell in row[1:])
    return len(set(map(len, rows))) == 1 and any(numbers)


def _spaced(lines: Iterable[str]) -> Iterator[str]:
    return (line.replace("\t", " ").strip() + "\n" for line in lines)


def _rewritten(source: Path, path: Path, delimiter: str, quotes: bool) -> Path:
    """In the one dialect that Arrow reads: it sees no quote behind a space, nor runs of spaces."""

    def rows(strict: bool) -> Iterator[list[str]]:
        quoting = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
        with source.open(encoding="utf-8", newline="") as file:
            lines = _spaced(file) if delimiter == " " else file
            dialect = {"skipinitialspace": True, "quoting": quoting, "strict": strict}
            yield from (cells for _, cells in _numbered_rows(lines, delimiter, 1, **dialect))

    for _ in rows(strict=True):
        pass  # Once rewritten, an unclosed quote would look closed.
    with path.open("w", encoding="utf-8", newline="") as copy:
        csv.writer(copy, delimiter=delimiter).writerows(rows(strict=False))
    return path


def _footer_start(path: Path, count: int, delimiter: str) -> int:
    end = path.stat().st_size
    if count:
        with path.open("rb") as file:
            file.seek(max(0, end - 8 * MB))
            lines = file.read().splitlines(keepends=True)
        while lines and count:
            line = lines.pop()
            end -= len(line)
            count -= not _is_blank(line.decode(errors="replace"), delimiter)
    return end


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
    quotes_checked: bool = False

    def blocks(self) -> Iterator[list[Cells]]:
        if self.start == self.end:
            return
        with pa.OSFile(str(self.path)) as file:
            try:
                for batch in self._reader(file.get_stream(self.start, self.end - self.start)):
                    if not self.quotes_checked and any(
                        holds(cells, "\r\n") for cells in batch.columns
                    ):
                        self._check_quotes()
                    yield batch.columns
            except pa.ArrowInvalid:
                raise self._fault() from None

    def _reader(self, stream: pa.NativeFile) -> Iterable[pa.RecordBatch]:
        names = list(map(str, range(self.width)))
        # Each column of a block costs a few calls, so wide tables take larger blocks.
        block_size = min(max(_LONGEST_ROW, self.width * 20_000), 16 * MB)
        return pa.csv.open_csv(
            stream,
            pa.csv.ReadOptions(column_names=names, block_size=block_size),
            pa.csv.ParseOptions(
                delimiter=self.delimiter,
                newlines_in_values=True,
                invalid_row_handler=lambda row: (
                    "skip" if _is_blank(row.text, self.delimiter) else "error"
                ),
            ),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )

    def _rows(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        with self.path.open(encoding="utf-8", newline="") as file:
            lines = islice(file, self.first_line - 1, None)
            yield from _numbered_rows(lines, self.delimiter, self.first_line, strict=strict)

    def _check_quotes(self) -> None:
        """Arrow lets a stray quote run on, and the rows that it passes would be lost."""
        for _ in self._rows(strict=True):
            pass
        self.quotes_checked = True

    def _fault(self) -> InvalidInput:
        """Arrow's errors count neither lines nor skipped rows, so look again."""
        self._check_quotes()
        for line, cells in self._rows():
            if len(cells) != self.width and not _is_blank("".join(cells), self.delimiter):
                return ragged(Row(line, cells), self.width)
        return _too_long("A row")

    def place(self, row: int) -> str:
        lines = (line for line, cells in self._rows() if len(cells) == self.width)
        return f"line {next(islice(lines, row, None), self.first_line + row)}"
