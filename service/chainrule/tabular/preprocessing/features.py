"""One feature column: what was learned about it, and how a raw value becomes one number.

That number is the value itself, 0 or 1 for a boolean, days since 1970 for a date, the share
of the day for a time, or a category's position. NaN stands for a missing value.
"""

import math
from collections import Counter
from dataclasses import dataclass, field, fields, replace
from datetime import datetime, time, timedelta
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chainrule.errors import InvalidInput, quoted
from chainrule.tabular.cells import Misfit, mismatch, read_cell
from chainrule.tabular.preprocessing.statistics import Statistics
from chainrule.tabular.table import TEXT_TYPES, Column, as_numbers, loose_key

UNSEEN = -1.0
# In deviations from zero. There, float32 resolves a thousandth of a deviation.
_FAR = 10_000
# More would hold up the first prediction that has an unknown category.
_MOST_LOOSE = 50_000
_EXPECTED = {
    "number": "a finite number",
    "boolean": "true or false",
    "date": "a date such as 2024-01-31",
    "time": "a time such as 08:15",
}
_EPOCH = datetime(1970, 1, 1)
_DAY = timedelta(days=1)
_MILLISECONDS_A_DAY = 86_400_000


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
    # For a column with many categories. The worker fits them, from all the training rows.
    statistics: Statistics | None = None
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

    @property
    def category_count(self) -> int:
        return len(self.categories) + len(self.rare)

    def knowing(self, categories: list[str]) -> Self:
        """Known categories keep their positions, which fingerprints depend on."""
        return replace(self, rare=self.rare + [c for c in categories if c not in self._positions])

    def unfitted(self) -> Self:
        """Without what grows with the number of categories."""
        if not self.statistics:
            return self
        return replace(self, rare=[], statistics=Statistics(self.statistics.means))

    @cached_property
    def takes_numbers_as_given(self) -> bool:
        return self.column.type == "number" and not self.column.missing_numbers

    @cached_property
    def _positions(self) -> dict[str, float]:
        return {name: float(i) for i, name in enumerate(self.categories + self.rare)}

    @cached_property
    def _loose_positions(self) -> dict[str, float]:
        """For a category in another letter case, or 2.0 for 2, where only one can be meant."""
        keys = list(map(loose_key, (self.categories + self.rare[:_MOST_LOOSE])[:_MOST_LOOSE]))
        counts = Counter(keys)
        return {key: float(position) for position, key in enumerate(keys) if counts[key] == 1}

    def _position(self, category: str) -> float:
        if category in self._positions:
            return self._positions[category]
        return self._loose_positions.get(loose_key(category), UNSEEN)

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
        if isinstance(cell, time):
            cell = datetime.combine(_EPOCH, cell)
        return (cell - _EPOCH) / _DAY if isinstance(cell, datetime) else float(cell)

    def read_all(self, cells: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """`read` for cells that are stored as this feature's column stores them."""
        if not self.is_category:
            is_temporal = self.column.type in ("date", "time")
            return as_numbers(cells) / _MILLISECONDS_A_DAY if is_temporal else as_numbers(cells)
        names = pc.unique(cells).drop_null()
        positions = np.array([*map(self._position, names.to_pylist()), math.nan])
        return positions[pc.index_in(cells, names).fill_null(-1).to_numpy()]

    def written(self, number: float) -> Any:
        """The raw value that `read` turns into this number."""
        if self.is_category:
            return self.categories[int(number)] if number >= 0 else None
        if self.column.type in ("date", "time"):
            moment = _EPOCH + timedelta(seconds=round(number * _MILLISECONDS_A_DAY) // 1000)
            if self.column.type == "time":
                return moment.time().isoformat()
            zone = "Z" * (self.column.zone == "offsets")
            return f"{moment.isoformat()}{zone}".removesuffix("T00:00:00")
        if self.column.type == "boolean":
            return self.column.labels[int(number)]
        return as_number(number)

    def misfit(self, value: Any, row: int) -> InvalidInput:
        expected = _EXPECTED.get(self.column.type, "one category")
        fix = mismatch(self.column, value) or f"Send {expected}, or null for a missing value."
        return InvalidInput(
            f"Row {row} has {quoted(value)} in the column {quoted(self.name)}. {fix}",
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
        statistics = self.statistics and self.statistics.as_json()
        return own | {"column": column_json(self.column), "statistics": statistics}

    @classmethod
    def from_json(cls, given: dict[str, Any]) -> Self:
        learned = {key: value for key, value in given.items() if key != "column"}
        if statistics := given.get("statistics"):
            learned["statistics"] = Statistics.from_json(statistics)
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
