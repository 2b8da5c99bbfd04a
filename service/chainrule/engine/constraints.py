"""Bounds that are put back on a weight after each update."""

import numpy as np
from pydantic import NonNegativeFloat

from chainrule.engine.component import Component
from chainrule.engine.kernels import EPSILON, Array
from chainrule.errors import InvalidInput


class Constraint(Component):
    family = "constraint"

    def check(self, shape: tuple[int, ...]) -> None:
        """Refuse a shape that this constraint does not fit."""

    def enforce(self, weight: Array) -> None:
        raise NotImplementedError


class NonNeg(Constraint):
    def enforce(self, weight: Array) -> None:
        np.maximum(weight, 0, out=weight)


class _NormConstraint(Constraint):
    axis: int | tuple[int, ...] | None = 0

    def check(self, shape: tuple[int, ...]) -> None:
        try:
            np.zeros((1,) * len(shape)).sum(axis=self.axis)
        except (ValueError, OverflowError):
            raise InvalidInput(
                f"The constraint's axis {self.axis} does not fit a weight of shape {shape}."
            ) from None

    def enforce(self, weight: Array) -> None:
        norms = np.sqrt(np.square(weight).sum(axis=self.axis, keepdims=True))
        weight *= self.allowed(norms) / (EPSILON + norms)

    def allowed(self, norms: Array) -> Array:
        raise NotImplementedError


class MaxNorm(_NormConstraint):
    max_value: NonNegativeFloat = 2.0

    def allowed(self, norms: Array) -> Array:
        return np.minimum(norms, self.max_value)


class UnitNorm(_NormConstraint):
    def allowed(self, norms: Array) -> Array:
        return np.ones_like(norms)


class MinMaxNorm(_NormConstraint):
    min_value: NonNegativeFloat = 0.0
    max_value: NonNegativeFloat = 1.0
    rate: NonNegativeFloat = 1.0

    def allowed(self, norms: Array) -> Array:
        return self.rate * norms.clip(self.min_value, self.max_value) + (1 - self.rate) * norms
