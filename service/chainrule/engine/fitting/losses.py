"""Losses. One loop finds a loss and its gradient together."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, PositiveFloat

from chainrule.engine.component import Component
from chainrule.engine.operations import Tensor, formulas
from chainrule.engine.operations.elementwise import apply
from chainrule.engine.operations.formulas import ValueAndSlope
from chainrule.engine.operations.softmax import row_maximum, row_sum, shifted_exponentials
from chainrule.engine.runtime.arithmetic import EPSILON, HALF, ONE, TWO, ZERO, clip
from chainrule.engine.runtime.arrays import Array, Real
from chainrule.engine.runtime.compiler import Kernel, Out, Total, inlined, kernel

# A loop takes (outputs, targets, weights, gradient, losses, share, *settings). It fills `losses`
# with each row's loss times its weight, and `gradient` with their slopes times `share`.
Loop = tuple[Kernel, tuple[float, ...]]


@inlined
def squared_error(output: Real, target: Real) -> ValueAndSlope:
    return (output - target) * (output - target), TWO * (output - target)


@inlined
def absolute_error(output: Real, target: Real) -> ValueAndSlope:
    return abs(output - target), np.sign(output - target)


@inlined
def percentage_error(output: Real, target: Real) -> ValueAndSlope:
    error, slope = absolute_error(output, target)
    factor = np.float32(100) / max(abs(target), EPSILON)
    return error * factor, slope * factor


@inlined
def _huber(output: Real, target: Real, delta: Real) -> ValueAndSlope:
    slope = clip(output - target, -delta, delta)
    return slope * (output - target - HALF * slope), slope


@inlined
def _binary_on_logits(logit: Real, target: Real, smoothing: Real) -> ValueAndSlope:
    target += smoothing * (HALF - target)
    # Two terms that are never negative, so nothing cancels when the output saturates.
    if_negative, probability = formulas.softplus(logit)
    if_positive = formulas.softplus(-logit)[0]
    return target * if_positive + (ONE - target) * if_negative, probability - target


@inlined
def _binary_on_probabilities(output: Real, target: Real, smoothing: Real) -> ValueAndSlope:
    target += smoothing * (HALF - target)
    p = clip(output, EPSILON, ONE - EPSILON)
    loss = -target * np.log(p) - (ONE - target) * np.log(ONE - p)
    return loss, ((p - target) / (p * (ONE - p)) if p == output else ZERO)


@cache
def _mean_over_columns(formula: Callable[..., ValueAndSlope]) -> Kernel:
    def loss(
        outputs: Array,
        targets: Array,
        weights: Array,
        gradient: Out,
        losses: Out,
        share: Real,
        *settings: Real,
    ) -> None:
        rows, columns = outputs.shape
        if columns == 1:
            # The usual case, in a loop that vectorises over the rows.
            for i in range(rows):
                value, slope = formula(outputs[i, 0], targets[i, 0], *settings)
                losses[i], gradient[i, 0] = value * weights[i], slope * (weights[i] * share)
            return
        count = outputs.dtype.type(columns)
        for i in range(rows):
            row_loss, factor = ZERO, weights[i] * share / count
            for j in range(columns):
                value, slope = formula(outputs[i, j], targets[i, j], *settings)
                row_loss += value
                gradient[i, j] = slope * factor
            losses[i] = weights[i] * row_loss / count

    return Kernel(loss, f"{formula.__name__}_loss")


@kernel
def _categorical_on_logits(
    logits: Array, targets: Array, weights: Array, gradient: Out, losses: Out, share: Real
) -> None:
    """Differentiated together, softmax and cross-entropy give probability − target."""
    rows, columns = logits.shape
    shifted_exponentials(logits, gradient)
    for i in range(rows):
        highest = row_maximum(logits, i)
        normalizer, mass, shortfall = ZERO, ZERO, ZERO
        for j in range(columns):
            normalizer += gradient[i, j]
            mass += targets[i, j]
            shortfall += targets[i, j] * (highest - logits[i, j])
        losses[i] = weights[i] * (mass * np.log(normalizer) + shortfall)
        factor, spread = weights[i] * share, mass / normalizer
        for j in range(columns):
            gradient[i, j] = (gradient[i, j] * spread - targets[i, j]) * factor


@kernel
def _categorical_on_probabilities(
    outputs: Array, targets: Array, weights: Array, gradient: Out, losses: Out, share: Real
) -> None:
    """As in Keras, each row is first scaled to add up to 1."""
    for i in range(outputs.shape[0]):
        total, row_loss, along = row_sum(outputs, i), ZERO, ZERO
        for j in range(outputs.shape[1]):
            logarithm, slope = _clipped_log(outputs[i, j] / total)
            row_loss -= targets[i, j] * logarithm
            gradient[i, j] = -targets[i, j] * slope
            along += gradient[i, j] * outputs[i, j] / total
        losses[i] = weights[i] * row_loss
        for j in range(outputs.shape[1]):
            gradient[i, j] = (gradient[i, j] - along) * (weights[i] * share / total)


@inlined
def _clipped_log(x: Real) -> ValueAndSlope:
    p = clip(x, EPSILON, ONE - EPSILON)
    return np.log(p), (ONE / p if p == x else ZERO)


@kernel
def _add_losses(losses: Array, total: Total, scale: float) -> None:
    """A metric's total has a second value, which counts the rows."""
    summed = 0.0
    for i in range(losses.size):
        summed += losses[i]
    total[0] += summed * scale
    if total.size > 1:
        total[1] += losses.size * scale


class Loss(Component):
    family = "loss"
    ignored = ("name", "dtype", "fn")
    unsupported: ClassVar = {
        "reduction": ("sum_over_batch_size", "auto", "mean"),
        "axis": (-1,),
        "ignore_class": (None,),
    }

    def loop(self, on_logits: bool) -> Loop:
        """The loop that computes this loss, and its settings."""
        raise NotImplementedError

    def measure(
        self,
        outputs: Tensor,
        targets: Tensor,
        total: Tensor,
        weights: Tensor | None = None,
        *,
        on_logits: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Add each example's loss to `total`. Gives a tensor, and the mean loss's gradient at it.

        The outputs and targets are matrices, in which an example may take several rows.
        """
        recording, rows = outputs.recording, outputs.shape[0]
        if weights is None:
            weights = recording.tensor(np.ones(rows, recording.dtype), has_batch=True)
        (loop, settings), gradient, losses = self.loop(on_logits), outputs.empty(), weights.empty()
        recording.run(loop, outputs, targets, weights, gradient, losses, 1 / rows, *settings)
        recording.run(_add_losses, losses, recording.adding_to(total), recording.batch.count / rows)
        return outputs, gradient


class MeanSquaredError(Loss):
    short_names = ("mse",)

    def loop(self, on_logits: bool) -> Loop:
        return _mean_over_columns(squared_error), ()


class MeanAbsoluteError(Loss):
    short_names = ("mae",)

    def loop(self, on_logits: bool) -> Loop:
        return _mean_over_columns(absolute_error), ()


class MeanAbsolutePercentageError(Loss):
    short_names = ("mape",)

    def loop(self, on_logits: bool) -> Loop:
        return _mean_over_columns(percentage_error), ()


class Huber(Loss):
    short_names = ("huber_loss",)
    delta: PositiveFloat = 1.0

    def loop(self, on_logits: bool) -> Loop:
        return _mean_over_columns(_huber), (self.delta,)


class _Crossentropy(Loss):
    from_logits: bool = False


Smoothing = Annotated[float, Field(ge=0, le=1)]


class BinaryCrossentropy(_Crossentropy):
    short_names = ("bce",)
    label_smoothing: Smoothing = 0.0

    def loop(self, on_logits: bool) -> Loop:
        formula = _binary_on_logits if on_logits or self.from_logits else _binary_on_probabilities
        return _mean_over_columns(formula), (self.label_smoothing,)


class CategoricalCrossentropy(_Crossentropy):
    label_smoothing: Smoothing = 0.0

    def loop(self, on_logits: bool) -> Loop:
        logits = on_logits or self.from_logits
        return (_categorical_on_logits if logits else _categorical_on_probabilities), ()

    def measure(
        self, outputs: Tensor, targets: Tensor, *rest: Any, **more: Any
    ) -> tuple[Tensor, Tensor]:
        if smoothing := self.label_smoothing:
            targets = apply(formulas.line, targets, 1 - smoothing, smoothing / targets.shape[1])
        return super().measure(outputs, targets, *rest, **more)


class SparseCategoricalCrossentropy(_Crossentropy):
    """Its labels arrive here already one-hot."""

    unsupported: ClassVar = Loss.unsupported | {"label_smoothing": (0,)}

    def loop(self, on_logits: bool) -> Loop:
        return _categorical_on_logits, ()

    def measure(self, outputs: Tensor, *rest: Any, **more: Any) -> tuple[Tensor, Tensor]:
        if not (more.get("on_logits") or self.from_logits):
            # Keras turns probabilities back into logits here.
            outputs = apply(_clipped_log, outputs)
        return super().measure(outputs, *rest, **more)


def is_crossentropy(loss: Loss | None) -> bool:
    return isinstance(loss, _Crossentropy)
