"""Layers that change each image at random while training, and pass it on unchanged otherwise."""

import math
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from chainrule.engine.layers.base import CHANNELS_LAST, Weights
from chainrule.engine.layers.noise import _RandomLayer
from chainrule.engine.layers.resizing import Interpolation
from chainrule.engine.operations import Tensor, formulas
from chainrule.engine.operations.elementwise import apply
from chainrule.engine.operations.randomness import uniform
from chainrule.engine.operations.reduce import sum_along
from chainrule.engine.operations.warping import warp

SignedFraction = Annotated[float, Field(ge=-1, le=1)]
# A (lowest, highest) pair, or one number x that stands for (-x, x).
Factor = SignedFraction | tuple[SignedFraction, SignedFraction]
# A pose holds the five parameters of one image's affine transform. These are their indices, and the
# pose of the identity transform.
_ANGLE, _SCALE_Y, _SCALE_X, _SHIFT_Y, _SHIFT_X = range(5)
_IDENTITY_POSE = np.array([0.0, 1, 1, 0, 0])


def _bounds(factor: float | tuple[float, float], unit: float = 1) -> tuple[float, float]:
    low, high = sorted(factor) if isinstance(factor, tuple) else (-abs(factor), abs(factor))
    return low * unit, high * unit


class _Augmentation(_RandomLayer):
    unsupported: ClassVar = CHANNELS_LAST
    input_ranks = (3, 3)

    def _augment(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        return self._augment(x) if self.is_training(x) else x

    def _uniform(self, x: Tensor, *shape: int) -> Tensor:
        return uniform(x.empty(x.shape[0], *shape), self._random_key(x.recording))


class RandomFlip(_Augmentation):
    mode: Literal["horizontal", "vertical", "horizontal_and_vertical"] = "horizontal_and_vertical"

    def _augment(self, x: Tensor) -> Tensor:
        # A dropout mask with rate 0.5 holds 0 or 2. Subtracting 2 turns a scale of 1 into -1, which
        # flips that axis.
        draws, constant = (
            self._dropout_mask(x, 0.5, x.shape[0], len(_IDENTITY_POSE)),
            x.recording.constant,
        )
        changes = constant([0, "vertical" in self.mode, "horizontal" in self.mode, 0, 0])
        return warp(x, constant(_IDENTITY_POSE) - draws * changes, "nearest", is_nearest=True)


class _Warping(_Augmentation):
    fill_mode: Literal["constant", "reflect", "wrap", "nearest"] = "reflect"
    fill_value: float = 0.0
    interpolation: Interpolation = "bilinear"

    def _warped(
        self, x: Tensor, changes: dict[int, tuple[float, float]], tied: bool = False
    ) -> Tensor:
        """Warp each image by a random pose.

        `changes` maps an index of the pose to the bounds of its random change. If `tied`, all the
        changes come from the same random number.
        """
        low, high = np.transpose(
            [changes.get(index, (0, 0)) for index in range(len(_IDENTITY_POSE))]
        )
        draws, constant = self._uniform(x, 1 if tied else len(_IDENTITY_POSE)), x.recording.constant
        poses = draws * constant(high - low) + constant(_IDENTITY_POSE + low)
        return warp(x, poses, self.fill_mode, self.interpolation == "nearest", self.fill_value)


class RandomRotation(_Warping):
    # The angle is a fraction of a full turn.
    factor: float | tuple[float, float]

    def _augment(self, x: Tensor) -> Tensor:
        return self._warped(x, {_ANGLE: _bounds(self.factor, math.tau)})


class RandomZoom(_Warping):
    height_factor: Factor
    width_factor: Factor | None = None

    def _augment(self, x: Tensor) -> Tensor:
        across = self.height_factor if self.width_factor is None else self.width_factor
        changes = {_SCALE_Y: _bounds(self.height_factor), _SCALE_X: _bounds(across)}
        return self._warped(x, changes, tied=self.width_factor is None)


class RandomTranslation(_Warping):
    height_factor: Factor
    width_factor: Factor

    def _augment(self, x: Tensor) -> Tensor:
        down, across = (
            _bounds(self.height_factor, x.shape[1]),
            _bounds(self.width_factor, x.shape[2]),
        )
        return self._warped(x, {_SHIFT_Y: down, _SHIFT_X: across})


Fraction = Annotated[float, Field(ge=0, le=1)]


class RandomContrast(_Augmentation):
    # How far the contrast may fall and rise. As in Keras 3, one number only lets it rise.
    factor: Fraction | tuple[Fraction, Fraction]
    value_range: tuple[float, float] = (0, 255)

    def _augment(self, x: Tensor) -> Tensor:
        fall, rise = self.factor if isinstance(self.factor, tuple) else (0, self.factor)
        pixels = x.reshape(x.shape[0], -1, x.shape[-1])
        mean = sum_along(pixels, 1) / pixels.shape[1]
        y = (pixels - mean) * (self._uniform(x, 1, 1) * (fall + rise) + (1 - fall)) + mean
        return apply(formulas.clipped, y, *self.value_range).reshape(*x.shape)


class RandomBrightness(_Augmentation):
    factor: Factor
    value_range: tuple[float, float] = (0, 255)

    def _augment(self, x: Tensor) -> Tensor:
        low, high = _bounds(self.factor, self.value_range[1] - self.value_range[0])
        y = x.reshape(x.shape[0], -1) + (self._uniform(x, 1) * (high - low) + low)
        return apply(formulas.clipped, y, *self.value_range).reshape(*x.shape)
