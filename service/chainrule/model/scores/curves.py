"""What follows from ranking rows by one class's probability: AUCs, thresholds and calibration."""

from typing import Any, Self

import numpy as np

_BINS = 10
_POINTS = 25
# A precision that fewer rows reach is luck.
_FEWEST_ALARMS = 10


class Curve:
    """The hits and alarms at each distinct probability, from the highest down."""

    def __init__(self, chances: np.ndarray, is_positive: np.ndarray) -> None:
        order = np.argsort(-chances)
        ranked = chances[order]
        ends = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True))
        self._chances, self._alarms = ranked[ends].astype(float), ends + 1
        self._hits = is_positive[order].cumsum()[ends]

    @classmethod
    def of(cls, chances: np.ndarray, is_positive: np.ndarray) -> Self | None:
        """None unless there are both positive and other rows."""
        return cls(chances, is_positive) if is_positive.any() and not is_positive.all() else None

    def roc_auc(self) -> float:
        hits, false_alarms = np.append(0, self._hits), np.append(0, self._alarms - self._hits)
        return float(np.trapezoid(hits / hits[-1], false_alarms / false_alarms[-1]))

    def pr_auc(self) -> float:
        """The average precision, which does not flatter by drawing lines between points."""
        return float(np.diff(self._hits, prepend=0) @ (self._hits / self._alarms) / self._hits[-1])

    def points(self) -> dict[str, list[float]]:
        """Enough of the precision-recall curve to draw it, from the highest threshold down."""
        recall = self._hits / self._hits[-1]
        by_recall = recall.searchsorted(np.linspace(0, 1, _POINTS))
        by_rank = np.linspace(0, len(recall) - 1, _POINTS).astype(np.intp)
        kept = np.union1d(by_recall, by_rank)
        whole = {
            "threshold": self._chances,
            "precision": self._hits / self._alarms,
            "recall": recall,
        }
        return {name: values[kept].tolist() for name, values in whole.items()}

    def threshold_for(self, goal: str, wanted: float) -> tuple[float, float]:
        """The threshold that gives up least for that precision or recall, and what it reaches."""
        if goal == "recall":
            reached = self._hits / self._hits[-1]
            point = int(np.argmax(reached >= wanted))
        else:
            reached = self._hits / self._alarms
            is_solid = self._alarms >= min(_FEWEST_ALARMS, self._hits[-1])
            enough = np.flatnonzero(is_solid & (reached >= min(wanted, reached[is_solid].max())))
            point = int(enough[self._hits[enough].argmax()])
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
