"""Layers that disturb their input while training, and pass it on unchanged otherwise."""

from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat

from chainrule.engine.kernels import Array
from chainrule.engine.layers.base import (
    CHANNELS_LAST,
    Forward,
    Layer,
    Shape,
    Size,
    Wanted,
    Weights,
    pass_gradient_on,
)
from chainrule.engine.randomness import derive_key, draw_dropout_mask, draw_normal
from chainrule.engine.tape import Tape, flat
from chainrule.errors import InvalidInput


class _Random(Layer):
    seed: int | None = None

    def _key(self, tape: Tape) -> int:
        return derive_key(tape.seed, self.name) if self.seed is None else derive_key(self.seed)


class _Masking(_Random):
    rate: Annotated[float, Field(ge=0, lt=1)]

    def _mask_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Spatial dropout drops whole channels."""
        return (shape[0], *[1] * (len(shape) - 2), shape[-1])

    def forward(self, tape: Tape, weights: Weights, *inputs: Array) -> Forward:
        (x,) = inputs
        if not tape.training or not self.rate:
            return x, pass_gradient_on
        mask = tape.buffer(self._mask_shape(x.shape))
        tape.run(draw_dropout_mask, flat(mask), self.rate, self._key(tape), tape.step)

        def backward(gradient: Array, wanted: Wanted) -> list[Array]:
            tape.run(np.multiply, gradient, mask, gradient)
            return [gradient]

        return tape.apply(np.multiply, x, mask), backward


class Dropout(_Masking):
    noise_shape: tuple[Size | None, ...] | None = None

    def output_shape(self, *shapes: Shape) -> Shape:
        full: list[Any] = [None, *shapes[0]]
        noise = self.noise_shape or ()
        pairs = zip(reversed(noise), reversed(full), strict=False)
        if len(noise) > len(full) or any(size not in (None, 1, other) for size, other in pairs):
            raise InvalidInput(
                f"noise_shape {list(noise)} does not fit batches shaped {full}. "
                "Each size must be null, 1 or the input's.",
                field="noise_shape",
            )
        return shapes[0]

    def _mask_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        noise = self.noise_shape or shape
        return tuple(size or full for size, full in zip(noise, shape[-len(noise) :], strict=True))


class SpatialDropout1D(_Masking):
    cosmetic = ("noise_shape",)
    input_ranks = (2, 2)


class SpatialDropout2D(_Masking):
    cosmetic = ("noise_shape",)
    inert: ClassVar = CHANNELS_LAST
    input_ranks = (3, 3)


class GaussianNoise(_Random):
    stddev: NonNegativeFloat

    def forward(self, tape: Tape, weights: Weights, *inputs: Array) -> Forward:
        (x,) = inputs
        if not tape.training:
            return x, pass_gradient_on
        noise = tape.buffer(x.shape)
        tape.run(draw_normal, flat(noise), self.stddev, self._key(tape), tape.step)
        return tape.apply(np.add, x, noise), pass_gradient_on
