"""Optimizers' settings, and the state that carries one through a run."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    field_serializer,
    field_validator,
    model_validator,
)

from chainrule.engine import updates
from chainrule.engine.component import Component
from chainrule.engine.kernels import Array
from chainrule.engine.network import ALIGNMENT, Network
from chainrule.engine.schedules import Schedule
from chainrule.engine.tape import aligned_zeros, flat
from chainrule.engine.threads import PART_SIZE, Call, spans, together
from chainrule.engine.updates import DECAY, RATE, STEP
from chainrule.errors import quoted, within

Fraction = Annotated[float, Field(ge=0, lt=1)]
Momentum = Annotated[float, Field(ge=0, le=1)]


class Rule(NamedTuple):
    loop: Callable[..., None]
    slots: int
    settings: tuple[Any, ...] = ()
    first_slot_value: float = 0.0


class Optimizer(Component):
    family = "optimizer"
    renamed: ClassVar = {"lr": "learning_rate"}
    cosmetic = ("name", "jit_compile", "is_legacy_optimizer", "ema_momentum")
    inert: ClassVar = {
        "decay": (0, None),
        "use_ema": (False,),
        "ema_overwrite_frequency": (None,),
        "loss_scale_factor": (None,),
        "gradient_accumulation_steps": (None,),
    }
    learning_rate: float | Schedule = 0.001
    weight_decay: NonNegativeFloat | None = None
    clipnorm: PositiveFloat | None = None
    global_clipnorm: PositiveFloat | None = None
    clipvalue: PositiveFloat | None = None

    @field_validator("learning_rate", mode="plain", json_schema_input_type=float | dict)
    @classmethod
    def _read_rate(cls, given: Any) -> float | Schedule:
        if isinstance(given, dict | Schedule):
            with within("learning_rate"):
                return Schedule.from_keras(given)
        if type(given) not in (int, float) or not 0 <= given <= 1e38:
            raise ValueError(f"Give a schedule or a number from 0 to 1e38, not {quoted(given)}.")
        return float(given)

    @field_serializer("learning_rate")
    def _write_rate(self, rate: float | Schedule) -> Any:
        return rate.to_keras() if isinstance(rate, Schedule) else rate

    @model_validator(mode="after")
    def _check_clipping(self) -> Self:
        if sum(map(bool, (self.clipnorm, self.global_clipnorm, self.clipvalue))) > 1:
            raise ValueError("Give only one of clipnorm, global_clipnorm and clipvalue.")
        return self

    def rule(self) -> Rule:
        raise NotImplementedError


class SGD(Optimizer):
    learning_rate: float | Schedule = 0.01
    momentum: Momentum = 0.0
    nesterov: bool = False

    def rule(self) -> Rule:
        if not self.momentum:
            return Rule(updates.sgd, 0)
        return Rule(updates.sgd_with_momentum, 1, (self.momentum, self.nesterov))


class Adagrad(Optimizer):
    initial_accumulator_value: NonNegativeFloat = 0.1
    epsilon: PositiveFloat = 1e-7

    def rule(self) -> Rule:
        return Rule(updates.adagrad, 1, (self.epsilon,), self.initial_accumulator_value)


class RMSprop(Optimizer):
    rho: Fraction = 0.9
    momentum: Momentum = 0.0
    epsilon: PositiveFloat = 1e-7
    centered: bool = False

    def rule(self) -> Rule:
        return Rule(updates.rmsprop, 3, (self.rho, self.momentum, self.epsilon, self.centered))


class Adadelta(Optimizer):
    rho: Fraction = 0.95
    epsilon: PositiveFloat = 1e-7

    def rule(self) -> Rule:
        return Rule(updates.adadelta, 2, (self.rho, self.epsilon))


class _WithMoments(Optimizer):
    beta_1: Fraction = 0.9
    beta_2: Fraction = 0.999
    epsilon: PositiveFloat = 1e-7


class Adam(_WithMoments):
    amsgrad: bool = False

    def rule(self) -> Rule:
        return Rule(updates.adam, 2 + self.amsgrad, (self.beta_1, self.beta_2, self.epsilon))


class AdamW(Adam):
    weight_decay: NonNegativeFloat = 0.004


class Nadam(_WithMoments):
    def rule(self) -> Rule:
        return Rule(updates.nadam, 2, (self.beta_1, self.beta_2, self.epsilon))


class Updater:
    """Moves a network's weights against the gradients in `gradients`."""

    def __init__(self, optimizer: Optimizer, network: Network) -> None:
        weights, rule = network.trainable_values, optimizer.rule()
        self.gradients = aligned_zeros(weights.shape, weights.dtype)
        self.slots = aligned_zeros((rule.slots, weights.size), weights.dtype)
        self.slots[:1] = rule.first_slot_value
        rate = optimizer.learning_rate
        self._schedule = rate if isinstance(rate, Schedule) else None
        self.rate = rate.rate(0) if isinstance(rate, Schedule) else rate
        self._decay = optimizer.weight_decay or 0.0
        self._now = np.zeros(3)
        self._calls = _clippings(optimizer, network, self.gradients)
        for cuts in _stretches(network):
            arrays = [(weights[c], self.gradients[c], tuple(self.slots[:, c])) for c in cuts]
            parts = [partial(rule.loop, *each, self._now, *rule.settings) for each in arrays]
            self._calls.append(together(parts))
        self._calls += [
            partial(spec.constraint.enforce, network.weights[name][spec.name])
            for name, spec in network.specs()
            if spec.constraint and spec.trainable
        ]

    def update(self, step: int) -> None:
        """`step` counts from 1."""
        if self._schedule is not None:
            self.rate = self._schedule.rate(step - 1)
        now = self._now
        now[STEP], now[RATE], now[DECAY] = step, self.rate, self.rate * self._decay
        for call in self._calls:
            call()


def _stretches(network: Network) -> Iterator[list[slice]]:
    """Cut each large weight on its own, so that a thread updates the rows that it multiplies."""
    large = [
        network.starts[name, spec.name]
        for name, spec in network.specs()
        if spec.trainable and math.prod(spec.shape) >= 2 * PART_SIZE
    ]
    for start, stop in pairwise([0, *large[1:], network.trainable_values.size]):
        cuts = spans((stop - start) // ALIGNMENT, (stop - start) // PART_SIZE)
        yield [slice(start + c.start * ALIGNMENT, start + c.stop * ALIGNMENT) for c in cuts]


def _clippings(optimizer: Optimizer, network: Network, gradients: Array) -> list[Call]:
    if limit := optimizer.clipnorm:
        tensors = (
            tensor for layer in network.views(gradients).values() for tensor in layer.values()
        )
        return [partial(updates.clip_norm, flat(tensor), limit) for tensor in tensors]
    if limit := optimizer.global_clipnorm:
        return [partial(updates.clip_norm, gradients, limit)]
    if limit := optimizer.clipvalue:
        return [partial(gradients.clip, -limit, limit, gradients)]
    return []
