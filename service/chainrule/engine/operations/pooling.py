"""The maximum or the mean of each window."""

import numpy as np

from chainrule.engine.operations.blending import blend, by_pixel
from chainrule.engine.operations.gather import PADDING
from chainrule.engine.operations.patches import Window, covered_pixels
from chainrule.engine.operations.tensor import Tensor, traced
from chainrule.engine.runtime.arithmetic import ONE, ZERO
from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.compiler import Out, kernel
from chainrule.engine.runtime.vectors import copy_run, maximum_run, move_run_where_equal


@kernel
def _maximum(x: Array, y: Out, pixels: Array) -> None:
    for row in range(x.shape[0]):
        for position in range(pixels.shape[0]):
            is_first = True
            for pixel in pixels[position]:
                if pixel != PADDING and is_first:
                    copy_run(x[row, pixel], y[row, position], True)
                    is_first = False
                elif pixel != PADDING:
                    maximum_run(x[row, pixel], y[row, position])


@kernel
def _maximum_backward(
    x: Array, y: Array, dy: Array, dx: Out, remaining: Out, pixels: Array
) -> None:
    """The first maximum in a window gets the whole gradient, and any that tie with it get none."""
    for row in range(x.shape[0]):
        dx[row].reshape(dx[row].size)[:] = 0
        for position in range(pixels.shape[0]):
            copy_run(dy[row, position], remaining[row], True)
            for pixel in pixels[position]:
                if pixel != PADDING:
                    move_run_where_equal(
                        x[row, pixel], y[row, position], remaining[row], dx[row, pixel]
                    )


@kernel
def _share_among_ties(x: Array, y: Array, dy: Array, dx: Out, ties: Out, pixels: Array) -> None:
    for row in range(x.shape[0]):
        ties[row] = 0
        for pixel in range(x.shape[1]):
            for j in range(x.shape[2]):
                ties[row, j] += ONE if x[row, pixel, j] == y[row, 0, j] else ZERO
        for j in range(x.shape[2]):
            ties[row, j] = dy[row, 0, j] / ties[row, j]
        for pixel in range(x.shape[1]):
            for j in range(x.shape[2]):
                dx[row, pixel, j] = ties[row, j] * (x[row, pixel, j] == y[row, 0, j])


def _pooled(x: Tensor, window: Window) -> tuple[Tensor, Array]:
    rows, *sizes, channels = x.shape
    y = x.empty(rows, *window.output_sizes(tuple(sizes)), channels)
    return y, covered_pixels(window, tuple(sizes))


@traced
def maximum_pool(x: Tensor, window: Window, *, shares_ties: bool = False) -> Tensor:
    """Max pooling. With `shares_ties`, equal maxima share the gradient equally.

    That is only for a window over the whole image, where Keras takes a plain maximum.
    """
    y, pixels = _pooled(x, window)
    x.recording.run(_maximum, *by_pixel(x, y), pixels)

    def gradient(dy: Tensor) -> list[Tensor]:
        dx, scratch = x.empty(), x.empty(x.shape[0], x.shape[-1])
        loop = _share_among_ties if shares_ties else _maximum_backward
        x.recording.run(loop, *by_pixel(x, y, dy, dx), scratch, pixels)
        return [dx]

    return y.computed_from(x, gradient=gradient)


def mean_pool(x: Tensor, window: Window) -> Tensor:
    y, pixels = _pooled(x, window)
    shares = 1 / np.count_nonzero(pixels != PADDING, axis=1, keepdims=True)
    return blend(x, pixels, np.broadcast_to(shares, pixels.shape), y.shape[1:-1])
