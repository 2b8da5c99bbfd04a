"""Choosing how to compute a matrix product: the layout of its factors, and the axis to split.

The left factor is rows × inner, and the right factor is inner × columns.
"""

from chainrule.engine.operations import formulas, tiles
from chainrule.engine.operations.elementwise import apply
from chainrule.engine.operations.tensor import Tensor
from chainrule.engine.operations.tiles import PANEL_DEPTH, PLAIN_DEPTH
from chainrule.engine.runtime.arrays import View
from chainrule.engine.runtime.program import Cut, Rows
from chainrule.engine.runtime.vectors import HAS_BFLOAT16, PANEL_BYTES

# A right factor with more values than this is copied into panels, if at least this many rows will
# read it.
_LARGE_FACTOR, _ROWS_FOR_PANELS = 100_000, 96
# From this length on, reading a transposed left factor costs more in cache misses than a copy.
_LONG_SIDE = 128
# The largest result for which each part can afford to keep its own partial sum.
_MOST_PARTIAL_SUM_VALUES = 300_000
# In a narrower product, packing the values into bfloat16 pairs costs more than it saves.
_LEAST_SIDE_FOR_PAIRS = 48
# A result this thin leaves a tile mostly empty, and does not repay transposing a factor. It is
# computed with plain dot products if the inner axis is long enough.
_THIN_SIDE, _LEAST_INNER_FOR_DOT = 4, 64


def multiply(left: Tensor, right: Tensor) -> Tensor:
    """Multiply two matrices, either of which may be transposed. For a gradient, use `product`."""
    left, right, recording = left.matrix, right.matrix, left.recording
    (rows, inner), columns = left.shape, right.shape[1]
    if inner != right.shape[0]:
        raise ValueError(f"Cannot multiply {left.shape} by {right.shape}")
    has_batch = left.has_batch and not _is_transposed(left)
    if has_batch and _is_transposed(right) and _weights_dominate(right, rows):
        # Transposing the few rows, and the result, is less work than transposing the weights.
        few_rows = Tensor(recording, left.view, Rows(rows))
        return with_contiguous_rows(multiply(_as_stored(right), few_rows.T).T, has_batch=True)
    out = recording.empty(rows, columns, has_batch=has_batch)
    splits_inner, are_pairs = _should_split_inner(left, right), False
    if recording.is_mixed:
        is_wide = min(inner, columns) >= _LEAST_SIDE_FOR_PAIRS and not (
            splits_inner and right.has_batch
        )
        are_pairs = HAS_BFLOAT16 and is_wide and inner % 2 == 0
        convert = _paired if are_pairs else _rounded
        left, right = convert(left, 1), convert(right, 0)
    is_thin = min(rows, columns) <= _THIN_SIDE and inner >= _LEAST_INNER_FOR_DOT
    if is_thin and _is_transposed(right) and not (_is_transposed(left) or are_pairs):
        recording.run(tiles.dot_rows, Cut(left.view), _as_stored(right).view, out, rows=out.rows)
        return out
    kernel = tiles.multiplier(recording.dtype.itemsize, are_pairs, splits_inner)
    if splits_inner:
        arguments = Cut(left.view, by_columns=True), right, recording.adding_to(out)
        reread = out.view.buffer.bytes
        recording.run(
            kernel, *arguments, PANEL_BYTES, PLAIN_DEPTH, 1, rows=right.rows, reread=reread
        )
        return recording.collect(out)
    if _is_transposed(left) and min(inner, columns) >= _LONG_SIDE:
        left = with_contiguous_rows(left)
    is_large = right.size > _LARGE_FACTOR and rows >= _ROWS_FOR_PANELS and recording.is_training
    factor, panel = right.view, PANEL_BYTES
    if is_large or _is_transposed(right):
        factor, panel = in_panels(right)
    depth = PLAIN_DEPTH if factor is right.view else PANEL_DEPTH
    recording.run(
        kernel,
        Cut(left.view),
        factor,
        out,
        panel,
        depth,
        0,
        rows=out.rows,
        reread=factor.buffer.bytes,
    )
    return out


def _is_transposed(x: Tensor) -> bool:
    return x.view.strides is not None


def _weights_dominate(weights: Tensor, rows: int) -> bool:
    """Whether the weights hold far more values than the input and output rows together."""
    return weights.size >= max(_LARGE_FACTOR / 2, 4 * rows * sum(weights.shape))


def _should_split_inner(left: Tensor, right: Tensor) -> bool:
    """Whether to split the product along its inner axis, rather than by the result's rows."""
    (rows, inner), columns, recording = left.shape, right.shape[1], left.recording
    if right.has_batch:
        # This is a weight's gradient. If it is small, it is accumulated while each piece of a long
        # batch is still in the cache.
        is_long = inner > max(rows, _LONG_SIDE)
        return is_long and (rows * columns <= _MOST_PARTIAL_SUM_VALUES or inner > left.rows.count)
    if not recording.is_training or _is_transposed(right) or recording.program.parts == 1:
        return False
    # Split this way, each thread multiplies by the same rows of the weights that it updates, so
    # they stay in its cache. A first layer's input needs no gradient, so no backward product reads
    # that layer's weights.
    is_tall = inner >= 2 * rows and right.size >= _LARGE_FACTOR / 2
    is_worthwhile = (is_tall and not left.needs_gradient) or _weights_dominate(right, rows)
    return is_worthwhile and rows * columns <= _MOST_PARTIAL_SUM_VALUES


def in_panels(*matrices: Tensor) -> tuple[View, int]:
    """Copy matrices of one shape so that each panel (a strip of columns) is contiguous.

    Return a view that starts at the first panel, and the bytes from one panel to the next. Each
    matrix follows the last panel of the one before.
    """
    recording, (rows, columns) = matrices[0].recording, matrices[0].shape
    width = recording.dtype.itemsize
    lanes = PANEL_BYTES // width
    count, across = -(-columns // lanes), min(columns, lanes)
    memory = View.new((len(matrices), count, rows, across), recording.dtype).buffer
    first, stride = View(memory, (rows, columns), (across, 1)), rows * across * width
    for number, x in enumerate(matrices):
        target = first._replace(offset=number * count * rows * across)
        recording.run(tiles.copier(width), Cut(x.view), Cut(target), stride, rows=Rows(rows))
    return first, stride


def with_contiguous_rows(x: Tensor, has_batch: bool = False) -> Tensor:
    copy = x.recording.empty(*x.shape, has_batch=has_batch)
    loop = tiles.copier(x.recording.dtype.itemsize)
    x.recording.run(loop, Cut(x.view), copy, PANEL_BYTES, rows=copy.rows)
    return copy


def _as_stored(x: Tensor) -> Tensor:
    """The matrix as it lies in memory."""
    shape = x.shape[::-1] if _is_transposed(x) else x.shape
    return Tensor(x.recording, View(x.view.buffer, shape), x.rows)


def _rounded(x: Tensor, axis: int) -> Tensor:
    """Round to bfloat16's precision but keep the dtype, so that the ordinary kernel can be used."""
    stored, memo = _as_stored(x), x.recording.memo
    if (key := (stored.view, "rounded")) not in memo:
        memo[key] = apply(formulas.to_bfloat16, stored)
    return memo[key].T if _is_transposed(x) else memo[key]


def _paired(x: Tensor, axis: int) -> Tensor:
    """Pack two bfloat16s into each value, which halves `axis`, the axis that is summed over."""
    stored, recording = _as_stored(x), x.recording
    rows, columns = stored.shape
    if axis == _is_transposed(x):
        pairs = recording.empty(rows // 2, columns)
        recording.run(tiles.pair_rows, Cut(stored.view), pairs, rows=pairs.rows)
    else:
        pairs = stored.empty(rows, columns // 2)
        recording.run(tiles.pair_columns, stored.flat, pairs.flat)
    return pairs.T if _is_transposed(x) else pairs
