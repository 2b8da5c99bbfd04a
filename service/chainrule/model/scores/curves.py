"""What follows from ranking rows by one class's probability: AUCs, thresholds and calibration."""

from typing import Any, Self

import numpy as np

_BINS = 10
_POINTS = 25
# A precision measured on fewer predicted positives than this may be luck.
_FEWEST_PREDICTED_POSITIVES = 10


class Curve:
    """The true positives and predicted positives at each threshold, from the highest down."""

    def __init__(self, chances: np.ndarray, is_positive: np.ndarray) -> None:
        order = np.argsort(-chances)
        ranked = chances[order]
        ends = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True))
        self._chances, self._predicted_positives = ranked[ends].astype(float), ends + 1
        self._true_positives = is_positive[order].cumsum()[ends]

    @classmethod
    def of(cls, chances: np.ndarray, is_positive: np.ndarray) -> Self | None:
        """None unless there are both positive and other rows."""
        return cls(chances, is_positive) if is_positive.any() and not is_positive.all() else None

    def roc_auc(self) -> float:
        true_positives, false_positives = (
            np.append(0, self._true_positives),
            np.append(0, self._predicted_positives - self._true_positives),
        )
        return float(
            np.trapezoid(true_positives / true_positives[-1], false_positives / false_positives[-1])
        )

    def pr_auc(self) -> float:
        """The average precision. Interpolating between points would overstate the area."""
        return float(
            np.diff(self._true_positives, prepend=0)
            @ (self._true_positives / self._predicted_positives)
            / self._true_positives[-1]
        )

    def points(self) -> dict[str, list[float]]:
        """Enough of the precision-recall curve to draw it, from the highest threshold down."""
        recall = self._true_positives / self._true_positives[-1]
        by_recall = recall.searchsorted(np.linspace(0, 1, _POINTS))
        by_rank = np.linspace(0, len(recall) - 1, _POINTS).astype(np.intp)
        kept = np.union1d(by_recall, by_rank)
        whole = {
            "threshold": self._chances,
            "precision": self._true_positives / self._predicted_positives,
            "recall": recall,
        }
        return {name: values[kept].tolist() for name, values in whole.items()}

    def threshold_for(self, goal: str, wanted: float) -> tuple[float, float]:
        """The threshold for a precision or recall, and the value that it reaches.

        Among those that meet the goal, it is the one that costs the other measure least.
        """
        if goal == "recall":
            reached = self._true_positives / self._true_positives[-1]
            point = int(np.argmax(reached >= wanted))
        else:
            reached = self._true_positives / self._predicted_positives
            is_reliable = self._predicted_positives >= min(
                _FEWEST_PREDICTED_POSITIVES, self._true_positives[-1]
            )
            enough = np.flatnonzero(
                is_reliable & (reached >= min(wanted, reached[is_reliable].max()))
            )
            point = int(enough[self._true_positives[enough].argmax()])
        following = self._chances[point + 1] if point + 1 < len(self._chances) else 0.0
        return float(self._chances[point] + following) / 2, float(reached[point])


def calibration(chances: np.ndarray, happened: np.ndarray) -> dict[str, Any]:
    """Mean probabilities beside how often they came true, overall and in bins of equal size."""
    edges = np.quantile(chances, np.arange(1, _BINS) / _BINS, method="lower")
    bins = edges.searchsorted(chances)
    counts = np.bincount(bins)
    rows, predicted, observed = (
        np.bincount(bins, w)[counts > 0] for w in (None, chances, happened)
    )
    return {
        "error": float(np.abs(predicted - observed).sum() / rows.sum()),
        "predicted": float(predicted.sum() / rows.sum()),
        "observed": float(observed.sum() / rows.sum()),
        "bins": [
            {"predicted": float(p / n), "observed": float(o / n), "rows": int(n)}
            for p, o, n in zip(predicted, observed, rows, strict=True)
        ],
    }
