"""Layers that change each image at random while training, and pass it on unchanged otherwise."""

import math
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from chainrule.engine.layers.base import CHANNELS_LAST, Weights
from chainrule.engine.layers.noise import _Random
from chainrule.engine.layers.resizing import Interpolation
from chainrule.engine.operations import Tensor, formulas
from chainrule.engine.operations.elementwise import apply
from chainrule.engine.operations.randomness import uniform
from chainrule.engine.operations.reduce import sum_along
from chainrule.engine.operations.warping import warp

Share = Annotated[float, Field(ge=-1, le=1)]
# The least and the most, or one number for as much in each direction.
Factor = Share | tuple[Share, Share]
# The places in a pose, and the pose that changes nothing.
_ANGLE, _SCALE_Y, _SCALE_X, _SHIFT_Y, _SHIFT_X = range(5)
_UNCHANGED = np.array([0.0, 1, 1, 0, 0])


def _bounds(factor: float | tuple[float, float], unit: float = 1) -> tuple[float, float]:
    low, high = sorted(factor) if isinstance(factor, tuple) else (-abs(factor), abs(factor))
    return low * unit, high * unit


class _Augmenting(_Random):
    unsupported: ClassVar = CHANNELS_LAST
    input_ranks = (3, 3)

    def _changed(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        return self._changed(x) if self.is_training(x) else x

    def _uniform(self, x: Tensor, *shape: int) -> Tensor:
        return uniform(x.empty(x.shape[0], *shape), self._key(x.recording))


class RandomFlip(_Augmenting):
    mode: Literal["horizontal", "vertical", "horizontal_and_vertical"] = "horizontal_and_vertical"

    def _changed(self, x: Tensor) -> Tensor:
        # Half of the draws are 2, which takes a scale from 1 to -1.
        draws, constant = self._dropout(x, 0.5, x.shape[0], len(_UNCHANGED)), x.recording.constant
        changes = constant([0, "vertical" in self.mode, "horizontal" in self.mode, 0, 0])
        return warp(x, constant(_UNCHANGED) - draws * changes, "nearest", is_nearest=True)


class _Warping(_Augmenting):
    fill_mode: Literal["constant", "reflect", "wrap", "nearest"] = "reflect"
    fill_value: float = 0.0
    interpolation: Interpolation = "bilinear"

    def _warped(
        self, x: Tensor, changes: dict[int, tuple[float, float]], tied: bool = False
    ) -> Tensor:
        """Those places of the pose change within their bounds. If `tied`, one draw serves all."""
        low, high = np.transpose([changes.get(place, (0, 0)) for place in range(len(_UNCHANGED))])
        draws, constant = self._uniform(x, 1 if tied else len(_UNCHANGED)), x.recording.constant
        poses = draws * constant(high - low) + constant(_UNCHANGED + low)
        return warp(x, poses, self.fill_mode, self.interpolation == "nearest", self.fill_value)


class RandomRotation(_Warping):
    # In whole turns.
    factor: float | tuple[float, float]

    def _changed(self, x: Tensor) -> Tensor:
        return self._warped(x, {_ANGLE: _bounds(self.factor, math.tau)})


class RandomZoom(_Warping):
    height_factor: Factor
    width_factor: Factor | None = None

    def _changed(self, x: Tensor) -> Tensor:
        across = self.height_factor if self.width_factor is None else self.width_factor
        changes = {_SCALE_Y: _bounds(self.height_factor), _SCALE_X: _bounds(across)}
        return self._warped(x, changes, tied=self.width_factor is None)


class RandomTranslation(_Warping):
    height_factor: Factor
    width_factor: Factor

    def _changed(self, x: Tensor) -> Tensor:
        down, across = (
            _bounds(self.height_factor, x.shape[1]),
            _bounds(self.width_factor, x.shape[2]),
        )
        return self._warped(x, {_SHIFT_Y: down, _SHIFT_X: across})


Fraction = Annotated[float, Field(ge=0, le=1)]


class RandomContrast(_Augmenting):
    # How far the contrast may fall and rise. As in Keras 3, one number only lets it rise.
    factor: Fraction | tuple[Fraction, Fraction]
    value_range: tuple[float, float] = (0, 255)

    def _changed(self, x: Tensor) -> Tensor:
        fall, rise = self.factor if isinstance(self.factor, tuple) else (0, self.factor)
        pixels = x.reshape(x.shape[0], -1, x.shape[-1])
        mean = sum_along(pixels, 1) / pixels.shape[1]
        y = (pixels - mean) * (self._uniform(x, 1, 1) * (fall + rise) + (1 - fall)) + mean
        return apply(formulas.clipped, y, *self.value_range).reshape(*x.shape)


class RandomBrightness(_Augmenting):
    factor: Factor
    value_range: tuple[float, float] = (0, 255)

    def _changed(self, x: Tensor) -> Tensor:
        low, high = _bounds(self.factor, self.value_range[1] - self.value_range[0])
        y = x.reshape(x.shape[0], -1) + (self._uniform(x, 1) * (high - low) + low)
        return apply(formulas.clipped, y, *self.value_range).reshape(*x.shape)
