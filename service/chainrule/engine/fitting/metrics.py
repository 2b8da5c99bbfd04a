"""Metrics. Each adds every batch to a few running totals, and turns those into a score."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeInt

from chainrule.engine.component import Component
from chainrule.engine.fitting import losses
from chainrule.engine.graph import snake_case
from chainrule.engine.operations import Tensor, formulas
from chainrule.engine.operations.elementwise import apply
from chainrule.engine.operations.softmax import row_maximum
from chainrule.engine.runtime.arithmetic import ONE, ZERO
from chainrule.engine.runtime.arrays import Array, Real
from chainrule.engine.runtime.compiler import InOut, Kernel, Out, Total, inlined, kernel
from chainrule.engine.runtime.program import WHOLE
from chainrule.errors import InvalidInput


class Scored(NamedTuple):
    """A batch as matrices of one shape."""

    outputs: Tensor
    targets: Tensor
    # The class that counts as positive. With none, every output counts.
    positive_class: int | None

    def tally(self, loop: Kernel, totals: Tensor, *settings: Any) -> None:
        recording = self.outputs.recording
        recording.run(loop, self.outputs, self.targets, recording.adding_to(totals), *settings)


class Metric(Component):
    family = "metric"
    ignored = ("dtype",)
    # Whether it rises as a network improves.
    rises: ClassVar[bool] = True
    # Its key in the history.
    name: Annotated[str, Field(max_length=100)] = ""

    @classmethod
    def named(cls, name: str) -> Self:
        return cls.member(name).parse({"name": name})

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        given["name"] = given.get("name") or snake_case(cls.__name__)
        return super().standardize(given)

    def total_count(self, columns: int) -> int:
        return 2

    def update(self, batch: Scored, totals: Tensor) -> None:
        raise NotImplementedError

    def result(self, totals: Array) -> float:
        return _ratio(totals[0], totals[1])


def higher_is_better(key: str, metrics: Sequence[Metric] = ()) -> bool:
    """For a score's key, such as `val_accuracy`. `metrics` explains names that users chose."""
    name = key.removeprefix("val_").removeprefix("test_")
    for metric in metrics:
        if metric.name == name:
            return metric.rises
    try:
        return Metric.member(name).rises
    except InvalidInput:
        return False


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


@kernel
def _count_same_side(outputs: Array, targets: Array, totals: Total, threshold: float) -> None:
    right = 0
    for i in range(outputs.shape[0]):
        for j in range(outputs.shape[1]):
            right += (outputs[i, j] > threshold) == targets[i, j]
    totals[0] += right
    totals[1] += outputs.size


@inlined
def _first_maximum(values: Array, row: int) -> int:
    """Written without a branch, so that it vectorises."""
    highest, columns, from_the_end = row_maximum(values, row), values.shape[1], 0
    for j in range(columns):
        from_the_end = max(from_the_end, (columns - j) * (values[row, j] == highest))
    return columns - from_the_end


@kernel
def _count_same_class(outputs: Array, targets: Array, totals: Total) -> None:
    right = 0
    for i in range(outputs.shape[0]):
        right += _first_maximum(outputs, i) == _first_maximum(targets, i)
    totals[0] += right
    totals[1] += outputs.shape[0]


class Accuracy(Metric):
    """Binary for one output, and otherwise by the largest output."""

    short_names = ("acc",)

    def update(self, batch: Scored, totals: Tensor) -> None:
        if batch.outputs.shape[1] == 1:
            batch.tally(_count_same_side, totals, 0.5)
        else:
            batch.tally(_count_same_class, totals)


class BinaryAccuracy(Metric):
    threshold: float = 0.5

    def update(self, batch: Scored, totals: Tensor) -> None:
        batch.tally(_count_same_side, totals, self.threshold)


class CategoricalAccuracy(Metric):
    def update(self, batch: Scored, totals: Tensor) -> None:
        batch.tally(_count_same_class, totals)


class SparseCategoricalAccuracy(CategoricalAccuracy):
    pass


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
        if batch.positive_class == 0 and batch.outputs.shape[1] == 1 and self.class_id is None:
            # One output is the chance of the second class.
            outputs, targets = (apply(formulas.line, each, -1, 1) for each in batch[:2])
            batch = batch._replace(outputs=outputs, targets=targets)
        threshold = 0.5 if self.thresholds is None else self.thresholds
        batch.tally(_count_around, totals, *self._columns(batch), threshold)

    def _columns(self, batch: Scored) -> tuple[int, int]:
        if self.class_id is None:
            return super()._columns(batch)
        return self.class_id, self.class_id + 1


class Precision(_AtOneThreshold):
    def result(self, totals: Array) -> float:
        _, false_alarms, _, hits = totals
        return _ratio(hits, hits + false_alarms)


class Recall(_AtOneThreshold):
    def result(self, totals: Array) -> float:
        _, _, misses, hits = totals
        return _ratio(hits, hits + misses)


class AUC(_Thresholded):
    """The area under the ROC curve, drawn through evenly spaced thresholds."""

    unsupported: ClassVar = {
        "curve": ("ROC", "roc"),
        "summation_method": ("interpolation",),
        "thresholds": (None,),
        "multi_label": (False,),
        "num_labels": (None,),
        "label_weights": (None,),
    }
    num_thresholds: Annotated[int, Field(ge=2, le=100_000)] = 200
    from_logits: bool = False

    def total_count(self, columns: int) -> int:
        return 2 * (self.num_thresholds + 1)

    def update(self, batch: Scored, totals: Tensor) -> None:
        if self.from_logits:
            batch = batch._replace(outputs=apply(formulas.sigmoid, batch.outputs))
        thresholds = np.linspace(0, 1, self.num_thresholds).astype(totals.recording.dtype)
        thresholds[[0, -1]] = -np.inf, np.inf
        first, stop = self._columns(batch)
        scratch = batch.outputs.empty(batch.outputs.shape[0], stop - first, dtype=np.int32)
        batch.tally(_count_by_score, totals, first, stop, thresholds, scratch)

    def result(self, totals: Array) -> float:
        negatives, positives = totals.reshape(2, -1)
        ranked_right = positives @ (negatives.cumsum() - negatives / 2)
        return _ratio(ranked_right, positives.sum() * negatives.sum())


class _MeanLoss(Metric):
    """A loss, reported without class weights or penalties."""

    rises = False
    loss: ClassVar[type[losses.Loss]]

    def update(self, batch: Scored, totals: Tensor) -> None:
        self.loss().measure(batch.outputs, batch.targets, totals)


class MeanSquaredError(_MeanLoss):
    short_names = ("mse",)
    loss = losses.MeanSquaredError


class MeanAbsoluteError(_MeanLoss):
    short_names = ("mae",)
    loss = losses.MeanAbsoluteError


class MeanAbsolutePercentageError(_MeanLoss):
    short_names = ("mape",)
    loss = losses.MeanAbsolutePercentageError


class RootMeanSquaredError(_MeanLoss):
    short_names = ("rmse",)
    loss = losses.MeanSquaredError

    def result(self, totals: Array) -> float:
        return math.sqrt(super().result(totals))


@kernel
def _add_residuals(outputs: Array, targets: Array, totals: InOut) -> None:
    """Per column: the rows, the targets' mean and spread (by Welford's rule), and the error."""
    for i in range(outputs.shape[0]):
        for j in range(outputs.shape[1]):
            target = np.float64(targets[i, j])
            distance = target - totals[1, j]
            totals[0, j] += 1
            totals[1, j] += distance / totals[0, j]
            totals[2, j] += distance * (target - totals[1, j])
            totals[3, j] += (target - outputs[i, j]) ** 2


class R2Score(Metric):
    short_names = ("r2",)
    unsupported: ClassVar = {"num_regressors": (0,)}
    class_aggregation: Literal["uniform_average", "variance_weighted_average"] = "uniform_average"

    def total_count(self, columns: int) -> int:
        return 4 * columns

    def update(self, batch: Scored, totals: Tensor) -> None:
        # Welford's sums cannot be added up by parts.
        matrices = batch.outputs.view, batch.targets.view, totals.reshape(4, -1).view
        totals.recording.run(_add_residuals, *matrices, rows=WHOLE)

    def result(self, totals: Array) -> float:
        _, _, spread, error = totals.reshape(4, -1)
        # A constant target scores 1 if it is matched exactly, and otherwise 0.
        scores = 1 - np.divide(error, spread, out=np.sign(error), where=spread > 0)
        if self.class_aggregation == "uniform_average":
            return float(scores.mean())
        return _ratio(scores @ spread, spread.sum())
