"""Layers that only apply an activation."""

from typing import ClassVar

from pydantic import NonNegativeFloat

from chainrule.engine.layers.base import (
    KEEPS_MASK,
    Layer,
    Shape,
    Weights,
    WeightSpec,
    require_last_axis,
)
from chainrule.engine.layers.constraints import Constraint
from chainrule.engine.layers.initializers import Initializer, Zeros
from chainrule.engine.layers.regularizers import Regularizer
from chainrule.engine.operations import Tensor, formulas
from chainrule.engine.operations.activations import (
    ACTIVATIONS,
    ActivationFunction,
    ActivationName,
    elementwise,
    relu_function,
)
from chainrule.engine.operations.arithmetic import leaky_relu
from chainrule.errors import InvalidInput


class _ActivationLayer(Layer):
    mask_rules = KEEPS_MASK


class Activation(_ActivationLayer):
    activation: ActivationName

    def activation_function(self) -> ActivationFunction | None:
        return ACTIVATIONS[self.activation]


class ReLU(_ActivationLayer):
    max_value: NonNegativeFloat | None = None
    negative_slope: NonNegativeFloat = 0.0
    threshold: NonNegativeFloat = 0.0

    def activation_function(self) -> ActivationFunction:
        return relu_function(self.max_value, self.negative_slope, self.threshold)


class LeakyReLU(_ActivationLayer):
    renamed: ClassVar = {"alpha": "negative_slope"}
    negative_slope: NonNegativeFloat = 0.3

    def activation_function(self) -> ActivationFunction:
        return relu_function(None, self.negative_slope, 0)


class ELU(_ActivationLayer):
    alpha: float = 1.0

    def activation_function(self) -> ActivationFunction:
        return elementwise("elu", formulas.elu, self.alpha, 1)


class Softmax(_ActivationLayer):
    input_ranks = (1, 8)
    axis: int | tuple[int, ...] = -1

    def output_shape(self, *shapes: Shape) -> Shape:
        require_last_axis(self.axis, shapes[0])
        return shapes[0]

    def activation_function(self) -> ActivationFunction | None:
        return ACTIVATIONS["softmax"]


class PReLU(_ActivationLayer):
    """A leaky ReLU that learns its slopes."""

    input_ranks = (1, 8)
    alpha_initializer: Initializer = Zeros()
    alpha_regularizer: Regularizer | None = None
    alpha_constraint: Constraint | None = None
    shared_axes: int | tuple[int, ...] | None = None

    def weight_specs(self, shape: Shape, *_: Shape) -> list[WeightSpec]:
        sizes, given = list(shape), self.shared_axes
        for axis in (given,) if isinstance(given, int) else given or ():
            if not -len(shape) < axis <= len(shape):
                raise InvalidInput(
                    f"shared_axes holds {axis}, which is no axis of rows shaped {list(shape)}. "
                    f"Count them from 1 to {len(shape)}.",
                    field="shared_axes",
                )
            # Keras subtracts 1 from every axis, so 0 means the last axis and -1 the one before it.
            sizes[axis - 1] = 1
        return [self._weight("alpha", *sizes)]

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        return leaky_relu(x, weights.alpha)
