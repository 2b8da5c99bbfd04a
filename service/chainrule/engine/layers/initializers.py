"""Starting values for weights."""

import math
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from chainrule.engine.component import Component
from chainrule.engine.runtime.arrays import Array
from chainrule.errors import InvalidInput

Shape = tuple[int, ...]
Distribution = Literal["truncated_normal", "untruncated_normal", "uniform"]
Mode = Literal["fan_in", "fan_out", "fan_avg"]

# The standard deviation of a standard normal distribution that is truncated at ±2.
_TRUNCATED_DEVIATION = 0.87962566103423978


class Initializer(Component):
    family = "initializer"
    ignored = ("dtype",)

    def check(self, shape: Shape) -> None:
        """Refuse a shape that this initializer cannot fill."""

    def values(self, shape: Shape, random: np.random.Generator) -> Array:
        raise NotImplementedError


class Zeros(Initializer):
    short_names = ("zero",)

    def values(self, shape: Shape, random: np.random.Generator) -> Array:
        return np.zeros(shape, np.float32)


class Ones(Initializer):
    short_names = ("one",)

    def values(self, shape: Shape, random: np.random.Generator) -> Array:
        return np.ones(shape, np.float32)


class Constant(Initializer):
    value: float | list[float] | list[list[float]] = 0.0

    def check(self, shape: Shape) -> None:
        try:
            np.broadcast_to(self.value, shape)
        except ValueError:
            raise InvalidInput(
                f"The Constant initializer's value does not fit the shape {shape}. "
                "Give one number, or a list of that shape."
            ) from None

    def values(self, shape: Shape, random: np.random.Generator) -> Array:
        return np.full(shape, self.value)


class _Random(Initializer):
    seed: NonNegativeInt | None = None

    def values(self, shape: Shape, random: np.random.Generator) -> Array:
        return self.draw(shape, random if self.seed is None else np.random.default_rng(self.seed))

    def draw(self, shape: Shape, random: np.random.Generator) -> Array:
        raise NotImplementedError


def _truncated_normal(shape: Shape, random: np.random.Generator) -> Array:
    values = random.standard_normal(shape, np.float32)
    while (outside := np.abs(values) > 2).any():
        values[outside] = random.standard_normal(outside.sum(), np.float32)
    return values


class RandomNormal(_Random):
    short_names = ("normal",)
    mean: float = 0.0
    stddev: NonNegativeFloat = 0.05

    def draw(self, shape: Shape, random: np.random.Generator) -> Array:
        return self.mean + self.stddev * random.standard_normal(shape, np.float32)


class TruncatedNormal(_Random):
    mean: float = 0.0
    stddev: NonNegativeFloat = 0.05

    def draw(self, shape: Shape, random: np.random.Generator) -> Array:
        return self.mean + self.stddev * _truncated_normal(shape, random)


class RandomUniform(_Random):
    short_names = ("uniform",)
    minval: float = -0.05
    maxval: float = 0.05

    def draw(self, shape: Shape, random: np.random.Generator) -> Array:
        return self.minval + (self.maxval - self.minval) * random.random(shape, np.float32)


class _VarianceScaled(_Random):
    """Draws values with the variance scale / fan, where the mode says which fan to use."""

    unsupported: ClassVar = {"input_axes": (None,), "output_axes": (None,)}
    preset: ClassVar[tuple[float, Mode, Distribution]]

    def rule(self) -> tuple[float, Mode, Distribution]:
        return self.preset

    def draw(self, shape: Shape, random: np.random.Generator) -> Array:
        scale, mode, distribution = self.rule()
        area = math.prod(shape[:-2])
        fan_in, fan_out = shape[max(len(shape) - 2, 0)] * area, shape[-1] * area
        fans = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}
        deviation = math.sqrt(scale / fans[mode])
        if distribution == "uniform":
            return (2 * random.random(shape, np.float32) - 1) * (math.sqrt(3) * deviation)
        if distribution == "truncated_normal":
            return _truncated_normal(shape, random) * (deviation / _TRUNCATED_DEVIATION)
        return random.standard_normal(shape, np.float32) * deviation


class VarianceScaling(_VarianceScaled):
    scale: PositiveFloat = 1.0
    mode: Mode = "fan_in"
    distribution: Distribution = "truncated_normal"

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("distribution") == "normal":
            given["distribution"] = "truncated_normal"
        return super().standardize(given)

    def rule(self) -> tuple[float, Mode, Distribution]:
        return self.scale, self.mode, self.distribution


class GlorotUniform(_VarianceScaled):
    preset = (1.0, "fan_avg", "uniform")


class GlorotNormal(_VarianceScaled):
    preset = (1.0, "fan_avg", "truncated_normal")


class HeUniform(_VarianceScaled):
    preset = (2.0, "fan_in", "uniform")


class HeNormal(_VarianceScaled):
    preset = (2.0, "fan_in", "truncated_normal")


class LecunUniform(_VarianceScaled):
    preset = (1.0, "fan_in", "uniform")


class LecunNormal(_VarianceScaled):
    preset = (1.0, "fan_in", "truncated_normal")


class Orthogonal(_Random):
    short_names = ("OrthogonalInitializer",)
    gain: float = 1.0

    def check(self, shape: Shape) -> None:
        if len(shape) < 2:
            raise InvalidInput(f"Orthogonal fills matrices, not the shape {shape}. Use another.")

    def draw(self, shape: Shape, random: np.random.Generator) -> Array:
        rows, columns = math.prod(shape[:-1]), shape[-1]
        q, r = np.linalg.qr(random.standard_normal((max(rows, columns), min(rows, columns))))
        q *= np.sign(np.diagonal(r))
        return self.gain * (q if rows >= columns else q.T).reshape(shape)


class Identity(Initializer):
    short_names = ("IdentityInitializer",)
    gain: float = 1.0

    def check(self, shape: Shape) -> None:
        if len(shape) != 2:
            raise InvalidInput(f"Identity fills matrices, not the shape {shape}. Use another.")

    def values(self, shape: Shape, random: np.random.Generator) -> Array:
        return self.gain * np.eye(shape[0], shape[1], dtype=np.float32)


class Reshaped(Initializer):
    """Initializes a weight as a matrix with `rows` rows, so that fan-in and fan-out are right."""

    has_keras_name = False
    inner: Initializer
    rows: int

    def check(self, shape: Shape) -> None:
        self.inner.check((self.rows, math.prod(shape) // self.rows))

    def values(self, shape: Shape, random: np.random.Generator) -> Array:
        return self.inner.values((self.rows, math.prod(shape) // self.rows), random).reshape(shape)


class UnitForgetBias(Initializer):
    """An LSTM's bias, with ones for the forget gate, which is the second of its four gates."""

    has_keras_name = False
    inner: Initializer

    def check(self, shape: Shape) -> None:
        self.inner.check((shape[0] // 4,))

    def values(self, shape: Shape, random: np.random.Generator) -> Array:
        gates = [self.inner.values((shape[0] // 4,), random) for _ in range(4)]
        gates[1] = np.ones_like(gates[1])
        return np.concatenate(gates)
