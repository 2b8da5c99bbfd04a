"""Changes to a job's settings, worded once so that no two findings disagree on them."""

import math

from chainrule.engine.inspection.evidence import Evidence, learning_layers, rounded

REMOVE_PENALTIES = (
    "Remove the regularizers. If the network then overfits, bring them back at 0.0001."
)
_ENOUGH_STEPS = 1500
_RECTIFIERS = {"relu", "relu6", "leaky_relu", "elu", "gelu", "silu", "mish"}


def raise_rate(run: Evidence) -> str:
    if run.given.peak_rate is None:
        return "Multiply the learning rate by 100."
    return _set_rate(run, "Raise", run.good_rate)


def lower_rate(run: Evidence) -> str:
    if run.given.peak_rate is None:
        return "Divide the learning rate by 100."
    rate = min(run.good_rate, run.given.peak_rate / (1 if run.given.momentum > 0.95 else 5))
    slope = math.hypot(*(layer["gradient_norm"] for layer in learning_layers(run.first)))
    if run.given.optimizer == "SGD" and slope and math.isfinite(run.first_loss):
        # A step that would take away the whole loss at the first slope is sure to overshoot.
        rate = min(rate, 0.25 * run.first_loss / slope**2 * (1 - min(run.given.momentum, 0.8)))
    return _set_rate(run, "Lower", rounded(rate))


def _set_rate(run: Evidence, verb: str, rate: float) -> str:
    fix = f"{verb} the learning rate to {rate:g}"
    if run.given.has_schedule:
        fix += ", as a plain number in place of the schedule"
    elif verb == "Raise" and len(set(run.history.get("learning_rate", ()))) > 1:
        fix = f"Leave out reduce_lr_on_plateau, and set the learning rate to {rate:g}"
    return fix + (", and set momentum to 0.9." if run.given.momentum > 0.95 else ".")


def train_longer(run: Evidence) -> str:
    given = run.given
    epochs = math.ceil(max(_ENOUGH_STEPS, 3 * run.steps) / (given.steps_per_epoch or 1))
    if not given.steps_per_epoch:
        return "Train for ten times as many epochs."
    fix = f"Train for {epochs} epochs"
    if run.finished and len(run.losses) < given.epochs:
        fix += ", with no max_seconds or shorter patience to end them early"
    if "val_loss" in run.history:
        patience = math.ceil(epochs / 3)
        fix += f", and set early_stopping's patience to {patience} with restore_best_weights"
    return f"{fix}."


def initialize(run: Evidence) -> str:
    """Weights and activations that keep signals at about the same size from layer to layer."""
    hidden = {layer["activation"] for layer in run.first["layers"][:-1]}
    initializer = "he_normal" if hidden & _RECTIFIERS else "glorot_uniform"
    fix = f"every kernel_initializer to {initializer}."
    if flat := sorted(hidden & {"sigmoid", "hard_sigmoid", "softmax"}):
        return f"Replace the hidden layers' {flat[0]} with tanh, and set {fix}"
    return f"Set {fix}"


def besides(run: Evidence) -> list[str]:
    """What else would keep the run from learning once its cause is put right."""
    fixes = []
    if run.peak_pace >= 30:
        fixes.append(_set_rate(run, "Lower", run.good_rate))
    elif run.mean_pace < 0.25 and not run.diverged and run.is_above(0.9):
        fixes.append(raise_rate(run))
    if run.failed:
        is_ill_sized = run.has_large_weights or run.has_small_weights
        if run.given.is_new and (is_ill_sized or run.hidden_sigmoids >= 3):
            fixes.append(initialize(run))
        if run.given.penalty_factor >= 0.05:
            fixes.append(REMOVE_PENALTIES)
        planned = run.given.epochs * run.given.steps_per_epoch
        if 0 < (run.steps if run.finished else planned) < 150:
            fixes.append(train_longer(run))
    return fixes
