"""Metrics that are computed from the counts of true and false positives and negatives."""

import math
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from chainrule.engine.fitting.metrics import Metric, ScoredBatch, ratio
from chainrule.engine.operations import Tensor, formulas
from chainrule.engine.operations.elementwise import apply
from chainrule.engine.operations.softmax import row_maximum
from chainrule.engine.runtime.arithmetic import ONE, ZERO
from chainrule.engine.runtime.arrays import Array, Real
from chainrule.engine.runtime.compiler import Out, Total, kernel
from chainrule.errors import InvalidInput


@kernel
def _count_by_score(
    outputs: Array,
    targets: Array,
    cells: Total,
    first: int,
    stop: int,
    thresholds: Array,
    scratch: Out,
) -> None:
    """Add the scores to two histograms in `cells`: the negatives' first, then the positives'.

    A score's bin is the number of the evenly spaced thresholds that lie below it.
    """
    last = thresholds.size
    for i in range(outputs.shape[0]):
        scores, labels = outputs[i][first:stop], targets[i][first:stop]
        bins = scratch[i]
        # Computing the bins vectorises and counting does not, so they are separate loops.
        for j in range(scores.size):
            near = np.uint32((min(scores[j], ONE) if scores[j] > ZERO else ZERO) * (last - 1))
            bins[j] = near + (scores[j] > thresholds[near]) + (labels[j] != 0) * (last + 1)
        for bin_index in bins:
            cells[np.uint32(bin_index)] += 1


@kernel
def _count_at_threshold(
    outputs: Array, targets: Array, cells: Total, first: int, stop: int, threshold: Real
) -> None:
    """Add to the confusion matrix in `cells`, whose order is TN, FP, FN, TP."""
    predicted_positives = positives = true_positives = 0
    for i in range(outputs.shape[0]):
        scores, labels = outputs[i][first:stop], targets[i][first:stop]
        for j in range(scores.size):
            predicted_positives += scores[j] > threshold
            positives += labels[j] != 0
            true_positives += (scores[j] > threshold) & (labels[j] != 0)
    cells[0] += outputs.shape[0] * (stop - first) - predicted_positives - positives + true_positives
    cells[1] += predicted_positives - true_positives
    cells[2] += positives - true_positives
    cells[3] += true_positives


def _for_positive_class(batch: ScoredBatch) -> ScoredBatch:
    """If class 0 is the positive one, flip a single output, which is class 1's probability."""
    if batch.positive_class != 0 or batch.outputs.shape[1] > 1:
        return batch
    outputs, targets = (
        apply(formulas.line, each, -1, 1) for each in (batch.outputs, batch.targets)
    )
    return batch._replace(outputs=outputs, targets=targets)


class _Thresholded(Metric):
    """A metric that counts a score above a threshold as a positive prediction."""

    def _columns(self, batch: ScoredBatch) -> tuple[int, int]:
        width, positive = batch.outputs.shape[1], batch.positive_class
        return (0, width) if positive is None or width == 1 else (positive, positive + 1)


class _AtOneThreshold(_Thresholded):
    unsupported: ClassVar = {"top_k": (None,)}
    thresholds: Annotated[float, Field(ge=0, le=1)] | None = None
    class_id: NonNegativeInt | None = None

    def totals_size(self, columns: int) -> int:
        if (self.class_id or 0) >= columns:
            raise InvalidInput(
                f"class_id must be below the number of outputs, {columns}.", field="metrics"
            )
        return 4

    def update(self, batch: ScoredBatch, totals: Tensor) -> None:
        batch = _for_positive_class(batch) if self.class_id is None else batch
        threshold = 0.5 if self.thresholds is None else self.thresholds
        batch.accumulate(_count_at_threshold, totals, *self._columns(batch), threshold)

    def _columns(self, batch: ScoredBatch) -> tuple[int, int]:
        if self.class_id is None:
            return super()._columns(batch)
        return self.class_id, self.class_id + 1


class _Count(_AtOneThreshold):
    # The index of this count in the totals of `_count_at_threshold`.
    cell: ClassVar[int]

    def result(self, totals: Array) -> float:
        return float(totals[self.cell])


class TrueNegatives(_Count):
    cell = 0


class FalsePositives(_Count):
    cell, rises = 1, False


class FalseNegatives(_Count):
    cell, rises = 2, False


class TruePositives(_Count):
    cell = 3


class Precision(_AtOneThreshold):
    def result(self, totals: Array) -> float:
        _, false_positives, _, true_positives = totals
        return ratio(true_positives, true_positives + false_positives)


class Recall(_AtOneThreshold):
    def result(self, totals: Array) -> float:
        _, _, false_negatives, true_positives = totals
        return ratio(true_positives, true_positives + false_negatives)


class AUC(_Thresholded):
    """The area under the ROC or the precision-recall curve, at evenly spaced thresholds."""

    unsupported: ClassVar = {
        "summation_method": ("interpolation",),
        "thresholds": (None,),
        "multi_label": (False,),
        "num_labels": (None,),
        "label_weights": (None,),
    }
    curve: Literal["ROC", "PR", "roc", "pr"] = "ROC"
    num_thresholds: Annotated[int, Field(ge=2, le=100_000)] = 200
    from_logits: bool = False

    def totals_size(self, columns: int) -> int:
        return 2 * (self.num_thresholds + 1)

    def update(self, batch: ScoredBatch, totals: Tensor) -> None:
        if self.from_logits:
            batch = batch._replace(outputs=apply(formulas.sigmoid, batch.outputs))
        batch = _for_positive_class(batch) if self.curve.upper() == "PR" else batch
        thresholds = np.linspace(0, 1, self.num_thresholds).astype(totals.recording.dtype)
        thresholds[[0, -1]] = -np.inf, np.inf
        first, stop = self._columns(batch)
        scratch = batch.outputs.empty(batch.outputs.shape[0], stop - first, dtype=np.int32)
        batch.accumulate(_count_by_score, totals, first, stop, thresholds, scratch)

    def result(self, totals: Array) -> float:
        negatives, positives = totals.reshape(2, -1)
        if self.curve.upper() == "PR":
            return _area_under_precision(negatives[::-1], positives[::-1])
        correctly_ranked_pairs = positives @ (negatives.cumsum() - negatives / 2)
        return ratio(correctly_ranked_pairs, positives.sum() * negatives.sum())


def _area_under_precision(negatives: Array, positives: Array) -> float:
    """Return the area under the precision-recall curve, from counts in order of falling score.

    Between two thresholds, true positives are taken to grow linearly with predicted positives.
    """
    added = negatives + positives
    true_positives, predicted_positives = positives.cumsum() - positives, added.cumsum() - added
    slope = positives / np.maximum(added, 1)
    growth = np.log((predicted_positives + added).clip(1) / predicted_positives.clip(1)) * (
        predicted_positives > 0
    )
    return ratio(
        slope @ (positives + (true_positives - slope * predicted_positives) * growth),
        positives.sum(),
    )


@kernel
def _count_by_column(outputs: Array, targets: Array, cells: Total, threshold: float) -> None:
    """Count each column's true positives, predicted positives and actual positives.

    If `threshold` is NaN, the largest output of each row is the positive prediction.
    """
    columns = outputs.shape[1]
    for i in range(outputs.shape[0]):
        highest = row_maximum(outputs, i)
        for j in range(columns):
            is_predicted = (
                outputs[i, j] == highest if math.isnan(threshold) else outputs[i, j] > threshold
            )
            cells[j] += is_predicted * targets[i, j]
            cells[columns + j] += is_predicted
            cells[2 * columns + j] += targets[i, j]


class F1Score(Metric):
    """Without an `average` this is the macro average, as a history has one number per epoch."""

    short_names: ClassVar[tuple[str, ...]] = ("f1",)
    average: Literal["micro", "macro", "weighted"] | None = None
    threshold: Annotated[float, Field(gt=0, le=1)] | None = None

    def totals_size(self, columns: int) -> int:
        return 3 * columns

    def update(self, batch: ScoredBatch, totals: Tensor) -> None:
        # A single output would always be its row's largest, so it needs a threshold.
        threshold = self.threshold or (0.5 if batch.outputs.shape[1] == 1 else math.nan)
        _for_positive_class(batch).accumulate(_count_by_column, totals, threshold)

    def result(self, totals: Array) -> float:
        counts, weight = totals.reshape(3, -1), getattr(self, "beta", 1) ** 2
        true_positives, predicted_positives, positives = (
            counts.sum(1, keepdims=True) if self.average == "micro" else counts
        )
        scores = (
            (1 + weight)
            * true_positives
            / np.maximum(weight * positives + predicted_positives, 1e-30)
        )
        if self.average == "weighted":
            return ratio(scores @ positives, positives.sum())
        return float(scores.mean())


class FBetaScore(F1Score):
    short_names = ()
    beta: PositiveFloat = 1.0
