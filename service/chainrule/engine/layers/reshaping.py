"""Layers that move values without changing them."""

import math
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from chainrule.engine.layers.base import CHANNELS_LAST, Layer, Shape, Weights
from chainrule.engine.operations import Tensor
from chainrule.engine.operations.gather import PADDING, take
from chainrule.errors import InvalidInput

Margin = Annotated[int, Field(ge=0, lt=2**31)]


class _Reshaping(Layer):
    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        return x.reshape(x.shape[0], *self.output_shape(x.shape[1:]))


class Flatten(_Reshaping):
    unsupported: ClassVar = CHANNELS_LAST

    def output_shape(self, *shapes: Shape) -> Shape:
        return (None if None in shapes[0] else math.prod(shapes[0]),)


class Reshape(_Reshaping):
    target_shape: Annotated[tuple[Annotated[int, Field(ge=-1)], ...], Field(max_length=8)]

    def output_shape(self, *shapes: Shape) -> Shape:
        (shape,), target = shapes, self.target_shape
        if 0 in target or target.count(-1) > 1:
            raise InvalidInput("Sizes must be positive, but for one -1.", field="target_shape")
        if None in shape:
            return tuple(None if size == -1 else size for size in target)
        rest = math.prod(shape) // abs(math.prod(target))
        result = tuple(rest if size == -1 else size for size in target)
        if math.prod(result) != math.prod(shape):
            raise InvalidInput(
                f"Rows shaped {shape} hold {math.prod(shape)} values, which do not fill the "
                f"target_shape {list(target)}.",
                code="shape_mismatch",
                field="target_shape",
            )
        return result


class _ZeroPadding(Layer):
    unsupported: ClassVar = CHANNELS_LAST

    def _margins(self) -> tuple[tuple[int, int], ...]:
        raise NotImplementedError

    def output_shape(self, *shapes: Shape) -> Shape:
        *sizes, channels = shapes[0]
        margins = zip(sizes, self._margins(), strict=True)
        return (*(size and size + sum(margin) for size, margin in margins), channels)

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        sizes = x.shape[1:-1]
        pixels = np.arange(math.prod(sizes)).reshape(sizes)
        padded = np.pad(pixels, self._margins(), constant_values=PADDING)
        return take(x, padded, (x.shape[0], *padded.shape, x.shape[-1]))


def _pair(value: Any) -> Any:
    return (value, value) if isinstance(value, int) else value


class ZeroPadding1D(_ZeroPadding):
    input_ranks = (2, 2)
    padding: tuple[Margin, Margin] = (1, 1)

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        return super().standardize(given | {"padding": _pair(given.get("padding", 1))})

    def _margins(self) -> tuple[tuple[int, int], ...]:
        return (self.padding,)


class ZeroPadding2D(_ZeroPadding):
    input_ranks = (3, 3)
    padding: tuple[tuple[Margin, Margin], tuple[Margin, Margin]] = ((1, 1), (1, 1))

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        if isinstance(padding := _pair(given.get("padding", 1)), list | tuple):
            given["padding"] = [_pair(margin) for margin in padding]
        return super().standardize(given)

    def _margins(self) -> tuple[tuple[int, int], ...]:
        return self.padding
