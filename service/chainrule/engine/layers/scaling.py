"""Layers that scale and shift their input by amounts that training leaves alone."""

import math
from typing import Any

import numpy as np
from pydantic import field_validator

from chainrule.engine.layers.base import (
    KEEPS_MASK_IN_KERAS_3,
    Layer,
    Shape,
    Weights,
    WeightSpec,
    known,
    row_axes,
)
from chainrule.engine.layers.initializers import Ones, Zeros
from chainrule.engine.operations import Tensor, formulas
from chainrule.engine.operations.elementwise import apply
from chainrule.engine.runtime.arithmetic import EPSILON
from chainrule.engine.runtime.arrays import Array
from chainrule.errors import InvalidInput

Numbers = float | list[Any]


def finite_numbers(value: Any) -> Any:
    if value is None:
        return None
    try:
        with np.errstate(over="raise"):
            array = np.asarray(value, np.float32)
    except (TypeError, ValueError, ArithmeticError):
        array = np.array(np.nan)
    if not np.isfinite(array).all():
        raise ValueError("Give a finite number, or an array of them.")
    return np.asarray(value, np.float64).tolist()


def fitted(value: Any, shape: Shape, field: str) -> Array:
    """Broadcast `value` to `shape`. Extra leading axes of size 1, as for the batch, are allowed."""
    sizes = [1] * (np.ndim(value) - len(shape)) + [size or 1 for size in shape]
    try:
        return np.broadcast_to(np.asarray(value, np.float32), sizes)
    except ValueError:
        raise InvalidInput(
            f"{field} has the shape {np.shape(value)}, which does not fit {shape}.",
            code="shape_mismatch",
            field=field,
        ) from None


def _operand(x: Tensor, value: Numbers) -> Tensor | float:
    return x.recording.constant(value) if isinstance(value, list) else value


class Rescaling(Layer):
    mask_rules = KEEPS_MASK_IN_KERAS_3
    scale: Numbers
    offset: Numbers = 0.0

    _check_numbers = field_validator("scale", "offset")(finite_numbers)

    def output_shape(self, *shapes: Shape) -> Shape:
        for field in ("scale", "offset"):
            if fitted(getattr(self, field), shapes[0], field).ndim > len(shapes[0]) + 1:
                raise InvalidInput(f"{field} has more axes than a batch has.", field=field)
        return shapes[0]

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        y = x * _operand(x, self.scale)
        return y + _operand(x, self.offset) if np.any(self.offset) else y


class Normalization(Layer):
    """(x − mean) / deviation. Statistics that the config leaves out are weights."""

    mask_rules = KEEPS_MASK_IN_KERAS_3
    axis: int | tuple[int, ...] | None = -1
    mean: Numbers | None = None
    variance: Numbers | None = None
    invert: bool = False

    _check_numbers = field_validator("mean", "variance")(finite_numbers)

    def statistics_shape(self, shape: Shape) -> tuple[int, ...]:
        """The input's shape, with 1 for each axis that shares its statistics."""
        kept = row_axes(() if self.axis is None else self.axis, shape)
        return known(tuple(size if axis in kept else 1 for axis, size in enumerate(shape)))

    def _weight_shape(self, shape: Shape) -> tuple[int, ...]:
        kept = row_axes(() if self.axis is None else self.axis, shape)
        return known(tuple(shape[axis] for axis in kept))

    def weight_specs(self, shape: Shape, *_: Shape) -> list[WeightSpec]:
        sizes = self._weight_shape(shape)
        if (self.mean is None) != (self.variance is None):
            raise InvalidInput("Give both mean and variance, or neither.", field="mean")
        if self.mean is None:
            return [
                WeightSpec("mean", sizes, Zeros(), trainable=False),
                WeightSpec("variance", sizes, Ones(), trainable=False),
                WeightSpec("count", (), Zeros(), trainable=False),
            ]
        fitted(self.mean, sizes, "mean")
        if (fitted(self.variance, sizes, "variance") < 0).any():
            raise InvalidInput("A variance cannot be negative.", field="variance")
        return []

    def _statistic(self, name: str, x: Tensor, weights: Weights) -> Tensor:
        if self.mean is None:
            values = getattr(weights, name)
        else:
            sizes = self._weight_shape(x.shape[1:])
            values = x.recording.constant(fitted(getattr(self, name), sizes, name))
        return values.reshape(*self.statistics_shape(x.shape[1:]))

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        mean, variance = (self._statistic(name, x, weights) for name in ("mean", "variance"))
        deviation = apply(
            formulas.clipped, apply(formulas.square_root, variance), float(EPSILON), math.inf
        )
        return x * deviation + mean if self.invert else (x - mean) / deviation
