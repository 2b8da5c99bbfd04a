"""Sums over the rows of a tensor."""

import math

from chainrule.engine.operations import tiles
from chainrule.engine.operations.tensor import Tensor
from chainrule.engine.runtime.arrays import Array, View
from chainrule.engine.runtime.compiler import Out, kernel
from chainrule.engine.runtime.vectors import PANEL_BYTES

_DEPTH = 256


@kernel
def _repeat(row: Array, rows: Out) -> None:
    for i in range(rows.shape[0]):
        for j in range(row.size):
            rows[i, j] = row[j]


def sum_rows(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The sum over the leading axes, which leaves `shape`. It is a row of ones times x."""
    recording, width = x.recording, math.prod(shape)
    rows, total = x.seen_as(x.size // width, width), recording.empty(1, width)
    ones = View(recording.constant([1]).view.buffer, (1, rows.shape[0]), (0, 0))
    loop = tiles.multiplier(recording.dtype.itemsize, False, True)
    recording.run(loop, ones, rows, recording.adding_to(total), PANEL_BYTES, _DEPTH)
    y = recording.collect(total).reshape(*shape)
    return y.computed_from(x, gradient=lambda dy: [repeat_rows(dy, x)])


def repeat_rows(row: Tensor, like: Tensor) -> Tensor:
    y = like.empty()
    rows = y.seen_as(y.size // row.size, row.size)
    row.recording.run(_repeat, row.flat.view, rows)
    return y.computed_from(row, gradient=lambda dy: [sum_rows(dy, row.shape)])
