"""Penalties on the size of weights or outputs, added to the loss."""

from typing import Self

from pydantic import NonNegativeFloat

from chainrule.engine.component import Component
from chainrule.engine.kernels import TWO, ZERO, Array, Real, kernel
from chainrule.engine.tape import Tape, flat


@kernel
def _add_penalty(values: Array, l1: Real, l2: Real, total: Array) -> None:
    penalty = 0.0
    for i in range(values.size):
        penalty += l1 * abs(values[i]) + l2 * values[i] * values[i]
    total[0] += penalty


@kernel
def _add_slope(values: Array, l1: Real, l2: Real, gradient: Array) -> None:
    for i in range(values.size):
        pull = l1 if values[i] > ZERO else (-l1 if values[i] < ZERO else ZERO)
        gradient[i] += pull + TWO * l2 * values[i]


class Regularizer(Component):
    family = "regularizer"

    @classmethod
    def named(cls, name: str) -> Self:
        # By name, l1_l2 has both factors at 0.01, although the class has both at 0.
        member = cls.member(name)
        return member.parse(dict.fromkeys(member.model_fields, 0.01))

    def _factors(self, tape: Tape, scale: float) -> tuple[Real, ...]:
        return tape.numbers(getattr(self, "l1", 0) * scale, getattr(self, "l2", 0) * scale)

    def forward(self, tape: Tape, values: Array, scale: float, total: Array) -> None:
        tape.run(_add_penalty, flat(values), *self._factors(tape, scale), total)

    def backward(self, tape: Tape, values: Array, scale: float, gradient: Array) -> None:
        tape.run(_add_slope, flat(values), *self._factors(tape, scale), flat(gradient))


class L1(Regularizer):
    l1: NonNegativeFloat = 0.01


class L2(Regularizer):
    l2: NonNegativeFloat = 0.01


class L1L2(Regularizer):
    l1: NonNegativeFloat = 0.0
    l2: NonNegativeFloat = 0.0
