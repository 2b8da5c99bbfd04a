"""Where layers do their arithmetic.

A layer asks the tape for buffers and hands it operations that fill them. A plain Tape runs each
operation at once, which suits a prediction. A Recording keeps them, so that every training step
replays the same short list on the same buffers, and allocates nothing.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from chainrule.engine.kernels import Array
from chainrule.engine.products import product_call
from chainrule.engine.threads import PART_SIZE, spans, together

_CACHE_LINE = 64


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """An array that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.__array_interface__["data"][0] % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def flat(values: Array) -> Array:
    return values.reshape(-1)


def matrix(values: Array) -> Array:
    """A view with the last axis as columns, and all other axes as rows."""
    return values if values.ndim == 2 else values.reshape(-1, values.shape[-1])


class Tape:
    def __init__(self, dtype: Any, *, step: Array | None = None, seed: int = 0) -> None:
        """`step` holds the number of the training step. Without it, layers only predict."""
        self.dtype = dtype
        self.step = step
        self.training = step is not None
        self.seed = seed

    def buffer(self, shape: tuple[int, ...], dtype: Any = None) -> Array:
        return np.empty(shape, dtype or self.dtype)

    def run(self, operation: Callable[..., Any], *arguments: Any) -> None:
        operation(*arguments)

    def run_on_rows(self, loop: Callable[..., Any], batches: tuple, *rest: Any) -> None:
        """`loop(*batches, *rest)`, with the rows of large batches shared among threads."""
        cuts = spans(len(batches[0]), max(batch.size for batch in batches) // PART_SIZE)
        parts = [partial(loop, *[batch[cut] for batch in batches], *rest) for cut in cuts]
        self.run(together(parts))

    def numbers(self, *values: float) -> tuple[Any, ...]:
        return tuple(map(self.dtype.type, values))

    def copy(self, values: Array) -> Array:
        duplicate = self.buffer(values.shape)
        self.run(duplicate.__setitem__, ..., values)
        return duplicate

    def apply(self, ufunc: np.ufunc, first: Array, second: Any) -> Array:
        """`ufunc(first, second)`, where the result has the shape of `first`."""
        result = self.buffer(first.shape)
        self.run(ufunc, first, second, result)
        return result

    def product(self, left: Array, right: Array, out: Array | None = None) -> Array:
        if out is None:
            out = self.buffer((left.shape[0], right.shape[1]))
        self.run(product_call(left, right, out))
        return out

    def sum_into(self, values: Array, total: Array) -> Array:
        """Undo broadcasting: sum over each axis that `total` lacks or has once."""
        kept = total.reshape((1,) * (values.ndim - total.ndim) + total.shape)
        axes = tuple(axis for axis, size in enumerate(kept.shape) if size == 1)
        self.run(np.add.reduce, values, axes, None, kept, True)
        return total


class Recording(Tape):
    def __init__(self, dtype: Any, *, step: Array | None = None, seed: int = 0) -> None:
        super().__init__(dtype, step=step, seed=seed)
        self._operations: list[Callable[[], Any]] = []

    def buffer(self, shape: tuple[int, ...], dtype: Any = None) -> Array:
        return aligned_zeros(shape, dtype or self.dtype)

    def run(self, operation: Callable[..., Any], *arguments: Any) -> None:
        self._operations.append(partial(operation, *arguments) if arguments else operation)

    def replay(self) -> None:
        for operation in self._operations:
            operation()
