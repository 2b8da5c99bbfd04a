"""Scores for regression."""

import math
from typing import Any, ClassVar

import numpy as np

from chainrule.model.classifier import probabilities
from chainrule.model.scores.base import ALL, Scores, Subset
from chainrule.model.scores.residuals import Residuals

_MOST_RANKED_OUTPUTS = 16


def as_quantities(y: np.ndarray, output_shape: tuple[int, ...]) -> np.ndarray:
    """A matrix to subtract outputs from. A label at each position of a sequence becomes one-hot."""
    if y[0].size != math.prod(output_shape):
        y = y.reshape(-1, 1) == np.arange(output_shape[-1])
    return y.reshape(-1, math.prod(output_shape)).astype(float)


def _by_value(real: np.ndarray | None, outputs: np.ndarray) -> np.ndarray:
    """The mask of steps, expanded to a flag for each output value of each row."""
    spread = np.broadcast_to(True if real is None else real[..., None], outputs.shape)
    return spread.reshape(len(outputs), -1)


class QuantityScores(Scores):
    rises: ClassVar = {"rmse": False, "mae": False, "r2": True}
    main = "rmse"

    def __init__(self, rows: int, logits: bool = False) -> None:
        super().__init__(rows)
        self._logits = logits
        self._first: np.ndarray | None = None
        self._sums: Any = 0.0
        self._residuals = Residuals()

    def add(self, outputs: np.ndarray, y: np.ndarray, real: np.ndarray | None = None) -> None:
        super().add(outputs, y, real)
        (predicted, truth), counted = self._matrices(outputs, y), _by_value(real, outputs)
        if counted.any():
            self._residuals.add((truth - predicted)[counted])
        # Sums about the first row keep their precision when targets are large and alike.
        self._first = truth[0] if self._first is None else self._first
        truth = (truth - self._first) * counted
        self._sums = self._sums + np.sum([counted, truth, np.square(truth)], axis=1)

    def _matrices(self, outputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._logits:
            columns = 1 if outputs.size == y.size else outputs.shape[-1]
            chances = probabilities(outputs.reshape(-1, columns), logits=True)
            outputs = chances[:, -columns:].reshape(outputs.shape)
        return outputs.reshape(len(y), -1), as_quantities(y, outputs.shape[1:])

    def _measure(
        self, outputs: np.ndarray, y: np.ndarray, real: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Per row: the mean squared and absolute error, and the share of its steps that count."""
        counted = _by_value(real, outputs)
        predicted, truth = (each * counted for each in self._matrices(outputs, y))
        errors = np.abs(truth - predicted)
        return np.mean([np.square(errors), errors, counted], axis=2), predicted, truth

    def metric(self, name: str, subset: Subset = ALL) -> float:
        """A subset's R² is against the variance of all the rows."""
        sums = self.measures[:, subset].sum(axis=1)
        error = float(sums[int(name == "mae")] / (sums[2] or 1))
        if name != "r2":
            return error if name == "mae" else math.sqrt(error)
        counts, totals, squares = self._sums
        variance = float(np.sum(squares - totals**2 / counts.clip(1)) / max(1, counts.sum()))
        return 1 - error / variance if variance > 0 else 0.0

    def details(self) -> dict[str, Any]:
        return {"residuals": self._residuals.summary()}

    def _comparable(self, values: np.ndarray) -> np.ndarray:
        """Ranks, so that a few huge targets do not drown the evidence of all the others."""
        columns = values[:, :: math.ceil(values.shape[1] / _MOST_RANKED_OUTPUTS)].T
        return np.array([np.sort(column).searchsorted(column) for column in columns], float).T


class ForecastScores(Scores):
    """Only names a forecast's scores. `Backtest` computes them, from windows rather than rows."""

    rises: ClassVar = {"mase": False, "mae": False, "rmse": False}
