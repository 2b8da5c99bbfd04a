"""Standardising each row by its own mean and variance."""

import math

from chainrule.engine.operations.tensor import Tensor, traced
from chainrule.engine.runtime.arithmetic import ZERO
from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.compiler import Out, kernel


@kernel
def _standardize(x: Array, y: Out, inverse_std: Out, epsilon: float) -> None:
    real, columns = x.dtype.type, x.shape[1]
    for i in range(x.shape[0]):
        total, squares = 0.0, ZERO
        for j in range(columns):
            total += x[i, j]
        mean = real(total / columns)
        for j in range(columns):
            y[i, j] = x[i, j] - mean
            squares += y[i, j] * y[i, j]
        factor = inverse_std[i] = real(1 / math.sqrt(squares / columns + epsilon))
        for j in range(columns):
            y[i, j] *= factor


@kernel
def _standardize_backward(y: Array, inverse_std: Array, dy: Array, dx: Out) -> None:
    """Each value also affects its row's mean and variance, which gives the two subtracted terms."""
    share = dy.dtype.type(1 / dy.shape[1])
    for i in range(dy.shape[0]):
        dy_dot_y, total, factor = ZERO, ZERO, inverse_std[i]
        for j in range(dy.shape[1]):
            dy_dot_y += dy[i, j] * y[i, j]
            total += dy[i, j]
        for j in range(dy.shape[1]):
            dx[i, j] = (dy[i, j] - (y[i, j] * dy_dot_y + total) * share) * factor


@traced
def standardize(x: Tensor, width: int, epsilon: float) -> Tensor:
    """Each run of `width` values gets the mean 0 and the variance 1."""
    shape = x.size // width, width
    y, inverse_std = x.empty(), x.empty(shape[0])
    x.recording.run(
        _standardize, x.detached_reshape(*shape), y.detached_reshape(*shape), inverse_std, epsilon
    )

    def gradient(dy: Tensor) -> list[Tensor]:
        dx = x.empty()
        matrices = (each.detached_reshape(*shape) for each in (dy, dx))
        x.recording.run(_standardize_backward, y.detached_reshape(*shape), inverse_std, *matrices)
        return [dx]

    return y.computed_from(x, gradient=gradient)
