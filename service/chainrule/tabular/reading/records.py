"""JSON: a list of records, or JSON Lines with one record a line."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa

from chainrule.errors import BadRequest, InvalidInput, TooLarge, quoted
from chainrule.formats.unpacking import check_expansion
from chainrule.limits import JSON_BYTES, JSON_DEPTH, check_json_size, check_limit
from chainrule.tabular.cells import Cells, as_text
from chainrule.tabular.reading.options import ReadOptions
from chainrule.tabular.reading.source import Source, as_cells, check_width, no_rows, one_line

_BLOCK_ROWS = 20_000


def too_deep() -> TooLarge:
    message = f"The JSON is nested deeper than {JSON_DEPTH} levels. Nest it less deeply."
    return TooLarge(message, code="limit_exceeded")


def _parse(text: str | bytes, first_line: int = 1) -> Any:
    try:
        return orjson.loads(text)
    except ValueError:
        pass
    try:
        return json.loads(text)  # Slower, but it takes the NaN that Python programs write.
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" and error.doc[error.pos] == "{" and "\n" not in error.doc:
            raise one_line() from None
        cause = f"Line {first_line + error.lineno - 1}, character {error.colno}: {error.msg}"
    except ValueError:
        cause = "A number has thousands of digits"
    except RecursionError:
        raise too_deep() from None
    raise BadRequest(
        f"The file is not valid JSON. {cause}. JSON takes double quotes, and has no comments, "
        "code fences or comma after the last item.",
        code="invalid_json",
    )


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open(encoding="utf-8") as file:
        for number, line in enumerate(iter(lambda: file.readline(JSON_BYTES + 1), ""), 1):
            check_limit(len(line), JSON_BYTES, f"The length of line {number}", "Upload NPZ or CSV.")
            if not line.isspace():
                yield number, line


def is_json_lines(path: Path) -> bool:
    """Whether the first line is a whole object and another follows, unlike in indented JSON."""
    lines = [line.strip() for _, line in islice(_lines(path), 2)]
    return len(lines) == 2 and lines[0][0] == lines[1][0] == "{" and lines[0].rstrip(",")[-1] == "}"


def read_document(path: Path) -> Any:
    fix = "Upload JSON Lines, CSV or NPZ, which are read in blocks."
    check_limit(path.stat().st_size, JSON_BYTES, "The size in bytes of the JSON", fix)
    check_json_size(text := path.read_bytes())
    return _parse(text)


def open_records(path: Path, options: ReadOptions) -> Source:
    options.refuse("JSON", "header", "delimiter", "quotes", "sheet", "skip", "footer")
    if is_json_lines(path):
        kind = "jsonl"
        records: Iterable[Any] = (_parse(line.rstrip(), number) for number, line in _lines(path))
    else:
        kind, records = "json", _records_in(read_document(path))

    def place(row: int) -> str:
        if kind == "json":
            return f"record {row + 1}"
        return f"line {next(islice(_lines(path), row, None))[0]}"

    # A key may first appear in the last record, so all are gathered before any is given out.
    names: dict[str, None] = {}
    gathered = []
    rows, remaining = 0, iter(records)
    while block := list(islice(remaining, _BLOCK_ROWS)):
        for index, record in enumerate(block):
            if type(record) is not dict:
                raise InvalidInput(
                    f"The {place(rows + index)} is {quoted(record)}. Send objects keyed by column, "
                    'or arrays as {"x": […], "y": […]}.'
                )
        keys = dict.fromkeys(chain.from_iterable(block))
        names |= keys
        rows += len(block)
        check_width(len(names))
        # Records with different keys can make a table that is far larger than the file.
        check_expansion(rows * len(names) * 64, path.stat().st_size)
        gathered.append((len(block), {key: _column(block, key) for key in keys}))
    if not names:
        raise no_rows()

    def blocks() -> Iterator[list[Cells]]:
        for size, columns in gathered:
            yield [columns.get(name, pa.nulls(size, pa.string())) for name in names]

    return Source(list(names), blocks, place, {"format": kind})


def _records_in(document: Any) -> list[Any]:
    """The list itself, the one list in a wrapper such as {"data": […]}, or a lone record."""
    if isinstance(document, list):
        return document
    lists = [value for value in document.values() if isinstance(value, list)]
    is_wrapper = len(lists) == 1 and all(isinstance(item, dict) for item in lists[0][:1])
    return lists[0] if is_wrapper else [document]


def _column(records: list[dict[str, Any]], key: str) -> Cells:
    cells = as_cells([record.get(key) for record in records])
    if isinstance(cells, pa.Array):
        return cells
    try:
        return [as_text(cell) if isinstance(cell, list | dict) else cell for cell in cells]
    except RecursionError:
        raise too_deep() from None
