"""Early stopping and reduce-on-plateau, which decide between epochs as Keras's callbacks do."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from chainrule.engine.fitting.metrics import Metric, higher_is_better
from chainrule.errors import Schema


@dataclass
class CallbackState:
    """What a callback keeps between epochs. `best` is negated if a higher score is better."""

    best: float = math.inf
    best_epoch: int = -1
    waited: int = 0
    cooldown: int = 0


class _Monitor(Schema):
    monitor: str = "val_loss"
    mode: Literal["auto", "min", "max"] = "auto"

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        given.pop("verbose", None)
        return given

    def sign(self, metrics: list[Metric]) -> int:
        """Return -1 if a higher score is better, and 1 otherwise."""
        if self.mode != "auto":
            return -1 if self.mode == "max" else 1
        return -1 if higher_is_better(self.monitor, metrics) else 1


class EarlyStopping(_Monitor):
    min_delta: NonNegativeFloat = 0.0
    patience: NonNegativeInt = 0
    baseline: float | None = None
    restore_best_weights: bool = False
    start_from_epoch: NonNegativeInt = 0

    def should_stop(self, state: CallbackState, epoch: int, score: float, sign: int) -> bool:
        """`epoch` counts from 0."""
        if epoch < self.start_from_epoch:
            return False
        state.waited += 1
        if sign * score + self.min_delta < state.best:
            state.best, state.best_epoch = sign * score, epoch
            if self.baseline is None or state.best + self.min_delta < sign * self.baseline:
                state.waited = 0
            return False
        return state.waited >= self.patience and epoch > 0


class ReduceLROnPlateau(_Monitor):
    factor: Annotated[float, Field(gt=0, lt=1)] = 0.1
    patience: NonNegativeInt = 10
    min_delta: NonNegativeFloat = 1e-4
    cooldown: NonNegativeInt = 0
    min_lr: NonNegativeFloat = 0.0

    def next_rate(self, state: CallbackState, rate: float, score: float, sign: int) -> float:
        if state.cooldown:
            state.cooldown, state.waited = state.cooldown - 1, 0
        if sign * score + self.min_delta < state.best:
            state.best, state.waited = sign * score, 0
        elif not state.cooldown:
            state.waited += 1
            if state.waited >= self.patience and rate > self.min_lr:
                state.cooldown, state.waited = self.cooldown, 0
                return max(rate * self.factor, self.min_lr)
        return rate
