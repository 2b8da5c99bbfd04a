"""Rotating, scaling and shifting each image of a batch by its own amounts."""

import math

from chainrule.engine.operations.gather import PADDING
from chainrule.engine.operations.tensor import Tensor
from chainrule.engine.runtime.arrays import Array, Real
from chainrule.engine.runtime.compiler import Out, inlined, kernel

# What lies past an image's edge.
FILL_MODES = ("constant", "reflect", "wrap", "nearest")
_CONSTANT, _REFLECT, _WRAP = range(3)


@inlined
def _index_inside(index: int, size: int, mode: int) -> int:
    """Map an index that may lie past the edge to a pixel, or to PADDING for a constant fill."""
    if 0 <= index < size:
        return index
    if mode == _REFLECT:
        return min(index % (2 * size), (-1 - index) % (2 * size))
    return PADDING if mode == _CONSTANT else min(max(index, 0), size - 1)


@inlined
def _neighbours(place: float, size: int, mode: int, is_nearest: bool) -> tuple:
    """Along one axis, the two pixels around a coordinate, and their interpolation weights."""
    if mode == _WRAP and not 0 <= place <= size - 1:
        # As in TensorFlow, the wraps are counted by `size - 1`, but each one shifts by `size`.
        wraps = int(abs(place) / max(size - 1, 1))
        place += size * (wraps + 1) if place < 0 else -size * wraps
    low = math.floor(place + 0.5 * is_nearest)
    share = 0.0 if is_nearest else place - low
    return (_index_inside(low, size, mode), _index_inside(low + 1, size, mode)), (1 - share, share)


@kernel
def _warp(
    source: Array,
    target: Out,
    poses: Array,
    mode: int,
    is_nearest: bool,
    fill: Real,
    is_gradient: bool,
) -> None:
    """Resample each image. With `is_gradient`, scatter the values back with the same weights."""
    _, height, width, channels = source.shape
    middle_y, middle_x = (height - 1) / 2, (width - 1) / 2
    target.reshape(target.size)[:] = 0
    for row in range(len(source)):
        angle, scale_y, scale_x, shift_y, shift_x = poses[row]
        cosine, sine = math.cos(angle), math.sin(angle)
        for i in range(height):
            for j in range(width):
                down, across = (i - middle_y) * scale_y, (j - middle_x) * scale_x
                y = middle_y + sine * across + cosine * down - shift_y
                x = middle_x + cosine * across - sine * down - shift_x
                ys, y_shares = _neighbours(y, height, mode, is_nearest)
                xs, x_shares = _neighbours(x, width, mode, is_nearest)
                for corner in range(1 if is_nearest else 4):
                    k, m = ys[corner // 2], xs[corner % 2]
                    share = source.dtype.type(y_shares[corner // 2] * x_shares[corner % 2])
                    for channel in range(channels):
                        if k == PADDING or m == PADDING:
                            target[row, i, j, channel] += share * fill
                        elif is_gradient:
                            target[row, k, m, channel] += share * source[row, i, j, channel]
                        else:
                            target[row, i, j, channel] += share * source[row, k, m, channel]


def warp(x: Tensor, poses: Tensor, fill_mode: str, is_nearest: bool, fill: float = 0) -> Tensor:
    """Each row of `poses` is (angle, scale_y, scale_x, shift_y, shift_x), with shifts in pixels."""
    y, settings = x.empty(), (poses, FILL_MODES.index(fill_mode), is_nearest)
    x.recording.run(_warp, x, y, *settings, fill, False)

    def gradient(dy: Tensor) -> list[Tensor]:
        dx = x.empty()
        x.recording.run(_warp, dy, dx, *settings, 0, True)
        return [dx]

    return y.computed_from(x, gradient=gradient)
