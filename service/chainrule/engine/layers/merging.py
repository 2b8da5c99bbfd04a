"""Layers that join branches."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import ClassVar

import numpy as np

from chainrule.engine.layers.base import Layer, Shape, Weights, mismatch, row_axes, sizes_agree
from chainrule.engine.operations import Tensor, formulas
from chainrule.engine.operations.arithmetic import maximum, minimum, where
from chainrule.engine.operations.bags import weighted_sum
from chainrule.engine.operations.elementwise import apply
from chainrule.engine.operations.gather import concatenate, rearranged
from chainrule.engine.operations.product import head_products
from chainrule.engine.operations.reduce import sum_along
from chainrule.engine.runtime.arithmetic import EPSILON


class _Elementwise(Layer):
    """Merges its inputs element by element. An axis of size 1 is broadcast, as in NumPy."""

    takes_several_inputs = True
    mask_rules = ("any", "all")

    def output_shape(self, *shapes: Shape) -> Shape:
        rank = max(map(len, shapes))
        result = []
        for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
            fixed = set(sizes) - {1, None}
            if len(fixed) > 1:
                raise mismatch(shapes, "Their sizes must be equal, or 1.")
            result.append(fixed.pop() if fixed else None if None in sizes else 1)
        return tuple(result)


def _aligned(inputs: list[Tensor]) -> list[Tensor]:
    """Make the ranks equal as Keras does, by adding axes of size 1 after the batch axis."""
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
            raise mismatch(shapes, "Subtract takes exactly two.")
        return super().output_shape(*shapes)

    def forward(self, x: list[Tensor], weights: Weights) -> Tensor:
        return reduce(operator.sub, _aligned(x))


class _MaskAwareMerge(_Elementwise):
    """A merge that, in Keras 3, leaves an input out wherever that input is masked."""

    reads_masks = True

    def _masks(self, inputs: list[Tensor]) -> list[Tensor | None]:
        rank = max(len(x.shape) for x in inputs)
        masks = [None if self.call.masks_like == "2" else x.mask for x in inputs]
        return [
            m and m.reshape(m.shape[0], *[1] * (rank - len(m.shape) - 1), *m.shape[1:], 1)
            for m in masks
        ]


class Multiply(_MaskAwareMerge):
    def forward(self, x: list[Tensor], weights: Weights) -> Tensor:
        masks = self._masks(x)
        pairs = zip(_aligned(x), masks, strict=True)
        y = reduce(operator.mul, [where(mask, each, 1) if mask else each for each, mask in pairs])
        return y * reduce(maximum, filter(None, masks)) if all(masks) else y


class _MaximumOrMinimum(_MaskAwareMerge):
    choose: ClassVar[Callable[[Tensor, Tensor], Tensor]]

    def forward(self, x: list[Tensor], weights: Weights) -> Tensor:
        (y, y_mask), *others = zip(_aligned(x), self._masks(x), strict=True)
        for other, mask in others:
            # Where one operand is masked, it takes the value of the other.
            other = y + (other - y) * mask if mask else other
            y = other + (y - other) * y_mask if y_mask else y
            y, y_mask = type(self).choose(y, other), mask and y_mask and maximum(mask, y_mask)
        return y


class Maximum(_MaximumOrMinimum):
    choose = maximum


class Minimum(_MaximumOrMinimum):
    choose = minimum


class Concatenate(Layer):
    takes_several_inputs = True
    input_ranks = (1, 8)
    mask_rules = ("any", "all")
    axis: int = -1

    def output_shape(self, *shapes: Shape) -> Shape:
        (axis,) = row_axes(self.axis, shapes[0])
        rule = f"They may differ only along axis {self.axis}."
        if len(set(map(len, shapes))) > 1:
            raise mismatch(shapes, rule)
        result = []
        for position, sizes in enumerate(zip(*shapes, strict=True)):
            if position == axis:
                result.append(None if None in sizes else sum(sizes))
            elif len(fixed := set(sizes) - {None}) > 1:
                raise mismatch(shapes, rule)
            else:
                result.append(fixed.pop() if fixed else None)
        return tuple(result)

    def forward(self, x: list[Tensor], weights: Weights) -> Tensor:
        axis = self.axis % len(x[0].shape)
        y = concatenate(x, axis)
        if axis < len(y.shape) - 1 and any(each.mask for each in x):
            ones = (np.ones(each.shape[:-1], y.recording.dtype) for each in x)
            all_unmasked = (y.recording.tensor(each, has_batch=True) for each in ones)
            y.mask = concatenate(
                [each.mask or m for each, m in zip(x, all_unmasked, strict=True)], axis
            )
        return y


class Dot(Layer):
    """For each row, the sums of products along one axis of each of its two inputs."""

    takes_several_inputs = True
    input_ranks = (1, 8)
    axes: int | tuple[int, int]
    normalize: bool = False

    def _axes(self, shapes: tuple[Shape, ...]) -> list[int]:
        if len(shapes) != 2:
            raise mismatch(shapes, "Dot takes exactly two.")
        given = (self.axes, self.axes) if isinstance(self.axes, int) else self.axes
        return [row_axes(axis, shape)[0] for axis, shape in zip(given, shapes, strict=True)]

    def output_shape(self, *shapes: Shape) -> Shape:
        pairs = list(zip(shapes, self._axes(shapes), strict=True))
        if not sizes_agree(*(shape[axis] for shape, axis in pairs)):
            raise mismatch(shapes, f"They must be equally long along axes={self.axes}.")
        return tuple(n for shape, axis in pairs for n in shape[:axis] + shape[axis + 1 :]) or (1,)

    def _vectors(self, x: Tensor, axis: int) -> Tensor:
        """Reshape each row to a matrix whose last axis is the one that is summed over."""
        if axis < len(x.shape) - 2:
            x = rearranged(x, lambda row: np.moveaxis(row, axis, -1))
        x = x.reshape(x.shape[0], -1, x.shape[-1])
        if not self.normalize:
            return x
        squares = apply(formulas.clipped, sum_along(x * x, 2), float(EPSILON) ** 2, np.inf)
        return x * apply(formulas.inverse_root, squares)

    def forward(self, x: list[Tensor], weights: Weights) -> Tensor:
        shapes = tuple(each.shape[1:] for each in x)
        is_weighted_sum = (
            len(shapes[0]) == 2 and len(shapes[1]) == 1 and self._axes(shapes) == [0, 0]
        )
        # Only an Embedding's output has `parts`. Its rows can be summed straight from the table.
        if is_weighted_sum and x[0].parts and not self.normalize:
            return weighted_sum(*x)
        a, b = map(self._vectors, x, self._axes(shapes))
        are_vectors = a.shape[1] == b.shape[1] == 1
        y = sum_along(a * b, 2) if are_vectors else head_products(a, b, flips_b=True)
        return y.reshape(y.shape[0], *self.output_shape(*shapes))
