"""Layers that scale and shift their input by amounts that training leaves alone."""

from functools import cached_property
from typing import Any

import numpy as np
from pydantic import field_validator

from chainrule.engine.initializers import Ones, Zeros
from chainrule.engine.kernels import EPSILON, Array
from chainrule.engine.layers.base import (
    Forward,
    Layer,
    Shape,
    Wanted,
    Weights,
    WeightSpec,
    known,
    row_axes,
)
from chainrule.engine.tape import Tape
from chainrule.errors import InvalidInput

Numbers = float | list[Any]


def _finite_numbers(value: Any) -> Any:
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


def _fitted(value: Any, shape: Shape, field: str) -> Array:
    """`value` spread over `shape`. Axes of size 1 in front, such as the batch's, do no harm."""
    sizes = [1] * (np.ndim(value) - len(shape)) + [size or 1 for size in shape]
    try:
        return np.broadcast_to(np.asarray(value, np.float32), sizes)
    except ValueError:
        raise InvalidInput(
            f"{field} has the shape {np.shape(value)}, which does not fit {shape}.",
            code="shape_mismatch",
            field=field,
        ) from None


def _scale_and_shift(tape: Tape, x: Array, scale: Array, offset: Array) -> Forward:
    y = tape.apply(np.multiply, x, scale)
    if offset.any():
        tape.run(np.add, y, offset, y)
    return y, lambda gradient, wanted: [tape.apply(np.multiply, gradient, scale)]


class Rescaling(Layer):
    scale: Numbers
    offset: Numbers = 0.0

    _check_numbers = field_validator("scale", "offset")(_finite_numbers)

    def output_shape(self, *shapes: Shape) -> Shape:
        for field in ("scale", "offset"):
            if _fitted(getattr(self, field), shapes[0], field).ndim > len(shapes[0]) + 1:
                raise InvalidInput(f"{field} has more axes than a batch has.", field=field)
        return shapes[0]

    def forward(self, tape: Tape, weights: Weights, *inputs: Array) -> Forward:
        (x,) = inputs
        scale, offset = (np.array(each, tape.dtype) for each in (self.scale, self.offset))
        return _scale_and_shift(tape, x, scale, offset)


class Normalization(Layer):
    """(x − mean) / deviation. Statistics that the config leaves out are weights."""

    axis: int | tuple[int, ...] | None = -1
    mean: Numbers | None = None
    variance: Numbers | None = None
    invert: bool = False

    _check_numbers = field_validator("mean", "variance")(_finite_numbers)

    @cached_property
    def _given_statistics(self) -> Weights:
        return {name: np.array(getattr(self, name), np.float32) for name in ("mean", "variance")}

    def statistics_shape(self, shape: Shape) -> tuple[int, ...]:
        """The input's shape, with 1 for each axis that shares its statistics."""
        kept = row_axes(() if self.axis is None else self.axis, shape)
        return known(tuple(size if axis in kept else 1 for axis, size in enumerate(shape)))

    def _weight_shape(self, shape: Shape) -> tuple[int, ...]:
        kept = row_axes(() if self.axis is None else self.axis, shape)
        return known(tuple(shape[axis] for axis in kept))

    def weight_specs(self, shape: Shape) -> list[WeightSpec]:
        sizes = self._weight_shape(shape)
        if (self.mean is None) != (self.variance is None):
            raise InvalidInput("Give both mean and variance, or neither.", field="mean")
        if self.mean is None:
            return [
                WeightSpec("mean", sizes, Zeros(), trainable=False),
                WeightSpec("variance", sizes, Ones(), trainable=False),
                WeightSpec("count", (), Zeros(), trainable=False),
            ]
        _fitted(self.mean, sizes, "mean")
        if (_fitted(self.variance, sizes, "variance") < 0).any():
            raise InvalidInput("A variance cannot be negative.", field="variance")
        return []

    def forward(self, tape: Tape, weights: Weights, *inputs: Array) -> Forward:
        (x,) = inputs
        statistics = weights or self._given_statistics
        filler = np.zeros(self._weight_shape(x.shape[1:]), tape.dtype)
        shape = self.statistics_shape(x.shape[1:])
        mean = (statistics["mean"] + filler).reshape(shape)
        deviation = np.maximum(np.sqrt(statistics["variance"] + filler), EPSILON).reshape(shape)
        if self.invert:
            return _scale_and_shift(tape, x, deviation, mean)
        y = tape.apply(np.subtract, x, mean)
        tape.run(np.divide, y, deviation, y)

        def backward(gradient: Array, wanted: Wanted) -> list[Array]:
            return [tape.apply(np.divide, gradient, deviation)]

        return y, backward
