"""How a matrix product is carried out: the form of its factors, and along what it is cut."""

from chainrule.engine.operations import formulas, tiles
from chainrule.engine.operations.elementwise import apply
from chainrule.engine.operations.tensor import Tensor
from chainrule.engine.operations.tiles import PANEL_DEPTH, PLAIN_DEPTH
from chainrule.engine.runtime.arrays import View
from chainrule.engine.runtime.program import Cut, Rows
from chainrule.engine.runtime.vectors import HAS_BFLOAT16, PANEL_BYTES

# A right factor of more values is copied into panels, if enough rows will then read it.
_LARGE_FACTOR, _ROWS_FOR_PANELS = 100_000, 96
# Past this, reading the left factor down its columns misses the cache more than a copy costs.
_LONG_SIDE = 128
# The most values for which each part can afford a sum of its own.
_MOST_SUMMED = 300_000
# Pairing the values of a narrower product costs more than it saves.
_LEAST_PAIRED = 48
# A result this thin leaves a tile mostly empty, and does not pay for transposing a factor.
_THIN_SIDE, _LEAST_DOTTED = 4, 64


def multiply(left: Tensor, right: Tensor) -> Tensor:
    """Of two matrices, either of which may be transposed. This has no gradient: see `product`."""
    left, right, recording = left.matrix, right.matrix, left.recording
    (rows, inner), columns = left.shape, right.shape[1]
    if inner != right.shape[0]:
        raise ValueError(f"Cannot multiply {left.shape} by {right.shape}")
    has_batch = left.has_batch and not _is_transposed(left)
    if has_batch and _is_transposed(right) and _outweighs(right, rows):
        # Transposing the few rows, and the result, is less work than transposing the weights.
        few = Tensor(recording, left.view, Rows(rows))
        return with_contiguous_rows(multiply(_stored(right), few.T).T, has_batch=True)
    out = recording.empty(rows, columns, has_batch=has_batch)
    by_terms, are_pairs = _is_cut_by_terms(left, right), False
    if recording.is_mixed:
        is_wide = min(inner, columns) >= _LEAST_PAIRED and not (by_terms and right.has_batch)
        are_pairs = HAS_BFLOAT16 and is_wide and inner % 2 == 0
        convert = _paired if are_pairs else _rounded
        left, right = convert(left, 1), convert(right, 0)
    is_thin = min(rows, columns) <= _THIN_SIDE and inner >= _LEAST_DOTTED
    if is_thin and _is_transposed(right) and not (_is_transposed(left) or are_pairs):
        recording.run(tiles.dot_rows, Cut(left.view), _stored(right).view, out, rows=out.rows)
        return out
    kernel = tiles.multiplier(recording.dtype.itemsize, are_pairs, by_terms)
    if by_terms:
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


def _outweighs(weights: Tensor, rows: int) -> bool:
    """Whether the weights are far more values than the rows that go in and come out."""
    return weights.size >= max(_LARGE_FACTOR / 2, 4 * rows * sum(weights.shape))


def _is_cut_by_terms(left: Tensor, right: Tensor) -> bool:
    """Whether the parts take different terms of each sum, rather than different rows."""
    (rows, inner), columns, recording = left.shape, right.shape[1], left.recording
    if right.has_batch:
        # A small weight's gradient adds up while each piece of a long batch is still in the cache.
        is_long = inner > max(rows, _LONG_SIDE)
        return is_long and (rows * columns <= _MOST_SUMMED or inner > left.rows.count)
    if not recording.is_training or _is_transposed(right) or recording.program.parts == 1:
        return False
    # Each thread multiplies by the rows of the weights that it also updates, in its own cache.
    # A first layer's input needs no gradient, so its weights are read in no other way.
    is_tall = inner >= 2 * rows and right.size >= _LARGE_FACTOR / 2
    pays = (is_tall and not left.needs_gradient) or _outweighs(right, rows)
    return pays and rows * columns <= _MOST_SUMMED


def in_panels(*matrices: Tensor) -> tuple[View, int]:
    """A copy in which each panel of columns is contiguous: its first panel, and the stride.

    Further matrices of the same shape follow it, each after the last panel of the one before.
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


def _stored(x: Tensor) -> Tensor:
    """The matrix as it lies in memory."""
    shape = x.shape[::-1] if _is_transposed(x) else x.shape
    return Tensor(x.recording, View(x.view.buffer, shape), x.rows)


def _rounded(x: Tensor, axis: int) -> Tensor:
    """Values with bfloat16's precision, for the ordinary kernel."""
    stored, memo = _stored(x), x.recording.memo
    if (key := (stored.view, "rounded")) not in memo:
        memo[key] = apply(formulas.to_bfloat16, stored)
    return memo[key].T if _is_transposed(x) else memo[key]


def _paired(x: Tensor, axis: int) -> Tensor:
    """Half as long along the axis that is summed over, with two bfloat16s in each value."""
    stored, recording = _stored(x), x.recording
    rows, columns = stored.shape
    if axis == _is_transposed(x):
        pairs = recording.empty(rows // 2, columns)
        recording.run(tiles.pair_rows, Cut(stored.view), pairs, rows=pairs.rows)
    else:
        pairs = stored.empty(rows, columns // 2)
        recording.run(tiles.pair_columns, stored.flat, pairs.flat)
    return pairs.T if _is_transposed(x) else pairs
