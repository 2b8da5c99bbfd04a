"""Optimizers' settings, and the state that carries one through a run."""

from collections.abc import Mapping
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

from chainrule.engine.component import Component
from chainrule.engine.fitting import updates
from chainrule.engine.fitting.schedules import Schedule
from chainrule.engine.graph.network import Network
from chainrule.engine.layers.base import Weights
from chainrule.engine.operations import Tensor, formulas
from chainrule.engine.operations.bags import update_used_rows
from chainrule.engine.operations.elementwise import apply, assign
from chainrule.engine.runtime.arrays import aligned_zeros
from chainrule.engine.runtime.compiler import Kernel
from chainrule.errors import Schema, quoted, within

# The most steps in one replay.
MAX_REPLAY_STEPS = 4096

Fraction = Annotated[float, Field(ge=0, lt=1)]
Momentum = Annotated[float, Field(ge=0, le=1)]


class Rule(NamedTuple):
    """An optimizer's kernel from `updates`, its number of state arrays, and its settings."""

    loop: Kernel
    slots: int
    settings: tuple[Any, ...] = ()
    first_slot_value: float = 0.0


class Optimizer(Component):
    family = "optimizer"
    renamed: ClassVar = {"lr": "learning_rate"}
    ignored = ("name", "jit_compile", "is_legacy_optimizer", "ema_momentum")
    unsupported: ClassVar = {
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


class Adamax(_WithMoments):
    def rule(self) -> Rule:
        return Rule(updates.adamax, 2, (self.beta_1, self.beta_2, self.epsilon))


class Lion(Optimizer):
    beta_1: Momentum = 0.9
    beta_2: Momentum = 0.99

    def rule(self) -> Rule:
        return Rule(updates.lion, 1, (self.beta_1, self.beta_2))


class SparseUpdates(Schema):
    """For an Embedding whose rows are only summed: Adagrad on the rows that a batch used."""

    learning_rate: PositiveFloat
    # The learning rate grows quadratically over this many steps.
    warmup_steps: int = 0


class Updater:
    """Moves a network's weights against their gradients."""

    def __init__(
        self, optimizer: Optimizer, network: Network, sparse: SparseUpdates | None = None
    ) -> None:
        self._sparse = sparse
        self._optimizer, self._rule, self._network = optimizer, optimizer.rule(), network
        size, rate = network.trainable_values.size, optimizer.learning_rate
        self.slots = aligned_zeros((self._rule.slots, size), network.dtype)
        self.slots[:1] = self._rule.first_slot_value
        self._schedule = rate if isinstance(rate, Schedule) else None
        self.rate = rate.rate(0) if isinstance(rate, Schedule) else rate
        self._rates = np.zeros(MAX_REPLAY_STEPS)

    def prepare(self, steps_done: int, steps: int) -> None:
        """Set the rates for a replay of that many steps."""
        if not 0 < steps <= MAX_REPLAY_STEPS:
            raise ValueError(f"A replay cannot take {steps} steps")
        if self._schedule is None:
            self._rates[:steps] = self.rate
        else:
            self._rates[:steps] = [self._schedule.rate(steps_done + i) for i in range(steps)]
            self.rate = self._rates.item(steps - 1)

    def record(self, weights: Mapping[str, Weights], gradients: Mapping[Tensor, Tensor]) -> None:
        network, rule = self._network, self._rule
        specs = [(name, spec) for name, spec in network.specs() if spec.trainable]
        tensors = [getattr(weights[name], spec.name) for name, spec in specs]
        # A weight that the loss does not depend on still decays.
        found = [gradients.get(w) or w.recording.constant(np.zeros(w.shape)) for w in tensors]
        slots = [network.views(slot) for slot in self.slots]
        for (name, spec), weight, gradient in zip(
            specs, tensors, self._clipped(found), strict=True
        ):
            recording = weight.recording
            if self._sparse and gradient.parts:
                squares = slots[-1][name][spec.name].reshape(-1)[: spec.shape[0]]
                update_used_rows(weight, gradient, squares, **dict(self._sparse))
                continue
            shared_arguments = recording.step, self._rates, self._optimizer.weight_decay or 0.0
            slot_tensors = [recording.tensor(slot[name][spec.name]).flat for slot in slots]
            recording.run(
                rule.loop,
                weight.flat,
                gradient.flat,
                *shared_arguments,
                *rule.settings,
                *slot_tensors,
            )
            if spec.constraint:
                assign(weight, spec.constraint.constrained(weight))

    def _clipped(self, gradients: list[Tensor]) -> list[Tensor]:
        optimizer = self._optimizer
        if limit := optimizer.clipvalue:
            return [apply(formulas.clipped, gradient, -limit, limit) for gradient in gradients]
        if limit := optimizer.clipnorm:
            return [
                _clipped_by_norm(gradient, sum_of_squares([gradient]), limit)
                for gradient in gradients
            ]
        if gradients and (limit := optimizer.global_clipnorm):
            squares = sum_of_squares(gradients)
            return [_clipped_by_norm(gradient, squares, limit) for gradient in gradients]
        return gradients


def sum_of_squares(tensors: list[Tensor]) -> Tensor:
    """Sum in float64, since the squares overflow float32 long before the values do."""
    recording = tensors[0].recording
    total = recording.empty(1, dtype=np.float64)
    for tensor in tensors:
        recording.run(updates.add_squares, tensor.flat, recording.adding_to(total))
    return recording.collect(total)


def _clipped_by_norm(gradient: Tensor, squares: Tensor, limit: float) -> Tensor:
    shrunk = gradient.empty()
    gradient.recording.run(updates.clip_by_norm, gradient.flat, shrunk.flat, squares.view, limit)
    return shrunk
