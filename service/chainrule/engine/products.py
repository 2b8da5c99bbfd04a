"""The quickest calls into BLAS for a matrix product of a given shape."""

from functools import cache, partial

import numpy as np
from threadpoolctl import threadpool_info

from chainrule.engine.kernels import Array
from chainrule.engine.threads import PART_SIZE, Call, in_turn, spans, together

# With AVX-512, OpenBLAS multiplies up to this many multiply-adds without first repacking the
# matrices, six rows at a time. A larger product is a fifth faster when cut into such blocks.
_BLOCK_WORK = 1_000_000
_BLOCK_ROWS = 6
# Only matrices that are not transposed go unpacked. With this many rows, a copy pays for itself.
_ROWS_FOR_A_COPY = 200
# With few rows, repacking a large kernel takes longer than multiplying by it. Blocks of its columns
# go unpacked, and a transposed kernel does so as the left side of the transposed product.
_BLOCK_COLUMNS = 64
_FEW_ROWS = 64
_LARGE_KERNEL = 32_000
# Repacking is most of the work of a long sum into so few cells, as for a first convolution.
_THIN_OUTPUT = 1_024
# `dot` costs less to call, but clears its output first. `matmul` does not.
_LARGE_OUTPUT = 16_384
# Handing a part to a thread takes some microseconds, so it needs at least this much to do.
_PART_WORK = 900_000
# A shorter side saves no time, which then goes to fetching the other matrix.
_SHORTEST_SIDE = 8
_MOST_TERM_VALUES = 500_000


@cache
def _blocks_are_faster() -> bool:
    kernels = {library.get("architecture") for library in threadpool_info()}
    return not kernels.isdisjoint({"SkylakeX", "Cooperlake", "SapphireRapids"})


def _is_transposed(values: Array) -> bool:
    return values.strides[1] > values.strides[0]


def product_call(left: Array, right: Array, out: Array) -> Call:
    """A call that puts `left @ right` in `out`.

    A layer's three products are all cut along the batch, or all along the layer's inputs,
    whichever is longer. Each thread then finds its share of the data in its own cache.
    """
    (rows, inner), columns = left.shape, right.shape[1]
    most = max(rows, _SHORTEST_SIDE) * max(inner, _SHORTEST_SIDE) * columns // _PART_WORK
    if len(spans(max(rows, inner, columns), most)) == 1:
        return _on_one_thread(left, right, out)
    cuts = spans(inner, most)
    if not _is_transposed(right) and inner > rows and len(cuts) * out.size <= _MOST_TERM_VALUES:
        terms = np.empty((len(cuts), *out.shape), out.dtype)
        parts = [(left[:, cut], right[cut], term) for cut, term in zip(cuts, terms, strict=True)]
        return in_turn([together([_on_one_thread(*part) for part in parts]), _sum(terms, out)])
    if rows >= (columns if _is_transposed(right) else min(inner, columns)):
        parts = [(left[cut], right, out[cut]) for cut in spans(rows, most)]
    else:
        parts = [(left, right[:, cut], out[:, cut]) for cut in spans(columns, most)]
    return together([_on_one_thread(*part) for part in parts])


def _sum(terms: Array, out: Array) -> Call:
    cuts = spans(len(out), out.size // PART_SIZE)
    if len(terms) == 2:
        return together([partial(np.add, *terms[:, cut], out[cut]) for cut in cuts])
    return together([partial(np.add.reduce, terms[:, cut], 0, None, out[cut]) for cut in cuts])


def _on_one_thread(left: Array, right: Array, out: Array) -> Call:
    rows, inner = left.shape
    if min(rows, inner) > 1 and _blocks_are_faster() and (call := _unpacked(left, right, out)):
        return call
    is_whole = left.flags.forc and right.flags.forc and out.flags.c_contiguous
    if is_whole and (out.size < _LARGE_OUTPUT or inner == 1):
        return partial(left.dot, right, out)
    return partial(np.matmul, left, right, out)


def _unpacked(left: Array, right: Array, out: Array) -> Call | None:
    """A way to spare BLAS from repacking the matrices, where one is needed and helps."""
    rows, work = len(left), len(left) * right.size
    if _is_transposed(right) and rows <= _FEW_ROWS and right.size >= _LARGE_KERNEL:
        return _by_transposing(left, right, out)
    if work <= _BLOCK_WORK:
        return None
    height = _BLOCK_WORK // right.size // _BLOCK_ROWS * _BLOCK_ROWS
    if _is_transposed(right):
        if not height or rows < _ROWS_FOR_A_COPY:
            return None
        copy = np.empty(right.shape, right.dtype)
        return in_turn([partial(np.copyto, copy, right), _by_rows(left, copy, out, height)])
    if height:
        return _by_rows(left, right, out, height)
    if out.size <= _THIN_OUTPUT:
        return _summed_blocks(left, right, out, work // _BLOCK_WORK + 2)
    return _by_columns(left, right, out) if left.size * _BLOCK_COLUMNS <= _BLOCK_WORK else None


def _by_transposing(left: Array, right: Array, out: Array) -> Call:
    factor, product = np.empty(left.T.shape, out.dtype), np.empty(out.T.shape, out.dtype)
    multiply = _on_one_thread(right.T, factor, product)
    copies = partial(np.copyto, factor, left.T), partial(np.copyto, out, product.T)
    return in_turn([copies[0], multiply, copies[1]])


def _by_columns(left: Array, right: Array, out: Array) -> Call:
    count, rest = divmod(right.shape[1], _BLOCK_COLUMNS)
    end = count * _BLOCK_COLUMNS
    stacks = [
        each[:, :end].reshape(len(each), count, _BLOCK_COLUMNS, copy=False).swapaxes(0, 1)
        for each in (right, out)
    ]
    last = [partial(np.matmul, left, right[:, end:], out[:, end:])] if rest else []
    return in_turn([partial(np.matmul, left, *stacks), *last])


def _by_rows(left: Array, right: Array, out: Array, height: int) -> Call:
    # Blocks that leave no rows over need one call less.
    even = (size for size in range(height, max(height // 2, 12) - 1, -1) if len(left) % size == 0)
    height = next(even, height)
    count, rest = divmod(len(left), height)
    end = count * height
    stacks = [each[:end].reshape(count, height, -1, copy=False) for each in (left, out)]
    last = [partial(np.matmul, left[end:], right, out[end:])] if rest else []
    return in_turn([partial(np.matmul, stacks[0], right, stacks[1]), *last])


def _summed_blocks(left: Array, right: Array, out: Array, count: int) -> Call:
    terms = np.empty((count, *out.shape), out.dtype)
    lefts, rights = np.array_split(left, count, axis=1), np.array_split(right, count)
    products = [partial(np.matmul, *each) for each in zip(lefts, rights, terms, strict=True)]
    return in_turn([*products, partial(np.add.reduce, terms, 0, None, out)])
