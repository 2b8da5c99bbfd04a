"""Changes to a job's settings, worded once so that no two findings disagree on them."""

import math

from chainrule.engine.inspection.evidence import Evidence, round_to_one_digit, trainable_layers

REMOVE_PENALTIES = (
    "Remove the regularizers. If the network then overfits, bring them back at 0.0001."
)
_ENOUGH_STEPS = 1500
_RECTIFIERS = {"relu", "relu6", "leaky_relu", "elu", "gelu", "silu", "mish"}


def raise_rate(run: Evidence) -> str:
    if run.conditions.peak_rate is None:
        return "Multiply the learning rate by 100."
    return _set_rate(run, "Raise", run.good_rate)


def lower_rate(run: Evidence) -> str:
    if run.conditions.peak_rate is None:
        return "Divide the learning rate by 100."
    rate = min(
        run.good_rate, run.conditions.peak_rate / (1 if run.conditions.momentum > 0.95 else 5)
    )
    gradient_norm = math.hypot(*(layer["gradient_norm"] for layer in trainable_layers(run.first)))
    if run.conditions.optimizer == "SGD" and gradient_norm and math.isfinite(run.first_loss):
        # An SGD step lowers the loss by about rate × gradient_norm². A step that would remove the
        # whole initial loss is sure to overshoot.
        rate = min(
            rate, 0.25 * run.first_loss / gradient_norm**2 * (1 - min(run.conditions.momentum, 0.8))
        )
    return _set_rate(run, "Lower", round_to_one_digit(rate))


def _set_rate(run: Evidence, verb: str, rate: float) -> str:
    fix = f"{verb} the learning rate to {rate:g}"
    if run.conditions.has_schedule:
        fix += ", as a plain number in place of the schedule"
    elif verb == "Raise" and len(set(run.history.get("learning_rate", ()))) > 1:
        fix = f"Leave out reduce_lr_on_plateau, and set the learning rate to {rate:g}"
    return fix + (", and set momentum to 0.9." if run.conditions.momentum > 0.95 else ".")


def train_longer(run: Evidence) -> str:
    conditions = run.conditions
    epochs = math.ceil(max(_ENOUGH_STEPS, 3 * run.steps) / (conditions.steps_per_epoch or 1))
    if not conditions.steps_per_epoch:
        return "Train for ten times as many epochs."
    fix = f"Train for {epochs} epochs"
    if run.finished and len(run.losses) < conditions.epochs:
        fix += ", with no max_seconds or shorter patience to end them early"
    if "val_loss" in run.history:
        patience = math.ceil(epochs / 3)
        fix += f", and set early_stopping's patience to {patience} with restore_best_weights"
    return f"{fix}."


def reinitialize(run: Evidence) -> str:
    """Advise an initializer and activations that keep signals the same size across layers."""
    hidden = {layer["activation"] for layer in run.first["layers"][:-1]}
    initializer = "he_normal" if hidden & _RECTIFIERS else "glorot_uniform"
    fix = f"every kernel_initializer to {initializer}."
    if saturating := sorted(hidden & {"sigmoid", "hard_sigmoid", "softmax"}):
        return f"Replace the hidden layers' {saturating[0]} with tanh, and set {fix}"
    return f"Set {fix}"


def further_fixes(run: Evidence) -> list[str]:
    """List the other changes that the run needs in order to learn, once its cause is fixed."""
    fixes = []
    if run.peak_rate_ratio >= 30:
        fixes.append(_set_rate(run, "Lower", run.good_rate))
    elif run.mean_rate_ratio < 0.25 and not run.diverged and run.is_stuck_above(0.9):
        fixes.append(raise_rate(run))
    if run.failed:
        is_badly_initialized = run.has_large_weights or run.has_small_weights
        if run.conditions.is_new and (is_badly_initialized or run.hidden_sigmoids >= 3):
            fixes.append(reinitialize(run))
        if run.conditions.penalty_factor >= 0.05:
            fixes.append(REMOVE_PENALTIES)
        planned = run.conditions.epochs * run.conditions.steps_per_epoch
        if 0 < (run.steps if run.finished else planned) < 150:
            fixes.append(train_longer(run))
    return fixes
