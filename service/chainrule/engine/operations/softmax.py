"""Operations that turn each row into probabilities, or their logarithms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from chainrule.engine.operations.tensor import Tensor, traced
from chainrule.engine.runtime.arithmetic import ONE, ZERO, exp
from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.compiler import Kernel, Out, inlined, kernel
from chainrule.engine.runtime.instructions import larger


@inlined
def row_maximum(x: Array, row: int) -> Any:
    """This may ignore a NaN, but the NaN still reaches every result that is computed from it."""
    highest = x[row, 0]
    for j in range(x.shape[1]):
        highest = larger(highest, x[row, j])
    return highest


@inlined
def row_sum(x: Array, row: int) -> Any:
    total = ZERO
    for j in range(x.shape[1]):
        total += x[row, j]
    return total


@inlined
def shifted_exponentials(x: Array, out: Array) -> None:
    """exp(x − the row's maximum), which cannot overflow."""
    for i in range(x.shape[0]):
        highest = row_maximum(x, i)
        for j in range(x.shape[1]):
            out[i, j] = x[i, j] - highest
    # One long loop vectorises however narrow the rows are.
    cells = out.reshape(out.size)
    for i in range(cells.size):
        cells[i] = exp(cells[i])


@kernel
def _softmax(x: Array, y: Out) -> None:
    shifted_exponentials(x, y)
    for i in range(y.shape[0]):
        total = ZERO
        for j in range(y.shape[1]):
            total += y[i, j]
        share = ONE / total
        for j in range(y.shape[1]):
            y[i, j] *= share


@kernel
def _softmax_backward(y: Array, dy: Array, dx: Out) -> None:
    for i in range(y.shape[0]):
        expected = ZERO
        for j in range(y.shape[1]):
            expected += dy[i, j] * y[i, j]
        for j in range(y.shape[1]):
            dx[i, j] = y[i, j] * (dy[i, j] - expected)


@kernel
def _log_softmax(x: Array, y: Out) -> None:
    shifted_exponentials(x, y)
    for i in range(y.shape[0]):
        highest, logarithm = row_maximum(x, i), np.log(row_sum(y, i))
        for j in range(y.shape[1]):
            y[i, j] = (x[i, j] - highest) - logarithm


@kernel
def _log_softmax_backward(y: Array, dy: Array, dx: Out) -> None:
    for i in range(y.shape[0]):
        total = row_sum(dy, i)
        for j in range(y.shape[1]):
            dx[i, j] = dy[i, j] - exp(y[i, j]) * total


@kernel
def _sparsemax(x: Array, y: Out) -> None:
    """The nearest point whose entries are not negative and sum to 1, by Michelot's method."""
    for i in range(x.shape[0]):
        highest = row_maximum(x, i)
        threshold, previous_count = x.dtype.type(-1), x.shape[1] + 1
        for _ in range(x.shape[1]):
            total, count = ZERO, 0
            for j in range(x.shape[1]):
                is_kept = x[i, j] - highest > threshold
                total += x[i, j] - highest if is_kept else ZERO
                count += is_kept
            threshold = (total - ONE) / x.dtype.type(count)
            if count == previous_count:
                break
            previous_count = count
        for j in range(x.shape[1]):
            excess = (x[i, j] - highest) - threshold
            y[i, j] = ZERO if excess <= ZERO else excess


@kernel
def _sparsemax_backward(y: Array, dy: Array, dx: Out) -> None:
    for i in range(y.shape[0]):
        total, count = ZERO, ZERO
        for j in range(y.shape[1]):
            total += dy[i, j] if y[i, j] > ZERO else ZERO
            count += ONE if y[i, j] > ZERO else ZERO
        for j in range(y.shape[1]):
            dx[i, j] = dy[i, j] - total / count if y[i, j] > ZERO else ZERO


def _along_rows(forward: Kernel, backward: Kernel) -> Callable[[Tensor], Tensor]:
    def operation(x: Tensor) -> Tensor:
        y = x.empty()
        x.recording.run(forward, x.matrix, y.matrix)

        def gradient(dy: Tensor) -> list[Tensor]:
            dx = x.empty()
            x.recording.run(backward, y.matrix, dy.matrix, dx.matrix)
            return [dx]

        return y.computed_from(x, gradient=gradient)

    operation.__name__ = forward.name.removeprefix("_")
    return traced(operation)


softmax = _along_rows(_softmax, _softmax_backward)
log_softmax = _along_rows(_log_softmax, _log_softmax_backward)
sparsemax = _along_rows(_sparsemax, _sparsemax_backward)
