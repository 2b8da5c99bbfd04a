"""The kernels behind a matrix product: multiplying in tiles, and rearranging its factors."""

from functools import cache
from typing import Any

import numpy as np

from chainrule.engine.operations.formulas import bfloat16_bits
from chainrule.engine.runtime.arrays import Array, Real
from chainrule.engine.runtime.compiler import (
    Kernel,
    Out,
    Strided,
    StridedOut,
    StridedTotal,
    as_argument,
    inlined,
    kernel,
)
from chainrule.engine.runtime.instructions import call_routine
from chainrule.engine.runtime.vectors import (
    PANEL_BYTES,
    TILE_VECTORS,
    VECTOR_BYTES,
    block_copiers,
    tile,
)

# Tile heights, in rows. Narrow tiles leave registers free for more rows. The last one or two rows
# get a short tile, which wastes less work.
_WIDE_HEIGHT, _NARROW_HEIGHT, _SHORT_HEIGHT = 6, 8, 2
# How many terms of each sum are added in one pass, when the right factor has been copied into
# panels and when it has not.
PANEL_DEPTH, PLAIN_DEPTH = 1024, 128
# With a single left row, each value of the right factor is read only once. It is then quickest to
# stream through a few of its rows at a time, several panels wide.
_STREAMED_DEPTH, _STREAMED_PANELS = 8, 4


def _height(vectors: int) -> int:
    return _WIDE_HEIGHT if vectors > TILE_VECTORS // 2 else _NARROW_HEIGHT


@cache
def multiplier(width: int, are_pairs: bool = False, is_total: bool = False) -> Kernel:
    """A kernel for out = left @ right, or for out += left @ right if its argument `adds` is set.

    `right` has contiguous rows within each panel of columns, and `panel` bytes lie between panels.
    The sums are taken `depth` terms at a time, so that this part of a panel stays in the cache.
    `width` is the size of a value in bytes. `is_total` declares `out` to the scheduler as a total.
    """
    lanes, most = VECTOR_BYTES // width, TILE_VECTORS
    whole, whole_short = (
        tile(width, rows, most, False, are_pairs) for rows in (_height(most), _SHORT_HEIGHT)
    )
    # These tiles are for a last, partly filled panel that is one to four vectors wide.
    counts = [min(vectors, most) for vectors in (1, 2, 3, 4)]
    one, two, three, four = (tile(width, _height(n), n, True, are_pairs) for n in counts)
    short1, short2, short3, short4 = (
        tile(width, _SHORT_HEIGHT, n, True, are_pairs) for n in counts
    )
    streamed = tile(width, 1, _STREAMED_PANELS * most, False, are_pairs)
    span = _STREAMED_PANELS * most * lanes

    def multiply(
        left: Strided, right: Strided, out: StridedOut, panel: int, depth: int, adds: int
    ) -> None:
        start, _, _, left_row, left_inner = left
        factor, inner, _, right_row, _ = right
        result, rows, columns, out_row, _ = out
        # The first loop streams the leading `done` columns of a single row. The second does the
        # rest.
        done = columns - columns % span if rows == 1 and panel == PANEL_BYTES else 0
        for k in range(0, inner if done else 0, _STREAMED_DEPTH):
            terms, continues = min(_STREAMED_DEPTH, inner - k), adds + k
            for j in range(0, done, span):
                a, b = start + k * left_inner, factor + k * right_row + j * width
                c = result + j * width
                streamed(a, 0, left_inner, b, right_row, c, 0, 1, span, terms, continues)
        for k in range(0, inner, depth):
            terms, continues = min(depth, inner - k), adds + k
            for j in range(done, columns, most * lanes):
                count = min(most * lanes, columns - j)
                vectors = (count + lanes - 1) // lanes
                height = _WIDE_HEIGHT if vectors > most // 2 else _NARROW_HEIGHT
                b = factor + j // (most * lanes) * panel + k * right_row
                for i in range(0, rows, height):
                    a = start + i * left_row + k * left_inner
                    c = result + i * out_row + j * width
                    where = a, left_row, left_inner, b, right_row, c, out_row
                    words = (*where, rows - i, count, terms, continues)
                    is_short = rows - i <= _SHORT_HEIGHT
                    if count == most * lanes:
                        whole_short(*words) if is_short else whole(*words)
                    elif vectors == 1:
                        short1(*words) if is_short else one(*words)
                    elif vectors == 2:
                        short2(*words) if is_short else two(*words)
                    elif vectors == 3:
                        short3(*words) if is_short else three(*words)
                    else:
                        short4(*words) if is_short else four(*words)

    if is_total:
        multiply.__annotations__["out"] = StridedTotal
    return Kernel(multiply, f"multiply_{width}_{are_pairs:d}")


@inlined
def call_multiplier(
    routine: int, left: Strided, right: Strided, out: Strided, panel: int, adds: bool
) -> None:
    """Multiply from inside a kernel that received `multiplier` as its `routine`."""
    depth = PLAIN_DEPTH if panel == PANEL_BYTES else PANEL_DEPTH
    matrices = as_argument(left) + as_argument(right) + as_argument(out)
    call_routine(*((routine,) + matrices + (panel, depth, np.int64(adds))))  # noqa: RUF005


@inlined
def call_copier(routine: int, source: Strided, target: Strided) -> None:
    """Copy from inside a kernel that received `copier` as its `routine`."""
    call_routine(*((routine,) + as_argument(source) + as_argument(target) + (PANEL_BYTES,)))  # noqa: RUF005


@inlined
def strided(values: Array, rows: int, columns: int, row_length: int) -> Strided:
    """Describe a matrix that starts at the address of `values`, with rows `row_length` apart."""
    width = values.itemsize
    address: Any = np.int64(values.ctypes.data)
    return address, rows, columns, row_length * width, width


@inlined
def transposed(matrix: Strided) -> Strided:
    return matrix[0], matrix[2], matrix[1], matrix[4], matrix[3]


@kernel
def dot_rows(left: Array, right: Array, out: Out) -> None:
    """out = left @ right.T"""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            total = out.dtype.type(0)
            for k in range(left.shape[1]):
                total += left[i, k] * right[j, k]
            out[i, j] = total


@cache
def copier(width: int) -> Kernel:
    """A kernel that copies a matrix, in either orientation, to one with contiguous rows.

    `panel` bytes lie between the target's panels of columns.
    """
    lanes, (copy_vector, transpose_block) = VECTOR_BYTES // width, block_copiers(width)

    def copy(source: Strided, target: StridedOut, panel: int) -> None:
        start, rows, columns, source_row, source_column = source
        place, _, _, target_row, _ = target
        if source_column == width:
            for i in range(rows):
                for j in range(0, columns, lanes):
                    at = place + i * target_row + _offset_in_panels(j * width, panel)
                    copy_vector(start + i * source_row + j * width, at, columns - j)
            return
        for j in range(0, columns, lanes):
            for i in range(0, rows, lanes):
                block = start + j * source_column + i * width
                at = place + i * target_row + _offset_in_panels(j * width, panel)
                transpose_block(block, source_column, columns - j, rows - i, at, target_row)

    return Kernel(copy, f"copy_{width}")


@inlined
def _offset_in_panels(offset: int, panel: int) -> int:
    """Convert a byte offset within a plain row to its offset in the panel layout."""
    return offset // PANEL_BYTES * panel + offset % PANEL_BYTES


@inlined
def _pair(first: Real, second: Real) -> Real:
    """Two bfloat16s in the place of one float32."""
    return np.uint32(bfloat16_bits(first) | bfloat16_bits(second) << 16).view(np.float32)


@kernel
def pair_columns(x: Array, pairs: Out) -> None:
    for i in range(pairs.size):
        pairs[i] = _pair(x[2 * i], x[2 * i + 1])


@kernel
def pair_rows(x: Array, pairs: Out) -> None:
    for i in range(pairs.shape[0]):
        for j in range(pairs.shape[1]):
            pairs[i, j] = _pair(x[2 * i, j], x[2 * i + 1, j])
