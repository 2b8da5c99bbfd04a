"""Layers that join branches."""

from itertools import accumulate, pairwise

import numpy as np

from chainrule.engine.kernels import Array
from chainrule.engine.layers.base import Forward, Layer, Shape, Wanted, Weights, row_axes
from chainrule.engine.tape import Tape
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

    def _combine(self, tape: Tape, inputs: list[Array], y: Array) -> None:
        raise NotImplementedError

    def _gradient(self, tape: Tape, inputs: list[Array], index: int, gradient: Array) -> Array:
        """The gradient of one input, in a buffer of its own, with the output's shape."""
        raise NotImplementedError

    def forward(self, tape: Tape, weights: Weights, *inputs: Array) -> Forward:
        y = tape.buffer((len(inputs[0]), *self.output_shape(*(x.shape[1:] for x in inputs))))
        aligned = [x.reshape(len(x), *[1] * (y.ndim - x.ndim), *x.shape[1:]) for x in inputs]
        self._combine(tape, aligned, y)

        def input_gradient(index: int, gradient: Array) -> Array:
            result = self._gradient(tape, aligned, index, gradient)
            if aligned[index].shape != y.shape:
                result = tape.sum_into(result, tape.buffer(aligned[index].shape))
            return result.reshape(inputs[index].shape)

        return y, lambda gradient, wanted: [input_gradient(i, gradient) for i in range(len(inputs))]


def _fold(tape: Tape, operation: np.ufunc, inputs: list[Array], y: Array) -> None:
    if len(inputs) == 1:
        tape.run(y.__setitem__, ..., inputs[0])
    for index, x in enumerate(inputs[1:]):
        tape.run(operation, y if index else inputs[0], x, y)


class Add(_Elementwise):
    def _combine(self, tape: Tape, inputs: list[Array], y: Array) -> None:
        _fold(tape, np.add, inputs, y)

    def _gradient(self, tape: Tape, inputs: list[Array], index: int, gradient: Array) -> Array:
        return tape.copy(gradient)


class Average(_Elementwise):
    def _combine(self, tape: Tape, inputs: list[Array], y: Array) -> None:
        _fold(tape, np.add, inputs, y)
        tape.run(np.divide, y, len(inputs), y)

    def _gradient(self, tape: Tape, inputs: list[Array], index: int, gradient: Array) -> Array:
        return tape.apply(np.divide, gradient, len(inputs))


class Subtract(_Elementwise):
    def output_shape(self, *shapes: Shape) -> Shape:
        if len(shapes) != 2:
            raise _mismatch(shapes, "Subtract takes exactly two.")
        return super().output_shape(*shapes)

    def _combine(self, tape: Tape, inputs: list[Array], y: Array) -> None:
        _fold(tape, np.subtract, inputs, y)

    def _gradient(self, tape: Tape, inputs: list[Array], index: int, gradient: Array) -> Array:
        return tape.apply(np.multiply, gradient, -1 if index else 1)


class Multiply(_Elementwise):
    def _combine(self, tape: Tape, inputs: list[Array], y: Array) -> None:
        _fold(tape, np.multiply, inputs, y)

    def _gradient(self, tape: Tape, inputs: list[Array], index: int, gradient: Array) -> Array:
        result = tape.buffer(gradient.shape)
        _fold(tape, np.multiply, [gradient, *inputs[:index], *inputs[index + 1 :]], result)
        return result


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

    def forward(self, tape: Tape, weights: Weights, *inputs: Array) -> Forward:
        y = tape.buffer((len(inputs[0]), *self.output_shape(*(x.shape[1:] for x in inputs))))
        axis = self.axis % y.ndim
        tape.run(np.concatenate, inputs, axis, y)

        def backward(gradient: Array, wanted: Wanted) -> list[Array]:
            edges = pairwise(accumulate((x.shape[axis] for x in inputs), initial=0))
            return [tape.copy(gradient[(*[slice(None)] * axis, slice(*edge))]) for edge in edges]

        return y, backward
