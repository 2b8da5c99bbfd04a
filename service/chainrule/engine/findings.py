"""Why a network does not learn, in plain words, read from its snapshots and its history."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

Snapshot = dict[str, Any]
# What happened, and what to try.
Finding = tuple[str, str] | None


class _Run(NamedTuple):
    snapshots: Sequence[Snapshot]
    history: Mapping[str, Sequence[float]]
    kept_epoch: int
    diverged: bool

    @property
    def first_loss(self) -> float:
        return _or_infinity(self.snapshots[0]["loss"])

    @property
    def last_loss(self) -> float:
        return math.inf if self.diverged else _or_infinity(self.snapshots[-1]["loss"])

    @property
    def learned(self) -> bool:
        return self.last_loss < 0.5 * self.first_loss or self.beats_a_constant(self.last_loss)

    def beats_a_constant(self, loss: float) -> bool:
        return loss < 0.8 * (self.snapshots[0]["constant_loss"] or 0)


def findings(
    snapshots: Sequence[Snapshot],
    history: Mapping[str, Sequence[float]],
    kept_epoch: int | None = None,
    *,
    diverged: bool = False,
) -> list[dict[str, str]]:
    if not snapshots:
        return []
    run = _Run(snapshots, history, kept_epoch or len(history.get("loss", ())), diverged)
    found = {code: finding for code, check in _CHECKS.items() if (finding := check(run))}
    if "exploding_gradients" in found:
        found.pop("vanishing_gradients", None)
    if found.keys() & {"vanishing_gradients", "dead_relus"}:
        # Those are why the weights stand still.
        found.pop("learning_rate_too_low", None)
    return [{"code": code, "message": what, "fix": fix} for code, (what, fix) in found.items()]


def _or_infinity(value: float | None) -> float:
    return math.inf if value is None else value


def _learning_layers(snapshot: Snapshot) -> list[Snapshot]:
    return [layer for layer in snapshot["layers"] if layer["gradient_norm"] is not None]


def _vanishing_gradients(run: _Run) -> Finding:
    if run.learned or run.diverged:
        return None
    fix = "Use relu with he_normal, or tanh with glorot_uniform. Add BatchNormalization, or use "
    fix += "fewer layers."
    for snapshot in (run.snapshots[0], run.snapshots[-1]):
        layers = _learning_layers(snapshot)
        first, strongest = layers[0], max(layers, key=lambda layer: layer["gradient_norm"])
        is_dead = any(layer["dead"] == 1 for layer in snapshot["layers"])
        if first["gradient_norm"] < 1e-3 * strongest["gradient_norm"] and not is_dead:
            return (
                f"Gradients fade on the way back, from {strongest['gradient_norm']:.2g} in "
                f"{strongest['name']} to {first['gradient_norm']:.2g} in {first['name']}, "
                "so the first layers hardly learn.",
                fix,
            )
    # Units that saturate only as they train have become sure of something, which is no fault.
    ends = zip(run.snapshots[0]["layers"][:-1], run.snapshots[-1]["layers"], strict=False)
    for before, layer in ends:
        if min(before["saturated"] or 0, layer["saturated"] or 0) > 0.5:
            return (
                f"{layer['saturated']:.0%} of the outputs of {layer['name']} are at the flat ends "
                f"of its {layer['activation']}, where almost no gradient gets through.",
                f"Start from smaller weights, and scale the inputs. {fix}",
            )
    return None


def _exploding_gradients(run: _Run) -> Finding:
    start = run.snapshots[0]
    # Large inputs or targets rightly make large outputs and gradients.
    expected = max(1, _or_infinity(start["input_scale"]), start["target_scale"])
    for snapshot in run.snapshots:
        layers = _learning_layers(snapshot)
        steepest = max(layers, key=lambda layer: layer["gradient_norm"])
        norm = steepest["gradient_norm"]
        reach = max(
            max(-layer["histogram"]["low"], layer["histogram"]["high"])
            for layer in snapshot["layers"]
        )
        grows_forwards = norm > 1e3 * expected and reach > 1e2 * expected
        grows_backwards = norm > 1e2 * expected and norm > 1e3 * layers[-1]["gradient_norm"]
        if grows_forwards or grows_backwards:
            when = f"after epoch {snapshot['epoch']}" if snapshot["step"] else "from the start"
            return (
                f"The gradient of {steepest['name']} has the norm {norm:.2g} {when}, so each "
                "step throws its weights far off.",
                "Start from smaller weights (he_normal or glorot_uniform), lower the learning "
                "rate, or set the optimizer's clipnorm.",
            )
    return None


def _dead_relus(run: _Run) -> Finding:
    worst = max(run.snapshots[-1]["layers"], key=lambda layer: layer["dead"] or 0)
    if (worst["dead"] or 0) < (0.9 if run.learned else 0.7):
        return None
    return (
        f"{worst['dead']:.0%} of the units of {worst['name']} gave 0 for every sampled row, "
        "so they no longer learn.",
        "Lower the learning rate, start the biases at zero, or use leaky_relu.",
    )


def _unscaled_inputs(run: _Run) -> Finding:
    scale = _or_infinity(run.snapshots[0]["input_scale"])
    if scale < 20:
        return None
    return (
        f"Some inputs are typically {scale:.3g} in size, and networks learn best from about 1.",
        "Start the network with a Normalization layer, or Rescaling with a scale of 1/255 for "
        "images.",
    )


def _learning_rate_too_high(run: _Run) -> Finding:
    fix = "Divide the learning rate by 10, or let it decay with a schedule."
    losses = run.history.get("loss", ())
    if run.diverged:
        return "The loss grew until it was no longer finite.", fix
    peak = max(losses, default=0)
    # A run that starts from a trained network has a tiny first loss, and noise alone doubles it.
    floor = 0.01 * run.snapshots[0]["target_scale"] ** 2
    late = losses[len(losses) // 2 :]
    ends_badly = late and max(late) > max(run.first_loss, floor) * 1.5
    if ends_badly or (peak > 2 * max(run.first_loss, floor) and not run.learned):
        return f"The loss rose from {run.first_loss:.3g} to {peak:.3g} as the network trained.", fix
    return None


def _learning_rate_too_low(run: _Run) -> Finding:
    last = run.snapshots[-1]
    if run.beats_a_constant(run.first_loss):
        # A network that starts out trained is meant to move little.
        return None
    change = _or_infinity(last["weight_change"])
    if last["step"] < 20 or change > 0.02 or not 0.9 < run.last_loss / (run.first_loss or 1) < 1.01:
        return None
    return (
        f"In {last['step']:,} steps the weights moved by {change:.2%}, and the loss only went "
        f"from {run.first_loss:.4g} to {run.last_loss:.4g}.",
        "Multiply the learning rate by 10, or train for longer.",
    )


def _overfitting(run: _Run) -> Finding:
    held_out = run.history.get("val_loss", ())[: run.kept_epoch]
    if len(held_out) < 4:
        return None
    losses, best = run.history["loss"], held_out.index(min(held_out))
    # Three epochs in a row rule out a noisy one.
    kept, trained = min(held_out[-3:]), losses[len(held_out) - 1]
    worsened = kept - held_out[best] > max(0.1 * held_out[best], 0.02 * held_out[0])
    if not (worsened and trained < 0.9 * losses[best] and trained < kept):
        return None
    return (
        f"The validation loss was lowest in epoch {best + 1} ({held_out[best]:.3g}), and rose to "
        f"{held_out[-1]:.3g} while the training loss fell to {trained:.3g}.",
        "Use early_stopping with restore_best_weights, add Dropout or weight decay, or get more "
        "rows.",
    )


_CHECKS: dict[str, Callable[[_Run], Finding]] = {
    "unscaled_inputs": _unscaled_inputs,
    "exploding_gradients": _exploding_gradients,
    "vanishing_gradients": _vanishing_gradients,
    "dead_relus": _dead_relus,
    "learning_rate_too_high": _learning_rate_too_high,
    "learning_rate_too_low": _learning_rate_too_low,
    "overfitting": _overfitting,
}
