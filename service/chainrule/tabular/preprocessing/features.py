"""One feature column: what was learned about it, and how a raw value becomes one number.

That number is the value itself, 0 or 1 for a boolean, days since 1970 for a date, or a
category's position. NaN stands for a missing value.
"""

import math
from collections import Counter
from dataclasses import dataclass, field, fields, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chainrule.errors import InvalidInput, quoted
from chainrule.tabular.cells import Misfit, read_cell, read_cells
from chainrule.tabular.table import ARROW_TYPES, TEXT_TYPES, Column, name_key

UNSEEN = -1.0
# In deviations from zero. There, float32 resolves a thousandth of a deviation.
_FAR = 10_000
_EPOCH = datetime(1970, 1, 1)
_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Feature:
    column: Column
    # What stands in for a missing value, and whether an input says that it did.
    fill: float = 0.0
    missing_flag: bool = False
    # Numbers, booleans and dates.
    low: float = 0.0
    high: float = 0.0
    center: float = 0.0
    scale: float = 1.0
    # Subtracted before an unscaled value is narrowed to float32.
    origin: float = 0.0
    edges: list[float] = field(default_factory=list)
    ramp_means: list[float] = field(default_factory=list)
    periods: list[float] = field(default_factory=list)
    # Categories with an input of their own, and known ones too rare for that.
    categories: list[str] = field(default_factory=list)
    rare: list[str] = field(default_factory=list)
    # For an Embedding, categories are numbered from this one up. An unknown one gets the number
    # before it, or where there is none, 0.
    first_number: int | None = None

    @property
    def name(self) -> str:
        return self.column.name

    @cached_property
    def is_category(self) -> bool:
        return self.column.type in TEXT_TYPES

    @property
    def is_one_hot(self) -> bool:
        return self.is_category and self.first_number is None

    @cached_property
    def takes_numbers_as_given(self) -> bool:
        return self.column.type == "number" and not self.column.missing_numbers

    @cached_property
    def _positions(self) -> dict[str, float]:
        names = self.categories + self.rare
        exact = {name: float(position) for position, name in enumerate(names)}
        # JSON numbers and spreadsheets drop the leading zeros of codes such as 02134.
        unpadded = {name.lstrip("0") or "0": exact[name] for name in names if name.isdigit()}
        return unpadded | exact

    @cached_property
    def _loose_positions(self) -> dict[str, float]:
        """For a category in another letter case, where only one can be meant."""
        keys = list(map(name_key, self.categories + self.rare))
        counts = Counter(keys)
        return {key: float(position) for position, key in enumerate(keys) if counts[key] == 1}

    def _position(self, category: str) -> float:
        if category in self._positions:
            return self._positions[category]
        return self._loose_positions.get(name_key(category), UNSEEN)

    def read(self, value: Any) -> float:
        kind = type(value)
        if self.takes_numbers_as_given and (kind is float or kind is int):
            return value
        if kind is str and value in self._positions:
            return self._positions[value]
        if kind is list or kind is dict:
            raise Misfit(value)
        cell = read_cell(self.column, value)
        if cell is None:
            return math.nan
        if self.is_category:
            return self._position(cell)
        return (cell - _EPOCH) / _DAY if isinstance(cell, datetime) else float(cell)

    def read_all(self, cells: pa.ChunkedArray) -> np.ndarray:
        """`read` for a stored column."""
        if cells.type != ARROW_TYPES[self.column.type] or self.column.missing_numbers:
            cells = read_cells(self.column, cells)
        if not self.is_category:
            if self.column.type == "date":
                days = cells.cast(pa.int64()).to_numpy(zero_copy_only=False)
                return days / (_DAY / timedelta(milliseconds=1))
            return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
        names = pc.unique(cells).drop_null()
        positions = np.array([*map(self._position, names.to_pylist()), math.nan])
        return positions[pc.index_in(cells, names).fill_null(-1).to_numpy()]

    def written(self, number: float) -> Any:
        """The raw value that `read` turns into this number."""
        if self.is_category:
            return self.categories[int(number)] if number >= 0 else None
        if self.column.type == "date":
            moment = _EPOCH + timedelta(seconds=int(number * _DAY.total_seconds()))
            return moment.isoformat().removesuffix("T00:00:00")
        if self.column.type == "boolean":
            return self.column.labels[int(number)]
        return as_number(number)

    def misfit(self, value: Any, row: int) -> InvalidInput:
        expected = {"number": "a finite number", "boolean": "true or false", "date": "a date"}
        return InvalidInput(
            f"Row {row} has {quoted(value)} in the column {quoted(self.name)}. "
            f"Send {expected.get(self.column.type, 'one category')}, or null for a missing value.",
            code="invalid_value",
            field=f"instances.{row}.{self.name}",
        )

    def describe(self) -> dict[str, Any]:
        if self.is_category:
            facts = {"typical": self.categories[0], "categories": sorted(self.categories)}
            return {"name": self.name, "type": "category", **facts}
        bounds = {"typical": self.fill, "min": self.low, "max": self.high}
        written = {key: self.written(number) for key, number in bounds.items()}
        return {"name": self.name, "type": self.column.type, **written}

    def as_json(self) -> dict[str, Any]:
        own = {member.name: getattr(self, member.name) for member in fields(self)}
        if not self.origin:
            del own["origin"]
        if self.first_number is None:
            del own["first_number"]
        return own | {"column": column_json(self.column)}

    @classmethod
    def from_json(cls, given: dict[str, Any]) -> Self:
        learned = {key: value for key, value in given.items() if key != "column"}
        return cls(Column.from_json(given["column"]), **learned)


def column_json(column: Column) -> dict[str, Any]:
    # The profile covers held-out rows too, and encoding has no use for it.
    facts = replace(column, profile={}).as_json()
    del facts["profile"]
    return facts


def as_number(number: float) -> int | float:
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def origin_for(center: Any, deviation: Any) -> Any:
    """The center where float32 would blur values that lie so far from zero, and otherwise 0."""
    return np.where((deviation > 0) & (np.abs(center) > _FAR * deviation), center, 0.0).tolist()
