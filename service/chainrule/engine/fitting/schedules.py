"""Learning rates that change with the number of steps taken."""

import math
from bisect import bisect_left
from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from chainrule.engine.component import Component


class Schedule(Component):
    family = "schedule"
    ignored = ("name",)

    def rate(self, steps_done: int) -> float:
        raise NotImplementedError


class PiecewiseConstantDecay(Schedule):
    boundaries: Annotated[list[NonNegativeFloat], Field(max_length=10_000)]
    values: list[NonNegativeFloat]

    @model_validator(mode="after")
    def _check_pieces(self) -> Self:
        if len(self.values) != len(self.boundaries) + 1 or self.boundaries != sorted(
            self.boundaries
        ):
            raise ValueError("Give rising boundaries, and one more value than boundaries.")
        return self

    def rate(self, steps_done: int) -> float:
        return self.values[bisect_left(self.boundaries, steps_done)]


class _Decay(Schedule):
    initial_learning_rate: NonNegativeFloat
    decay_steps: PositiveInt


class PolynomialDecay(_Decay):
    end_learning_rate: NonNegativeFloat = 1e-4
    power: NonNegativeFloat = 1.0
    cycle: bool = False

    def rate(self, steps_done: int) -> float:
        cycles = max(1, math.ceil(steps_done / self.decay_steps)) if self.cycle else 1
        left = max(0, 1 - steps_done / (cycles * self.decay_steps))
        return (
            self.initial_learning_rate - self.end_learning_rate
        ) * left**self.power + self.end_learning_rate


class CosineDecay(_Decay):
    alpha: NonNegativeFloat = 0.0
    warmup_target: NonNegativeFloat | None = None
    warmup_steps: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check_warmup(self) -> Self:
        if self.warmup_steps and self.warmup_target is None:
            raise ValueError("warmup_steps needs a warmup_target: the rate to warm up to.")
        return self

    def rate(self, steps_done: int) -> float:
        peak = self.initial_learning_rate
        if self.warmup_target is not None:
            if steps_done < self.warmup_steps:
                return peak + (self.warmup_target - peak) * steps_done / self.warmup_steps
            peak, steps_done = self.warmup_target, steps_done - self.warmup_steps
        cosine = 0.5 * (1 + math.cos(math.pi * min(steps_done / self.decay_steps, 1)))
        return peak * ((1 - self.alpha) * cosine + self.alpha)


class _Periodic(_Decay):
    staircase: bool = False

    def _periods(self, steps_done: int) -> float:
        return steps_done // self.decay_steps if self.staircase else steps_done / self.decay_steps


class ExponentialDecay(_Periodic):
    decay_rate: Annotated[float, Field(ge=0, le=1)]

    def rate(self, steps_done: int) -> float:
        return self.initial_learning_rate * self.decay_rate ** self._periods(steps_done)


class InverseTimeDecay(_Periodic):
    decay_rate: NonNegativeFloat

    def rate(self, steps_done: int) -> float:
        return self.initial_learning_rate / (1 + self.decay_rate * self._periods(steps_done))
