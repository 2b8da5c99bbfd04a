"""Constraints, which are applied to a weight after each update."""

import math

import numpy as np
from pydantic import NonNegativeFloat

from chainrule.engine.component import Component
from chainrule.engine.operations import Tensor, formulas
from chainrule.engine.operations.arithmetic import sum_to
from chainrule.engine.operations.elementwise import apply
from chainrule.engine.runtime.arithmetic import EPSILON
from chainrule.errors import InvalidInput


class Constraint(Component):
    family = "constraint"

    def check(self, shape: tuple[int, ...]) -> None:
        """Refuse a shape that this constraint does not fit."""

    def constrained(self, weight: Tensor) -> Tensor:
        raise NotImplementedError


class NonNeg(Constraint):
    def constrained(self, weight: Tensor) -> Tensor:
        return apply(formulas.relu, weight)


class _NormConstraint(Constraint):
    axis: int | tuple[int, ...] | None = 0

    def check(self, shape: tuple[int, ...]) -> None:
        try:
            np.zeros((1,) * len(shape)).sum(axis=self.axis)
        except (ValueError, OverflowError):
            raise InvalidInput(
                f"The constraint's axis {self.axis} does not fit a weight of shape {shape}."
            ) from None

    def constrained(self, weight: Tensor) -> Tensor:
        shape = np.broadcast_to(False, weight.shape).any(axis=self.axis, keepdims=True).shape
        norms = apply(formulas.square_root, sum_to(weight * weight, shape))
        return weight * (self.target_norms(norms) / (norms + float(EPSILON)))

    def target_norms(self, norms: Tensor) -> Tensor:
        raise NotImplementedError


class MaxNorm(_NormConstraint):
    max_value: NonNegativeFloat = 2.0

    def target_norms(self, norms: Tensor) -> Tensor:
        return apply(formulas.clipped, norms, -math.inf, self.max_value)


class UnitNorm(_NormConstraint):
    def target_norms(self, norms: Tensor) -> Tensor:
        return norms.recording.constant(np.ones(norms.shape))


class MinMaxNorm(_NormConstraint):
    min_value: NonNegativeFloat = 0.0
    max_value: NonNegativeFloat = 1.0
    rate: NonNegativeFloat = 1.0

    def target_norms(self, norms: Tensor) -> Tensor:
        clipped = apply(formulas.clipped, norms, self.min_value, self.max_value)
        return clipped * self.rate + norms * (1 - self.rate)
