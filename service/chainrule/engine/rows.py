"""Examples to train or score on, and how a batch of them reaches the network."""

import math
from functools import partial

import numpy as np

from chainrule.engine.instructions import prefetch
from chainrule.engine.kernels import Array, shared_kernel
from chainrule.engine.threads import PART_SIZE, spans, together

# The processor fetches the rest of a longer row by itself.
_PREFETCHED_BYTES = 256


def _source(values: Array) -> Array:
    """A read-only matrix of uint8 or float32: the only two kinds that `gather` is compiled for."""
    dtype = np.uint8 if values.dtype == np.uint8 else np.float32
    source = np.ascontiguousarray(values, dtype).reshape(len(values), math.prod(values.shape[1:]))
    source.flags.writeable = False
    return source


class Rows:
    """The rows of `x` and `y` that `index` picks. Arrays of uint8 or float32 are not copied."""

    def __init__(self, x: Array, y: Array, index: Array | None = None) -> None:
        self.x, self.y = x, y
        self.index = np.arange(len(x)) if index is None else np.array(index, np.int64)
        # Kernels do not check bounds.
        if len(x) != len(y) or not ((self.index >= 0) & (self.index < len(x))).all():
            raise ValueError("x, y and index must describe the same rows")
        self.x_source, self.y_source = _source(x), _source(y)

    def __len__(self) -> int:
        return len(self.index)


@shared_kernel
def _gather(
    source: Array, order: Array, start: int, batch: Array, top: int, end: int, left: int, right: int
) -> None:
    """Shuffled rows are never in the cache, so also start fetching those of the next batch."""
    for i in range(top, end):
        row, target = source[order[start + i]][left:right], batch[i][left:right]
        for j in range(row.size):
            target[j] = row[j]
    first, length = source.ctypes.data + left * source.itemsize, (right - left) * source.itemsize
    following = start + batch.shape[0]
    for number in order[following + top : following + end]:
        for offset in range(0, min(length + 63, _PREFETCHED_BYTES), 64):
            prefetch(np.uintp(first) + np.uintp(number * source.strides[0] + offset))


def blocks_of(batch: Array, by_columns: bool) -> list[tuple[int, int, int, int]]:
    """The rows and columns that each thread gathers."""
    (rows, columns), most = batch.shape, 2 * batch.size // PART_SIZE
    if by_columns:
        return [(0, rows, cut.start, cut.stop) for cut in spans(columns, most)]
    return [(cut.start, cut.stop, 0, columns) for cut in spans(rows, most)]


def gather(source: Array, order: Array, start: int, batch: Array, blocks: list[tuple]) -> None:
    if len(blocks) == 1:
        _gather(source, order, start, batch, *blocks[0])
    else:
        together([partial(_gather, source, order, start, batch, *block) for block in blocks])()
