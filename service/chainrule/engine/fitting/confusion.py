"""Metrics that count hits, misses and false alarms."""

import math
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from chainrule.engine.fitting.metrics import Metric, Scored, ratio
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
    """Negatives and then positives, by how many of the even thresholds lie below the score."""
    last = thresholds.size
    for i in range(outputs.shape[0]):
        scores, wanted = outputs[i][first:stop], targets[i][first:stop]
        places = scratch[i]
        # Finding the places vectorises, so it is kept apart from counting them.
        for j in range(scores.size):
            near = np.uint32((min(scores[j], ONE) if scores[j] > ZERO else ZERO) * (last - 1))
            places[j] = near + (scores[j] > thresholds[near]) + (wanted[j] != 0) * (last + 1)
        for place in places:
            cells[np.uint32(place)] += 1


@kernel
def _count_around(
    outputs: Array, targets: Array, cells: Total, first: int, stop: int, threshold: Real
) -> None:
    alarms = positives = hits = 0
    for i in range(outputs.shape[0]):
        scores, wanted = outputs[i][first:stop], targets[i][first:stop]
        for j in range(scores.size):
            alarms += scores[j] > threshold
            positives += wanted[j] != 0
            hits += (scores[j] > threshold) & (wanted[j] != 0)
    cells[0] += outputs.shape[0] * (stop - first) - alarms - positives + hits
    cells[1] += alarms - hits
    cells[2] += positives - hits
    cells[3] += hits


def _facing_positive(batch: Scored) -> Scored:
    """One output is the chance of the second class, even where the first is the positive one."""
    if batch.positive_class != 0 or batch.outputs.shape[1] > 1:
        return batch
    outputs, targets = (
        apply(formulas.line, each, -1, 1) for each in (batch.outputs, batch.targets)
    )
    return batch._replace(outputs=outputs, targets=targets)


class _Thresholded(Metric):
    """Counts hits and false alarms above thresholds."""

    def _columns(self, batch: Scored) -> tuple[int, int]:
        width, positive = batch.outputs.shape[1], batch.positive_class
        return (0, width) if positive is None or width == 1 else (positive, positive + 1)


class _AtOneThreshold(_Thresholded):
    unsupported: ClassVar = {"top_k": (None,)}
    thresholds: Annotated[float, Field(ge=0, le=1)] | None = None
    class_id: NonNegativeInt | None = None

    def total_count(self, columns: int) -> int:
        if (self.class_id or 0) >= columns:
            raise InvalidInput(
                f"class_id must be below the number of outputs, {columns}.", field="metrics"
            )
        return 4

    def update(self, batch: Scored, totals: Tensor) -> None:
        batch = _facing_positive(batch) if self.class_id is None else batch
        threshold = 0.5 if self.thresholds is None else self.thresholds
        batch.tally(_count_around, totals, *self._columns(batch), threshold)

    def _columns(self, batch: Scored) -> tuple[int, int]:
        if self.class_id is None:
            return super()._columns(batch)
        return self.class_id, self.class_id + 1


class _Count(_AtOneThreshold):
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
        _, false_alarms, _, hits = totals
        return ratio(hits, hits + false_alarms)


class Recall(_AtOneThreshold):
    def result(self, totals: Array) -> float:
        _, _, misses, hits = totals
        return ratio(hits, hits + misses)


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

    def total_count(self, columns: int) -> int:
        return 2 * (self.num_thresholds + 1)

    def update(self, batch: Scored, totals: Tensor) -> None:
        if self.from_logits:
            batch = batch._replace(outputs=apply(formulas.sigmoid, batch.outputs))
        batch = _facing_positive(batch) if self.curve.upper() == "PR" else batch
        thresholds = np.linspace(0, 1, self.num_thresholds).astype(totals.recording.dtype)
        thresholds[[0, -1]] = -np.inf, np.inf
        first, stop = self._columns(batch)
        scratch = batch.outputs.empty(batch.outputs.shape[0], stop - first, dtype=np.int32)
        batch.tally(_count_by_score, totals, first, stop, thresholds, scratch)

    def result(self, totals: Array) -> float:
        negatives, positives = totals.reshape(2, -1)
        if self.curve.upper() == "PR":
            return _area_under_precision(negatives[::-1], positives[::-1])
        ranked_right = positives @ (negatives.cumsum() - negatives / 2)
        return ratio(ranked_right, positives.sum() * negatives.sum())


def _area_under_precision(negatives: Array, positives: Array) -> float:
    """From counts by falling score. Between thresholds, hits and alarms grow in proportion."""
    added = negatives + positives
    hits, alarms = positives.cumsum() - positives, added.cumsum() - added
    slope = positives / np.maximum(added, 1)
    growth = np.log((alarms + added).clip(1) / alarms.clip(1)) * (alarms > 0)
    return ratio(slope @ (positives + (hits - slope * alarms) * growth), positives.sum())


@kernel
def _count_by_column(outputs: Array, targets: Array, cells: Total, threshold: float) -> None:
    """Each column's hits, alarms and positives. For NaN, the alarm is a row's largest output."""
    columns = outputs.shape[1]
    for i in range(outputs.shape[0]):
        highest = row_maximum(outputs, i)
        for j in range(columns):
            is_alarm = (
                outputs[i, j] == highest if math.isnan(threshold) else outputs[i, j] > threshold
            )
            cells[j] += is_alarm * targets[i, j]
            cells[columns + j] += is_alarm
            cells[2 * columns + j] += targets[i, j]


class F1Score(Metric):
    """A history has one number for each epoch, so without an `average` this is the macro one."""

    short_names: ClassVar[tuple[str, ...]] = ("f1",)
    average: Literal["micro", "macro", "weighted"] | None = None
    threshold: Annotated[float, Field(gt=0, le=1)] | None = None

    def total_count(self, columns: int) -> int:
        return 3 * columns

    def update(self, batch: Scored, totals: Tensor) -> None:
        # A single output is always its row's largest.
        threshold = self.threshold or (0.5 if batch.outputs.shape[1] == 1 else math.nan)
        _facing_positive(batch).tally(_count_by_column, totals, threshold)

    def result(self, totals: Array) -> float:
        counts, weight = totals.reshape(3, -1), getattr(self, "beta", 1) ** 2
        hits, alarms, positives = (
            counts.sum(1, keepdims=True) if self.average == "micro" else counts
        )
        scores = (1 + weight) * hits / np.maximum(weight * positives + alarms, 1e-30)
        if self.average == "weighted":
            return ratio(scores @ positives, positives.sum())
        return float(scores.mean())


class FBetaScore(F1Score):
    short_names = ()
    beta: PositiveFloat = 1.0
