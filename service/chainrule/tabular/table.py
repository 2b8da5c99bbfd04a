"""A stored table: typed columns over a memory-mapped Arrow IPC file."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import orjson
import pyarrow as pa

from chainrule.errors import InvalidInput, check_format, quoted, suggest

FORMAT = 1
MISSING_MARKERS = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")

ColumnType = Literal["number", "category", "boolean", "date", "text", "identifier"]
TEXT_TYPES = ("category", "text", "identifier")
ARROW_TYPES = {
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.timestamp("ms"),
    **dict.fromkeys(TEXT_TYPES, pa.string()),
}


@dataclass(frozen=True)
class Column:
    """A column's type, and how its cells were written."""

    name: str
    type: ColumnType
    markers: tuple[str, ...] = MISSING_MARKERS
    # Numbers that the user named as missing, such as -999.
    missing_numbers: tuple[float, ...] = ()
    decimal: str = "."
    unit: str | None = None
    # None when no date in the column needed an order, as with 2024-01-31.
    day_first: bool | None = None
    # False and true as the user wrote them.
    labels: tuple[str | bool, ...] = (False, True)
    profile: dict[str, Any] = field(default_factory=dict, compare=False)

    def as_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_json(cls, given: dict[str, Any]) -> Self:
        fields: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in given.items()
        }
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

    @property
    def rows(self) -> int:
        return self.arrow.num_rows

    @property
    def row_size(self) -> int:
        return len(self.columns)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def column(self, name: str) -> Column:
        for column in self.columns:
            if column.name == name:
                return column
        raise InvalidInput(
            f"The table has no column {quoted(name)}. {suggest(name, self.names)}",
            code="unknown_column",
        )

    def numbers(self, name: str) -> np.ndarray:
        """A column that is not text. Dates count milliseconds, and a missing value is NaN."""
        cells = self.arrow[name]
        cells = cells.cast(pa.int64()) if pa.types.is_timestamp(cells.type) else cells
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)

    def spelt_as(self, known: Collection[str]) -> Self:
        """The same table, with its columns named as `respelt` says."""
        names = respelt(self.names, known)
        if names == self.names:
            return self
        columns = (replace(old, name=name) for old, name in zip(self.columns, names, strict=True))
        return replace(self, columns=tuple(columns), arrow=self.arrow.rename_columns(names))

    def describe(self) -> dict[str, Any]:
        return {
            "columns": [column.describe() for column in self.columns],
            "reading": self.reading,
            "warnings": self.warnings,
        }

    def records(self, start: int, count: int) -> list[dict[str, Any]]:
        """Rows as JSON objects."""
        rows = self.arrow.slice(start, count).to_pylist()
        return [{name: json_value(value) for name, value in row.items()} for row in rows]


def take_rows(arrow: pa.Table, rows: np.ndarray) -> pa.Table:
    """Sorted rows, batch by batch, because Arrow's own `take` first joins whole columns."""
    if len(rows) == arrow.num_rows:
        return arrow
    parts, start = [], 0
    for batch in arrow.to_batches():
        first, last = rows.searchsorted([start, start + batch.num_rows])
        parts.append(batch.take(rows[first:last] - start))
        start += batch.num_rows
    return pa.Table.from_batches(parts, arrow.schema)


def name_key(name: str) -> str:
    """What is left of a name without its letter case and spacing."""
    return " ".join(name.casefold().split())


def respelt(names: list[str], known: Collection[str]) -> list[str]:
    """Each name as `known` spells it, where nothing else on either side could be meant."""
    absent = set(known).difference(names)
    if not absent:
        return names
    strangers = {name: name_key(name) for name in names if name not in known}
    spellings = {name_key(name): name for name in absent}
    given, wanted = Counter(strangers.values()), Counter(map(name_key, absent))
    matches = {
        name: spellings[key] for name, key in strangers.items() if given[key] == wanted[key] == 1
    }
    return [matches.get(name, name) for name in names]


def json_value(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return value.isoformat().removesuffix("T00:00:00") if hasattr(value, "isoformat") else value


def finish_table(
    writer: pa.RecordBatchFileWriter,
    schema: pa.Schema,
    columns: list[Column],
    reading: dict[str, Any],
    warnings: list[dict[str, Any]],
) -> None:
    """Profiles are known only after the last row, so they ride on a final, empty batch."""
    facts = {
        "format": FORMAT,
        "columns": [column.as_json() for column in columns],
        "reading": reading,
        "warnings": warnings,
    }
    empty = pa.RecordBatch.from_pylist([], schema)
    writer.write_batch(empty, custom_metadata={"chainrule": orjson.dumps(facts)})


def open_table(path: Path) -> Table:
    reader = pa.ipc.open_file(pa.memory_map(str(path)))
    last = reader.num_record_batches - 1
    facts = orjson.loads(reader.get_batch_with_custom_metadata(last).custom_metadata["chainrule"])
    check_format(facts["format"], FORMAT, "dataset")
    columns = tuple(Column.from_json(column) for column in facts["columns"])
    arrow = pa.Table.from_batches(map(reader.get_batch, range(last)), reader.schema)
    names = [column.name for column in columns]
    return Table(columns, arrow.select(names), facts["reading"], facts["warnings"])
