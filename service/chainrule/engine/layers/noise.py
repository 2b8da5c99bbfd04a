"""Layers that disturb their input while training, and pass it on unchanged otherwise."""

from typing import Annotated, Any, ClassVar

from pydantic import Field, NonNegativeFloat

from chainrule.engine.layers.base import CHANNELS_LAST, Layer, Shape, Size, Weights
from chainrule.engine.operations import Recording, Tensor
from chainrule.engine.operations.randomness import derive_key, dropout_mask, normal_noise
from chainrule.errors import InvalidInput


class _Random(Layer):
    seed: int | None = None

    def _key(self, recording: Recording) -> int:
        """A layer that is used twice draws other numbers each time."""
        origin = (recording.seed, self.name) if self.seed is None else (self.seed,)
        earlier = recording.memo[self.name, "draws"] = (
            recording.memo.get((self.name, "draws"), -1) + 1
        )
        return derive_key(*origin, earlier) if earlier else derive_key(*origin)


class _Masking(_Random):
    rate: Annotated[float, Field(ge=0, lt=1)]

    def _mask_shape(self, shape: tuple[int, ...]) -> tuple[int | None, ...]:
        """None stands for the batch. Spatial dropout drops whole channels."""
        return (None, *[1] * (len(shape) - 2), shape[-1])

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        recording = x.recording
        if not recording.is_training or not self.rate:
            return x
        shape = self._mask_shape(x.shape)
        empty = recording.empty(*(size or x.shape[0] for size in shape), has_batch=None in shape)
        return x * dropout_mask(empty, self.rate, self._key(recording))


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

    def _mask_shape(self, shape: tuple[int, ...]) -> tuple[int | None, ...]:
        full = (None, *shape[1:])
        noise = self.noise_shape or full
        return tuple(size or own for size, own in zip(noise, full[-len(noise) :], strict=True))


class SpatialDropout1D(_Masking):
    ignored = ("noise_shape",)
    input_ranks = (2, 2)


class SpatialDropout2D(_Masking):
    ignored = ("noise_shape",)
    unsupported: ClassVar = CHANNELS_LAST
    input_ranks = (3, 3)


class GaussianNoise(_Random):
    stddev: NonNegativeFloat

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        if not x.recording.is_training:
            return x
        return x + normal_noise(x.empty(), self.stddev, self._key(x.recording))
