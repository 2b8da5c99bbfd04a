"""Penalties on the size of weights or outputs, added to the loss."""

from typing import Self

from pydantic import NonNegativeFloat

from chainrule.engine.component import Component
from chainrule.engine.operations import Tensor
from chainrule.engine.operations.penalties import penalize


class Regularizer(Component):
    family = "regularizer"

    @classmethod
    def named(cls, name: str) -> Self:
        # In Keras, the name "l1_l2" sets both factors to 0.01, although the class defaults to 0.
        member = cls.member(name)
        return member.parse(dict.fromkeys(member.model_fields, 0.01))

    def penalize(self, values: Tensor, share: float, loss: Tensor) -> Tensor:
        """Add `share` times the penalty to `loss`, and return its gradient for `values`."""
        return penalize(
            values, getattr(self, "l1", 0) * share, getattr(self, "l2", 0) * share, loss
        )


class L1(Regularizer):
    l1: NonNegativeFloat = 0.01


class L2(Regularizer):
    l2: NonNegativeFloat = 0.01


class L1L2(Regularizer):
    l1: NonNegativeFloat = 0.0
    l2: NonNegativeFloat = 0.0
