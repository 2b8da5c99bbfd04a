"""The range of a version's training arrays, used to warn about rows on another scale."""

from typing import Any, Self

import numpy as np

from chainrule.errors import Schema
from chainrule.inputs.pipeline import MOST_WARNINGS, row_warning
from chainrule.steps import Pauses

_CHUNK_VALUES = 1 << 20
# A row with fewer values is not checked for being too small, since that can happen by chance.
_FEWEST_VALUES = 16
_TOO_SMALL = 0.1


class InputRange(Schema):
    low: float
    high: float
    # Nearly every training row holds a value at least this far from zero.
    least_peak: float

    @classmethod
    def of(cls, x: np.ndarray, earlier: Self | None) -> Pauses[Self]:
        """The range of `x`, widened to cover `earlier`, the range of the job's starting version."""
        step, extremes = max(1, _CHUNK_VALUES // x[0].size), []
        for start in range(0, len(x), step):
            extremes.append(_extremes(x[start : start + step]))
            yield
        lows, highs = np.hstack(extremes).astype(float)
        peaks = np.maximum(-lows, highs)
        is_long = x[0].size >= _FEWEST_VALUES and peaks.any()
        least = np.quantile(peaks[peaks > 0], 0.001) if is_long else 0.0
        if earlier:
            lows, highs = np.append(lows, earlier.low), np.append(highs, earlier.high)
            least = min(least, earlier.least_peak)
        return cls(low=lows.min(), high=highs.max(), least_peak=least)

    def warnings(self, x: np.ndarray, first_row: int, name: str = "x") -> list[dict[str, Any]]:
        # One row is the usual request, and plain numbers are quicker for it than arrays.
        lows, highs = (float(x.min()), float(x.max())) if len(x) == 1 else _extremes(x)
        margin, small = (self.high - self.low) / 2, _TOO_SMALL * self.least_peak
        is_outside = (lows < self.low - margin) | (highs > self.high + margin)
        is_odd = is_outside | ((lows > -small) & (highs < small) & (lows != highs))
        if is_odd is False:
            return []
        warnings = []
        for row in np.flatnonzero(is_odd)[:MOST_WARNINGS].tolist():
            message = (
                f"The row's values run from {x[row].min():g} to {x[row].max():g}, and the training "
                f"rows' from {self.low:g} to {self.high:g}. Scale it as they were scaled."
            )
            warnings.append(row_warning(first_row + row, name, "out_of_range", message))
        return warnings


def _extremes(x: np.ndarray) -> np.ndarray:
    rows = x.reshape(len(x), -1)
    return np.array([rows.min(axis=1), rows.max(axis=1)], np.float32)
