"""Layers that move values without changing them."""

import math
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from chainrule.engine.layers.base import CHANNELS_LAST, Layer, Shape, Size, Weights
from chainrule.engine.operations import Tensor
from chainrule.engine.operations.gather import PADDING, rearranged, take
from chainrule.engine.operations.reduce import repeat_along
from chainrule.errors import InvalidInput

Margin = Annotated[int, Field(ge=0, lt=2**31)]
Margins = tuple[Margin, Margin]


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


class Permute(Layer):
    dims: Annotated[tuple[int, ...], Field(max_length=8)]

    def output_shape(self, *shapes: Shape) -> Shape:
        if sorted(self.dims) != list(range(1, len(shapes[0]) + 1)):
            raise InvalidInput(
                f"dims must list each axis of rows shaped {list(shapes[0])} once, from 1.",
                field="dims",
            )
        return tuple(shapes[0][axis - 1] for axis in self.dims)

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        return rearranged(x, lambda row: row.transpose([axis - 1 for axis in self.dims]))


class RepeatVector(Layer):
    input_ranks = (1, 1)
    n: Size

    def output_shape(self, *shapes: Shape) -> Shape:
        return (self.n, *shapes[0])

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        return repeat_along(x.reshape(x.shape[0], 1, -1), 1, self.n)


def _pair(value: Any) -> Any:
    return (value, value) if isinstance(value, int) else value


class _Margins(Layer):
    """Adds or removes some steps or pixels at both ends of each axis."""

    unsupported: ClassVar = CHANNELS_LAST
    # The name of the field that holds the margins.
    setting: ClassVar[str]

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        if cls.setting in given:
            margins = _pair(given[cls.setting])
            is_image = cls.input_ranks == (3, 3) and isinstance(margins, list | tuple)
            given[cls.setting] = [_pair(margin) for margin in margins] if is_image else margins
        return super().standardize(given)

    def _margins(self) -> tuple[tuple[int, int], ...]:
        margins = getattr(self, self.setting)
        return margins if self.input_ranks == (3, 3) else (margins,)


class _ZeroPadding(_Margins):
    setting = "padding"

    def output_shape(self, *shapes: Shape) -> Shape:
        *sizes, channels = shapes[0]
        margins = zip(sizes, self._margins(), strict=True)
        return (*(size and size + sum(margin) for size, margin in margins), channels)

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        sizes = x.shape[1:-1]
        pixels = np.arange(math.prod(sizes)).reshape(sizes)
        padded = np.pad(pixels, self._margins(), constant_values=PADDING)
        return take(x, padded, (x.shape[0], *padded.shape, x.shape[-1]))


class _Cropping(_Margins):
    setting = "cropping"

    def output_shape(self, *shapes: Shape) -> Shape:
        *sizes, channels = shapes[0]
        margins = zip(sizes, self._margins(), strict=True)
        left = [size and size - sum(margin) for size, margin in margins]
        if any(size is not None and size <= 0 for size in left):
            message = f"It leaves nothing of rows shaped {list(shapes[0])}. Crop less."
            raise InvalidInput(message, code="shape_mismatch", field="cropping")
        return (*left, channels)

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        kept = tuple(slice(before, -after or None) for before, after in self._margins())
        return rearranged(x, lambda row: row[kept])


class ZeroPadding1D(_ZeroPadding):
    input_ranks = (2, 2)
    padding: Margins = (1, 1)


class ZeroPadding2D(_ZeroPadding):
    input_ranks = (3, 3)
    padding: tuple[Margins, Margins] = ((1, 1), (1, 1))


class Cropping1D(_Cropping):
    input_ranks = (2, 2)
    cropping: Margins = (1, 1)


class Cropping2D(_Cropping):
    input_ranks = (3, 3)
    cropping: tuple[Margins, Margins] = ((0, 0), (0, 0))
