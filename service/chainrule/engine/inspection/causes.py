"""Reasons for a poor result that show only in how training goes.

The thresholds are rules of thumb. docs/reference/diagnostics.md describes each finding.
"""

import math

from chainrule.engine.inspection import fixes
from chainrule.engine.inspection.evidence import (
    NO_GAIN,
    SMALL_GAIN,
    Evidence,
    or_infinity,
    trainable_layers,
    worst_layer,
)
from chainrule.engine.inspection.faults import Finding, describe_dead


def _against_constant(relative_loss: float) -> str:
    if not math.isfinite(relative_loss):
        return "no longer finite"
    if relative_loss >= 2:
        return f"{relative_loss:.3g} times that of a constant prediction"
    return f"{relative_loss:.0%} of that of a constant prediction"


def learning_rate_too_high(run: Evidence) -> Finding:
    fix, rate = fixes.lower_rate(run), run.conditions.peak_rate
    at_rate = "At this learning rate" if rate is None else f"At a learning rate of {rate:.3g}"
    if run.diverged:
        return f"{at_rate}, the loss grew until it was no longer finite.", fix
    if run.peak_rate_ratio < 0.3:
        return None
    # A run that starts from a trained network has a tiny first loss, and noise alone doubles it.
    start = max(run.first_loss, run.constant_loss)
    if (run.conditions.dropout or run.conditions.noise) and run.peak_rate_ratio < 3:
        # The first loss is measured without dropout and noise, which alone can raise it this much.
        start = max([start, *run.losses[:1]])
    peak = max(run.losses[len(run.losses) // 2 :], default=0)
    if peak > 1.5 * start and (run.is_stuck_above(SMALL_GAIN) or run.losses[-1] > 3 * start):
        return f"{at_rate}, the loss rose from {run.first_loss:.3g} to {peak:.3g}.", fix
    is_undone = (
        run.finished
        and run.losses
        and run.relative_sample_loss(run.last) > 0.9
        and run.is_stuck_above(NO_GAIN)
    )
    if is_undone and run.losses[-1] < 0.85 * run.constant_loss and not run.conditions.is_sorted:
        loss = _against_constant(run.relative_loss)
        return f"{at_rate}, the last steps undid the training. The loss is {loss}.", fix
    # With vanishing gradients only the last layer oscillates, and a lower rate would not help.
    has_vanishing_gradients = (
        run.conditions.optimizer == "SGD" and run.peak_rate_ratio < 100 and vanishing_gradients(run)
    )
    if run.peak_rate_ratio < 3 or has_vanishing_gradients:
        return None
    is_extreme = run.peak_rate_ratio >= 30
    for measure in ("dead", "saturated"):
        (before, _), (share, layer) = (worst_layer(s, measure) for s in (run.first, run.last))
        is_harmed = run.stalled or (is_extreme and run.is_stuck_above(SMALL_GAIN))
        is_mostly_dead = measure == "dead" and share >= 0.9 and run.is_stuck_above(0.1)
        if before < 0.7 <= share and (is_harmed or is_mostly_dead):
            return (
                f"{at_rate}, the steps left {share:.0%} of the units of {layer['name']} {measure}, "
                f"and the loss is {_against_constant(run.relative_loss)}.",
                fix,
            )
    weights_moved_far = or_infinity(run.last["weight_change"]) > 5
    is_unsteady = run.rebound > (0.02 if is_extreme and run.relative_loss > SMALL_GAIN else 0.1)
    if (
        (is_unsteady and run.is_stuck_above(0.2))
        or (is_extreme and run.stalled)
        or (run.peak_rate_ratio >= 100 and weights_moved_far and run.is_stuck_above(0.25))
        or (run.is_stuck_above(1.03) and (run.peak_rate_ratio >= 10 or not run.is_short))
    ):
        return (
            f"{at_rate}, the steps overshoot. The loss is {_against_constant(run.relative_loss)}.",
            fix,
        )
    return None


def learning_rate_too_low(run: Evidence) -> Finding:
    if run.started_trained or run.diverged:
        # A network that starts out trained is meant to move little.
        return None
    change = or_infinity(run.last["weight_change"])
    if run.mean_rate is None:
        is_low = run.stalled and run.steps >= 20 and change < 0.02
    elif vanishing_gradients(run):
        is_low = run.mean_rate_ratio < 0.015
    else:
        is_unfinished = run.is_still_falling or run.has_hardly_moved
        is_very_slow = run.mean_rate_ratio < 0.05 and run.is_stuck_above(0.6) and is_unfinished
        is_low = run.is_short and (is_very_slow or (run.mean_rate_ratio < 0.15 and run.stalled))
    if not is_low:
        return None
    rate = "" if run.mean_rate is None else f" at a mean learning rate of {run.mean_rate:.3g}"
    return (
        f"In {run.steps:,} steps{rate}, the weights moved by {change:.2%}. The loss is still "
        f"{_against_constant(run.relative_loss)}.",
        fixes.raise_rate(run),
    )


def too_much_regularization(run: Evidence) -> Finding:
    conditions, loss = run.conditions, f"The loss is {_against_constant(run.relative_loss)}."
    lower_dropout = "Set the rate of every dropout layer to 0.1."
    heavy = {name: rate for name, rate in conditions.dropout.items() if rate >= 0.7}
    if heavy and run.is_stuck_above(SMALL_GAIN if max(heavy.values()) >= 0.9 else 0.95):
        name = max(heavy, key=lambda name: heavy[name])
        return (
            f"{name} drops {heavy[name]:.0%} of its inputs, which leaves too little. {loss}",
            lower_dropout,
        )
    penalty = run.first.get("penalty") or 0
    outweighs = penalty > (0.3 if run.steps >= 100 else 3) * run.constant_loss
    limit = 0.5 if conditions.penalty_factor >= 0.2 else 0.96
    if (
        outweighs
        and run.is_stuck_above(limit)
        and (run.mean_rate_ratio >= 0.05 or not run.is_short)
    ):
        return (
            f"The regularizers' penalty began at {penalty:.3g}, against {run.constant_loss:.3g} "
            f"for predicting a constant, so shrinking the weights pays more than learning. {loss}",
            fixes.REMOVE_PENALTIES,
        )
    if not run.is_stuck_above(0.9):
        return None
    if (kept := math.prod(1 - rate for rate in conditions.dropout.values())) < 0.1 and run.stalled:
        return f"Only {kept:.1%} of the paths get past all dropout layers. {loss}", lower_dropout
    if noisy_layers := [name for name, deviation in conditions.noise.items() if deviation >= 2]:
        return f"The noise of {noisy_layers[0]} drowns its inputs. {loss}", "Set its stddev to 0.1."
    is_adaptive = conditions.optimizer not in ("SGD", "Adagrad", "Adadelta")
    shrinkage = conditions.weight_decay * (run.mean_rate or 0) * run.steps
    if shrinkage > 1 and conditions.weight_decay >= (1 if is_adaptive else 0.02):
        return (
            f"A weight_decay of {conditions.weight_decay:g} shrinks the weights faster than they "
            f"learn. {loss}",
            "Set weight_decay to 0.0001.",
        )
    return None


def vanishing_gradients(run: Evidence) -> Finding:
    if not run.stalled or run.diverged:
        return None
    layers = trainable_layers(run.first)
    first, strongest = layers[0], max(layers, key=lambda layer: layer["gradient_norm"])
    hidden = run.conditions.kernels[:-1]
    # Adaptive optimizers such as Adam scale small gradients up, so they stall only on a far smaller
    # ratio.
    is_sgd_or_adagrad = run.conditions.optimizer in ("SGD", "Adagrad")
    min_gradient_ratio = 0.03 if is_sgd_or_adagrad and len(hidden) > 1 else 1e-3
    if first["gradient_norm"] < min_gradient_ratio * strongest["gradient_norm"]:
        return (
            f"Gradients fade on the way back, from {strongest['gradient_norm']:.2g} in "
            f"{strongest['name']} to {first['gradient_norm']:.2g} in {first['name']}, "
            "so the first layers hardly learn.",
            fixes.reinitialize(run),
        )
    if (sigmoids := run.hidden_sigmoids) >= (2 if is_sgd_or_adagrad else 3):
        return (
            f"Each of the {sigmoids} hidden sigmoids passes on at most a quarter of the gradient, "
            "so the first layers hardly learn.",
            fixes.reinitialize(run),
        )
    if run.has_small_weights and run.relative_loss < 1.1:
        return (
            f"The initial weights are too small: the gradient of {first['name']} has the norm "
            f"{first['gradient_norm']:.2g} before the first step.",
            fixes.reinitialize(run),
        )
    return None


def dead_relus(run: Evidence) -> Finding:
    share, layer = worst_layer(run.last, "dead")
    if not ((share >= 0.7 and run.stalled) or (share >= 0.9 and run.is_stuck_above(0.1))):
        return None
    fix = "Replace the hidden layers' relu with leaky_relu."
    if layer is run.last["layers"][-1]:
        fix = "Set the last layer's activation to linear."
    return describe_dead(share, layer), fix


def unshuffled_rows(run: Evidence) -> Finding:
    if not (run.conditions.is_sorted and run.failed):
        return None
    return (
        "Neighbouring rows have like targets and are not shuffled, so the network follows the "
        "latest batches and forgets the others.",
        "Set shuffle to true.",
    )


def too_few_steps(run: Evidence) -> Finding:
    val_losses = run.history.get("val_loss", ())
    was_gaining = run.failed and len(val_losses) > 0 and val_losses[-1] == min(val_losses)
    ended_too_soon = (
        run.stalled or was_gaining or (run.has_hardly_moved and run.is_stuck_above(0.9))
    )
    could_gain = run.is_short or (run.is_still_falling and run.relative_loss > 1.02)
    if not (run.finished and could_gain and ended_too_soon) or _has_only_memorized(run):
        return None
    steps = "1 step" if run.steps == 1 else f"{run.steps:,} steps"
    relative_loss = max(run.relative_loss, run.relative_val_loss or 0)
    return (
        f"Training ended after {steps}, with the loss at {_against_constant(relative_loss)}.",
        fixes.train_longer(run),
    )


def _has_only_memorized(run: Evidence) -> bool:
    """Whether the validation loss has stopped falling without ever beating a constant's."""
    val_losses, constant = run.history.get("val_loss", ()), run.conditions.val_constant_loss
    if (
        (run.relative_val_loss or 0) < NO_GAIN
        or not constant
        or run.relative_loss > 1.02
        or run.steps < 100
    ):
        return False
    best = min(val_losses) - (run.last.get("penalty") or 0)
    late_gain = min(val_losses[: len(val_losses) // 2 + 1]) - min(val_losses)
    return best >= NO_GAIN * constant and late_gain < (0.01 if run.is_short else 0.03) * constant


def linear_network(run: Evidence) -> Finding:
    is_linear = not any(layer["activation"] for layer in run.first["layers"][:-1])
    if not (run.finished and run.stalled and is_linear and run.relative_loss < 1.05):
        return None
    return (
        f"The loss settled at {_against_constant(run.relative_loss)}. No hidden layer has an "
        "activation, so the network can only learn straight lines.",
        "Add a Dense layer of 32 relu units before the last layer.",
    )


def uninformative_inputs(run: Evidence) -> Finding:
    is_narrow = any(kernel["units"] < 4 for kernel in run.conditions.kernels[:-1])
    has_moved = run.relative_loss < 0.95 or or_infinity(run.last["weight_change"]) > 0.05
    # A narrow or a very deep network can miss what the inputs do tell.
    if is_narrow or (len(run.conditions.kernels) > 5 and run.relative_loss > 0.95):
        return None
    if not (has_moved and _has_only_memorized(run)):
        return None
    if run.conditions.has_class_weight and run.relative_loss < SMALL_GAIN:
        # Class weights raise the validation loss, which may hide an epoch that was good.
        return None
    return (
        "In no epoch was the validation loss clearly below that of a constant prediction, and "
        f"the training loss is {run.relative_loss:.0%} of it. The network found nothing that "
        "carries over to new rows.",
        "Check that each row has its own target. If it does, add inputs that bear on the target, "
        "or more rows.",
    )


def overfitting(run: Evidence) -> Finding:
    val_losses = run.history.get("val_loss", ())[: run.kept_epoch]
    # Until the run ends, early stopping may still restore the weights of a better epoch.
    if len(val_losses) < 2 or (run.conditions.restores_best and not run.finished):
        return None
    best, training_loss = val_losses.index(min(val_losses)), run.losses[len(val_losses) - 1]
    # The best of the last three epochs is used, so that one noisy epoch does not count.
    recent_val_loss = min(val_losses[-3:])
    worsened = recent_val_loss - val_losses[best] > max(
        0.1 * val_losses[best], 0.02 * val_losses[0]
    )
    losses_separated = (
        worsened and training_loss < 0.9 * run.losses[best] and training_loss < recent_val_loss
    )
    failed_after_best = (
        run.failed and run.relative_loss < 0.95 and val_losses[best] < 0.98 * val_losses[-1]
    )
    if not (losses_separated or failed_after_best):
        return None
    return (
        f"The validation loss was lowest in epoch {best + 1} ({val_losses[best]:.3g}), and rose to "
        f"{val_losses[-1]:.3g} while the training loss fell to {training_loss:.3g}.",
        "Use early_stopping on val_loss, with a patience of 10 and restore_best_weights. To gain "
        "more, add Dropout or weight decay, or get more rows.",
    )


def no_better_than_constant(run: Evidence) -> Finding:
    if not (run.finished and run.failed):
        return None
    rows, relative_loss = max(
        ("training", run.relative_loss),
        ("validation", run.relative_val_loss or 0),
        key=lambda p: p[1],
    )
    what = (
        f"The loss on the {rows} rows is {_against_constant(relative_loss)}, and no one cause "
        "stands out."
    )
    return (
        what,
        "Under a new model name, leave out architecture, optimizer and epochs, to train a "
        "designed network. If that does no better, check the targets, and add inputs that bear "
        "on them.",
    )
