"""What all kinds of score share: they gather rows a chunk at a time, in bounded memory."""

import math
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

# Past this many outputs, scores that rank the rows use an evenly spaced sample of them.
MOST_KEPT_OUTPUTS = 4_000_000
# A mask over the rows, or all of them.
Subset = np.ndarray | slice
ALL = slice(None)


class Scores:
    """Accumulates predictions and targets. Add all the rows before reading any score."""

    # Each score's name, with whether a higher one is better.
    rises: ClassVar[dict[str, bool]]
    # The score that ranks versions unless the user names another.
    main: ClassVar[str]

    def __init__(self, rows: int) -> None:
        self._rows, self._added, self._stride = rows, 0, 1
        self._chunks: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add(self, outputs: np.ndarray, y: np.ndarray, real: Any = None) -> None:
        """Add a chunk of rows. `real` marks the steps that are not masked, if any are."""
        measures, predicted, truth = self._measure(outputs, y, real)
        self._stride = math.ceil(self._rows * predicted.shape[1] / MOST_KEPT_OUTPUTS)
        kept = slice(-self._added % self._stride, None, self._stride)
        self._chunks.append((measures, predicted[kept].copy(), truth[kept].copy()))
        self._added += len(y)

    def _measure(
        self, outputs: np.ndarray, y: np.ndarray, real: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Per-row measures, shaped (measures, rows), and the matrices of predictions and targets.

        Measure 0 is the log loss or the squared error. Measure 1 is the classification error or the
        absolute error.
        """
        raise NotImplementedError

    def errors_of(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each row's log loss or squared error, without recording it."""
        return self._measure(outputs, y)[0][0]

    @cached_property
    def measures(self) -> np.ndarray:
        return np.hstack([chunk[0] for chunk in self._chunks])

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        _, predicted, truth = zip(*self._chunks, strict=True)
        return np.vstack(predicted), np.vstack(truth)

    def sampled(self, per_row: np.ndarray) -> np.ndarray:
        """The entries for the rows that `sample` holds."""
        return per_row[:: self._stride]

    def sample(self, subset: Subset = ALL) -> tuple[np.ndarray, np.ndarray]:
        """What was predicted and what is true, with a column for each class or output."""
        chosen = subset if isinstance(subset, slice) else self.sampled(subset)
        return self._sample[0][chosen], self._sample[1][chosen]

    def metric(self, name: str, subset: Subset = ALL) -> float | None:
        """None where it is undefined, as an AUC is on rows of one class."""
        raise NotImplementedError

    def metrics(self) -> dict[str, float]:
        found = {name: self.metric(name) for name in self.rises}
        return {name: score for name, score in found.items() if score is not None}

    def details(self) -> dict[str, Any]:
        raise NotImplementedError

    def agreement(self) -> np.ndarray:
        """For each sampled row, its part in the covariance of the predicted and the true."""
        predicted, truth = map(self._comparable, self.sample())
        return ((predicted - predicted.mean(axis=0)) * (truth - truth.mean(axis=0))).sum(axis=1)

    def _comparable(self, values: np.ndarray) -> np.ndarray:
        return values.astype(float)
