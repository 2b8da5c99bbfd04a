"""Metrics. Each adds every batch to a few running totals, and turns those into a score."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeInt

from chainrule.engine import losses
from chainrule.engine.activations import ACTIVATIONS, row_maximum
from chainrule.engine.component import Component
from chainrule.engine.graph import snake_case
from chainrule.engine.kernels import ONE, ZERO, Array, Real, inlined, kernel
from chainrule.engine.tape import Tape
from chainrule.errors import InvalidInput


class Scored(NamedTuple):
    """A batch as matrices of one shape."""

    outputs: Array
    targets: Array
    # The class that counts as positive. With none, every output counts.
    positive_class: int | None


class Metric(Component):
    family = "metric"
    cosmetic = ("dtype",)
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

    def update(self, tape: Tape, batch: Scored, totals: Array) -> None:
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
def _count_same_side(outputs: Array, targets: Array, threshold: float, totals: Array) -> None:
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
def _count_same_class(outputs: Array, targets: Array, totals: Array) -> None:
    right = 0
    for i in range(outputs.shape[0]):
        right += _first_maximum(outputs, i) == _first_maximum(targets, i)
    totals[0] += right
    totals[1] += outputs.shape[0]


class Accuracy(Metric):
    """Binary for one output, and otherwise by the largest output."""

    short_names = ("acc",)

    def update(self, tape: Tape, batch: Scored, totals: Array) -> None:
        if batch.outputs.shape[1] == 1:
            tape.run(_count_same_side, batch.outputs, batch.targets, 0.5, totals)
        else:
            tape.run(_count_same_class, batch.outputs, batch.targets, totals)


class BinaryAccuracy(Metric):
    threshold: float = 0.5

    def update(self, tape: Tape, batch: Scored, totals: Array) -> None:
        tape.run(_count_same_side, batch.outputs, batch.targets, self.threshold, totals)


class CategoricalAccuracy(Metric):
    def update(self, tape: Tape, batch: Scored, totals: Array) -> None:
        tape.run(_count_same_class, batch.outputs, batch.targets, totals)


class SparseCategoricalAccuracy(CategoricalAccuracy):
    pass


@kernel
def _count_by_score(
    outputs: Array, targets: Array, first: int, stop: int, thresholds: Array, cells: Array
) -> None:
    """Negatives and then positives, by how many of the even thresholds lie below the score."""
    last = thresholds.size
    places = np.empty(stop - first, np.uint32)
    for i in range(outputs.shape[0]):
        scores, wanted = outputs[i][first:stop], targets[i][first:stop]
        # Finding the places vectorises, so it is kept apart from counting them.
        for j in range(scores.size):
            near = np.uint32((min(scores[j], ONE) if scores[j] > ZERO else ZERO) * (last - 1))
            places[j] = near + (scores[j] > thresholds[near]) + (wanted[j] != 0) * (last + 1)
        for place in places:
            cells[place] += 1


@kernel
def _count_around(
    outputs: Array, targets: Array, first: int, stop: int, threshold: Real, cells: Array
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
    inert: ClassVar = {"top_k": (None,)}
    thresholds: Annotated[float, Field(ge=0, le=1)] | None = None
    class_id: NonNegativeInt | None = None

    def total_count(self, columns: int) -> int:
        if (self.class_id or 0) >= columns:
            raise InvalidInput(
                f"class_id must be below the number of outputs, {columns}.", field="metrics"
            )
        return 4

    def update(self, tape: Tape, batch: Scored, totals: Array) -> None:
        threshold = tape.numbers(0.5 if self.thresholds is None else self.thresholds)
        columns, (outputs, targets, positive) = self._columns(batch), batch
        if positive == 0 and outputs.shape[1] == 1 and self.class_id is None:
            # One output is the chance of the second class.
            outputs, targets = (tape.apply(np.multiply, each, -1) for each in (outputs, targets))
            for each in (outputs, targets):
                tape.run(np.add, each, 1, each)
        tape.run(_count_around, outputs, targets, *columns, *threshold, totals)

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

    inert: ClassVar = {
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

    def update(self, tape: Tape, batch: Scored, totals: Array) -> None:
        if self.from_logits and (sigmoid := ACTIVATIONS["sigmoid"]):
            batch = batch._replace(outputs=sigmoid.forward(tape, batch.outputs))
        thresholds = np.linspace(0, 1, self.num_thresholds).astype(tape.dtype)
        thresholds[[0, -1]] = -np.inf, np.inf
        columns = self._columns(batch)
        tape.run(_count_by_score, batch.outputs, batch.targets, *columns, thresholds, totals)

    def result(self, totals: Array) -> float:
        negatives, positives = totals.reshape(2, -1)
        ranked_right = positives @ (negatives.cumsum() - negatives / 2)
        return _ratio(ranked_right, positives.sum() * negatives.sum())


class _MeanLoss(Metric):
    """A loss, reported without class weights or penalties."""

    rises = False
    loss: ClassVar[type[losses.Loss]]

    def update(self, tape: Tape, batch: Scored, totals: Array) -> None:
        rows = len(batch.outputs)
        ones = np.ones(rows, tape.dtype)
        self.loss().measure(tape, batch.outputs, batch.targets, ones, 1.0, totals)
        tape.run(_add_rows, totals, rows)


def _add_rows(totals: Array, rows: int) -> None:
    totals[1] += rows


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
def _add_residuals(outputs: Array, targets: Array, totals: Array) -> None:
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
    inert: ClassVar = {"num_regressors": (0,)}
    class_aggregation: Literal["uniform_average", "variance_weighted_average"] = "uniform_average"

    def total_count(self, columns: int) -> int:
        return 4 * columns

    def update(self, tape: Tape, batch: Scored, totals: Array) -> None:
        tape.run(_add_residuals, batch.outputs, batch.targets, totals.reshape(4, -1))

    def result(self, totals: Array) -> float:
        _, _, spread, error = totals.reshape(4, -1)
        # A constant target scores 1 if it is matched exactly, and otherwise 0.
        scores = 1 - np.divide(error, spread, out=np.sign(error), where=spread > 0)
        if self.class_aggregation == "uniform_average":
            return float(scores.mean())
        return _ratio(scores @ spread, spread.sum())
