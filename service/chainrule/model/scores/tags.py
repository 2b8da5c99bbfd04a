"""Scores for a class at each step of a sequence, or at each pixel. Masked steps do not count."""

from typing import Any, ClassVar

import numpy as np

from chainrule.model.classifier import probabilities
from chainrule.model.scores.base import ALL, Scores, Subset
from chainrule.model.scores.classes import MOST_LISTED_CLASSES, class_rates, confusion_counts
from chainrule.model.task import class_positions


def tags_in(y: np.ndarray, output_shape: tuple[int, ...]) -> np.ndarray:
    """A matrix of class positions, with a column for each step."""
    steps = int(np.prod(output_shape[:-1]))
    return class_positions(y.reshape(len(y) * steps, -1)).reshape(len(y), steps)


class TagScores(Scores):
    rises: ClassVar = {"accuracy": True, "log_loss": False, "exact_match": True}
    main = "log_loss"

    def __init__(self, rows: int, logits: bool = False) -> None:
        super().__init__(rows)
        self._logits = logits
        self._confusion: Any = 0

    def add(self, outputs: np.ndarray, y: np.ndarray, real: np.ndarray | None = None) -> None:
        super().add(outputs, y, real)
        if outputs.shape[-1] <= MOST_LISTED_CLASSES:
            chances, truth, real = self._by_step(outputs, y, real)
            chosen = chances.argmax(axis=2)
            self._confusion += confusion_counts(truth[real], chosen[real], chances.shape[2])

    def _by_step(
        self, outputs: np.ndarray, y: np.ndarray, real: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        truth = tags_in(y, outputs.shape[1:])
        chances = probabilities(outputs.reshape(truth.size, -1), self._logits)
        real = np.ones(truth.shape, bool) if real is None else real.reshape(truth.shape)
        return chances.reshape(*truth.shape, -1), truth, real

    def _measure(
        self, outputs: np.ndarray, y: np.ndarray, real: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Per row, sums over its steps: the log loss, the wrong steps and the real ones."""
        chances, truth, real = self._by_step(outputs, y, real)
        errors = -np.log(np.take_along_axis(chances, truth[..., None], axis=2)[..., 0])
        by_step = [errors * real, (chances.argmax(axis=2) != truth) & real, real]
        is_true = (truth[..., None] == range(chances.shape[2])) & real[..., None]
        # Divide by the number of steps, so that rows' lengths alone do not show up in `agreement`.
        steps = real.sum(axis=1, keepdims=True).clip(1)
        predicted = (chances * real[..., None]).sum(axis=1) / steps
        return np.sum(by_step, axis=2, dtype=float), predicted, is_true.sum(axis=1) / steps

    def metric(self, name: str, subset: Subset = ALL) -> float | None:
        errors, wrong, steps = self.measures[:, subset]
        if name == "exact_match":
            return float((wrong == 0).mean())
        total = max(1.0, float(steps.sum()))
        return float(errors.sum()) / total if name == "log_loss" else 1 - float(wrong.sum()) / total

    def details(self) -> dict[str, Any]:
        if not np.ndim(matrix := self._confusion):
            return {}
        rates = class_rates(matrix.diagonal(), matrix.sum(axis=0), matrix.sum(axis=1))
        labels = list(range(len(matrix)))
        return {
            "per_class": {str(i): {key: rates[key][i].item() for key in rates} for i in labels},
            "confusion_matrix": {"labels": labels, "counts": matrix.tolist()},
        }
