"""Layers that keep the maximum or the mean of each window."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np

from chainrule.engine.layers.base import CHANNELS_LAST, Layer, Shape, Size, Weights, expand_to_rank
from chainrule.engine.operations import Tensor, formulas
from chainrule.engine.operations.elementwise import apply
from chainrule.engine.operations.gather import rearranged
from chainrule.engine.operations.patches import Window
from chainrule.engine.operations.pooling import maximum_pool, mean_pool
from chainrule.engine.operations.reduce import sum_along

_global_maximum = partial(maximum_pool, shares_ties=True)


class _Pooling(Layer):
    unsupported: ClassVar = CHANNELS_LAST
    pool: ClassVar[Callable[[Tensor, Window], Tensor]]

    def _window(self, sizes: Shape) -> Window:
        raise NotImplementedError

    def scratch_size(self, shape: Shape, *_: Shape) -> int:
        return self._window(shape[:-1]).cell_count(shape[:-1])

    def _channels_last(self, x: Tensor) -> Tensor:
        return x

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        image = self._channels_last(x)
        y = type(self).pool(image, self._window(image.shape[1:-1]))
        return y.reshape(x.shape[0], *self.output_shape(x.shape[1:]))


class _LocalPooling(_Pooling):
    pool_size: tuple[Size, ...]
    strides: tuple[Size, ...]
    padding: Literal["valid", "same"] = "valid"

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        given = {"pool_size": 2} | super().standardize(given)
        if given.get("strides") is None:
            given["strides"] = given["pool_size"]
        return expand_to_rank(given, cls.input_ranks[0] - 1, "pool_size", "strides")

    def _window(self, sizes: Shape) -> Window:
        return Window(self.pool_size, self.strides, (1,) * len(sizes), self.padding)

    def output_shape(self, *shapes: Shape) -> Shape:
        sizes = shapes[0][:-1]
        return (*self._window(sizes).output_sizes(sizes), shapes[0][-1])


class _GlobalPooling(_Pooling):
    unsupported: ClassVar = {}
    data_format: Literal["channels_last", "channels_first"] = "channels_last"
    keepdims: bool = False

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        return super().standardize(
            given | {"data_format": given.get("data_format") or "channels_last"}
        )

    def _window(self, sizes: Shape) -> Window:
        return Window(sizes, sizes, (1,) * len(sizes), "valid")

    def output_shape(self, *shapes: Shape) -> Shape:
        (shape,), is_first = shapes, self.data_format == "channels_first"
        ones = (1,) * (len(shape) - 1) * self.keepdims
        return (shape[0], *ones) if is_first else (*ones, shape[-1])

    def _channels_last(self, x: Tensor) -> Tensor:
        if self.data_format == "channels_last":
            return x
        return rearranged(x, lambda row: np.moveaxis(row, 0, -1))


class MaxPooling1D(_LocalPooling):
    short_names = ("MaxPool1D",)
    input_ranks = (2, 2)
    pool = maximum_pool


class MaxPooling2D(_LocalPooling):
    short_names = ("MaxPool2D",)
    input_ranks = (3, 3)
    pool = maximum_pool


class AveragePooling1D(_LocalPooling):
    short_names = ("AvgPool1D",)
    input_ranks = (2, 2)
    pool = mean_pool


class AveragePooling2D(_LocalPooling):
    short_names = ("AvgPool2D",)
    input_ranks = (3, 3)
    pool = mean_pool


class GlobalMaxPooling1D(_GlobalPooling):
    short_names = ("GlobalMaxPool1D",)
    input_ranks = (2, 2)
    pool = _global_maximum


class GlobalMaxPooling2D(_GlobalPooling):
    short_names = ("GlobalMaxPool2D",)
    input_ranks = (3, 3)
    pool = _global_maximum


class GlobalAveragePooling1D(_GlobalPooling):
    short_names = ("GlobalAvgPool1D",)
    input_ranks = (2, 2)
    reads_masks = True
    pool = mean_pool

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        if x.mask is None or self.data_format == "channels_first":
            return super().forward(x, weights)
        mask = x.mask.reshape(*x.mask.shape, 1)
        # Keras gives NaN for a row that is all padding. Here it is zeros.
        y = sum_along(x * mask, 1) / apply(formulas.clipped, sum_along(mask, 1), 1, math.inf)
        return y.reshape(x.shape[0], *self.output_shape(x.shape[1:]))


class GlobalAveragePooling2D(_GlobalPooling):
    short_names = ("GlobalAvgPool2D",)
    input_ranks = (3, 3)
    pool = mean_pool
