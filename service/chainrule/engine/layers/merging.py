"""Layers that join branches."""

import operator
from functools import reduce

from chainrule.engine.layers.base import Layer, Shape, Weights, row_axes
from chainrule.engine.operations import Tensor
from chainrule.engine.operations.gather import concatenate
from chainrule.errors import InvalidInput


def _mismatch(shapes: tuple[Shape, ...], rule: str) -> InvalidInput:
    listed = " and ".join(map(str, shapes))
    return InvalidInput(f"Its inputs are shaped {listed}. {rule}", code="shape_mismatch")


class _Elementwise(Layer):
    """Joins inputs cell by cell. As in NumPy, a size of 1 is repeated to fit."""

    takes_several_inputs = True

    def output_shape(self, *shapes: Shape) -> Shape:
        rank = max(map(len, shapes))
        result = []
        for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
            fixed = set(sizes) - {1, None}
            if len(fixed) > 1:
                raise _mismatch(shapes, "Their sizes must be equal, or 1.")
            result.append(fixed.pop() if fixed else None if None in sizes else 1)
        return tuple(result)


def _aligned(inputs: list[Tensor]) -> list[Tensor]:
    """Keras gives an input of a lower rank its further axes after the batch's."""
    rank = max(len(x.shape) for x in inputs)
    return [x.reshape(x.shape[0], *[1] * (rank - len(x.shape)), *x.shape[1:]) for x in inputs]


class Add(_Elementwise):
    def forward(self, x: list[Tensor], weights: Weights) -> Tensor:
        return reduce(operator.add, _aligned(x))


class Average(_Elementwise):
    def forward(self, x: list[Tensor], weights: Weights) -> Tensor:
        return reduce(operator.add, _aligned(x)) / len(x)


class Subtract(_Elementwise):
    def output_shape(self, *shapes: Shape) -> Shape:
        if len(shapes) != 2:
            raise _mismatch(shapes, "Subtract takes exactly two.")
        return super().output_shape(*shapes)

    def forward(self, x: list[Tensor], weights: Weights) -> Tensor:
        return reduce(operator.sub, _aligned(x))


class Multiply(_Elementwise):
    def forward(self, x: list[Tensor], weights: Weights) -> Tensor:
        return reduce(operator.mul, _aligned(x))


class Concatenate(Layer):
    takes_several_inputs = True
    input_ranks = (1, 8)
    axis: int = -1

    def output_shape(self, *shapes: Shape) -> Shape:
        (axis,) = row_axes(self.axis, shapes[0])
        rule = f"They may differ only along axis {self.axis}."
        if len(set(map(len, shapes))) > 1:
            raise _mismatch(shapes, rule)
        result = []
        for position, sizes in enumerate(zip(*shapes, strict=True)):
            if position == axis:
                result.append(None if None in sizes else sum(sizes))
            elif len(fixed := set(sizes) - {None}) > 1:
                raise _mismatch(shapes, rule)
            else:
                result.append(fixed.pop() if fixed else None)
        return tuple(result)

    def forward(self, x: list[Tensor], weights: Weights) -> Tensor:
        return concatenate(x, self.axis % len(x[0].shape))
