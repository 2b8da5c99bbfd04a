"""Layers that keep the maximum or the mean of each window."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np

from chainrule.engine.kernels import ZERO, Array, shared_kernel
from chainrule.engine.layers.base import (
    CHANNELS_LAST,
    Forward,
    Layer,
    Shape,
    Size,
    Wanted,
    Weights,
    widen_numbers,
)
from chainrule.engine.layers.windows import PADDING, Window, by_pixel, covered_pixels
from chainrule.engine.tape import Tape


@shared_kernel
def _maximum(x: Array, y: Array, pixels: Array) -> None:
    for row in range(x.shape[0]):
        for position in range(pixels.shape[0]):
            for channel in range(x.shape[2]):
                y[row, position, channel] = -np.inf
            for pixel in pixels[position]:
                if pixel != PADDING:
                    for channel in range(x.shape[2]):
                        value, best = x[row, pixel, channel], y[row, position, channel]
                        y[row, position, channel] = best if value <= best else value


@shared_kernel
def _maximum_backward(x: Array, y: Array, gradient: Array, result: Array, pixels: Array) -> None:
    """The first maximum takes the whole gradient, and leaves none for a tie."""
    for row in range(x.shape[0]):
        result[row] = 0
        for position in range(pixels.shape[0]):
            for pixel in pixels[position]:
                if pixel != PADDING:
                    for channel in range(x.shape[2]):
                        left = gradient[row, position, channel]
                        won = x[row, pixel, channel] == y[row, position, channel]
                        result[row, pixel, channel] += left if won else ZERO
                        gradient[row, position, channel] = ZERO if won else left


@shared_kernel
def _mean(x: Array, y: Array, pixels: Array, shares: Array) -> None:
    for row in range(x.shape[0]):
        y[row] = 0
        for position in range(pixels.shape[0]):
            share = shares[position]
            for pixel in pixels[position]:
                if pixel != PADDING:
                    for channel in range(x.shape[2]):
                        y[row, position, channel] += x[row, pixel, channel] * share


@shared_kernel
def _mean_backward(gradient: Array, result: Array, pixels: Array, shares: Array) -> None:
    for row in range(result.shape[0]):
        result[row] = 0
        for position in range(pixels.shape[0]):
            share = shares[position]
            for pixel in pixels[position]:
                if pixel != PADDING:
                    for channel in range(result.shape[2]):
                        result[row, pixel, channel] += gradient[row, position, channel] * share


# Each fills y, and returns what turns the gradient of y into that of x.
PoolBackward = Callable[[Array, Array], None]


def _pool_maximum(tape: Tape, x: Array, pixels: Array, y: Array) -> PoolBackward:
    tape.run_on_rows(_maximum, (x, y), pixels)
    return lambda *gradients: tape.run_on_rows(_maximum_backward, (x, y, *gradients), pixels)


def _share_among_ties(x: Array, y: Array, gradient: Array, result: Array) -> None:
    np.equal(x, y, out=result)
    result *= gradient / result.sum(axis=1, keepdims=True)


def _pool_global_maximum(tape: Tape, x: Array, pixels: Array, y: Array) -> PoolBackward:
    """Keras takes a plain maximum here, whose gradient is shared among ties."""
    tape.run_on_rows(_maximum, (x, y), pixels)
    return partial(tape.run, _share_among_ties, x, y)


def _pool_mean(tape: Tape, x: Array, pixels: Array, y: Array) -> PoolBackward:
    shares = (1 / (pixels != PADDING).sum(axis=1)).astype(tape.dtype)
    tape.run_on_rows(_mean, (x, y), pixels, shares)
    return lambda *gradients: tape.run_on_rows(_mean_backward, gradients, pixels, shares)


class _Pooling(Layer):
    inert: ClassVar = CHANNELS_LAST
    pool: ClassVar[Callable[[Tape, Array, Array, Array], PoolBackward]]

    def _window(self, sizes: Shape) -> Window:
        raise NotImplementedError

    def scratch_size(self, shape: Shape) -> int:
        return self._window(shape[:-1]).cell_count(shape[:-1])

    def forward(self, tape: Tape, weights: Weights, *inputs: Array) -> Forward:
        (x,) = inputs
        pixels = covered_pixels(self._window(x.shape[1:-1]), x.shape[1:-1])
        y = tape.buffer((len(x), *self.output_shape(x.shape[1:])))
        pool_backward = type(self).pool(tape, by_pixel(x), pixels, by_pixel(y))

        def backward(gradient: Array, wanted: Wanted) -> list[Array]:
            result = tape.buffer(x.shape)
            pool_backward(by_pixel(gradient), by_pixel(result))
            return [result]

        return y, backward


class _LocalPooling(_Pooling):
    pool_size: tuple[Size, ...]
    strides: tuple[Size, ...]
    padding: Literal["valid", "same"] = "valid"

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        given = {"pool_size": 2} | super().standardize(given)
        if given.get("strides") is None:
            given["strides"] = given["pool_size"]
        return widen_numbers(given, cls.input_ranks[0] - 1, "pool_size", "strides")

    def _window(self, sizes: Shape) -> Window:
        return Window(self.pool_size, self.strides, (1,) * len(sizes), self.padding)

    def output_shape(self, *shapes: Shape) -> Shape:
        sizes = shapes[0][:-1]
        return (*self._window(sizes).output_sizes(sizes), shapes[0][-1])


class _GlobalPooling(_Pooling):
    keepdims: bool = False

    def _window(self, sizes: Shape) -> Window:
        return Window(sizes, sizes, (1,) * len(sizes), "valid")

    def output_shape(self, *shapes: Shape) -> Shape:
        *sizes, channels = shapes[0]
        return (*[1] * len(sizes), channels) if self.keepdims else (channels,)


class MaxPooling1D(_LocalPooling):
    short_names = ("MaxPool1D",)
    input_ranks = (2, 2)
    pool = _pool_maximum


class MaxPooling2D(_LocalPooling):
    short_names = ("MaxPool2D",)
    input_ranks = (3, 3)
    pool = _pool_maximum


class AveragePooling1D(_LocalPooling):
    short_names = ("AvgPool1D",)
    input_ranks = (2, 2)
    pool = _pool_mean


class AveragePooling2D(_LocalPooling):
    short_names = ("AvgPool2D",)
    input_ranks = (3, 3)
    pool = _pool_mean


class GlobalMaxPooling1D(_GlobalPooling):
    short_names = ("GlobalMaxPool1D",)
    input_ranks = (2, 2)
    pool = _pool_global_maximum


class GlobalMaxPooling2D(_GlobalPooling):
    short_names = ("GlobalMaxPool2D",)
    input_ranks = (3, 3)
    pool = _pool_global_maximum


class GlobalAveragePooling1D(_GlobalPooling):
    short_names = ("GlobalAvgPool1D",)
    input_ranks = (2, 2)
    pool = _pool_mean


class GlobalAveragePooling2D(_GlobalPooling):
    short_names = ("GlobalAvgPool2D",)
    input_ranks = (3, 3)
    pool = _pool_mean
