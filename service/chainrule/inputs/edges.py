"""Bin edges for the piecewise-linear encoding of a number, in which each bin is a "ramp".

The edges lie at the number's quantiles, and around the values at which the target jumps.
"""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from chainrule.inputs.base import Feature
from chainrule.inputs.statistics import Statistics
from chainrule.tabular.table import Table, take_rows

_MOST_RAMPS, _MOST_SPLITS = 64, 8
# The search for jumps samples this many cells over all columns, so that submitting stays quick.
_JUMP_CELLS = 400_000
# A split's gain is the drop in squared error, for targets with a variance of 1.
_LEAST_GAIN, _LEAST_JUMP = 12, 16
_FEWEST_ROWS = 5
# A jump has to show within this share of the rows on each side. A steady slope does not.
_WINDOW = 1 / 60


class Ramps(NamedTuple):
    """How many quantile bins and tree splits each numeric column gets, and the rows to split on."""

    quantiles: int
    splits: int
    sample: pa.Table | None = None
    targets: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        table: Table,
        y: np.ndarray,
        classes: int,
        names: list[str],
        independent: np.ndarray | None,
        rows: int,
        most: int,
    ) -> Self:
        quantiles = min(most, int(np.clip(0.5 * rows**0.45, 2, _MOST_RAMPS)))
        if independent is None:
            return cls(quantiles, 0)
        chosen = np.random.default_rng(0).permutation(independent)[
            : _JUMP_CELLS // max(10, len(names))
        ]
        sample, y = take_rows(table.arrow.select(names), np.sort(chosen)), y[np.sort(chosen)]
        codes = Statistics.unfitted(classes).scaled_for(y, classes).codes(y, classes)
        return cls(quantiles, min(_MOST_SPLITS, most // 2), sample, codes[:, 1:])

    def edges(self, feature: Feature, values: np.ndarray) -> list[float]:
        edges = _quantile_edges(values, self.quantiles)
        if len(edges) and self.sample is not None and self.targets is not None:
            by_row = feature.read_all(self.sample[feature.name])
            if (jumps := _jump_edges(by_row, self.targets, self.splits)) is None:
                # Ramps for a number that says nothing by itself would mostly fit noise.
                return []
            edges = np.union1d(edges, jumps)
        # Drop edges that nearly coincide, since the slope of so narrow a ramp would overflow.
        return edges[np.diff(edges, prepend=-np.inf) > 1e-100].tolist()


def _quantile_edges(values: np.ndarray, ramps: int) -> np.ndarray:
    """Quantiles in which repeated values weigh less, so a mostly zero column keeps its detail."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 3 or ramps < 2:
        return distinct[:0]
    if len(distinct) <= ramps + 1:
        return distinct
    weights = (counts**0.25).cumsum()
    return distinct[weights.searchsorted(np.linspace(0, weights[-1], ramps + 1))]


def _jump_edges(values: np.ndarray, targets: np.ndarray, splits: int) -> list[float] | None:
    """The values beside a regression tree's sharp splits, or None if it finds no split at all."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    values, sums = values[order], np.pad(targets[order], ((1, 0), (0, 0))).cumsum(0, dtype=float)
    changes = np.flatnonzero(np.diff(values)) + 1

    def gains(start: int, cuts: np.ndarray, end: int) -> np.ndarray:
        left, share = (cuts - start)[:, None], ((cuts - start) / (end - start))[:, None]
        excess = sums[cuts] - sums[start] - share * (sums[end] - sums[start])
        return (np.square(excess) / (left * (1 - share))).mean(axis=1)

    def best(start: int, end: int) -> tuple[float, int, int, int]:
        cuts = changes[slice(*changes.searchsorted([start + _FEWEST_ROWS, end - _FEWEST_ROWS + 1]))]
        found = gains(start, cuts, end)
        return (found.max(), cuts[found.argmax()], start, end) if len(cuts) else (0, 0, 0, 0)

    leaves, window = [best(0, len(values))], max(10, int(_WINDOW * len(values)))
    if leaves[0][0] < _LEAST_GAIN:
        return None
    edges: list[float] = []
    for _ in range(splits):
        gain, cut, start, end = leaves.pop(leaves.index(max(leaves)))
        if gain < _LEAST_GAIN:
            break
        leaves += best(start, cut), best(cut, end)
        low, high = values[[max(0, cut - window), min(len(values), cut + window) - 1]]
        first, last = int(values.searchsorted(low)), int(values.searchsorted(high, "right"))
        if gains(first, np.array([cut]), last) > _LEAST_JUMP:
            edges += values[cut - 1 : cut + 1].tolist()
    return edges
