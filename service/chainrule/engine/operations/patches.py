"""A window that slides over a sequence or an image, and the patches that it covers."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from chainrule.engine.operations.gather import PADDING, add_back, take
from chainrule.engine.operations.tensor import Tensor, traced
from chainrule.engine.runtime.arrays import Array
from chainrule.errors import InvalidInput

# The sizes of an image or a sequence. One that is None is known only when the data arrives.
Sizes = tuple[Any, ...]


class Window(NamedTuple):
    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: str

    def span(self, axis: int) -> int:
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def output_sizes(self, sizes: Sizes) -> Sizes:
        result = []
        for axis, size in enumerate(sizes):
            lost = self.span(axis) - 1 if self.padding == "valid" else 0
            if size is not None and size <= lost:
                raise InvalidInput(
                    f"Its window of {self.size} does not fit an input of {sizes}. "
                    'Use a smaller window, fewer pooling layers or padding="same".',
                    code="shape_mismatch",
                )
            result.append(size and math.ceil((size - lost) / self.strides[axis]))
        return tuple(result)

    def cell_count(self, sizes: Sizes) -> int:
        return math.prod(self.output_sizes(sizes)) * math.prod(self.size)

    def coordinates(self, axis: int, size: int, steps: int) -> Array:
        """Along one axis, the input coordinate of each window cell at each window position."""
        overhang = max((steps - 1) * self.strides[axis] + self.span(axis) - size, 0)
        before = {"valid": 0, "same": overhang // 2, "causal": self.span(axis) - 1}[self.padding]
        starts = np.arange(steps) * self.strides[axis] - before
        return starts[:, None] + np.arange(self.size[axis]) * self.dilation[axis]


@lru_cache(maxsize=64)
def covered_pixels(window: Window, sizes: tuple[int, ...]) -> Array:
    """A row per position of the window, listing the pixels under it, or PADDING.

    With this table, one loop serves any rank, stride, dilation and padding.
    """
    pixels, outside = np.zeros((1, 1), np.int64), np.zeros((1, 1), bool)
    for axis, (size, steps) in enumerate(zip(sizes, window.output_sizes(sizes), strict=True)):
        along = window.coordinates(axis, size, steps)[None, :, None, :]
        positions = len(pixels) * steps
        pixels = (pixels[:, None, :, None] * size + along).reshape(positions, -1)
        outside = (outside[:, None, :, None] | (along < 0) | (along >= size)).reshape(positions, -1)
    return np.where(outside, PADDING, pixels).astype(np.int32)


@traced
def patches(x: Tensor, window: Window) -> Tensor:
    """For each position of the window, the channels of all the pixels under it, in a row."""
    rows, *sizes, channels = x.shape
    if max(*window.size, *window.strides) == 1:
        return x
    pixels = covered_pixels(window, tuple(sizes))
    return take(x, pixels, (rows, *window.output_sizes(tuple(sizes)), pixels.shape[1] * channels))


def overlaid(patches: Tensor, window: Window, sizes: tuple[int, ...]) -> Tensor:
    """The transpose of `patches` (col2im): each pixel gets the sum of the patches that cover it."""
    shape = patches.shape[0], *sizes, patches.shape[-1] // math.prod(window.size)
    return add_back(patches, covered_pixels(window, sizes), shape)
