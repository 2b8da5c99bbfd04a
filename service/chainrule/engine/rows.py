"""Examples to train or score on, and how a batch of them reaches the network."""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from chainrule.engine.kernels import Array, kernel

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


def _compile_prefetch(typing_context: Any, address: Any) -> Any:
    """Ask the processor to start loading an address, and carry on without waiting."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], ir.PointerType())
        # For reading, into the second-level cache, as data.
        hints = [ir.IntType(32)(hint) for hint in (0, 2, 1)]
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in (pointer, *hints)])
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", fnty=kind), [pointer, *hints]
        )

    return numba.void(numba.uintp), emit


_prefetch: Any = intrinsic(_compile_prefetch)


@kernel
def gather(source: Array, order: Array, start: int, batch: Array) -> None:
    """Shuffled rows are never in the cache, so also start fetching those of the next batch."""
    size, row_bytes = batch.shape[0], source.strides[0]
    for i in range(size):
        row = order[start + i]
        for j in range(batch.shape[1]):
            batch[i, j] = source[row, j]
    for row in order[start + size : start + 2 * size]:
        for offset in range(0, min(row_bytes + 63, _PREFETCHED_BYTES), 64):
            _prefetch(source.ctypes.data + np.uintp(row * row_bytes + offset))
