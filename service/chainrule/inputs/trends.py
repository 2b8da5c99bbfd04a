"""Whether a trend or a cycle helps to predict later rows, judged by linear fits."""

from itertools import pairwise

import numpy as np

_MOST_ROWS, _MOST_COLUMNS, _MOST_CLASSES = 10_000, 50, 10
# The rows are cut into tenths by time. Each tenth from this one on is predicted from all before it.
_FIRST_TENTH = 5
# The share by which each must lower the error. A trend is extrapolated ever further into the
# future, so it must gain more than a cycle.
_TREND_GAIN, _CYCLE_GAIN = 0.05, 0.01


class Backtest:
    def __init__(
        self, times: np.ndarray, numbers: np.ndarray, y: np.ndarray, are_classes: bool
    ) -> None:
        """`numbers` has the other numeric features."""
        rows = np.argsort(np.nan_to_num(times, nan=-np.inf), kind="stable")
        rows = rows[:: -(-len(rows) // _MOST_ROWS)]
        self._times, targets = times[rows, None], y[rows, None]
        if are_classes:
            targets = targets == np.argsort(-np.bincount(y.astype(np.intp)))[:_MOST_CLASSES]
        self._targets = _standardised(targets.astype(float))
        steady = np.hstack([np.ones((len(rows), 1)), _standardised(numbers[rows, :_MOST_COLUMNS])])
        time = _standardised(self._times)
        # The level may drift, and so may each feature's effect.
        drifting = min((np.hstack([steady, time * of]) for of in (1, steady)), key=self._error)
        self.has_trend = self._error(drifting) < (1 - _TREND_GAIN) * self._error(steady)
        self._inputs = drifting if self.has_trend else steady

    def has_cycle(self, period: float) -> bool:
        angles = 2 * np.pi * self._times / period
        waves = _standardised(np.hstack([np.sin(angles), np.cos(angles)]))
        with_waves = self._error(np.hstack([self._inputs, waves]))
        return with_waves < (1 - _CYCLE_GAIN) * self._error(self._inputs)

    def _error(self, inputs: np.ndarray) -> float:
        targets, error = self._targets, 0.0
        for start, end in pairwise(np.arange(_FIRST_TENTH, 11) * len(inputs) // 10):
            earlier = inputs[:start]
            ridge = earlier.T @ earlier + np.eye(inputs.shape[1])
            weights = np.linalg.solve(ridge, earlier.T @ targets[:start])
            error += float(np.square(inputs[start:end] @ weights - targets[start:end]).sum())
        return error


def _standardised(values: np.ndarray) -> np.ndarray:
    known = np.ma.masked_invalid(values)
    return np.ma.filled((known - known.mean(axis=0)) / known.std(axis=0), 0).clip(-5, 5)
