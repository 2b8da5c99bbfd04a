"""Examples to train or score on, and how a batch of them reaches the network."""

import math

import numpy as np

from chainrule.engine.operations import Recording, Tensor
from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.compiler import First, Out, Repeat, kernel
from chainrule.engine.runtime.instructions import prefetch

# The processor fetches the rest of a longer row by itself.
_PREFETCHED_BYTES = 1024
# Shuffled rows are never in the cache, so each is fetched while this many before it are copied.
_ROWS_AHEAD = 8


def _source(values: Array) -> Array:
    """A read-only matrix of uint8 or float32: the only two kinds that `_gather` is compiled for."""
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


@kernel
def _gather(
    batch: Out, source: Array, order: Array, start: Array, size: int, first: First, repeat: Repeat
) -> None:
    at, length = start[0] + repeat * size + first, source.strides[0]
    for i in range(min(len(batch), len(order) - at)):
        later = (
            np.int64(source.ctypes.data) + order[min(at + i + _ROWS_AHEAD, len(order) - 1)] * length
        )
        for offset in range(0, min(length + 63, _PREFETCHED_BYTES), 64):
            prefetch(later + offset)
        row, target = source[order[at + i]], batch[i]
        for j in range(row.size):
            target[j] = row[j]


class Feed:
    """Rows in some order. Each step of a replay takes the next batch, from `start[0]` on."""

    def __init__(self, rows: Rows, order: Array) -> None:
        """`order` holds some of the rows' index, and may be shuffled in place."""
        self.rows, self.order, self.start = rows, order, np.zeros(1, np.int64)

    def batch(self, recording: Recording) -> tuple[Tensor, Tensor]:
        """The inputs and the targets, as matrices."""
        size = recording.batch.count

        def gathered(source: Array) -> Tensor:
            batch = recording.empty(size, source.shape[1], has_batch=True)
            recording.run(_gather, batch, source, self.order, self.start, size)
            return batch

        return gathered(self.rows.x_source), gathered(self.rows.y_source)
