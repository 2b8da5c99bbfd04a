"""A column of numbers, or of booleans, which are read as 0 and 1."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from chainrule.errors import InvalidInput, quoted
from chainrule.inputs.base import Cells, Feature
from chainrule.inputs.edges import Ramps
from chainrule.tabular.table import Column, as_numbers

# A column whose mean is this many standard deviations from zero gets an origin. At that distance,
# float32 resolves only a thousandth of a deviation.
_FAR_FROM_ZERO = 10_000


@dataclass(frozen=True, eq=False)
class Number(Feature):
    kind = "number"

    low: float = 0.0
    high: float = 0.0
    center: float = 0.0
    scale: float = 1.0
    # Subtracted before an unscaled value is narrowed to float32.
    origin: float = 0.0
    edges: list[float] = field(default_factory=list)
    ramp_means: list[float] = field(default_factory=list)
    periods: list[float] = field(default_factory=list)

    @classmethod
    def fit(cls, column: Column, cells: Cells, ramps: Ramps | None) -> Self:
        """Fit on the training cells. Without `ramps`, the column stays one plain input."""
        plain = cls(column)
        values = plain.read_all(cells)
        values = np.sort(values[~np.isnan(values)])
        if not len(values):
            return plain
        low, high = float(values[0]), float(values[-1])
        if max(-low, high) > np.finfo(np.float32).max:
            raise InvalidInput(
                f"The column {quoted(column.name)} holds numbers too large for float32. "
                "Rescale it, or leave it out.",
                advice="Name it in ignore.",
                code="invalid_value",
                field="dataset",
            )
        edges = ramps.edges(plain, values) if ramps else []
        # The mean of a ramp, from the means of the values capped at each of its two edges.
        capped = [np.minimum(values - low, edge - low).mean() for edge in edges]
        return cls(
            column,
            fill=float(values[len(values) // 2]),
            missing_flag=cells.null_count > 0 and ramps is not None,
            low=low,
            high=high,
            center=float(values.mean()),
            scale=float(values.std()) if high - low > 1e-100 else 1.0,
            edges=edges,
            ramp_means=np.clip(np.diff(capped) / np.diff(edges), 0, 1).tolist(),
            periods=cls.cycles_in(values),
        )

    @staticmethod
    def cycles_in(values: np.ndarray) -> list[float]:
        return []

    @cached_property
    def takes_numbers_as_given(self) -> bool:
        return self.column.type == "number" and not self.column.missing_numbers

    def read(self, value: Any) -> float:
        if self.takes_numbers_as_given and ((kind := type(value)) is float or kind is int):
            return value
        return math.nan if (cell := self.cell(value)) is None else float(cell)

    def read_all(self, cells: Cells) -> np.ndarray:
        return as_numbers(cells)

    def written(self, number: float) -> Any:
        """The raw value that `read` turns into this number."""
        is_boolean = self.column.type == "boolean"
        return self.column.labels[int(number)] if is_boolean else as_number(number)

    def usual(self) -> tuple[float, float]:
        return (self.low + self.high) / 2, self.high - self.low

    def warning(self, number: float, raw: Any) -> tuple[str, str]:
        name = quoted(self.name)
        if math.isnan(number):
            return (
                "imputed",
                f"{name} is missing, and was filled in with {quoted(self.written(self.fill))}.",
            )
        low, high = self.written(self.low), self.written(self.high)
        return "out_of_range", (
            f"{name} is {quoted(raw)}, far outside the training range of {low} to {high}. Check "
            "its unit."
        )

    def _expected(self) -> str:
        return "true or false" if self.column.type == "boolean" else "a finite number"

    def describe(self) -> dict[str, Any]:
        bounds = {"typical": self.fill, "min": self.low, "max": self.high}
        return super().describe() | {key: self.written(number) for key, number in bounds.items()}


def as_number(number: float) -> int | float:
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def origin_for(center: Any, deviation: Any) -> Any:
    """The origin to subtract: `center` if float32 would blur values so far from zero, or else 0."""
    return np.where(
        (deviation > 0) & (np.abs(center) > _FAR_FROM_ZERO * deviation), center, 0.0
    ).tolist()
