"""Writing tables a part at a time, as Parquet, or as CSV that is safe to open in a spreadsheet."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

_FORMULA_START = r"^([\t\r\n]|[\s\v\x1c-\x1f\x85\pZ]*[=+\-@＝＋－＠])"
_PLAIN_NUMBER = r"^[+-]?[0-9]+(\.[0-9]+)?$"
_ROW_GROUP_BYTES = 1 << 23


@contextmanager
def table_writer(form: str, file: IO[bytes]) -> Iterator[Callable[[pa.Table], None]]:
    """Give a function that writes one part. Call it at least once, always with the same schema."""
    if form == "csv":
        parts = count()
        yield lambda table: _write_csv(table, file, has_header=not next(parts))
    else:
        parquet = _Parquet(file)
        try:
            yield parquet.write
        finally:
            parquet.close()


def _write_csv(table: pa.Table, file: IO[bytes], has_header: bool) -> None:
    from pyarrow import csv

    names = _escape_formulas(pa.array(table.column_names)).to_pylist()
    columns = [
        _escape_formulas(each) if each.type == pa.string() else each for each in table.columns
    ]
    # Arrow quotes all text, which keeps "a;=1" one cell where spreadsheets split on semicolons.
    csv.write_csv(pa.table(columns, names), file, csv.WriteOptions(include_header=has_header))


def _escape_formulas(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """A text that a spreadsheet would take for a formula gets a leading apostrophe."""
    is_formula = pc.match_substring_regex(cells, _FORMULA_START)
    if not pc.any(is_formula).as_py():
        return cells
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(cells, _PLAIN_NUMBER))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)


class _Parquet:
    """Small parts are gathered, since readers are slow on many small row groups."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._writer: Any = None
        self._parts: list[pa.Table] = []
        self._bytes = 0

    def write(self, table: pa.Table) -> None:
        self._parts.append(table)
        self._bytes += table.nbytes
        if self._bytes >= _ROW_GROUP_BYTES:
            self._flush()

    def _flush(self) -> None:
        from pyarrow import parquet

        table, self._parts, self._bytes = pa.concat_tables(self._parts), [], 0
        texts = [field.name for field in table.schema if field.type == pa.string()]
        self._writer = self._writer or parquet.ParquetWriter(
            self._file, table.schema, use_dictionary=texts
        )
        self._writer.write_table(table)

    def close(self) -> None:
        if self._parts:
            self._flush()
        if self._writer:
            self._writer.close()
