"""Operations in which each pixel of the result is a weighted sum of the pixels that a table lists.

With learned weights, that is a depthwise convolution. With fixed weights, it is average pooling or
resizing.
"""

from functools import cache, lru_cache
from typing import Any

import numpy as np

from chainrule.engine.operations.gather import PADDING
from chainrule.engine.operations.patches import Window, covered_pixels
from chainrule.engine.operations.tensor import Tensor, traced
from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.compiler import Kernel, Out, Total, inlined, kernel
from chainrule.engine.runtime.vectors import VECTOR_BYTES, weighted_sum


@cache
def _weighted_sum_function(width: int, are_scalars: bool) -> Any:
    lanes = VECTOR_BYTES // width
    one, two, three, four = (weighted_sum(width, count, are_scalars) for count in (1, 2, 3, 4))

    @inlined
    def add_up(image: Array, pixels: Array, factors: Array, out: Array, adds: int) -> None:
        for done in range(0, out.size, 4 * lanes):
            count, skipped = min(4 * lanes, out.size - done), done * width
            rows = np.int64(image.ctypes.data) + skipped, image.strides[0]
            table = np.int64(pixels.ctypes.data), pixels.size
            by = np.int64(factors.ctypes.data) + (0 if are_scalars else skipped), factors.strides[0]
            words = rows + table + by + (np.int64(out.ctypes.data) + skipped, count, adds)
            if count > 3 * lanes:
                four(*words)
            elif count > 2 * lanes:
                three(*words)
            elif count > lanes:
                two(*words)
            else:
                one(*words)

    return add_up


@cache
def _loops(width: int) -> tuple[Kernel, Kernel, Kernel]:
    by_rows, by_scalars = _weighted_sum_function(width, False), _weighted_sum_function(width, True)

    def convolve(x: Array, y: Out, pixels: Array, weights: Array) -> None:
        for row in range(len(x)):
            for position in range(len(pixels)):
                by_rows(x[row], pixels[position], weights, y[row, position], 0)

    def correlate(x: Array, dy: Array, dweights: Total, pixels_by_cell: Array) -> None:
        for row in range(len(x)):
            for cell in range(len(pixels_by_cell)):
                by_rows(x[row], pixels_by_cell[cell], dy[row], dweights[cell], 1)

    def mix(x: Array, y: Out, pixels: Array, shares: Array) -> None:
        for row in range(len(x)):
            for position in range(len(pixels)):
                by_scalars(x[row], pixels[position], shares[position], y[row, position], 0)

    return Kernel(convolve), Kernel(correlate), Kernel(mix)


@kernel
def _blend_backward(dy: Array, dx: Out, pixels: Array, shares: Array) -> None:
    for row in range(dx.shape[0]):
        dx[row].reshape(dx[row].size)[:] = 0
        for position in range(pixels.shape[0]):
            for cell in range(pixels.shape[1]):
                pixel, share = pixels[position, cell], shares[position, cell]
                if pixel != PADDING:
                    source, target = dy[row, position], dx[row, pixel]
                    for channel in range(source.size):
                        target[channel] += source[channel] * share


def by_pixel(*images: Tensor) -> list[Tensor]:
    """View each batch of images with the axes (rows, pixels, channels)."""
    return [
        x.detached_reshape(x.shape[0], x.size // x.shape[0] // x.shape[-1], x.shape[-1])
        for x in images
    ]


@traced
def blend(x: Tensor, pixels: Array, shares: Array, sizes: tuple[int, ...]) -> Tensor:
    """Make images of the given `sizes`, in which each pixel is a weighted sum of pixels of x.

    For each output pixel, a row of `pixels` lists the sources, and a row of `shares` their weights.
    """
    recording, y = x.recording, x.empty(x.shape[0], *sizes, x.shape[-1])
    tables = np.ascontiguousarray(pixels, np.int32), np.ascontiguousarray(shares, recording.dtype)
    recording.run(_loops(recording.dtype.itemsize)[2], *by_pixel(x, y), *tables)

    def gradient(dy: Tensor) -> list[Tensor]:
        dx = x.empty()
        recording.run(_blend_backward, *by_pixel(dy, dx), *tables)
        return [dx]

    return y.computed_from(x, gradient=gradient)


@lru_cache(maxsize=64)
def _covering_positions(window: Window, sizes: tuple[int, ...]) -> Array:
    """For each pixel and each cell of the window, the position that puts the cell on the pixel."""
    pixels = covered_pixels(window, sizes)
    table = np.full((np.prod(sizes), pixels.shape[1]), PADDING, np.int32)
    positions, cells = np.nonzero(pixels != PADDING)
    table[pixels[positions, cells], cells] = positions
    return table


@traced
def depthwise(x: Tensor, weights: Tensor, window: Window) -> Tensor:
    """A convolution of each channel by itself. `weights` has a row for each cell of the window."""
    recording, sizes = x.recording, x.shape[1:-1]
    convolve, correlate, _ = _loops(recording.dtype.itemsize)
    pixels = covered_pixels(window, sizes)
    y = x.empty(x.shape[0], *window.output_sizes(sizes), x.shape[-1])
    recording.run(convolve, *by_pixel(x, y), pixels, weights)

    def gradient(dy: Tensor) -> list[Tensor]:
        dx, dweights = x.empty(), weights.empty()
        recording.run(convolve, *by_pixel(dy, dx), _covering_positions(window, sizes), weights)
        by_cell = np.ascontiguousarray(pixels.T)
        recording.run(correlate, *by_pixel(x, dy), recording.adding_to(dweights), by_cell)
        return [dx, recording.collect(dweights)]

    return y.computed_from(x, weights, gradient=gradient)
