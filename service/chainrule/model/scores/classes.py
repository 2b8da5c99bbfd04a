"""Scores for one class in each row, and for several labels in each row."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from chainrule.inputs import Label
from chainrule.model.classifier import (
    SMALLEST_PROBABILITY,
    Classifier,
    label_text,
    probabilities,
)
from chainrule.model.scores.base import ALL, Scores, Subset
from chainrule.model.scores.curves import Curve, calibration
from chainrule.model.task import class_positions

MOST_LISTED_CLASSES = 100
_RATES, _AREAS = ("precision", "recall", "f1"), ("roc_auc", "pr_auc")


def class_rates(
    true_positives: np.ndarray, predicted: np.ndarray, actual: np.ndarray
) -> dict[str, np.ndarray]:
    return {
        "precision": true_positives / np.maximum(predicted, 1),
        "recall": true_positives / np.maximum(actual, 1),
        "f1": 2 * true_positives / np.maximum(predicted + actual, 1),
        "rows": actual,
    }


def confusion_counts(truth: np.ndarray, chosen: np.ndarray, classes: int) -> np.ndarray:
    """True classes run down, and predicted ones across."""
    return np.bincount(truth * classes + chosen, minlength=classes**2).reshape(classes, classes)


class _LabelScores(Scores):
    """Per-class scores are the positive class's, or without one, the mean over present classes."""

    rises: ClassVar = {
        "accuracy": True,
        "log_loss": False,
        **dict.fromkeys((*_AREAS, *_RATES), True),
        "calibration_error": False,
    }
    main = "log_loss"

    def __init__(self, rows: int, names: Sequence[Label], positive: int | None) -> None:
        super().__init__(rows)
        self._names, self._positive = names, positive
        self._areas: dict[int, dict[str, float]] = {}

    def _counts(self, subset: Subset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class: its true positives, its predicted rows and its actual rows."""
        raise NotImplementedError

    def _calibration(self, subset: Subset) -> dict[str, Any]:
        raise NotImplementedError

    def _areas_of(self, position: int, subset: Subset = ALL) -> dict[str, float]:
        # Sorting is the slow part, and a report asks for each class's areas several times.
        if subset is ALL and position in self._areas:
            return self._areas[position]
        chances, truth = self.sample()
        chosen = subset if isinstance(subset, slice) else self.sampled(subset)
        curve = Curve.of(chances[chosen, position], truth[chosen, position])
        areas = {"roc_auc": curve.roc_auc(), "pr_auc": curve.pr_auc()} if curve else {}
        return self._areas.setdefault(position, areas) if subset is ALL else areas

    def metric(self, name: str, subset: Subset = ALL) -> float | None:
        if name == "log_loss":
            return float(self.measures[0, subset].mean())
        if name == "accuracy":
            return 1 - float(self.measures[1, subset].mean())
        if name == "calibration_error":
            return self._calibration(subset)["error"]
        counted = range(len(self._names)) if self._positive is None else [self._positive]
        if name in _AREAS:
            scores = [areas[name] for i in counted if (areas := self._areas_of(i, subset))]
        else:
            rates = class_rates(*self._counts(subset))
            scores = [rates[name][i] for i in counted if rates["rows"][i]]
        return float(np.mean(scores)) if scores else None

    def details(self) -> dict[str, Any]:
        found: dict[str, Any] = {"calibration": self._calibration(ALL)}
        if len(self._names) <= MOST_LISTED_CLASSES:
            rates = class_rates(*self._counts(ALL))
            found["per_class"] = {
                label_text(name): {key: rates[key][i].item() for key in rates} | self._areas_of(i)
                for i, name in enumerate(self._names)
            }
        return found


class ClassScores(_LabelScores):
    def __init__(self, rows: int, classifier: Classifier, positive: int | None = None) -> None:
        """`positive` overrides the classifier's, so that versions are scored on the same class."""
        positive = classifier.positive if positive is None else positive
        super().__init__(rows, classifier.names, positive)
        self._classifier = classifier

    def _measure(
        self, outputs: np.ndarray, y: np.ndarray, real: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Per row: the log loss, whether it is wrong, the true class and the chosen one."""
        classifier, truth = self._classifier, class_positions(y)
        chances, chosen = (
            probabilities(outputs, classifier.gives_logits),
            classifier.choose(outputs),
        )
        errors = -np.log(chances[np.arange(len(truth)), truth])
        measures = np.array([errors, chosen != truth, truth, chosen], float)
        return (
            measures,
            classifier.probabilities(outputs),
            truth[:, None] == range(len(self._names)),
        )

    def _counts(self, subset: Subset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        truth, chosen = self.measures[2:, subset].astype(np.intp)
        counted = truth[truth == chosen], chosen, truth
        true_positives, predicted, actual = (
            np.bincount(each, minlength=len(self._names)) for each in counted
        )
        return true_positives, predicted, actual

    def _calibration(self, subset: Subset) -> dict[str, Any]:
        """The calibration of the positive class, or without one, of each row's likeliest class."""
        chances, truth = self.sample(subset)
        columns = chances.argmax(axis=1) if self._positive is None else self._positive
        rows = np.arange(len(chances))
        return calibration(chances[rows, columns], truth[rows, columns])

    def curve(self) -> Curve | None:
        """The positive class's curve, or None unless there are both positive and other rows."""
        return Curve.of(*(each[:, self._positive] for each in self.sample()))

    def only_class(self) -> int | None:
        """The class that every row was given, if there is one and the rows' own classes differ."""
        truth, chosen = self.measures[2:]
        return int(chosen[0]) if np.ptp(chosen) == 0 and np.ptp(truth) > 0 else None

    def details(self) -> dict[str, Any]:
        count, found = len(self._names), super().details()
        found["positive_class"] = self._classifier.positive_label
        found["threshold"] = self._classifier.threshold
        if self._positive is not None and (curve := self.curve()):
            found["pr_curve"] = curve.points()
        if count <= MOST_LISTED_CLASSES:
            truth, chosen = self.measures[2:].astype(np.intp)
            matrix = confusion_counts(truth, chosen, count)
            found["confusion_matrix"] = {"labels": list(self._names), "counts": matrix.tolist()}
        return found


class MultilabelScores(_LabelScores):
    """Each output is a yes-or-no question, and `accuracy` counts all the answers."""

    rises: ClassVar = _LabelScores.rises | {"exact_match": True}

    def __init__(self, rows: int, labels: int, logits: bool) -> None:
        super().__init__(rows, range(labels), None)
        self._logits = logits

    def _measure(
        self, outputs: np.ndarray, y: np.ndarray, real: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        chances = probabilities(outputs.reshape(-1, 1), self._logits)[:, 1].reshape(outputs.shape)
        truth = y.reshape(outputs.shape) > 0.5
        errors = -np.log(np.where(truth, chances, 1 - chances).clip(SMALLEST_PROBABILITY))
        wrong = (chances > 0.5) != truth
        return np.array([errors.mean(axis=1), wrong.mean(axis=1)], float), chances, truth

    def metric(self, name: str, subset: Subset = ALL) -> float | None:
        if name == "exact_match":
            return float((self.measures[1, subset] == 0).mean())
        return super().metric(name, subset)

    def _counts(self, subset: Subset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        chances, truth = self.sample(subset)
        predicted = chances > 0.5
        return (predicted & truth).sum(axis=0), predicted.sum(axis=0), truth.sum(axis=0)

    def _calibration(self, subset: Subset) -> dict[str, Any]:
        return calibration(*(each.ravel() for each in self.sample(subset)))
