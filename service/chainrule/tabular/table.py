"""A stored table: typed columns over a memory-mapped Arrow IPC file."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import orjson
import pyarrow as pa

from chainrule.errors import InvalidInput, check_format, quoted, suggest
from chainrule.tabular.dates import USUAL_FIRST_YEAR, Order

# Format 2 adds the types `time` and `image`, `empty_rows`, and a column's fields after `labels`.
FORMAT = 2
MISSING_MARKERS = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")

ColumnType = Literal["number", "category", "boolean", "date", "time", "text", "identifier", "image"]
TEXT_TYPES = ("category", "text", "identifier")
# A zip of photos may have these parts.
PARTS = ("train", "val", "test")
ARROW_TYPES = {
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.timestamp("ms"),
    "time": pa.time32("ms"),
    "image": pa.large_binary(),
    **dict.fromkeys(TEXT_TYPES, pa.string()),
}
# Matches what programs wrap around a name: the quotes of 'name' or b'name', or the # of "# name".
_WRAPPED_NAME = re.compile(r"^b?'(.*)'$|^# (.*)", re.DOTALL)
_SHORT_NUMBER = re.compile(r"(?=.{1,15}$)[+-]?[0-9]+(\.[0-9]+)?")


@dataclass(frozen=True)
class Column:
    """A column's type, and how its cells were written."""

    name: str
    type: ColumnType
    # The texts that mean a missing value.
    markers: tuple[str, ...] = MISSING_MARKERS
    # Numbers that the user named as missing, such as -999.
    missing_numbers: tuple[float, ...] = ()
    decimal: str = "."
    unit: str | None = None
    # The order of day, month and year. None when no date needed one, as with 2024-01-31.
    order: Order | None = None
    # False and true as the user wrote them.
    labels: tuple[str | bool, ...] = (False, True)
    # Two-digit years fall in the hundred years that start with this one.
    first_year: int = USUAL_FIRST_YEAR
    has_short_years: bool = False
    # The zones that the times were written with: none, only UTC, or other offsets too. None accepts
    # times with and without a zone.
    zone: Literal["none", "utc", "offsets"] | None = None
    # How the missing cells were written.
    missing_as: tuple[str, ...] = ()
    # Whether a worksheet's number formats apply. In storage format 1 they did not, and a cell shown
    # as 50% was read as 0.5.
    reads_formats: bool = True
    profile: dict[str, Any] = field(default_factory=dict, compare=False)

    def as_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_json(cls, given: dict[str, Any]) -> Self:
        fields: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in given.items()
        }
        if "day_first" in fields:  # Format 1
            order = {True: "day_first", False: "month_first"}.get(fields.pop("day_first"))
            fields |= {"order": order, "reads_formats": False}
        return cls(**fields)

    def describe(self) -> dict[str, Any]:
        unit = {"unit": self.unit} if self.unit else {}
        return {"name": self.name, "type": self.type, **unit, **self.profile}


@dataclass(frozen=True)
class Table:
    columns: tuple[Column, ...]
    arrow: pa.Table
    # How the file was read, and what the user should check.
    reading: dict[str, Any]
    warnings: list[dict[str, Any]]
    # The positions, among all the file's data rows, of those with only empty cells. They are not in
    # `arrow`.
    empty_rows: Sequence[int] = ()
    # The splits "val" and "test", if there are any. This table's own rows are then "train".
    parts: dict[str, "Table"] = field(default_factory=dict)

    def with_empty_rows(self) -> Self:
        """The table with its empty rows put back, so that predictions line up with the file."""
        if not self.empty_rows:
            return self
        # For each empty row, the index of the stored row that follows it.
        places = np.subtract(self.empty_rows, np.arange(len(self.empty_rows)))
        last = pa.RecordBatch.from_pylist([], self.arrow.schema)
        parts, start = [], 0
        for batch in (*self.arrow.to_batches(), last):
            stop = start + batch.num_rows + (batch is last)
            own = places[slice(*places.searchsorted([start, stop]))] - start
            rows = np.insert(np.arange(batch.num_rows), own, -1)
            parts.append(batch.take(pa.array(rows, mask=rows < 0)) if len(own) else batch)
            start = stop
        columns = tuple(replace(c, missing_as=tuple({*c.missing_as, ""})) for c in self.columns)
        arrow = pa.Table.from_batches(parts, self.arrow.schema)
        return replace(self, columns=columns, arrow=arrow, empty_rows=())

    @property
    def rows(self) -> int:
        return self.arrow.num_rows

    @property
    def row_size(self) -> int:
        return len(self.columns)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def photo_column(self) -> Column | None:
        return next((column for column in self.columns if column.type == "image"), None)

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    def column(self, name: str) -> Column:
        if name in self._by_name:
            return self._by_name[name]
        raise InvalidInput(
            f"The table has no column {quoted(name)}. {suggest(name, self.names)}",
            code="unknown_column",
        )

    def numbers(self, name: str) -> np.ndarray:
        """A non-text column as floats. Dates and times are milliseconds, and missing is NaN."""
        return as_numbers(self.arrow[name])

    def spelt_as(self, known: Collection[str]) -> Self:
        """The same table, with its columns named as `match_spelling` says."""
        names = match_spelling(self.names, known)
        if names == self.names:
            return self
        columns = (replace(old, name=name) for old, name in zip(self.columns, names, strict=True))
        return replace(self, columns=tuple(columns), arrow=self.arrow.rename_columns(names))

    def describe(self) -> dict[str, Any]:
        return {
            "columns": [column.describe() for column in self.columns],
            "reading": self.reading,
            "warnings": self.warnings,
        } | {f"{name}_rows": part.rows for name, part in self.parts.items()}

    def records(self, start: int, count: int) -> list[dict[str, Any]]:
        """Rows as JSON objects. A photo is replaced by its size in bytes."""
        arrow = self.arrow.slice(start, count)
        if photo := self.photo_column:
            sizes = [{"bytes": cell.as_buffer().size} for cell in arrow[photo.name]]
            arrow = arrow.set_column(self.names.index(photo.name), photo.name, pa.array(sizes))
        rows = arrow.to_pylist()
        return [{name: json_value(value) for name, value in row.items()} for row in rows]


def as_numbers(cells: pa.Array | pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_temporal(cells.type):
        cells = cells.cast(f"int{cells.type.bit_width}")
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


def take_rows(arrow: pa.Table, rows: np.ndarray) -> pa.Table:
    """Select `rows`, which must be sorted.

    This goes batch by batch, because Arrow's own `take` first concatenates whole columns.
    """
    if len(rows) == arrow.num_rows:
        return arrow
    if len(rows) and ARROW_TYPES["image"] in arrow.schema.types:
        # Slices copy nothing, and photos are large.
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        return pa.concat_tables([arrow.slice(run[0], len(run)) for run in runs])
    parts, start = [], 0
    for batch in arrow.to_batches():
        first, last = rows.searchsorted([start, start + batch.num_rows])
        parts.append(batch.take(rows[first:last] - start))
        start += batch.num_rows
    return pa.Table.from_batches(parts, arrow.schema)


def name_key(name: str) -> str:
    """A key for comparing names that ignores letter case and extra white space."""
    return " ".join(name.casefold().split())


def loose_key(text: str) -> str:
    """A key for comparing names or labels that ignores how programs format them.

    Beyond `name_key`, it ignores single quotes, a leading "# ", a time of 00:00:00 and the way a
    number is written, so that 2.0 matches 2.
    """
    key = name_key(_WRAPPED_NAME.sub(r"\1\2", text)).removesuffix(" 00:00:00")
    return repr(float(key) + 0.0) if _SHORT_NUMBER.fullmatch(key) else key


def match_spelling(names: list[str], known: Collection[str]) -> list[str]:
    """Replace each name with its spelling in `known`, where `loose_key` matches them one to one."""
    absent = set(known).difference(names)
    if not absent:
        return names
    unmatched = {name: loose_key(name) for name in names if name not in known}
    spellings = {loose_key(name): name for name in absent}
    given, wanted = Counter(unmatched.values()), Counter(map(loose_key, absent))
    matches = {
        name: spellings[key] for name, key in unmatched.items() if given[key] == wanted[key] == 1
    }
    return [matches.get(name, name) for name in names]


def json_value(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return value.isoformat().removesuffix("T00:00:00") if hasattr(value, "isoformat") else value


def finish_table(writer: pa.RecordBatchFileWriter, table: Table) -> None:
    """Write the table's description, as the metadata of a final, empty batch.

    It comes last because the column profiles are known only after the last row.
    """
    metadata = {
        "format": FORMAT,
        "columns": [column.as_json() for column in table.columns],
        "reading": table.reading,
        "warnings": table.warnings,
        "empty_rows": table.empty_rows,
    }
    empty = pa.RecordBatch.from_pylist([], table.arrow.schema)
    writer.write_batch(empty, custom_metadata={"chainrule": orjson.dumps(metadata)})


def open_table(path: Path) -> Table:
    reader = pa.ipc.open_file(pa.memory_map(str(path)))
    last = reader.num_record_batches - 1
    metadata = orjson.loads(
        reader.get_batch_with_custom_metadata(last).custom_metadata["chainrule"]
    )
    check_format(metadata["format"], FORMAT, "dataset")
    columns = tuple(Column.from_json(column) for column in metadata["columns"])
    arrow = pa.Table.from_batches(map(reader.get_batch, range(last)), reader.schema)
    names = [column.name for column in columns]
    whole = Table(
        columns,
        arrow.select(names),
        metadata["reading"],
        metadata["warnings"],
        metadata.get("empty_rows", ()),
    )
    parts, start = {}, 0
    for name, count in whole.reading.get("parts", {}).items():
        parts[name], start = replace(whole, arrow=whole.arrow.slice(start, count)), start + count
    # Without a part "train", the first one takes its place.
    return replace(parts.pop(next(iter(parts))), parts=parts) if parts else whole
