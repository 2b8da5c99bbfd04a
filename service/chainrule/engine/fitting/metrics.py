"""Metrics. Each adds every batch to a few running totals, and turns those into a score."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveInt, PrivateAttr

from chainrule.engine.component import Component
from chainrule.engine.fitting import losses
from chainrule.engine.fitting.loss_loops import total_of
from chainrule.engine.graph import snake_case
from chainrule.engine.operations import Tensor
from chainrule.engine.operations.softmax import row_maximum
from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.compiler import InOut, Kernel, Total, inlined, kernel
from chainrule.engine.runtime.program import WHOLE
from chainrule.errors import InvalidInput


class ScoredBatch(NamedTuple):
    """A batch's outputs and targets, as two matrices of the same shape."""

    outputs: Tensor
    targets: Tensor
    # The class that counts as positive. With None, every output column is scored.
    positive_class: int | None
    # If the batch has padding, this is 0 for each padded row of the matrices and 1 for the others.
    weights: Tensor | None = None

    def accumulate_weighted(self, loop: Kernel, totals: Tensor, *settings: Any) -> None:
        recording, rows = self.outputs.recording, self.outputs.shape[0]
        weights = self.weights or recording.tensor(np.ones(rows, recording.dtype), has_batch=True)
        self.accumulate(loop, totals, weights, *settings)

    def accumulate(self, loop: Kernel, totals: Tensor, *settings: Any) -> None:
        recording = self.outputs.recording
        recording.run(loop, self.outputs, self.targets, recording.adding_to(totals), *settings)


class Metric(Component):
    family = "metric"
    ignored = ("dtype",)
    # Whether a higher value is better.
    rises: ClassVar[bool] = True
    needs_classes: ClassVar[bool] = True
    # The metric's key in the history.
    name: Annotated[str, Field(max_length=100)] = ""
    _output: str = PrivateAttr("")

    @property
    def output(self) -> str:
        """The name of the output that it scores, where the network has several."""
        return self._output

    def of_output(self, output: str) -> Self:
        copy = self.model_copy(update={"name": f"{output}_{self.name}"})
        copy._output = output
        return copy

    @classmethod
    def named(cls, name: str) -> Self:
        return cls.member(name).parse({"name": name})

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        given["name"] = given.get("name") or snake_case(cls.__name__)
        return super().standardize(given)

    def totals_size(self, columns: int) -> int:
        """Return how many running totals the metric needs for an output with this many columns."""
        return 2

    def update(self, batch: ScoredBatch, totals: Tensor) -> None:
        raise NotImplementedError

    def result(self, totals: Array) -> float:
        return ratio(totals[0], totals[1])


def higher_is_better(key: str, metrics: Sequence[Metric] = ()) -> bool:
    """Whether a higher value is better for a score such as `val_accuracy`.

    `metrics` is needed to recognize the names that users gave to their metrics.
    """
    name = key.removeprefix("val_").removeprefix("test_")
    for metric in metrics:
        if metric.name == name:
            return metric.rises
    try:
        return name != "loss" and Metric.member(name).rises
    except InvalidInput:
        return False


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


@kernel
def _count_binary_matches(
    outputs: Array, targets: Array, totals: Total, weights: Array, threshold: float
) -> None:
    correct = 0.0
    for i in range(outputs.shape[0]):
        for j in range(outputs.shape[1]):
            correct += weights[i] * ((outputs[i, j] > threshold) == targets[i, j])
    totals[0] += correct
    totals[1] += total_of(weights) * outputs.shape[1]


@inlined
def _argmax(values: Array, row: int) -> int:
    """Return the index of the row's first maximum. The loop has no branch, so it vectorises."""
    highest, columns, from_the_end = row_maximum(values, row), values.shape[1], 0
    for j in range(columns):
        from_the_end = max(from_the_end, (columns - j) * (values[row, j] == highest))
    return columns - from_the_end


@kernel
def _count_argmax_matches(outputs: Array, targets: Array, totals: Total, weights: Array) -> None:
    correct = 0.0
    for i in range(outputs.shape[0]):
        correct += weights[i] * (_argmax(outputs, i) == _argmax(targets, i))
    totals[0] += correct
    totals[1] += total_of(weights)


@kernel
def _count_in_top_k(outputs: Array, targets: Array, totals: Total, weights: Array, k: int) -> None:
    for i in range(outputs.shape[0]):
        true_score, higher = outputs[i, min(_argmax(targets, i), outputs.shape[1] - 1)], 0
        for j in range(outputs.shape[1]):
            higher += outputs[i, j] > true_score
        totals[0] += weights[i] * (higher < k)
    totals[1] += total_of(weights)


class Accuracy(Metric):
    """Binary accuracy for one output unit, and categorical accuracy for several."""

    short_names = ("acc",)

    def update(self, batch: ScoredBatch, totals: Tensor) -> None:
        if batch.outputs.shape[1] == 1:
            batch.accumulate_weighted(_count_binary_matches, totals, 0.5)
        else:
            batch.accumulate_weighted(_count_argmax_matches, totals)


class BinaryAccuracy(Metric):
    threshold: float = 0.5

    def update(self, batch: ScoredBatch, totals: Tensor) -> None:
        batch.accumulate_weighted(_count_binary_matches, totals, self.threshold)


class CategoricalAccuracy(Metric):
    def update(self, batch: ScoredBatch, totals: Tensor) -> None:
        batch.accumulate_weighted(_count_argmax_matches, totals)


class SparseCategoricalAccuracy(CategoricalAccuracy):
    pass


class TopKCategoricalAccuracy(Metric):
    k: PositiveInt = 5

    def update(self, batch: ScoredBatch, totals: Tensor) -> None:
        batch.accumulate_weighted(_count_in_top_k, totals, min(self.k, batch.outputs.shape[1]))


class SparseTopKCategoricalAccuracy(TopKCategoricalAccuracy):
    unsupported: ClassVar = {"from_sorted_ids": (False,)}


class _MeanLoss(Metric):
    """A loss, reported without class weights or penalties."""

    rises = False
    needs_classes = False
    loss: ClassVar[type[losses.Loss]]

    def update(self, batch: ScoredBatch, totals: Tensor) -> None:
        settings = self.model_dump(exclude={"name"})
        self.loss(**settings).measure(batch.outputs, batch.targets, totals, batch.weights)


class MeanSquaredError(_MeanLoss):
    short_names = ("mse",)
    loss = losses.MeanSquaredError


class MeanAbsoluteError(_MeanLoss):
    short_names = ("mae",)
    loss = losses.MeanAbsoluteError


class MeanAbsolutePercentageError(_MeanLoss):
    short_names = ("mape",)
    loss = losses.MeanAbsolutePercentageError


class MeanSquaredLogarithmicError(_MeanLoss):
    short_names = ("msle",)
    loss = losses.MeanSquaredLogarithmicError


class LogCoshError(_MeanLoss):
    short_names = ("logcosh",)
    loss = losses.LogCosh


class Poisson(_MeanLoss):
    loss = losses.Poisson


class KLDivergence(_MeanLoss):
    short_names = ("kld",)
    loss = losses.KLDivergence


class Hinge(_MeanLoss):
    loss = losses.Hinge


class SquaredHinge(_MeanLoss):
    loss = losses.SquaredHinge


class CategoricalHinge(_MeanLoss):
    loss = losses.CategoricalHinge


class CosineSimilarity(_MeanLoss):
    unsupported: ClassVar = {"axis": (-1,)}
    rises = True
    loss = losses.CosineSimilarity

    def result(self, totals: Array) -> float:
        return -super().result(totals)


class _Crossentropy(_MeanLoss):
    unsupported: ClassVar = {"axis": (-1,), "ignore_class": (None,)}
    from_logits: bool = False
    label_smoothing: losses.Proportion = 0.0


class BinaryCrossentropy(_Crossentropy):
    loss = losses.BinaryCrossentropy


class CategoricalCrossentropy(_Crossentropy):
    loss = losses.CategoricalCrossentropy


class SparseCategoricalCrossentropy(CategoricalCrossentropy):
    pass


class RootMeanSquaredError(_MeanLoss):
    short_names = ("rmse",)
    loss = losses.MeanSquaredError

    def result(self, totals: Array) -> float:
        return math.sqrt(super().result(totals))


@kernel
def _add_residuals(outputs: Array, targets: Array, totals: InOut) -> None:
    """Update four totals for each column, by Welford's algorithm.

    They are the row count, the targets' mean, the targets' sum of squared deviations from that
    mean, and the sum of squared errors.
    """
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
    needs_classes = False
    unsupported: ClassVar = {"num_regressors": (0,)}
    class_aggregation: Literal["uniform_average", "variance_weighted_average"] = "uniform_average"

    def totals_size(self, columns: int) -> int:
        return 4 * columns

    def update(self, batch: ScoredBatch, totals: Tensor) -> None:
        # Welford's totals cannot be computed in parts and added, so one call takes the whole batch.
        matrices = batch.outputs.view, batch.targets.view, totals.reshape(4, -1).view
        totals.recording.run(_add_residuals, *matrices, rows=WHOLE)

    def result(self, totals: Array) -> float:
        _, _, total_squares, error = totals.reshape(4, -1)
        # A constant target scores 1 if it is matched exactly, and otherwise 0.
        scores = 1 - np.divide(error, total_squares, out=np.sign(error), where=total_squares > 0)
        if self.class_aggregation == "uniform_average":
            return float(scores.mean())
        return ratio(scores @ total_squares, total_squares.sum())
