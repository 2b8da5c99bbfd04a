"""Sums over the rows of a tensor, or along one of its axes."""

import math

from chainrule.engine.operations import tiles
from chainrule.engine.operations.tensor import Tensor, traced
from chainrule.engine.runtime.arithmetic import ZERO
from chainrule.engine.runtime.arrays import Array, View
from chainrule.engine.runtime.compiler import Out, kernel
from chainrule.engine.runtime.vectors import PANEL_BYTES, add_run, copy_run

# How many rows the multiplier adds up in one pass.
_DEPTH = 256


@kernel
def _repeat(row: Array, rows: Out) -> None:
    for i in range(rows.shape[0]):
        for j in range(row.size):
            rows[i, j] = row[j]


def sum_rows(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Sum over the leading axes, which leaves `shape`. It is computed as a row of ones @ x."""
    recording, width = x.recording, math.prod(shape)
    rows, total = x.detached_reshape(x.size // width, width), recording.empty(1, width)
    ones = View(recording.constant([1]).view.buffer, (1, rows.shape[0]), (0, 0))
    loop = tiles.multiplier(recording.dtype.itemsize, is_total=True)
    recording.run(loop, ones, rows, recording.adding_to(total), PANEL_BYTES, _DEPTH, 1)
    y = recording.collect(total).reshape(*shape)
    return y.computed_from(x, gradient=lambda dy: [repeat_rows(dy, x)])


def repeat_rows(row: Tensor, like: Tensor) -> Tensor:
    y = like.empty()
    rows = y.detached_reshape(y.size // row.size, row.size)
    row.recording.run(_repeat, row.flat.view, rows)
    return y.computed_from(row, gradient=lambda dy: [sum_rows(dy, row.shape)])


@kernel
def _sum_along(x: Array, y: Out) -> None:
    for i in range(x.shape[0]):
        if x.shape[2] == 1:
            terms, total = x[i].reshape(x.shape[1]), ZERO
            for j in range(terms.size):
                total += terms[j]
            y[i, 0] = total
            continue
        copy_run(x[i, 0], y[i], True)
        for j in range(1, x.shape[1]):
            add_run(x[i, j], y[i])


@kernel
def _repeat_along(y: Array, x: Out) -> None:
    for i in range(x.shape[0]):
        if x.shape[2] == 1:
            copies, value = x[i].reshape(x.shape[1]), y[i, 0]
            for j in range(copies.size):
                copies[j] = value
            continue
        for j in range(x.shape[1]):
            copy_run(y[i], x[i, j], True)


def _shape_around(x: Tensor, axis: int, length: int) -> tuple[int, ...]:
    return math.prod(x.shape[:axis]), length, math.prod(x.shape[axis + 1 :])


@traced
def sum_along(x: Tensor, axis: int) -> Tensor:
    """Sum a batch along an axis other than the first. That axis is kept, with size 1."""
    outer, length, inner = _shape_around(x, axis, x.shape[axis])
    y = x.empty(*x.shape[:axis], 1, *x.shape[axis + 1 :])
    x.recording.run(
        _sum_along, x.detached_reshape(outer, length, inner), y.detached_reshape(outer, inner)
    )
    return y.computed_from(x, gradient=lambda dy: [repeat_along(dy, axis, length)])


@traced
def repeat_along(y: Tensor, axis: int, length: int) -> Tensor:
    """Repeat an axis of size 1 `length` times. This is the gradient of `sum_along`."""
    outer, _, inner = _shape_around(y, axis, length)
    x = y.empty(*y.shape[:axis], length, *y.shape[axis + 1 :])
    y.recording.run(
        _repeat_along, y.detached_reshape(outer, inner), x.detached_reshape(outer, length, inner)
    )
    return x.computed_from(y, gradient=lambda dx: [sum_along(dx, axis)])
