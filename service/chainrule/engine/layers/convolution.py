"""A convolution is a Dense layer applied to every patch of its input."""

import math
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from chainrule.engine.layers.base import (
    CHANNELS_LAST,
    Shape,
    Size,
    Weights,
    WeightSpec,
    kernel_size,
    known,
    positions,
    widen_numbers,
)
from chainrule.engine.layers.constraints import Constraint
from chainrule.engine.layers.core import _Biased, _WithKernel
from chainrule.engine.layers.initializers import GlorotUniform, Initializer
from chainrule.engine.layers.regularizers import Regularizer
from chainrule.engine.operations import Tensor
from chainrule.engine.operations.blending import depthwise
from chainrule.engine.operations.gather import concatenate, split
from chainrule.engine.operations.patches import Window, overlaid, patches
from chainrule.engine.operations.product import transposed
from chainrule.engine.operations.reduce import repeat_along
from chainrule.errors import InvalidInput

_UNSUPPORTED = CHANNELS_LAST | {"lora_rank": (None,), "lora_alpha": (None,)}
# Each group is a product of its own, unless it is a single channel.
_MOST_GROUPS = 256


class _Sliding(_Biased):
    unsupported: ClassVar = _UNSUPPORTED | {"groups": (1,)}
    kernel_size: tuple[Size, ...]
    strides: tuple[Size, ...]
    dilation_rate: tuple[Size, ...]
    padding: str = "valid"

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        given = {"strides": 1, "dilation_rate": 1} | super().standardize(given)
        rank = cls.input_ranks[0] - 1
        return widen_numbers(given, rank, "kernel_size", "strides", "dilation_rate")

    def _window(self) -> Window:
        if max(self.strides) > 1 and max(self.dilation_rate) > 1:
            raise InvalidInput(
                "As in Keras, strides and dilation_rate cannot both be above 1.", field="strides"
            )
        return Window(self.kernel_size, self.strides, self.dilation_rate, self.padding)

    def _finish(self, z: Tensor, weights: Weights) -> Tensor:
        return self.activate(z + weights.bias if self.use_bias else z)

    def _by_channel(self, x: Tensor, kernel: Tensor) -> Tensor:
        """Each channel by itself, as often as the kernel has filters for it."""
        by_cell = kernel.reshape(math.prod(self.kernel_size), -1)
        if (copies := by_cell.shape[1] // x.shape[-1]) > 1:
            x = repeat_along(x.reshape(*x.shape, 1), len(x.shape), copies).reshape(
                *x.shape[:-1], -1
            )
        return depthwise(x, by_cell, self._window())


class _Convolution(_Sliding, _WithKernel):
    unsupported: ClassVar = _UNSUPPORTED
    filters: Size
    groups: Size = 1

    def output_shape(self, *shapes: Shape) -> Shape:
        return (*self._window().output_sizes(shapes[0][:-1]), self.filters)

    def weight_specs(self, shape: Shape, *_: Shape) -> list[WeightSpec]:
        (channels,), groups = known(shape[-1:]), self.groups
        if channels % groups or self.filters % groups or _MOST_GROUPS < groups < channels:
            raise InvalidInput(
                f"groups must divide the {channels} channels and the {self.filters} filters, and "
                f"be at most {_MOST_GROUPS} or else one for each channel.",
                field="groups",
            )
        kernel = self._weight("kernel", *self.kernel_size, channels // groups, self.filters)
        return [kernel, *self._bias(self.filters)]

    def scratch_size(self, shape: Shape, *_: Shape) -> int:
        return self._window().cell_count(shape[:-1]) * shape[-1]

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        if self.groups == 1:
            return self._finish(patches(x, self._window()) @ weights.kernel, weights)
        if self.groups == x.shape[-1]:
            return self._finish(self._by_channel(x, weights.kernel), weights)
        pairs = zip(split(x, self.groups), split(weights.kernel, self.groups), strict=True)
        parts = [patches(channels, self._window()) @ kernel for channels, kernel in pairs]
        return self._finish(concatenate(parts, len(x.shape) - 1), weights)


class _Depthwise(_Sliding):
    # Keras 2 writes these for every convolution, and has no use for them here.
    ignored = ("kernel_initializer", "kernel_regularizer", "kernel_constraint")
    padding: Literal["valid", "same"] = "valid"
    depth_multiplier: Size = 1
    depthwise_initializer: Initializer = GlorotUniform()
    depthwise_regularizer: Regularizer | None = None
    depthwise_constraint: Constraint | None = None

    def output_shape(self, *shapes: Shape) -> Shape:
        *sizes, channels = shapes[0]
        return (
            *self._window().output_sizes(tuple(sizes)),
            channels and channels * self.depth_multiplier,
        )

    def _kernel(self, kind: str, *shape: int) -> WeightSpec:
        return self._weight(kind, *shape)._replace(name=f"{kind}_kernel")

    def weight_specs(self, shape: Shape, *_: Shape) -> list[WeightSpec]:
        kernel = self._kernel("depthwise", *self.kernel_size, shape[-1], self.depth_multiplier)
        return [kernel, *self._bias(shape[-1] * self.depth_multiplier)]

    def scratch_size(self, shape: Shape, *_: Shape) -> int:
        copies = math.prod(shape) * self.depth_multiplier
        return self._window().cell_count(shape[:-1]) + copies

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        return self._finish(self._by_channel(x, weights.depthwise_kernel), weights)


class _Separable(_Depthwise):
    """A depthwise convolution, and then one that mixes the channels of each pixel."""

    filters: Size
    pointwise_initializer: Initializer = GlorotUniform()
    pointwise_regularizer: Regularizer | None = None
    pointwise_constraint: Constraint | None = None

    def output_shape(self, *shapes: Shape) -> Shape:
        return (*super().output_shape(*shapes)[:-1], self.filters)

    def weight_specs(self, shape: Shape, *_: Shape) -> list[WeightSpec]:
        first, ones = super().weight_specs(shape)[0], [1] * len(self.kernel_size)
        second = self._kernel("pointwise", *ones, shape[-1] * self.depth_multiplier, self.filters)
        return [first, second, *self._bias(self.filters)]

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        z = self._by_channel(x, weights.depthwise_kernel) @ weights.pointwise_kernel
        return self._finish(z, weights)


class _Transposed(_Sliding, _WithKernel):
    """Each pixel paints a patch, and the patches add up."""

    filters: Size
    padding: Literal["valid", "same"] = "valid"
    output_padding: tuple[Annotated[int, Field(ge=0)], ...] | None = None

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        return widen_numbers(super().standardize(given), cls.input_ranks[0] - 1, "output_padding")

    def _grown(self, axis: int, size: int) -> int:
        stride, span = self.strides[axis], self._window().span(axis)
        if self.output_padding is None:
            return size * stride + (max(span - stride, 0) if self.padding == "valid" else 0)
        last = span if self.padding == "valid" else span % 2
        return (size - 1) * stride + last + self.output_padding[axis]

    def output_shape(self, *shapes: Shape) -> Shape:
        sizes = shapes[0][:-1]
        grown = tuple(size and self._grown(axis, size) for axis, size in enumerate(sizes))
        if self._window().output_sizes(grown) != sizes:
            raise InvalidInput(
                f"output_padding={self.output_padding} does not suit these strides. Leave it out.",
                field="output_padding",
            )
        return (*grown, self.filters)

    def weight_specs(self, shape: Shape, *_: Shape) -> list[WeightSpec]:
        kernel = self._weight("kernel", *self.kernel_size, self.filters, shape[-1])
        return [kernel, *self._bias(self.filters)]

    def scratch_size(self, shape: Shape, *_: Shape) -> int:
        return positions(shape) * math.prod(self.kernel_size) * self.filters

    def multiply_adds(self, *shapes: Shape) -> int:
        return kernel_size(self.weight_specs(*shapes)) * positions(shapes[0])

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        sizes = self.output_shape(x.shape[1:])[:-1]
        z = overlaid(x @ transposed(weights.kernel), self._window(), sizes)
        return self._finish(z, weights)


class Conv1D(_Convolution):
    short_names = ("Convolution1D",)
    input_ranks = (2, 2)
    padding: Literal["valid", "same", "causal"] = "valid"


class Conv2D(_Convolution):
    short_names = ("Convolution2D",)
    input_ranks = (3, 3)
    padding: Literal["valid", "same"] = "valid"


class DepthwiseConv1D(_Depthwise):
    input_ranks = (2, 2)


class DepthwiseConv2D(_Depthwise):
    input_ranks = (3, 3)


class SeparableConv1D(_Separable):
    short_names = ("SeparableConvolution1D",)
    input_ranks = (2, 2)


class SeparableConv2D(_Separable):
    short_names = ("SeparableConvolution2D",)
    input_ranks = (3, 3)


class Conv1DTranspose(_Transposed):
    short_names = ("Convolution1DTranspose",)
    input_ranks = (2, 2)


class Conv2DTranspose(_Transposed):
    short_names = ("Convolution2DTranspose",)
    input_ranks = (3, 3)
