"""The quickest call into BLAS for a matrix product of a given shape."""

from functools import cache, partial

import numpy as np
from threadpoolctl import threadpool_info

from chainrule.engine.kernels import Array
from chainrule.engine.threads import Call, current_team

# With AVX-512, OpenBLAS multiplies up to this many multiply-adds without first repacking the
# matrices. A product of a few times that size is a third faster when cut into such blocks.
_BLOCK_WORK = 1_000_000
_MOST_BLOCKS = 4
# Repacking is most of the work of a long sum into so few cells, as for a first convolution.
_THIN_OUTPUT = 1_024
# `dot` costs less to call, but clears its output first. `matmul` does not.
_LARGE_OUTPUT = 16_384
# A thread takes some microseconds to wake, so it needs at least this much to do.
_THREAD_WORK = 5_000_000


@cache
def _blocks_are_faster() -> bool:
    kernels = {library.get("architecture") for library in threadpool_info()}
    return not kernels.isdisjoint({"SkylakeX", "Cooperlake", "SapphireRapids"})


def product_calls(left: Array, right: Array, out: Array) -> list[Call]:
    """Calls that together put `left @ right` in `out`."""
    (rows, inner), columns = left.shape, right.shape[1]
    blocks = -(-rows * inner * columns // _BLOCK_WORK)
    if blocks > 1 and right.flags.c_contiguous and _blocks_are_faster():
        if blocks <= min(_MOST_BLOCKS, rows // 4):
            return _by_rows(left, right, out, blocks)
        if out.size <= _THIN_OUTPUT:
            return _summed_blocks(left, right, out, blocks)
    team = current_team.get()
    if team and (parts := min(team.size, out.size * inner // _THREAD_WORK)) > 1:
        return [partial(team.run, _parts(left, right, out, parts))]
    if out.size < _LARGE_OUTPUT or inner == 1:
        return [partial(left.dot, right, out)]
    return [partial(np.matmul, left, right, out)]


def _by_rows(left: Array, right: Array, out: Array, count: int) -> list[Call]:
    parts = zip(np.array_split(left, count), np.array_split(out, count), strict=True)
    return [partial(np.matmul, part, right, target) for part, target in parts]


def _parts(left: Array, right: Array, out: Array, count: int) -> list[Call]:
    """Every part repacks the matrix that is not cut, so cut the larger one."""
    if left.size >= right.size:
        return _by_rows(left, right, out, count)
    parts = zip(np.array_split(right, count, 1), np.array_split(out, count, 1), strict=True)
    return [partial(np.matmul, left, part, target) for part, target in parts]


def _summed_blocks(left: Array, right: Array, out: Array, blocks: int) -> list[Call]:
    terms = np.empty((blocks + 1, *out.shape), out.dtype)
    lefts, rights = np.array_split(left, len(terms), axis=1), np.array_split(right, len(terms))
    products = [partial(np.matmul, *each) for each in zip(lefts, rights, terms, strict=True)]
    return [*products, partial(np.add.reduce, terms, 0, None, out)]
