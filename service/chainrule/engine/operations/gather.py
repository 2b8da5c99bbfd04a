"""Operations that move values: by a table of positions, side by side, or by looked-up row."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from operator import itemgetter

import numpy as np

from chainrule.engine.operations import tiles
from chainrule.engine.operations.tensor import Tensor, traced
from chainrule.engine.runtime.arithmetic import ZERO
from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.compiler import Out, Total, kernel
from chainrule.engine.runtime.program import WHOLE, Cut
from chainrule.engine.runtime.vectors import PANEL_BYTES, add_run, copy_run

# A position that stands for a zero.
PADDING = -1
# An RGB pixel is quicker to copy value by value than as a masked vector.
_COLOURS = 3


@kernel
def _take(x: Array, y: Out, positions: Array) -> None:
    for row in range(x.shape[0]):
        if x.shape[2] == 1:
            for cell in range(positions.size):
                position = positions[cell]
                y[row, cell, 0] = ZERO if position == PADDING else x[row, np.uint32(position), 0]
            continue
        for cell in range(positions.size):
            position = positions[cell]
            if x.shape[2] == _COLOURS and position != PADDING:
                for colour in range(_COLOURS):
                    y[row, cell, colour] = x[row, np.uint32(position), colour]
                continue
            copy_run(x[row, max(position, 0)], y[row, cell], position != PADDING)


@kernel
def _add_back(dy: Array, dx: Out, positions: Array) -> None:
    for row in range(dx.shape[0]):
        dx[row].reshape(dx[row].size)[:] = 0
        for cell in range(positions.size):
            if positions[cell] != PADDING:
                add_run(dy[row, cell], dx[row, positions[cell]])


@traced
def take(x: Tensor, positions: Array, shape: tuple[int, ...]) -> Tensor:
    """Gather runs of consecutive values from x into `shape`, the same way for each row of a batch.

    `positions` index runs, not single values. The length of a run follows from `shape`.
    """
    y = x.empty(*shape)
    _run_with_positions(_take, x, y, positions, y)
    return y.computed_from(x, gradient=lambda dy: [add_back(dy, positions, x.shape)])


@traced
def add_back(y: Tensor, positions: Array, shape: tuple[int, ...]) -> Tensor:
    """Scatter-add, the gradient of `take`: each run gets the sum of the runs taken from it."""
    x = y.empty(*shape) if shape else y.recording.empty()
    _run_with_positions(_add_back, y, x, positions, y)
    return x.computed_from(y, gradient=lambda dx: [take(dx, positions, y.shape)])


def _run_with_positions(
    loop: kernel, source: Tensor, out: Tensor, positions: Array, gathered: Tensor
) -> None:
    """Record a gather or a scatter. `gathered` is the tensor that has one run for each position."""
    rows, count = (source.rows, source.shape[0]) if source.has_batch else (WHOLE, 1)
    run = gathered.size // count // positions.size
    views = [t.view.reshape((count, t.size // count // run, run)) for t in (source, out)]
    available = views[gathered is source].shape[1]
    if not PADDING <= positions.min() <= positions.max() < available:
        raise ValueError("A position lies outside the tensor")
    positions = np.ascontiguousarray(positions.ravel(), np.int32)
    source.recording.run(loop, *map(Cut, views), positions, rows=rows)


def rearranged(x: Tensor, arrange: Callable[[Array], Array]) -> Tensor:
    """Apply `arrange`, a NumPy slicing or transposition, to x, or to each row of a batch."""
    batch, shape = x.shape[: x.has_batch], x.shape[x.has_batch :]
    arranged = arrange(np.arange(math.prod(shape), dtype=np.int32).reshape(shape))
    positions = arranged.ravel()
    # Find the longest run length at which values stay consecutive, and copy whole runs.
    starts = np.append(0, np.flatnonzero(np.diff(positions) != 1) + 1)
    edges = np.concatenate([starts, positions[starts], [positions.size, math.prod(shape)]])
    run_length = int(np.gcd.reduce(edges))
    return take(x, positions[::run_length] // run_length, (*batch, *arranged.shape))


def split(x: Tensor, count: int) -> list[Tensor]:
    """Equal parts along the last axis."""
    width = x.shape[-1] // count
    parts = (np.s_[..., start : start + width] for start in range(0, x.shape[-1], width))
    return [rearranged(x, itemgetter(part)) for part in parts]


def broadcast_positions(small: tuple[int, ...], large: tuple[int, ...]) -> Array:
    """The positions that repeat each axis of size 1, as NumPy's broadcasting does."""
    small = (1,) * (len(large) - len(small)) + small
    while small and small[-1] == large[-1]:
        small, large = small[:-1], large[:-1]
    return np.broadcast_to(np.arange(math.prod(small)).reshape(small), large)


@traced
def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    outer, loop = math.prod(first.shape[:axis]), tiles.copier(first.recording.dtype.itemsize)
    edges = list(pairwise(accumulate((part.size // outer for part in parts), initial=0)))

    def copy(part: Tensor, joined: Tensor, edge: tuple[int, int], *, backwards: bool) -> Tensor:
        views = [part.view.reshape((outer, edge[1] - edge[0]))]
        views.append(joined.view.reshape((outer, edges[-1][1])).columns(*edge))
        order = map(Cut, reversed(views) if backwards else views)
        first.recording.run(loop, *order, PANEL_BYTES, rows=first.rows)
        return part

    def gradient(dy: Tensor) -> list[Tensor]:
        return [
            copy(x.empty(), dy, edge, backwards=True) for x, edge in zip(parts, edges, strict=True)
        ]

    length = sum(part.shape[axis] for part in parts)
    y = first.empty(*first.shape[:axis], length, *first.shape[axis + 1 :])
    for part, edge in zip(parts, edges, strict=True):
        copy(part, y, edge, backwards=False)
    return y.computed_from(*parts, gradient=gradient)


@kernel
def _look_up(indices: Array, y: Out, table: Array, bad_index: Array) -> None:
    for i in range(indices.size):
        is_inside = 0 <= indices[i] < len(table)
        copy_run(table[int(indices[i]) if is_inside else 0], y[i], is_inside)
        if not is_inside:
            bad_index[0] = indices[i]


@kernel
def _add_to_looked_up(indices: Array, dy: Array, dtable: Total) -> None:
    for i in range(indices.size):
        if 0 <= indices[i] < len(dtable):
            add_run(dy[i], dtable[int(indices[i])])


@traced
def look_up(table: Tensor, indices: Tensor, refuse: Callable[[Array], None]) -> Tensor:
    """Return the table's row for each index.

    If an index is out of range, `refuse` is called with it after the replay, since kernels cannot
    raise.
    """
    recording, y = table.recording, indices.empty(*indices.shape, table.shape[1])
    # A kernel stores an out-of-range index here. Zero, which is always in range, means none.
    bad_index = recording.memo[y] = np.zeros(1)
    recording.run(_look_up, indices.flat, y.matrix, table, bad_index)

    def check() -> None:
        if bad_index[0]:
            found, bad_index[0] = bad_index.copy(), 0
            refuse(found)

    def gradient(dy: Tensor) -> list[Tensor]:
        dtable = table.empty()
        recording.run(_add_to_looked_up, indices.flat, dy.matrix, recording.adding_to(dtable))
        return [recording.collect(dtable)]

    recording.checks.append(check)
    y.parts = table, indices
    # A small change to an index changes nothing, so the indices get no gradient.
    return y.computed_from(table, gradient=gradient)
