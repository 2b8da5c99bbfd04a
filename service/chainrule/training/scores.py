"""Scores that mean the same for every model, whatever loss it was trained with."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainrule.tabular.preprocessing import Label
from chainrule.training.residuals import Residuals

_SMALLEST_PROBABILITY = 1e-7
_MOST_CONFUSED_CLASSES = 100


def probabilities(outputs: np.ndarray, logits: bool) -> np.ndarray:
    """One column per class, from one output or from one per class."""
    if outputs.shape[1] == 1:
        outputs = np.hstack([np.zeros_like(outputs) if logits else 1 - outputs, outputs])
    if logits:
        outputs = np.exp(outputs - outputs.max(axis=1, keepdims=True))
    outputs = np.maximum(outputs, _SMALLEST_PROBABILITY)
    return outputs / outputs.sum(axis=1, keepdims=True)


def class_positions(y: np.ndarray) -> np.ndarray:
    """From labels, probabilities of the second class, or one-hot rows."""
    y = y.reshape(len(y), -1)
    return np.rint(y[:, 0]).astype(np.intp) if y.shape[1] == 1 else y.argmax(axis=1)


def as_quantities(y: np.ndarray, output_shape: tuple[int, ...]) -> np.ndarray:
    """A matrix to subtract outputs from. A label at each position of a sequence becomes one-hot."""
    if y[0].size != math.prod(output_shape):
        y = y.reshape(-1, 1) == np.arange(output_shape[-1])
    return y.reshape(-1, math.prod(output_shape)).astype(float)


class Scores:
    """Per-row errors, gathered a chunk at a time. Without class names, for regression."""

    def __init__(self, class_names: Sequence[Label] | None, logits: bool = False) -> None:
        self._class_names, self._logits = class_names, logits
        self._chunks: list[np.ndarray] = []
        self._origin: np.ndarray | None = None
        self._sums: Any = 0.0
        self._residuals = Residuals()

    def add(self, outputs: np.ndarray, y: np.ndarray) -> None:
        if self._class_names:
            self._chunks.append(self._class_measures(outputs, y))
            return
        residuals = self._residuals_of(outputs, y)
        self._chunks.append(np.array([np.square(residuals), np.abs(residuals)]).mean(axis=2))
        self._residuals.add(residuals)
        y = as_quantities(y, outputs.shape[1:])
        # Sums about the first row keep their precision when targets are large and alike.
        self._origin = y[0] if self._origin is None else self._origin
        y = y - self._origin
        self._sums = self._sums + np.array([y.sum(axis=0), np.square(y).sum(axis=0)])

    def _class_measures(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Per row: the log loss, whether it is wrong, the true class and the chosen one."""
        chances, truth = probabilities(outputs, self._logits), class_positions(y)
        chosen = chances.argmax(axis=1)
        errors = -np.log(chances[np.arange(len(truth)), truth])
        return np.array([errors, chosen != truth, truth, chosen], float)

    def _residuals_of(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        if self._logits:
            columns = 1 if outputs.size == y.size else outputs.shape[-1]
            chances = probabilities(outputs.reshape(-1, columns), logits=True)
            outputs = chances[:, -columns:].reshape(outputs.shape)
        return as_quantities(y, outputs.shape[1:]) - outputs.reshape(len(y), -1)

    def errors_of(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each row's log loss or squared error, without recording it."""
        if self._class_names:
            return self._class_measures(outputs, y)[0]
        return np.square(self._residuals_of(outputs, y)).mean(axis=1)

    @property
    def measures(self) -> np.ndarray:
        if len(self._chunks) > 1:
            self._chunks = [np.hstack(self._chunks)]
        return self._chunks[0]

    def only_class(self) -> int | None:
        """The class that every row was given, if there is one and the rows' own classes differ."""
        truth, chosen = self.measures[2:]
        return int(chosen[0]) if np.ptp(chosen) == 0 and np.ptp(truth) > 0 else None

    def metrics(self) -> dict[str, float]:
        error, second = self.measures[:2].mean(axis=1).tolist()
        if self._class_names:
            return {"accuracy": 1 - second, "log_loss": error}
        mean, mean_square = self._sums / self.measures.shape[1]
        variance = float(np.mean(mean_square - mean**2))
        explained = 1 - error / variance if variance > 0 else 0.0
        return {"rmse": math.sqrt(error), "mae": second, "r2": explained}

    def summary(self) -> dict[str, Any]:
        """The confusion matrix, true classes down and predicted ones across, or the residuals."""
        if not self._class_names:
            return {"residuals": self._residuals.summary()}
        count = len(self._class_names)
        if count > _MOST_CONFUSED_CLASSES:
            return {}
        truth, chosen = self.measures[2:].astype(np.intp)
        matrix = np.bincount(truth * count + chosen, minlength=count**2).reshape(count, count)
        return {"confusion_matrix": {"labels": list(self._class_names), "counts": matrix.tolist()}}
