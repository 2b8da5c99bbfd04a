"""Examples to train or score on, and how a batch of them reaches the network."""

import math

import numpy as np

from chainrule.engine.kernels import Array, kernel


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


@kernel
def gather(source: Array, order: Array, start: int, batch: Array) -> None:
    for i in range(batch.shape[0]):
        row = order[start + i]
        for j in range(batch.shape[1]):
            batch[i, j] = source[row, j]
