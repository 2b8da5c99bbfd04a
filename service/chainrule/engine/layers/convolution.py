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
    expand_to_rank,
    kernel_size,
    known,
    position_count,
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
# Each group needs a matrix product of its own, so their number is limited. With one group for each
# channel, the convolution is depthwise and has no limit.
_MAX_GROUPS = 256


class _SlidingWindow(_Biased):
    unsupported: ClassVar = _UNSUPPORTED | {"groups": (1,)}
    kernel_size: tuple[Size, ...]
    strides: tuple[Size, ...]
    dilation_rate: tuple[Size, ...]
    padding: str = "valid"

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        given = {"strides": 1, "dilation_rate": 1} | super().standardize(given)
        rank = cls.input_ranks[0] - 1
        return expand_to_rank(given, rank, "kernel_size", "strides", "dilation_rate")

    def _window(self) -> Window:
        if max(self.strides) > 1 and max(self.dilation_rate) > 1:
            raise InvalidInput(
                "As in Keras, strides and dilation_rate cannot both be above 1.", field="strides"
            )
        return Window(self.kernel_size, self.strides, self.dilation_rate, self.padding)

    def _add_bias_and_activate(self, z: Tensor, weights: Weights) -> Tensor:
        return self.activate(z + weights.bias if self.use_bias else z)

    def _convolve_depthwise(self, x: Tensor, kernel: Tensor) -> Tensor:
        """Convolve each channel separately, once for each filter that the kernel has for it."""
        flat_kernel = kernel.reshape(math.prod(self.kernel_size), -1)
        if (copies := flat_kernel.shape[1] // x.shape[-1]) > 1:
            x = repeat_along(x.reshape(*x.shape, 1), len(x.shape), copies).reshape(
                *x.shape[:-1], -1
            )
        return depthwise(x, flat_kernel, self._window())


class _Convolution(_SlidingWindow, _WithKernel):
    unsupported: ClassVar = _UNSUPPORTED
    filters: Size
    groups: Size = 1

    def output_shape(self, *shapes: Shape) -> Shape:
        return (*self._window().output_sizes(shapes[0][:-1]), self.filters)

    def weight_specs(self, shape: Shape, *_: Shape) -> list[WeightSpec]:
        (channels,), groups = known(shape[-1:]), self.groups
        if channels % groups or self.filters % groups or _MAX_GROUPS < groups < channels:
            raise InvalidInput(
                f"groups must divide the {channels} channels and the {self.filters} filters, and "
                f"be at most {_MAX_GROUPS} or else one for each channel.",
                field="groups",
            )
        kernel = self._weight("kernel", *self.kernel_size, channels // groups, self.filters)
        return [kernel, *self._bias(self.filters)]

    def scratch_size(self, shape: Shape, *_: Shape) -> int:
        return self._window().cell_count(shape[:-1]) * shape[-1]

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        if self.groups == 1:
            return self._add_bias_and_activate(patches(x, self._window()) @ weights.kernel, weights)
        if self.groups == x.shape[-1]:
            return self._add_bias_and_activate(self._convolve_depthwise(x, weights.kernel), weights)
        pairs = zip(split(x, self.groups), split(weights.kernel, self.groups), strict=True)
        parts = [patches(channels, self._window()) @ kernel for channels, kernel in pairs]
        return self._add_bias_and_activate(concatenate(parts, len(x.shape) - 1), weights)


class _Depthwise(_SlidingWindow):
    # Keras 2 writes these for every convolution, but a depthwise one does not use them.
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
        return self._add_bias_and_activate(
            self._convolve_depthwise(x, weights.depthwise_kernel), weights
        )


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
        z = self._convolve_depthwise(x, weights.depthwise_kernel) @ weights.pointwise_kernel
        return self._add_bias_and_activate(z, weights)


class _Transposed(_SlidingWindow, _WithKernel):
    """A transposed convolution: each input pixel gives a patch, and overlapping patches add up."""

    filters: Size
    padding: Literal["valid", "same"] = "valid"
    output_padding: tuple[Annotated[int, Field(ge=0)], ...] | None = None

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        return expand_to_rank(super().standardize(given), cls.input_ranks[0] - 1, "output_padding")

    def _output_size(self, axis: int, size: int) -> int:
        stride, span = self.strides[axis], self._window().span(axis)
        if self.output_padding is None:
            return size * stride + (max(span - stride, 0) if self.padding == "valid" else 0)
        last = span if self.padding == "valid" else span % 2
        return (size - 1) * stride + last + self.output_padding[axis]

    def output_shape(self, *shapes: Shape) -> Shape:
        sizes = shapes[0][:-1]
        new_sizes = tuple(size and self._output_size(axis, size) for axis, size in enumerate(sizes))
        if self._window().output_sizes(new_sizes) != sizes:
            raise InvalidInput(
                f"output_padding={self.output_padding} does not suit these strides. Leave it out.",
                field="output_padding",
            )
        return (*new_sizes, self.filters)

    def weight_specs(self, shape: Shape, *_: Shape) -> list[WeightSpec]:
        kernel = self._weight("kernel", *self.kernel_size, self.filters, shape[-1])
        return [kernel, *self._bias(self.filters)]

    def scratch_size(self, shape: Shape, *_: Shape) -> int:
        return position_count(shape) * math.prod(self.kernel_size) * self.filters

    def multiply_adds(self, *shapes: Shape) -> int:
        return kernel_size(self.weight_specs(*shapes)) * position_count(shapes[0])

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        sizes = self.output_shape(x.shape[1:])[:-1]
        z = overlaid(x @ transposed(weights.kernel), self._window(), sizes)
        return self._add_bias_and_activate(z, weights)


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
