"""The measures of a run that findings rest on, read from its snapshots and its history.

A relative loss is a loss divided by that of the best constant prediction (see `baseline.py`). At 1,
the network does no better than ignoring its inputs.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

Snapshot = dict[str, Any]

# Relative losses that mean no real gain, and a gain too small to rule out a fault.
NO_GAIN, SMALL_GAIN = 0.98, 0.8
# Learning rates at which each optimizer trains most networks. The optimizers that are not listed
# scale their steps as Adam does, and get the adaptive rate.
_GOOD_RATES = {"SGD": 0.05, "Adagrad": 0.05, "Adadelta": 1.0}
_GOOD_ADAPTIVE_RATE = 0.003


@dataclass(frozen=True)
class Conditions:
    """The facts that `conditions.py` collects. The defaults serve snapshots of earlier releases."""

    optimizer: str = ""
    peak_rate: float | None = None
    has_schedule: bool = False
    momentum: float = 0.0
    weight_decay: float = 0.0
    epochs: int = 0
    steps_per_epoch: int = 0
    restores_best: bool = False
    has_class_weight: bool = False
    is_crossentropy: bool = True
    kernels: list[dict[str, Any]] = field(default_factory=list)
    dropout: dict[str, float] = field(default_factory=dict)
    noise: dict[str, float] = field(default_factory=dict)
    penalty_factor: float = 0.0
    is_new: bool = False
    output_activation: str = "linear"
    needed_activation: str | None = None
    target_size: float = 1.0
    has_one_target: bool = False
    is_sorted: bool = False
    constant_loss: float | None = None
    val_constant_loss: float | None = None


def or_infinity(value: float | None) -> float:
    """Snapshots hold None for a number that is not finite."""
    return math.inf if value is None else value


def trainable_layers(snapshot: Snapshot) -> list[Snapshot]:
    return [layer for layer in snapshot["layers"] if layer["gradient_norm"] is not None]


def worst_layer(snapshot: Snapshot, measure: str) -> tuple[float, Snapshot]:
    """The layer with the greatest share of dead or saturated units, and that share."""
    # An output that saturates has become sure of something, which is no fault.
    layers = snapshot["layers"][: -1 if measure == "saturated" else None] or [{measure: 0}]
    layer = max(layers, key=lambda layer: layer[measure] or 0)
    return layer[measure] or 0, layer


def round_to_one_digit(rate: float) -> float:
    return float(f"{rate:.0e}")


class Evidence:
    def __init__(
        self,
        snapshots: Sequence[Snapshot],
        history: Mapping[str, Sequence[float]],
        kept_epoch: int | None,
        diverged: bool,
    ) -> None:
        self.first, self.last = snapshots[0], snapshots[-1]
        self.history, self.diverged = history, diverged
        self.conditions = Conditions(**self.first.get("conditions", {}))
        self.losses = history.get("loss", ())
        self.finished = kept_epoch != 0 and not diverged
        self.kept_epoch = kept_epoch or len(self.losses)
        self.steps = max(self.last["step"], len(self.losses) * self.conditions.steps_per_epoch)
        self._sample_constant_loss = max(self.first["constant_loss"] or 0, 1e-30)
        self.constant_loss = self.conditions.constant_loss or self._sample_constant_loss
        self.first_loss = or_infinity(self.first["loss"])
        self._kept_losses = self.last.get("relative_to_constant", {})

    def relative_sample_loss(self, snapshot: Snapshot) -> float:
        """Return a snapshot's relative loss on its sample of rows, without penalties."""
        loss = or_infinity(snapshot["loss"]) - (snapshot.get("penalty") or 0)
        return loss / self._sample_constant_loss

    @cached_property
    def relative_loss(self) -> float:
        """The relative loss on the training rows."""
        if self.diverged:
            return math.inf
        if self._kept_losses:
            return or_infinity(self._kept_losses["loss"])
        if not self.losses or not self.conditions.constant_loss:
            return self.relative_sample_loss(self.last)
        return (self.losses[-1] - (self.last.get("penalty") or 0)) / self.constant_loss

    @property
    def relative_val_loss(self) -> float | None:
        """The relative loss on the validation rows. Only a finished run has one."""
        return (
            or_infinity(self._kept_losses["val_loss"]) if "val_loss" in self._kept_losses else None
        )

    def is_stuck_above(self, threshold: float) -> bool:
        """Whether the relative loss is at least `threshold`, although it has had time to fall."""
        is_well_along = self.steps >= 500 and len(self.losses) >= max(3, self.conditions.epochs / 2)
        return (
            self.finished or self.diverged or is_well_along
        ) and not self.relative_loss < threshold

    @property
    def failed(self) -> bool:
        """Whether the run did not beat a constant, on the training rows or the validation rows."""
        return self.is_stuck_above(NO_GAIN) or (self.relative_val_loss or 0) >= NO_GAIN

    @property
    def stalled(self) -> bool:
        """Whether the run failed for a reason other than memorizing its training rows."""
        return self.failed and self.relative_loss > 0.9

    @property
    def started_trained(self) -> bool:
        return not self.conditions.is_new and self.relative_sample_loss(self.first) < SMALL_GAIN

    @property
    def has_large_weights(self) -> bool:
        gains = [kernel["gain"] for kernel in self.conditions.kernels]
        return max(gains, default=0) > 2.5 and not self.started_trained

    @property
    def has_small_weights(self) -> bool:
        gains = [kernel["gain"] for kernel in self.conditions.kernels[:-1]]
        return max(gains, default=1) < 0.15

    @property
    def hidden_sigmoids(self) -> int:
        return sum(layer["activation"] == "sigmoid" for layer in self.first["layers"][:-1])

    @property
    def is_still_falling(self) -> bool:
        """Whether the second half of the run gained nearly as much as the first."""
        if len(self.losses) < 3:
            return False
        start, end = self.losses[0], self.losses[-1]
        middle = (self.losses[len(self.losses) // 2] + self.losses[~(len(self.losses) // 2)]) / 2
        return start - end > 0.02 * self.constant_loss and middle - end > 0.25 * (start - end)

    @cached_property
    def rebound(self) -> float:
        """How far the loss was above its best so far, on average over the last third of the run.

        It is a multiple of the constant prediction's loss.
        """
        best, rises = math.inf, []
        for loss in self.losses:
            best = min(best, loss)
            rises.append(loss - best)
        return fmean(rises[len(rises) * 2 // 3 :] or [0]) / self.constant_loss

    @cached_property
    def good_rate(self) -> float:
        """A learning rate that suits this optimizer, loss and network."""
        conditions = self.conditions
        rate = _GOOD_RATES.get(conditions.optimizer, _GOOD_ADAPTIVE_RATE)
        if conditions.optimizer == "SGD":
            # A squared error curves more sharply than a cross-entropy.
            rate *= 1 if conditions.is_crossentropy else 0.4
            # The changes to all layers add up.
            rate *= 1 if len(conditions.kernels) <= 5 else 0.2
        elif conditions.optimizer != "Adadelta" and any(
            k["inputs"] > 256 for k in conditions.kernels
        ):
            # Every weight moves by about the rate, and a wide layer adds up all their moves.
            rate /= 3
        return round_to_one_digit(rate * min(1, 2 * (1 - min(conditions.momentum, 0.9))))

    @property
    def peak_rate_ratio(self) -> float:
        """The highest learning rate divided by `good_rate`, or 1 if it is unknown."""
        return self._rate_ratio(self.conditions.peak_rate)

    @cached_property
    def mean_rate(self) -> float | None:
        if rates := self.history.get("learning_rate"):
            return fmean(rates)
        return self.last.get("mean_rate", self.conditions.peak_rate)

    @property
    def mean_rate_ratio(self) -> float:
        return self._rate_ratio(self.mean_rate)

    def _rate_ratio(self, rate: float | None) -> float:
        # `good_rate` accounts for a momentum of up to 0.9. A higher one enlarges the steps further.
        momentum_factor = max(1, 0.1 / max(1 - self.conditions.momentum, 1e-3))
        return 1 if rate is None else rate * momentum_factor / self.good_rate

    @property
    def effective_steps(self) -> float:
        """The number of steps, scaled down if the mean learning rate is below `good_rate`."""
        return self.steps * min(self.mean_rate_ratio, 1)

    @property
    def is_short(self) -> bool:
        return self.effective_steps < 100

    @property
    def has_hardly_moved(self) -> bool:
        """Whether any gain over a constant may be the luck of the initial weights."""
        return self.conditions.is_new and self.effective_steps < 10
