"""Layers that only apply an activation."""

from typing import ClassVar

import numpy as np
from pydantic import NonNegativeFloat

from chainrule.engine import formulas
from chainrule.engine.activations import (
    ACTIVATIONS,
    ActivationFunction,
    ActivationName,
    elementwise,
    relu_function,
)
from chainrule.engine.constraints import Constraint
from chainrule.engine.initializers import Initializer, Zeros
from chainrule.engine.kernels import ZERO, Array, Real, inlined, kernel
from chainrule.engine.layers.base import (
    Forward,
    Layer,
    Shape,
    Wanted,
    Weights,
    WeightSpec,
    require_last_axis,
)
from chainrule.engine.regularizers import Regularizer
from chainrule.engine.tape import Tape, flat
from chainrule.errors import InvalidInput


class Activation(Layer):
    activation: ActivationName

    def activation_function(self) -> ActivationFunction | None:
        return ACTIVATIONS[self.activation]


class ReLU(Layer):
    max_value: NonNegativeFloat | None = None
    negative_slope: NonNegativeFloat = 0.0
    threshold: NonNegativeFloat = 0.0

    def activation_function(self) -> ActivationFunction:
        return relu_function(self.max_value, self.negative_slope, self.threshold)


class LeakyReLU(Layer):
    renamed: ClassVar = {"alpha": "negative_slope"}
    negative_slope: NonNegativeFloat = 0.3

    def activation_function(self) -> ActivationFunction:
        return relu_function(None, self.negative_slope, 0)


class ELU(Layer):
    alpha: float = 1.0

    def activation_function(self) -> ActivationFunction:
        return elementwise("elu", formulas.elu, self.alpha, 1)


class Softmax(Layer):
    input_ranks = (1, 8)
    axis: int | tuple[int, ...] = -1

    def output_shape(self, *shapes: Shape) -> Shape:
        require_last_axis(self.axis, shapes[0])
        return shapes[0]

    def activation_function(self) -> ActivationFunction | None:
        return ACTIVATIONS["softmax"]


@inlined
def _leaky(x: Real, slope: Real) -> formulas.ValueAndSlope:
    return formulas.bounded_relu(x, np.float32(np.inf), slope, ZERO)


@kernel
def _leak(x: Array, slopes: Array, y: Array) -> None:
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            y[i, j] = _leaky(x[i, j], slopes[j])[0]


@kernel
def _leak_backward(x: Array, slopes: Array, gradient: Array, slope_gradient: Array) -> None:
    slope_gradient[:] = 0
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            value, above, slope = x[i, j], gradient[i, j], slopes[j]
            slope_gradient[j] += above * min(value, ZERO)
            gradient[i, j] = above * _leaky(value, slope)[1]


class PReLU(Layer):
    """A leaky ReLU that learns its slopes."""

    input_ranks = (1, 8)
    alpha_initializer: Initializer = Zeros()
    alpha_regularizer: Regularizer | None = None
    alpha_constraint: Constraint | None = None
    shared_axes: int | tuple[int, ...] | None = None

    def weight_specs(self, shape: Shape) -> list[WeightSpec]:
        sizes, given = list(shape), self.shared_axes
        for axis in (given,) if isinstance(given, int) else given or ():
            if not -len(shape) < axis <= len(shape):
                raise InvalidInput(
                    f"shared_axes holds {axis}, which is no axis of rows shaped {list(shape)}. "
                    f"Count them from 1 to {len(shape)}.",
                    field="shared_axes",
                )
            # Keras subtracts 1 from any axis, so to it 0 is the last, and -1 the one before.
            sizes[axis - 1] = 1
        return [self._weight("alpha", *sizes)]

    def forward(self, tape: Tape, weights: Weights, *inputs: Array) -> Forward:
        (x,) = inputs
        rows, slopes, y = x.reshape(len(x), -1), tape.buffer(x.shape[1:]), tape.buffer(x.shape)
        tape.run(np.copyto, slopes, weights["alpha"])
        tape.run(_leak, rows, flat(slopes), y.reshape(rows.shape))

        def backward(gradient: Array, wanted: Wanted) -> list[Array]:
            by_cell = tape.buffer(slopes.shape)
            tape.run(
                _leak_backward, rows, flat(slopes), gradient.reshape(rows.shape), flat(by_cell)
            )
            if wanted.weights:
                tape.sum_into(by_cell, wanted.weights["alpha"])
            return [gradient]

        return y, backward
