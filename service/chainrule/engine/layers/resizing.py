"""Layers that give a sequence or an image another size."""

import math
from typing import Any, ClassVar, Literal

import numpy as np

from chainrule.engine.layers.base import CHANNELS_LAST, Layer, Shape, Size, Weights, expand_to_rank
from chainrule.engine.operations import Tensor
from chainrule.engine.operations.blending import blend
from chainrule.engine.operations.gather import take
from chainrule.engine.runtime.arrays import Array

Interpolation = Literal["nearest", "bilinear"]


def _source_pixels(old: int, new: int, is_nearest: bool) -> tuple[Array, Array]:
    """For each new pixel along one axis, return the old pixels that it blends, and their weights.

    This uses float32, as TensorFlow does, because rounding decides which pixel is the nearest.
    """
    centres = (np.arange(new, dtype=np.float32) + 0.5) * (np.float32(old) / np.float32(new))
    if is_nearest:
        return np.minimum(centres.astype(np.int64), old - 1)[:, None], np.ones((new, 1))
    low, share = np.divmod(centres - 0.5, 1)
    pixels = np.stack([low, low + 1], axis=1).clip(0, old - 1).astype(np.int64)
    return pixels, np.stack([1 - share, share], axis=1)


class _Resampling(Layer):
    unsupported: ClassVar = CHANNELS_LAST

    def _is_nearest(self) -> bool:
        return getattr(self, "interpolation", "nearest") == "nearest"

    def _cropped_sizes(self, sizes: tuple[int, ...]) -> tuple[int, ...]:
        """Return the sizes of the central crop to resample. By default, nothing is cropped."""
        return sizes

    def scratch_size(self, shape: Shape, *_: Shape) -> int:
        return 8 * math.prod(self.output_shape(shape)[:-1])

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        sizes, (*wanted, channels) = x.shape[1:-1], self.output_shape(x.shape[1:])
        # Build each output pixel's flat source indices and weights, one axis at a time.
        pixels, shares = np.zeros((1, 1), np.int64), np.ones((1, 1))
        for size, kept, new in zip(sizes, self._cropped_sizes(sizes), wanted, strict=True):
            axis_pixels, axis_shares = (
                each[:, None] for each in _source_pixels(kept, new, self._is_nearest())
            )
            pixels = pixels[:, None, :, None] * size + axis_pixels + (size - kept) // 2
            pixels = pixels.reshape(len(pixels) * new, -1)
            shares = (shares[:, None, :, None] * axis_shares).reshape(pixels.shape)
        if self._is_nearest():
            return take(x, pixels, (x.shape[0], *wanted, channels))
        return blend(x, pixels, shares, tuple(wanted))


class UpSampling1D(_Resampling):
    input_ranks = (2, 2)
    size: Size = 2

    def output_shape(self, *shapes: Shape) -> Shape:
        steps, channels = shapes[0]
        return steps and steps * self.size, channels


class UpSampling2D(_Resampling):
    input_ranks = (3, 3)
    size: tuple[Size, Size] = (2, 2)
    interpolation: Interpolation = "nearest"

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        return expand_to_rank(super().standardize(given), 2, "size")

    def output_shape(self, *shapes: Shape) -> Shape:
        height, width, channels = shapes[0]
        return height and height * self.size[0], width and width * self.size[1], channels


class Resizing(_Resampling):
    unsupported: ClassVar = CHANNELS_LAST | {"pad_to_aspect_ratio": (False,), "antialias": (False,)}
    # These matter only for padding.
    ignored = ("fill_mode", "fill_value")
    input_ranks = (3, 3)
    height: Size
    width: Size
    interpolation: Interpolation = "bilinear"
    crop_to_aspect_ratio: bool = False

    def output_shape(self, *shapes: Shape) -> Shape:
        return self.height, self.width, shapes[0][-1]

    def _cropped_sizes(self, sizes: tuple[int, ...]) -> tuple[int, ...]:
        if not self.crop_to_aspect_ratio:
            return sizes
        fitting = sizes[1] * self.height // self.width, sizes[0] * self.width // self.height
        return tuple(max(1, min(pair)) for pair in zip(sizes, fitting, strict=True))
