"""Adding, subtracting, multiplying and dividing, with NumPy's rules for broadcasting."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from chainrule.engine.operations import formulas
from chainrule.engine.operations.elementwise import Formula, apply
from chainrule.engine.operations.gather import add_back, broadcast_positions, take
from chainrule.engine.operations.reduce import repeat_along, repeat_rows, sum_rows
from chainrule.engine.operations.tensor import Tensor, operator, traced
from chainrule.engine.runtime.arithmetic import ONE, ZERO
from chainrule.engine.runtime.arrays import Array, Real
from chainrule.engine.runtime.compiler import Kernel, Out, inlined

# Kernels fill whole vectors only along rows that are about this long.
_LONG_ROW = 256


@operator("__add__")
@traced
def add(a: Tensor, b: Tensor | float) -> Tensor:
    if not isinstance(b, Tensor):
        return apply(formulas.line, a, 1, b)
    return combine(_sum, a, b, lambda dy, a, b: (dy, dy))


@operator("__sub__")
@traced
def subtract(a: Tensor, b: Tensor | float) -> Tensor:
    if not isinstance(b, Tensor):
        return a + -b
    return combine(_difference, a, b, lambda dy, a, b: (dy, dy * -1))


@operator("__mul__")
@traced
def times(a: Tensor, b: Tensor | float) -> Tensor:
    if not isinstance(b, Tensor):
        return apply(formulas.line, a, b, 0)
    return combine(_product, a, b, lambda dy, a, b: (dy * b, dy * a))


@operator("__truediv__")
@traced
def divide(a: Tensor, b: Tensor | float) -> Tensor:
    if not isinstance(b, Tensor):
        return apply(formulas.quotient, a, b)
    return combine(_quotient, a, b, lambda dy, a, b: (dy / b, dy * a / b / b * -1))


@inlined
def _sum(a: Real, b: Real) -> Real:
    return a + b


@inlined
def _difference(a: Real, b: Real) -> Real:
    return a - b


@inlined
def _product(a: Real, b: Real) -> Real:
    return a * b


@inlined
def _quotient(a: Real, b: Real) -> Real:
    return a / b


@cache
def _loops(formula: Callable[[Real, Real], Real]) -> tuple[Kernel, Kernel]:
    def same_shape(a: Array, b: Array, y: Out) -> None:
        for i in range(a.size):
            y[i] = formula(a[i], b[i])

    def with_row(a: Array, b: Array, y: Out) -> None:
        for start in range(0, a.size, b.size):
            values, results = a[start : start + b.size], y[start : start + b.size]
            for j in range(values.size):
                results[j] = formula(values[j], b[j])

    return Kernel(same_shape, f"{formula.__name__}_alike"), Kernel(
        with_row, f"{formula.__name__}_row"
    )


def combine(formula: Any, a: Tensor, b: Tensor, gradient: Callable[..., tuple]) -> Tensor:
    """Apply a binary formula elementwise, with broadcasting.

    `gradient(dy, a, b)` returns the gradients of both operands, in the shape of the result.
    """
    shape = a.shape if a.shape == b.shape else np.broadcast_shapes(a.shape, b.shape)
    if b.has_batch and not a.has_batch:
        a = repeat_rows(_broadcast(a, shape[1:]), b.empty(*shape))
    a, (same_shape, with_row) = _broadcast(a, shape), _loops(formula)
    y = a.empty()
    if b.has_batch or (b.size == a.size and not a.has_batch):
        b = _broadcast(b, shape)
        a.recording.run(same_shape, a.flat, b.flat, y.flat)
        return y.computed_from(a, b, gradient=lambda dy: gradient(dy, a, b))
    # Here b is the same for every row of a, as a bias is, so it is not copied for each row.
    # The number of b's axes, not counting leading axes of size 1.
    rank = max(1, len(np.trim_zeros([size - 1 for size in b.shape], "f")))
    row_shape = shape[len(shape) - min(rank, len(shape) - a.has_batch) :]
    b = _broadcast(b, row_shape if a.has_batch or len(row_shape) < len(shape) else shape)
    if b.size == a.size and not a.has_batch:
        return combine(formula, a, b, gradient)
    rows, results = (each.detached_reshape(a.size // b.size, b.size).flat for each in (a, y))
    a.recording.run(with_row, rows, _repeated_row(b, a).flat.view, results)

    def gradients(dy: Tensor) -> list[Tensor]:
        da, db = gradient(dy, a, b)
        return [da, sum_rows(db, b.shape)]

    return y.computed_from(a, b, gradient=gradients)


@cache
def _scaling_loop(formula: Formula) -> Kernel:
    def scale(x: Array, y: Out, factors: Array, shifts: Array, *settings: Real) -> None:
        for start in range(0, x.size, factors.size):
            values, results = x[start : start + factors.size], y[start : start + factors.size]
            for j in range(values.size):
                results[j] = formula(values[j] * factors[j] + shifts[j], *settings)[0]

    return Kernel(scale, f"scale_and_{formula.__name__}")


@traced
def scale_and_shift(x: Tensor, factors: Tensor, shifts: Tensor) -> Tensor:
    """x · factors + shifts in one pass. Both have the shape of the batch x's last axes."""
    y, rows = x.empty(), [_repeated_row(each, x).flat.view for each in (factors, shifts)]

    def run_fused(formula: Formula, out: Tensor, *settings: float) -> None:
        x.recording.run(_scaling_loop(formula), x.flat, out.flat, *rows, *settings)

    run_fused(formulas.identity, y)
    y.run_fused = run_fused

    def gradient(dy: Tensor) -> list[Tensor]:
        return [dy * factors, sum_rows(dy * x, factors.shape), sum_rows(dy, shifts.shape)]

    return y.computed_from(x, factors, shifts, gradient=gradient)


def _repeated_row(row: Tensor, rows: Tensor) -> Tensor:
    """Repeat a short row several times, so that the kernel's inner loop is long."""
    count = min(_LONG_ROW // row.size, rows.size // row.size // 4)
    return repeat_rows(row, row.empty(1, count * row.size)) if count > 1 else row


def _broadcast(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    if x.size == math.prod(shape):
        return x if x.shape == shape else x.reshape(*shape)
    if x.has_batch and len(x.shape) == len(shape):
        axes = [axis for axis, size in enumerate(shape) if x.shape[axis] != size]
        if len(axes) == 1:
            return repeat_along(x, axes[0], shape[axes[0]])
    small = x.shape[x.has_batch :][-len(shape) :]
    return take(x, broadcast_positions(small, shape[x.has_batch :]), shape)


def sum_to(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Sum a tensor that has no batch along each axis whose size in `shape` is 1."""
    kept = tuple(np.trim_zeros([size - 1 for size in shape], "f"))
    if kept and all(
        size - 1 == rest for size, rest in zip(x.shape[-len(kept) :], kept, strict=True)
    ):
        return sum_rows(x, shape)
    return add_back(x, broadcast_positions(shape, x.shape), shape)


@traced
def leaky_relu(x: Tensor, slopes: Tensor) -> Tensor:
    """A leaky ReLU whose negative slopes are learned, as in PReLU."""

    def gradient(dy: Tensor, x: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor]:
        return dy * combine(_leak_slope, x, slopes, gradient), dy * apply(
            formulas.clipped, x, -math.inf, 0
        )

    return combine(_leak, x, slopes, gradient)


@inlined
def _leak(x: Real, slope: Real) -> Real:
    return formulas.bounded_relu(x, np.float32(np.inf), slope, ZERO)[0]


@inlined
def _leak_slope(x: Real, slope: Real) -> Real:
    return formulas.bounded_relu(x, np.float32(np.inf), slope, ZERO)[1]


@traced
def maximum(a: Tensor, b: Tensor) -> Tensor:
    """In a tie, the first gets the gradient."""

    def gradient(dy: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        da = dy * combine(_is_at_least, a, b, gradient)
        return da, dy - da

    return combine(_larger, a, b, gradient)


def minimum(a: Tensor, b: Tensor) -> Tensor:
    return maximum(a * -1, b * -1) * -1


def where(mask: Tensor, x: Tensor, otherwise: float) -> Tensor:
    """x where the mask is 1, and `otherwise` where it is 0."""
    kept = x * mask
    return kept + apply(formulas.line, mask, -otherwise, otherwise) if otherwise else kept


@inlined
def _larger(a: Real, b: Real) -> Real:
    return b if b > a or b != b else a


@inlined
def _is_at_least(a: Real, b: Real) -> Real:
    return ONE if a >= b else ZERO
