"""Layers that standardise values, and then learn a scale (gamma) and a shift (beta)."""

import math
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat

from chainrule.engine.constraints import Constraint
from chainrule.engine.initializers import Initializer, Ones, Zeros
from chainrule.engine.kernels import ZERO, Array, kernel
from chainrule.engine.layers.base import (
    Forward,
    Layer,
    Shape,
    Wanted,
    Weights,
    WeightSpec,
    require_last_axis,
    row_axes,
)
from chainrule.engine.regularizers import Regularizer
from chainrule.engine.tape import Tape, flat, matrix
from chainrule.errors import InvalidInput


@kernel
def _column_moments(x: Array, mean: Array, variance: Array) -> None:
    rows, columns = x.shape
    # Measured from the first row, the sums of squares do not cancel.
    sums, squares = np.zeros(columns), np.zeros(columns)
    for i in range(rows):
        for j in range(columns):
            distance = np.float64(x[i, j] - x[0, j])
            sums[j] += distance
            squares[j] += distance * distance
    for j in range(columns):
        mean[j] = x[0, j] + sums[j] / rows
        variance[j] = abs(squares[j] / rows - (sums[j] / rows) ** 2)


@kernel
def _follow(moving: Array, current: Array, momentum: float) -> None:
    for j in range(moving.size):
        moving[j] = moving[j] * momentum + current[j] * (1 - momentum)


@kernel
def _standardize_columns(
    x: Array, mean: Array, variance: Array, epsilon: float, inverse: Array, standard: Array
) -> None:
    for j in range(x.shape[1]):
        inverse[j] = 1 / math.sqrt(variance[j] + epsilon)
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            standard[i, j] = (x[i, j] - mean[j]) * inverse[j]


@kernel
def _standardize_columns_backward(
    standard: Array, inverse: Array, gamma: Array, sums: Array, gradient: Array
) -> None:
    """Every row moved the batch's mean and variance, and takes its share of their gradients."""
    share = gradient.dtype.type(1 / gradient.shape[0])
    for i in range(gradient.shape[0]):
        for j in range(gradient.shape[1]):
            through_moments = (standard[i, j] * sums[0, j] + sums[1, j]) * share
            gradient[i, j] = (gradient[i, j] - through_moments) * gamma[j] * inverse[j]


@kernel
def _standardize_rows(x: Array, epsilon: float, inverse: Array, standard: Array) -> None:
    real, columns = x.dtype.type, x.shape[1]
    for i in range(x.shape[0]):
        total, squares = 0.0, ZERO
        for j in range(columns):
            total += x[i, j]
        mean = real(total / columns)
        for j in range(columns):
            standard[i, j] = x[i, j] - mean
            squares += standard[i, j] * standard[i, j]
        factor = inverse[i] = real(1 / math.sqrt(squares / columns + epsilon))
        for j in range(columns):
            standard[i, j] *= factor


@kernel
def _standardize_rows_backward(
    standard: Array, inverse: Array, gamma: Array, gradient: Array
) -> None:
    share = gradient.dtype.type(1 / gradient.shape[1])
    for i in range(gradient.shape[0]):
        along, total = ZERO, ZERO
        for j in range(gradient.shape[1]):
            gradient[i, j] *= gamma[j]
            along += gradient[i, j] * standard[i, j]
            total += gradient[i, j]
        for j in range(gradient.shape[1]):
            through_moments = (standard[i, j] * along + total) * share
            gradient[i, j] = (gradient[i, j] - through_moments) * inverse[i]


@kernel
def _scale_and_shift(standard: Array, gamma: Array, beta: Array, y: Array) -> None:
    for i in range(y.shape[0]):
        for j in range(y.shape[1]):
            y[i, j] = standard[i, j] * gamma[j] + beta[j]


@kernel
def _gamma_and_beta_gradients(standard: Array, gradient: Array, sums: Array) -> None:
    exact = np.zeros(sums.shape)
    for i in range(gradient.shape[0]):
        for j in range(gradient.shape[1]):
            exact[0, j] += gradient[i, j] * standard[i, j]
            exact[1, j] += gradient[i, j]
    for j in range(gradient.shape[1]):
        sums[0, j], sums[1, j] = exact[0, j], exact[1, j]


class _Standardizing(Layer):
    input_ranks = (1, 8)
    axis: int | tuple[int, ...] = -1
    epsilon: NonNegativeFloat = 1e-3
    center: bool = True
    scale: bool = True
    beta_initializer: Initializer = Zeros()
    gamma_initializer: Initializer = Ones()
    beta_regularizer: Regularizer | None = None
    gamma_regularizer: Regularizer | None = None
    beta_constraint: Constraint | None = None
    gamma_constraint: Constraint | None = None

    def scratch_size(self, shape: Shape) -> int:
        return math.prod(shape)

    def _gamma_and_beta(self, shape: Shape) -> list[WeightSpec]:
        used = [name for name, on in (("gamma", self.scale), ("beta", self.center)) if on]
        return [self._weight(name, *shape) for name in used]

    def _rescale(self, tape: Tape, weights: Weights, standard: Array) -> tuple[Array, Array]:
        """The layer's output, and the gamma that made it."""
        width = standard.shape[1]
        gamma = flat(weights["gamma"]) if self.scale else np.ones(width, tape.dtype)
        beta = flat(weights["beta"]) if self.center else np.zeros(width, tape.dtype)
        y = tape.buffer(standard.shape)
        tape.run(_scale_and_shift, standard, gamma, beta, y)
        return y, gamma

    def _rescale_backward(
        self, tape: Tape, standard: Array, gradient: Array, wanted: Wanted
    ) -> Array:
        """The gradients of gamma and beta, as two rows."""
        sums = tape.buffer((2, standard.shape[1]))
        tape.run(_gamma_and_beta_gradients, standard, gradient, sums)
        for name, row in zip(("gamma", "beta"), sums, strict=True):
            if name in wanted.weights:
                tape.run(flat(wanted.weights[name]).__setitem__, ..., row)
        return sums


class BatchNormalization(_Standardizing):
    inert: ClassVar = {
        "renorm": (False,),
        "virtual_batch_size": (None,),
        "adjustment": (None,),
    }
    # With renorm off and one process, these do nothing.
    cosmetic = ("renorm_clipping", "renorm_momentum", "synchronized", "fused")
    momentum: Annotated[float, Field(ge=0, le=1)] = 0.99
    moving_mean_initializer: Initializer = Zeros()
    moving_variance_initializer: Initializer = Ones()

    def weight_specs(self, shape: Shape) -> list[WeightSpec]:
        require_last_axis(self.axis, shape)
        return [
            *self._gamma_and_beta(shape[-1:]),
            self._weight("moving_mean", shape[-1], trainable=False),
            self._weight("moving_variance", shape[-1], trainable=False),
        ]

    def forward(self, tape: Tape, weights: Weights, *inputs: Array) -> Forward:
        x = matrix(inputs[0])
        mean, variance = weights["moving_mean"], weights["moving_variance"]
        uses_batch = tape.training and self.trainable
        if uses_batch:
            mean, variance = tape.buffer(mean.shape), tape.buffer(mean.shape)
            tape.run(_column_moments, x, mean, variance)
            tape.run(_follow, weights["moving_mean"], mean, self.momentum)
            tape.run(_follow, weights["moving_variance"], variance, self.momentum)
        inverse, standard = tape.buffer(mean.shape), tape.buffer(x.shape)
        tape.run(_standardize_columns, x, mean, variance, self.epsilon, inverse, standard)
        y, gamma = self._rescale(tape, weights, standard)

        def backward(gradient: Array, wanted: Wanted) -> list[Array]:
            sums = self._rescale_backward(tape, standard, matrix(gradient), wanted)
            if not uses_batch:
                sums = np.zeros_like(sums)
            tape.run(
                _standardize_columns_backward, standard, inverse, gamma, sums, matrix(gradient)
            )
            return [gradient]

        return y.reshape(inputs[0].shape), backward


class LayerNormalization(_Standardizing):
    inert: ClassVar = {"rms_scaling": (False,)}

    def _standardized_shape(self, shape: Shape) -> Shape:
        axes = row_axes(self.axis, shape)
        if not axes or axes != list(range(axes[0], len(shape))):
            raise InvalidInput(
                f"axis={self.axis} is not supported. The axes must be the last ones.",
                code="unsupported_setting",
                field="axis",
            )
        return shape[axes[0] :]

    def weight_specs(self, shape: Shape) -> list[WeightSpec]:
        return self._gamma_and_beta(self._standardized_shape(shape))

    def forward(self, tape: Tape, weights: Weights, *inputs: Array) -> Forward:
        x = inputs[0].reshape(-1, math.prod(self._standardized_shape(inputs[0].shape[1:])))
        inverse, standard = tape.buffer((len(x),)), tape.buffer(x.shape)
        tape.run(_standardize_rows, x, self.epsilon, inverse, standard)
        y, gamma = self._rescale(tape, weights, standard)

        def backward(gradient: Array, wanted: Wanted) -> list[Array]:
            rows = gradient.reshape(x.shape)
            self._rescale_backward(tape, standard, rows, wanted)
            tape.run(_standardize_rows_backward, standard, inverse, gamma, rows)
            return [gradient]

        return y.reshape(inputs[0].shape), backward
