"""A convolution is a Dense layer applied to every patch of its input."""

from typing import Any, ClassVar, Literal

from chainrule.engine.kernels import ZERO, Array, shared_kernel
from chainrule.engine.layers.base import (
    CHANNELS_LAST,
    Forward,
    Shape,
    Size,
    Wanted,
    Weights,
    WeightSpec,
    widen_numbers,
)
from chainrule.engine.layers.core import _Affine
from chainrule.engine.layers.windows import PADDING, Window, by_pixel, covered_pixels
from chainrule.engine.tape import Tape, flat, matrix
from chainrule.errors import InvalidInput


@shared_kernel
def _cut_patches(x: Array, patches: Array, pixels: Array) -> None:
    for row in range(x.shape[0]):
        if x.shape[2] == 1:
            # Grey images are common, and a loop over their one channel costs more than the copy.
            for cell in range(pixels.size):
                pixel = pixels[cell]
                patches[row, cell, 0] = ZERO if pixel == PADDING else x[row, pixel, 0]
            continue
        for cell in range(pixels.size):
            pixel = pixels[cell]
            for channel in range(x.shape[2]):
                patches[row, cell, channel] = ZERO if pixel == PADDING else x[row, pixel, channel]


@shared_kernel
def _add_patches_back(patches: Array, x: Array, pixels: Array) -> None:
    for row in range(x.shape[0]):
        x[row] = 0
        for cell in range(pixels.size):
            pixel = pixels[cell]
            if pixel != PADDING:
                for channel in range(x.shape[2]):
                    x[row, pixel, channel] += patches[row, cell, channel]


class _Convolution(_Affine):
    inert: ClassVar = CHANNELS_LAST | {"groups": (1,), "lora_rank": (None,), "lora_alpha": (None,)}
    filters: Size
    kernel_size: tuple[Size, ...]
    strides: tuple[Size, ...]
    dilation_rate: tuple[Size, ...]
    padding: str

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        given = {"strides": 1, "dilation_rate": 1} | super().standardize(given)
        rank = cls.input_ranks[0] - 1
        return widen_numbers(given, rank, "kernel_size", "strides", "dilation_rate")

    def _window(self) -> Window:
        return Window(self.kernel_size, self.strides, self.dilation_rate, self.padding)

    def output_shape(self, *shapes: Shape) -> Shape:
        if max(self.strides) > 1 and max(self.dilation_rate) > 1:
            raise InvalidInput(
                "As in Keras, strides and dilation_rate cannot both be above 1.", field="strides"
            )
        return (*self._window().output_sizes(shapes[0][:-1]), self.filters)

    def weight_specs(self, shape: Shape) -> list[WeightSpec]:
        return self._kernel_and_bias(*self.kernel_size, shape[-1], self.filters)

    def scratch_size(self, shape: Shape) -> int:
        return self._window().cell_count(shape[:-1]) * shape[-1]

    def forward(self, tape: Tape, weights: Weights, *inputs: Array) -> Forward:
        (x,) = inputs
        pixels = covered_pixels(self._window(), x.shape[1:-1])
        patches = tape.buffer((len(x), pixels.size, x.shape[-1]))
        tape.run_on_rows(_cut_patches, (by_pixel(x), patches), flat(pixels))
        # The patches are large, so their gradient replaces them once the kernel has its own.
        by_position = patches.reshape(len(x) * len(pixels), -1)
        z, affine_backward = self._affine(tape, weights, by_position, spare=by_position)

        def backward(gradient: Array, wanted: Wanted) -> list[Array]:
            if not affine_backward(matrix(gradient), wanted):
                return []
            result = tape.buffer(x.shape)
            tape.run_on_rows(_add_patches_back, (patches, by_pixel(result)), flat(pixels))
            return [result]

        return z.reshape(len(x), *self.output_shape(x.shape[1:])), backward


class Conv1D(_Convolution):
    short_names = ("Convolution1D",)
    input_ranks = (2, 2)
    padding: Literal["valid", "same", "causal"] = "valid"


class Conv2D(_Convolution):
    short_names = ("Convolution2D",)
    input_ranks = (3, 3)
    padding: Literal["valid", "same"] = "valid"
