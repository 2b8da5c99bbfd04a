"""Losses. One loop finds a loss and its gradient together."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, PositiveFloat

from chainrule.engine import formulas
from chainrule.engine.activations import elementwise, row_maximum, shifted_exponentials
from chainrule.engine.component import Component
from chainrule.engine.formulas import ValueAndSlope
from chainrule.engine.kernels import (
    EPSILON,
    HALF,
    ONE,
    TWO,
    ZERO,
    Array,
    Real,
    clip,
    inlined,
    kernel,
    kernel_for,
)
from chainrule.engine.tape import Tape

# A loop takes (outputs, targets, row_weights, scale, gradient, total, *settings), where the first
# two are matrices. It adds the rows' weighted losses to total[0], and fills `gradient` with the
# slope of their mean. `scale` is 1 where each example is one row of the matrices.
Loop = Callable[..., None]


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
def _mean_over_columns(formula: Callable[..., ValueAndSlope]) -> Loop:
    @kernel_for(formula)
    def loss(
        outputs: Array,
        targets: Array,
        row_weights: Array,
        scale: float,
        gradient: Array,
        total: Array,
        *settings: Any,
    ) -> None:
        rows, columns = outputs.shape
        share, weighted = outputs.dtype.type(1 / outputs.size), 0.0
        for i in range(rows):
            row_loss, factor = ZERO, row_weights[i] * share
            for j in range(columns):
                value, slope = formula(outputs[i, j], targets[i, j], *settings)
                row_loss += value
                gradient[i, j] = slope * factor
            weighted += row_weights[i] * np.float64(row_loss)
        total[0] += weighted * scale / columns

    return loss


@kernel
def _categorical_on_logits(
    logits: Array, targets: Array, row_weights: Array, scale: float, gradient: Array, total: Array
) -> None:
    """Differentiated together, softmax and cross-entropy give probability − target."""
    rows, columns = logits.shape
    share, weighted = logits.dtype.type(1 / rows), 0.0
    shifted_exponentials(logits, gradient)
    for i in range(rows):
        highest = row_maximum(logits, i)
        normalizer, mass, shortfall = ZERO, ZERO, ZERO
        for j in range(columns):
            normalizer += gradient[i, j]
            mass += targets[i, j]
            shortfall += targets[i, j] * (highest - logits[i, j])
        weighted += row_weights[i] * (mass * np.log(normalizer) + shortfall)
        factor, spread = row_weights[i] * share, mass / normalizer
        for j in range(columns):
            gradient[i, j] = (gradient[i, j] * spread - targets[i, j]) * factor
    total[0] += weighted * scale


def _categorical_on_probabilities(
    outputs: Array, targets: Array, row_weights: Array, scale: float, gradient: Array, total: Array
) -> None:
    sums = outputs.sum(axis=1, keepdims=True)
    shares = outputs / sums
    clipped = shares.clip(EPSILON, ONE - EPSILON)
    weighted = targets * row_weights[:, None]
    total[0] -= (weighted * np.log(clipped)).sum() * scale
    slopes = -weighted * (clipped == shares) / (clipped * len(outputs))
    gradient[...] = (slopes - (slopes * shares).sum(axis=1, keepdims=True)) / sums


@inlined
def _clipped_log(x: Real) -> ValueAndSlope:
    p = clip(x, EPSILON, ONE - EPSILON)
    return np.log(p), (ONE / p if p == x else ZERO)


class Loss(Component):
    family = "loss"
    cosmetic = ("name", "dtype", "fn")
    inert: ClassVar = {
        "reduction": ("sum_over_batch_size", "auto", "mean"),
        "axis": (-1,),
        "ignore_class": (None,),
    }

    def loop(self, on_logits: bool) -> tuple[Loop, tuple[float, ...]]:
        """The loop that computes this loss, and its settings."""
        raise NotImplementedError

    def measure(
        self,
        tape: Tape,
        outputs: Array,
        targets: Array,
        row_weights: Array,
        scale: float,
        total: Array,
        on_logits: bool = False,
    ) -> Array:
        """Add the loss to `total`, and return its gradient with respect to `outputs`."""
        loop, settings = self.loop(on_logits)
        gradient = tape.buffer(outputs.shape)
        arguments = (outputs, targets, row_weights, scale, gradient, total)
        tape.run(loop, *arguments, *tape.numbers(*settings))
        return gradient


class MeanSquaredError(Loss):
    short_names = ("mse",)

    def loop(self, on_logits: bool) -> tuple[Loop, tuple[float, ...]]:
        return _mean_over_columns(squared_error), ()


class MeanAbsoluteError(Loss):
    short_names = ("mae",)

    def loop(self, on_logits: bool) -> tuple[Loop, tuple[float, ...]]:
        return _mean_over_columns(absolute_error), ()


class MeanAbsolutePercentageError(Loss):
    short_names = ("mape",)

    def loop(self, on_logits: bool) -> tuple[Loop, tuple[float, ...]]:
        return _mean_over_columns(percentage_error), ()


class Huber(Loss):
    short_names = ("huber_loss",)
    delta: PositiveFloat = 1.0

    def loop(self, on_logits: bool) -> tuple[Loop, tuple[float, ...]]:
        return _mean_over_columns(_huber), (self.delta,)


class _Crossentropy(Loss):
    from_logits: bool = False


Smoothing = Annotated[float, Field(ge=0, le=1)]


class BinaryCrossentropy(_Crossentropy):
    short_names = ("bce",)
    label_smoothing: Smoothing = 0.0

    def loop(self, on_logits: bool) -> tuple[Loop, tuple[float, ...]]:
        formula = _binary_on_logits if on_logits or self.from_logits else _binary_on_probabilities
        return _mean_over_columns(formula), (self.label_smoothing,)


class CategoricalCrossentropy(_Crossentropy):
    label_smoothing: Smoothing = 0.0

    def loop(self, on_logits: bool) -> tuple[Loop, tuple[float, ...]]:
        logits = on_logits or self.from_logits
        return (_categorical_on_logits if logits else _categorical_on_probabilities), ()

    def measure(self, tape: Tape, outputs: Array, targets: Array, *rest: Any, **more: Any) -> Array:
        if self.label_smoothing:
            targets = tape.apply(np.multiply, targets, 1 - self.label_smoothing)
            tape.run(np.add, targets, self.label_smoothing / targets.shape[1], targets)
        return super().measure(tape, outputs, targets, *rest, **more)


class SparseCategoricalCrossentropy(_Crossentropy):
    """Its labels arrive here already one-hot."""

    inert: ClassVar = Loss.inert | {"label_smoothing": (0,)}

    def loop(self, on_logits: bool) -> tuple[Loop, tuple[float, ...]]:
        return _categorical_on_logits, ()

    def measure(self, tape: Tape, outputs: Array, *rest: Any, **more: Any) -> Array:
        if more.get("on_logits") or self.from_logits:
            return super().measure(tape, outputs, *rest, **more)
        # Keras turns probabilities back into logits here.
        logarithm = elementwise("log", _clipped_log)
        logits = logarithm.forward(tape, outputs)
        gradient = super().measure(tape, logits, *rest, **more)
        logarithm.backward(tape, outputs, logits, gradient)
        return gradient


def is_crossentropy(loss: Loss | None) -> bool:
    return isinstance(loss, _Crossentropy)
