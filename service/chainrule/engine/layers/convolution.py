"""A convolution is a Dense layer applied to every patch of its input."""

from typing import Any, ClassVar, Literal

from chainrule.engine.layers.base import (
    CHANNELS_LAST,
    Shape,
    Size,
    Weights,
    WeightSpec,
    widen_numbers,
)
from chainrule.engine.layers.core import _Affine
from chainrule.engine.operations import Tensor
from chainrule.engine.operations.patches import Window, patches
from chainrule.errors import InvalidInput


class _Convolution(_Affine):
    unsupported: ClassVar = CHANNELS_LAST | {
        "groups": (1,),
        "lora_rank": (None,),
        "lora_alpha": (None,),
    }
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

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        return super().forward(patches(x, self._window()), weights)


class Conv1D(_Convolution):
    short_names = ("Convolution1D",)
    input_ranks = (2, 2)
    padding: Literal["valid", "same", "causal"] = "valid"


class Conv2D(_Convolution):
    short_names = ("Convolution2D",)
    input_ranks = (3, 3)
    padding: Literal["valid", "same"] = "valid"
