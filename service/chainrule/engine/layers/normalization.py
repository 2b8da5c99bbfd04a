"""Layers that standardise values, and then learn a scale (gamma) and a shift (beta)."""

import math
from typing import Annotated, ClassVar

from pydantic import Field, NonNegativeFloat

from chainrule.engine.layers.base import (
    KEEPS_MASK,
    Layer,
    Shape,
    Weights,
    WeightSpec,
    require_last_axis,
    row_axes,
)
from chainrule.engine.layers.constraints import Constraint
from chainrule.engine.layers.initializers import Initializer, Ones, Zeros
from chainrule.engine.layers.regularizers import Regularizer
from chainrule.engine.operations import Tensor, formulas
from chainrule.engine.operations.arithmetic import scale_and_shift
from chainrule.engine.operations.elementwise import apply, assign
from chainrule.engine.operations.normalize import standardize
from chainrule.engine.operations.reduce import sum_rows
from chainrule.engine.runtime.arithmetic import EPSILON
from chainrule.errors import InvalidInput


class _Standardizing(Layer):
    input_ranks = (1, 8)
    mask_rules = KEEPS_MASK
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

    def scratch_size(self, shape: Shape, *_: Shape) -> int:
        return math.prod(shape)

    def _gamma_and_beta(self, shape: Shape) -> list[WeightSpec]:
        used = [name for name, on in (("gamma", self.scale), ("beta", self.center)) if on]
        return [self._weight(name, *shape) for name in used]


class BatchNormalization(_Standardizing):
    unsupported: ClassVar = {
        "renorm": (False,),
        "virtual_batch_size": (None,),
        "adjustment": (None,),
    }
    # With renorm off and one process, these do nothing.
    ignored = ("renorm_clipping", "renorm_momentum", "synchronized", "fused")
    momentum: Annotated[float, Field(ge=0, le=1)] = 0.99
    moving_mean_initializer: Initializer = Zeros()
    moving_variance_initializer: Initializer = Ones()

    @property
    def differs_in_training(self) -> bool:
        # This holds for a frozen layer too, since a later job may unfreeze it.
        return True

    def weight_specs(self, shape: Shape, *_: Shape) -> list[WeightSpec]:
        require_last_axis(self.axis, shape)
        return [
            *self._gamma_and_beta(shape[-1:]),
            self._weight("moving_mean", shape[-1], trainable=False),
            self._weight("moving_variance", shape[-1], trainable=False),
        ]

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        if not (self.is_training(x) and self.trainable):
            factor = self._factor(weights.moving_variance, weights)
            shift = weights.moving_mean * factor * -1
            return scale_and_shift(x, factor, shift + weights.beta if self.center else shift)
        mean = self._mean(x, x.mask)
        centred = x - mean
        variance = self._mean(centred * centred, x.mask)
        if x.recording.follows_statistics:
            self._update_moving_average(weights.moving_mean, mean)
            self._update_moving_average(weights.moving_variance, variance)
        factor = self._factor(variance, weights)
        return scale_and_shift(centred, factor, weights.beta) if self.center else centred * factor

    def _mean(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """Return the mean of each channel over the unmasked steps."""
        if mask is None:
            return sum_rows(x, x.shape[-1:]) / (x.size // x.shape[-1])
        total = sum_rows(x * mask.reshape(*mask.shape, 1), x.shape[-1:])
        return total / (sum_rows(mask, (1,)) + float(EPSILON))

    def _factor(self, variance: Tensor, weights: Weights) -> Tensor:
        factor = apply(formulas.inverse_root, variance + self.epsilon)
        return factor * weights.gamma if self.scale else factor

    def _update_moving_average(self, moving: Tensor, current: Tensor) -> None:
        assign(moving, moving * self.momentum + current * (1 - self.momentum))


class LayerNormalization(_Standardizing):
    unsupported: ClassVar = {"rms_scaling": (False,)}

    def _standardized_shape(self, shape: Shape) -> Shape:
        axes = row_axes(self.axis, shape)
        if not axes or axes != list(range(axes[0], len(shape))):
            raise InvalidInput(
                f"axis={self.axis} is not supported. The axes must be the last ones.",
                code="unsupported_setting",
                field="axis",
            )
        return shape[axes[0] :]

    def weight_specs(self, shape: Shape, *_: Shape) -> list[WeightSpec]:
        return self._gamma_and_beta(self._standardized_shape(shape))

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        y = standardize(x, math.prod(self._standardized_shape(x.shape[1:])), self.epsilon)
        if self.scale and self.center:
            return scale_and_shift(y, weights.gamma, weights.beta)
        y = y * weights.gamma if self.scale else y
        return y + weights.beta if self.center else y
