"""Early stopping and reduce-on-plateau, which decide between epochs as Keras's callbacks do."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from chainrule.engine.fitting.metrics import Metric, higher_is_better
from chainrule.errors import Schema


@dataclass
class Patience:
    """What a callback remembers. `best` is signed so that lower is better."""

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
        """-1 where a higher score is better."""
        if self.mode != "auto":
            return -1 if self.mode == "max" else 1
        return -1 if higher_is_better(self.monitor, metrics) else 1


class EarlyStopping(_Monitor):
    min_delta: NonNegativeFloat = 0.0
    patience: NonNegativeInt = 0
    baseline: float | None = None
    restore_best_weights: bool = False
    start_from_epoch: NonNegativeInt = 0

    def should_stop(self, memory: Patience, epoch: int, score: float, sign: int) -> bool:
        """`epoch` counts from 0."""
        if epoch < self.start_from_epoch:
            return False
        memory.waited += 1
        if sign * score + self.min_delta < memory.best:
            memory.best, memory.best_epoch = sign * score, epoch
            if self.baseline is None or memory.best + self.min_delta < sign * self.baseline:
                memory.waited = 0
            return False
        return memory.waited >= self.patience and epoch > 0


class ReduceLROnPlateau(_Monitor):
    factor: Annotated[float, Field(gt=0, lt=1)] = 0.1
    patience: NonNegativeInt = 10
    min_delta: NonNegativeFloat = 1e-4
    cooldown: NonNegativeInt = 0
    min_lr: NonNegativeFloat = 0.0

    def next_rate(self, memory: Patience, rate: float, score: float, sign: int) -> float:
        if memory.cooldown:
            memory.cooldown, memory.waited = memory.cooldown - 1, 0
        if sign * score + self.min_delta < memory.best:
            memory.best, memory.waited = sign * score, 0
        elif not memory.cooldown:
            memory.waited += 1
            if memory.waited >= self.patience and rate > self.min_lr:
                memory.cooldown, memory.waited = self.cooldown, 0
                return max(rate * self.factor, self.min_lr)
        return rate
