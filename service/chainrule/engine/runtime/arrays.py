"""Arrays, and views of buffers whose memory may not have been allocated yet."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# A float32 or a float64, whichever the arrays hold.
Real = Any

CACHE_LINE = 64


def address_of(array: Array) -> int:
    return array.__array_interface__["data"][0]


def round_up_to_cache_line(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """An array that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -address_of(memory) % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def matrix(values: Array) -> Array:
    """A view with the last axis as columns, and all other axes as rows."""
    return values if values.ndim == 2 else values.reshape(-1, values.shape[-1])


@dataclass(eq=False, slots=True)
class Buffer:
    dtype: np.dtype
    size: int
    # The buffer's memory, if it outlasts a step. If this is None, the memory plan allocates it.
    array: Array | None = None
    # Whether code outside the program may read it, so that writes to it must not be dropped.
    is_visible: bool = False

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize


class View(NamedTuple):
    """A shaped view of a buffer. The strides and the offset are in values, not in bytes."""

    buffer: Buffer
    shape: tuple[int, ...]
    # None for values that lie one after the other, in row-major order.
    strides: tuple[int, ...] | None = None
    offset: int = 0

    @classmethod
    def new(cls, shape: tuple[int, ...], dtype: np.dtype) -> Self:
        return cls(Buffer(dtype, math.prod(shape)), shape)

    @property
    def steps(self) -> tuple[int, ...]:
        """The strides, which are computed here if the view is contiguous."""
        if self.strides is not None:
            return self.strides
        return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    def reshape(self, shape: tuple[int, ...]) -> "View":
        if self.strides is not None or math.prod(shape) != math.prod(self.shape):
            raise ValueError(f"Cannot view {self.shape} as {shape}")
        return View(self.buffer, shape, None, self.offset)

    def transposed(self) -> "View":
        return View(self.buffer, self.shape[::-1], self.steps[::-1], self.offset)

    def columns(self, start: int, stop: int) -> "View":
        """The slice `[:, start:stop]` of a matrix."""
        if not 0 <= start < stop <= self.shape[1]:
            raise ValueError(f"{self.shape} has no columns {start} to {stop}")
        steps = self.steps
        return View(
            self.buffer, (self.shape[0], stop - start), steps, self.offset + start * steps[1]
        )
