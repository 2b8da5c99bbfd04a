"""Layers that disturb their input while training, and pass it on unchanged otherwise."""

from typing import Annotated, Any, ClassVar

from pydantic import Field, NonNegativeFloat

from chainrule.engine.layers.base import CHANNELS_LAST, KEEPS_MASK, Layer, Shape, Size, Weights
from chainrule.engine.operations import Recording, Tensor
from chainrule.engine.operations.randomness import derive_key, dropout_mask, normal_noise
from chainrule.errors import InvalidInput

Rate = Annotated[float, Field(ge=0, lt=1)]


class _RandomLayer(Layer):
    ignored: ClassVar[tuple[str, ...]] = ("rng_type",)
    seed: int | None = None

    @property
    def differs_in_training(self) -> bool:
        # A recurrent or attention layer is random only if it has dropout. The other subclasses have
        # neither field, and always count as random.
        rates = [value for key, value in self if key in ("dropout", "recurrent_dropout")]
        return any(rates) or not rates

    def _random_key(self, recording: Recording) -> int:
        """Return a new random key on each call, so a layer that is used twice draws twice."""
        origin = (recording.seed, self.name) if self.seed is None else (self.seed,)
        earlier_draws = recording.memo[self.name, "draws"] = (
            recording.memo.get((self.name, "draws"), -1) + 1
        )
        return derive_key(*origin, earlier_draws) if earlier_draws else derive_key(*origin)

    def _dropout_mask(self, x: Tensor, rate: float, *shape: int) -> Tensor:
        """Return a dropout mask of this shape, or of x's shape if none is given."""
        return dropout_mask(x.empty(*shape), rate, self._random_key(x.recording))


class _DropoutLayer(_RandomLayer):
    mask_rules = KEEPS_MASK
    rate: Rate

    def _mask_shape(self, shape: tuple[int, ...]) -> tuple[int | None, ...]:
        """Return the mask's shape, with None for the batch. This default drops whole channels."""
        return (None, *[1] * (len(shape) - 2), shape[-1])

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        recording = x.recording
        if not self.is_training(x) or not self.rate:
            return x
        shape = self._mask_shape(x.shape)
        empty = recording.empty(*(size or x.shape[0] for size in shape), has_batch=None in shape)
        return x * dropout_mask(empty, self.rate, self._random_key(recording))


class Dropout(_DropoutLayer):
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


class SpatialDropout1D(_DropoutLayer):
    ignored = ("noise_shape", "rng_type")
    input_ranks = (2, 2)


class SpatialDropout2D(_DropoutLayer):
    ignored = ("noise_shape", "rng_type")
    unsupported: ClassVar = CHANNELS_LAST
    input_ranks = (3, 3)


class GaussianNoise(_RandomLayer):
    mask_rules = KEEPS_MASK
    stddev: NonNegativeFloat

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        if not self.is_training(x):
            return x
        return x + normal_noise(x.empty(), self.stddev, self._random_key(x.recording))
