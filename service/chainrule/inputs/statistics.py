"""Target encoding: a category stands for the mean target of its training rows.

That takes a few inputs for any number of categories. A mean of few rows is shrunk towards that of
all rows, by as much as an analysis of variance calls for (Micci-Barreca, 2001). What the other
columns explain is subtracted first, or it would be noise in those means.

A row's "codes" are its target as numbers to average: a compressed quantity, one-hot classes, or for
many classes a fixed random vector for each class.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

_MOST_MEANS = 12
# Brings the logarithm of a count to about the size of the other inputs.
_COUNT_SCALE = 0.125
_RIDGE = 3
_LEAST_SHRINKAGE, _MOST_SHRINKAGE = 0.01, 1_000.0


@dataclass(frozen=True, eq=False)
class Statistics:
    # How many means each category has: one for a quantity or two classes, and more for more
    # classes.
    means: int
    # For a quantity: its median, and its mean absolute distance from the median.
    middle: float = 0.0
    spread: float = 1.0
    # For each input, its linear effect on each code.
    slopes: list[list[float]] = field(default_factory=list)
    # The mean and standard deviation of each code, after those effects are subtracted.
    center: list[float] = field(default_factory=list)
    scale: list[float] = field(default_factory=list)
    # Each category counts as having this many more rows, all of them average.
    shrinkage: float = 1.0
    # For each category: its number of rows, and then their sum of each code.
    totals: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))

    @classmethod
    def unfitted(cls, classes: int) -> Self:
        return cls(min(classes, _MOST_MEANS) if classes > 2 else 1)

    @property
    def input_names(self) -> list[str]:
        return [":count", *(f":mean {number}" for number in range(self.means))]

    def scaled_for(self, y: np.ndarray, classes: int, x: np.ndarray | None = None) -> Self:
        """A copy that standardises the codes of `y`, minus the linear effect of `x`."""
        middle = float(np.median(y))
        spread = float(np.abs(y - middle).mean(dtype=float)) or 1.0
        fitted = type(self)(self.means, middle, spread)
        if x is not None:
            fitted = replace(fitted, slopes=_slopes(x, fitted.codes(y, classes)[:, 1:]).tolist())
        codes = fitted.codes(y, classes, x)[:, 1:]
        center, scale = codes.mean(axis=0, dtype=float), codes.std(axis=0, dtype=float)
        return replace(fitted, center=center.tolist(), scale=np.where(scale, scale, 1).tolist())

    def codes(self, y: np.ndarray, classes: int, x: np.ndarray | None = None) -> np.ndarray:
        """What each row adds to its category's totals: a count of 1, and then its codes."""
        codes = np.ones((len(y), 1 + self.means), np.float32)
        if not classes:
            # Close to linear for usual values, and logarithmic for a long tail.
            codes[:, 1:] = np.arcsinh((y[:, None] - self.middle) / self.spread)
        elif classes <= self.means + 1:
            codes[:, 1:] = y[:, None] == np.arange(self.means)
        else:
            # The legacy generator's stream is fixed, and stored totals depend on it.
            table = np.random.RandomState(0).standard_normal((classes, self.means))
            codes[:, 1:] = table[y.astype(np.intp)]
        if x is not None:
            codes[:, 1:] -= x @ np.array(self.slopes, np.float32)
        if self.center:
            codes[:, 1:] = (codes[:, 1:] - self.center) / self.scale
        return codes

    def with_totals(self, totals: np.ndarray) -> Self:
        """A copy with these totals, and with the shrinkage that they call for.

        The shrinkage is the variance within categories divided by that between them. The two are
        estimated from the totals alone, since the codes have a total variance of 1.
        """
        counts, sums = totals[totals[:, 0] > 0, 0].astype(float), totals[totals[:, 0] > 0, 1:]
        rows, shrinkage = counts.sum(), _MOST_SHRINKAGE
        if rows > len(counts) > 1:
            explained = (np.square(sums, dtype=float).mean(axis=1) / counts).sum()
            within = max(0.0, rows - explained) / (rows - len(counts))
            between = (explained - (len(counts) - 1) * within) / (rows - counts @ counts / rows)
            shrinkage = within / max(between, 1e-9)
        shrinkage = float(np.clip(shrinkage, _LEAST_SHRINKAGE, _MOST_SHRINKAGE))
        return replace(self, shrinkage=shrinkage, totals=totals)

    def inputs(self, totals: np.ndarray) -> np.ndarray:
        inputs = totals / (totals[:, :1] + np.float32(self.shrinkage))
        inputs[:, 0] = _COUNT_SCALE * np.log1p(totals[:, 0])
        return inputs

    def table(self) -> np.ndarray:
        """The inputs for each category, and in the last row those for an unknown one."""
        totals = self.totals.reshape(-1, 1 + self.means)
        return self.inputs(np.pad(totals, ((0, 1), (0, 0))))

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"totals": self.totals.T.tolist()}

    @classmethod
    def from_json(cls, given: dict[str, Any]) -> Self:
        return replace(cls(**given), totals=np.array(given["totals"], np.float32).T)


def _slopes(x: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The slopes of a ridge regression, whose penalty grows with the number of inputs."""
    x = x - x.mean(axis=0, dtype=float)
    deviations = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)
    x /= deviations
    ridge = x.T @ x + _RIDGE * np.isfinite(deviations).sum().clip(1) * np.eye(x.shape[1])
    return np.linalg.solve(ridge, x.T @ codes) / deviations[:, None]


def totals_of(positions: np.ndarray, codes: np.ndarray, categories: int) -> np.ndarray:
    sums = [np.bincount(positions, column, categories) for column in codes.T]
    return np.array(sums, np.float32).T


def totals_without_own_block(
    totals: np.ndarray, positions: np.ndarray, codes: np.ndarray, blocks: np.ndarray, in_time: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each block's rows, and their categories' totals over the other blocks.

    With `in_time`, only earlier blocks count. A network that saw a row's own target among its
    inputs would learn to trust those inputs too much.
    """
    for block in range(blocks.max(), -1, -1):
        rows = np.flatnonzero(blocks == block)
        others = less(totals, totals_of(positions[rows], codes[rows], len(totals)))
        yield rows, others[positions[rows]]
        totals = others if in_time else totals


def less(totals: np.ndarray, part: np.ndarray) -> np.ndarray:
    """Subtract `part` from the totals. A category with no rows left gets exact zeros."""
    rest = totals - part
    return np.where(rest[:, :1] > 0, rest, 0)
