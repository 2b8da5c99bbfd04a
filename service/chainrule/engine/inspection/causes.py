"""Reasons for a poor result that show only in how training goes."""

import math

from chainrule.engine.inspection import fixes
from chainrule.engine.inspection.evidence import (
    NO_GAIN,
    SMALL_GAIN,
    Evidence,
    learning_layers,
    or_infinity,
    worst_layer,
)
from chainrule.engine.inspection.faults import Finding, describe_dead


def _against_constant(fit: float) -> str:
    if not math.isfinite(fit):
        return "no longer finite"
    if fit >= 2:
        return f"{fit:.3g} times that of a constant prediction"
    return f"{fit:.0%} of that of a constant prediction"


def learning_rate_too_high(run: Evidence) -> Finding:
    fix, rate = fixes.lower_rate(run), run.given.peak_rate
    at = "At this learning rate" if rate is None else f"At a learning rate of {rate:.3g}"
    if run.diverged:
        return f"{at}, the loss grew until it was no longer finite.", fix
    if run.peak_pace < 0.3:
        return None
    # A run that starts from a trained network has a tiny first loss, and noise alone doubles it.
    start = max(run.first_loss, run.constant_loss)
    if (run.given.dropout or run.given.noise) and run.peak_pace < 3:
        # The first loss is measured without them, and they alone can raise it this much.
        start = max([start, *run.losses[:1]])
    peak = max(run.losses[len(run.losses) // 2 :], default=0)
    if peak > 1.5 * start and (run.is_above(SMALL_GAIN) or run.losses[-1] > 3 * start):
        return f"{at}, the loss rose from {run.first_loss:.3g} to {peak:.3g}.", fix
    is_undone = (
        run.finished and run.losses and run.on_sample(run.last) > 0.9 and run.is_above(NO_GAIN)
    )
    if is_undone and run.losses[-1] < 0.85 * run.constant_loss and not run.given.is_sorted:
        loss = _against_constant(run.fit)
        return f"{at}, the last steps undid the training. The loss is {loss}.", fix
    # Where gradients fade, the last layer alone jitters, and a lower rate would not help.
    is_fading = run.given.optimizer == "SGD" and run.peak_pace < 100 and vanishing_gradients(run)
    if run.peak_pace < 3 or is_fading:
        return None
    is_extreme = run.peak_pace >= 30
    for measure in ("dead", "saturated"):
        (before, _), (share, layer) = (worst_layer(s, measure) for s in (run.first, run.last))
        is_harmed = run.stalled or (is_extreme and run.is_above(SMALL_GAIN))
        is_wasted = measure == "dead" and share >= 0.9 and run.is_above(0.1)
        if before < 0.7 <= share and (is_harmed or is_wasted):
            return (
                f"{at}, the steps left {share:.0%} of the units of {layer['name']} {measure}, "
                f"and the loss is {_against_constant(run.fit)}.",
                fix,
            )
    is_flung = or_infinity(run.last["weight_change"]) > 5
    is_unsteady = run.rebound > (0.02 if is_extreme and run.fit > SMALL_GAIN else 0.1)
    if (
        (is_unsteady and run.is_above(0.2))
        or (is_extreme and run.stalled)
        or (run.peak_pace >= 100 and is_flung and run.is_above(0.25))
        or (run.is_above(1.03) and (run.peak_pace >= 10 or not run.is_short))
    ):
        return f"{at}, the steps overshoot. The loss is {_against_constant(run.fit)}.", fix
    return None


def learning_rate_too_low(run: Evidence) -> Finding:
    if run.started_trained or run.diverged:
        # A network that starts out trained is meant to move little.
        return None
    change = or_infinity(run.last["weight_change"])
    if run.mean_rate is None:
        is_low = run.stalled and run.steps >= 20 and change < 0.02
    elif vanishing_gradients(run):
        is_low = run.mean_pace < 0.015
    else:
        is_unfinished = run.is_still_falling or run.has_hardly_moved
        is_crawling = run.mean_pace < 0.05 and run.is_above(0.6) and is_unfinished
        is_low = run.is_short and (is_crawling or (run.mean_pace < 0.15 and run.stalled))
    if not is_low:
        return None
    rate = "" if run.mean_rate is None else f" at a mean learning rate of {run.mean_rate:.3g}"
    return (
        f"In {run.steps:,} steps{rate}, the weights moved by {change:.2%}. The loss is still "
        f"{_against_constant(run.fit)}.",
        fixes.raise_rate(run),
    )


def too_much_regularization(run: Evidence) -> Finding:
    given, loss = run.given, f"The loss is {_against_constant(run.fit)}."
    thin_less = "Set the rate of every dropout layer to 0.1."
    heavy = {name: rate for name, rate in given.dropout.items() if rate >= 0.7}
    if heavy and run.is_above(SMALL_GAIN if max(heavy.values()) >= 0.9 else 0.95):
        name = max(heavy, key=lambda name: heavy[name])
        return (
            f"{name} drops {heavy[name]:.0%} of its inputs, which leaves too little. {loss}",
            thin_less,
        )
    penalty = run.first.get("penalty") or 0
    outweighs = penalty > (0.3 if run.steps >= 100 else 3) * run.constant_loss
    limit = 0.5 if given.penalty_factor >= 0.2 else 0.96
    if outweighs and run.is_above(limit) and (run.mean_pace >= 0.05 or not run.is_short):
        return (
            f"The regularizers' penalty began at {penalty:.3g}, against {run.constant_loss:.3g} "
            f"for predicting a constant, so shrinking the weights pays more than learning. {loss}",
            fixes.REMOVE_PENALTIES,
        )
    if not run.is_above(0.9):
        return None
    if (kept := math.prod(1 - rate for rate in given.dropout.values())) < 0.1 and run.stalled:
        return f"Only {kept:.1%} of the paths get past all dropout layers. {loss}", thin_less
    if loud := [name for name, deviation in given.noise.items() if deviation >= 2]:
        return f"The noise of {loud[0]} drowns its inputs. {loss}", "Set its stddev to 0.1."
    is_adaptive = given.optimizer not in ("SGD", "Adagrad", "Adadelta")
    shrinkage = given.weight_decay * (run.mean_rate or 0) * run.steps
    if shrinkage > 1 and given.weight_decay >= (1 if is_adaptive else 0.02):
        return (
            f"A weight_decay of {given.weight_decay:g} shrinks the weights faster than they "
            f"learn. {loss}",
            "Set weight_decay to 0.0001.",
        )
    return None


def vanishing_gradients(run: Evidence) -> Finding:
    if not run.stalled or run.diverged:
        return None
    layers = learning_layers(run.first)
    first, strongest = layers[0], max(layers, key=lambda layer: layer["gradient_norm"])
    hidden = run.given.kernels[:-1]
    # Adam and its kin enlarge small gradients, so only a far steeper fade holds them back.
    is_plain = run.given.optimizer in ("SGD", "Adagrad")
    fade = 0.03 if is_plain and len(hidden) > 1 else 1e-3
    if first["gradient_norm"] < fade * strongest["gradient_norm"]:
        return (
            f"Gradients fade on the way back, from {strongest['gradient_norm']:.2g} in "
            f"{strongest['name']} to {first['gradient_norm']:.2g} in {first['name']}, "
            "so the first layers hardly learn.",
            fixes.initialize(run),
        )
    if (sigmoids := run.hidden_sigmoids) >= (2 if is_plain else 3):
        return (
            f"Each of the {sigmoids} hidden sigmoids passes on at most a quarter of the gradient, "
            "so the first layers hardly learn.",
            fixes.initialize(run),
        )
    if run.has_small_weights and run.fit < 1.1:
        return (
            f"The initial weights are too small: the gradient of {first['name']} has the norm "
            f"{first['gradient_norm']:.2g} before the first step.",
            fixes.initialize(run),
        )
    return None


def dead_relus(run: Evidence) -> Finding:
    share, layer = worst_layer(run.last, "dead")
    if not ((share >= 0.7 and run.stalled) or (share >= 0.9 and run.is_above(0.1))):
        return None
    fix = "Replace the hidden layers' relu with leaky_relu."
    if layer is run.last["layers"][-1]:
        fix = "Set the last layer's activation to linear."
    return describe_dead(share, layer), fix


def unshuffled_rows(run: Evidence) -> Finding:
    if not (run.given.is_sorted and run.failed):
        return None
    return (
        "Neighbouring rows have like targets and are not shuffled, so the network follows the "
        "latest batches and forgets the others.",
        "Set shuffle to true.",
    )


def too_few_steps(run: Evidence) -> Finding:
    held_out = run.history.get("val_loss", ())
    was_gaining = run.failed and len(held_out) > 0 and held_out[-1] == min(held_out)
    is_cut_off = run.stalled or was_gaining or (run.has_hardly_moved and run.is_above(0.9))
    could_gain = run.is_short or (run.is_still_falling and run.fit > 1.02)
    if not (run.finished and could_gain and is_cut_off) or _has_only_memorized(run):
        return None
    steps = "1 step" if run.steps == 1 else f"{run.steps:,} steps"
    fit = max(run.fit, run.held_out_fit or 0)
    return (
        f"Training ended after {steps}, with the loss at {_against_constant(fit)}.",
        fixes.train_longer(run),
    )


def _has_only_memorized(run: Evidence) -> bool:
    """Whether the validation loss has stopped falling without ever beating a constant's."""
    held_out, constant = run.history.get("val_loss", ()), run.given.val_constant_loss
    if (run.held_out_fit or 0) < NO_GAIN or not constant or run.fit > 1.02 or run.steps < 100:
        return False
    best = min(held_out) - (run.last.get("penalty") or 0)
    late_gain = min(held_out[: len(held_out) // 2 + 1]) - min(held_out)
    return best >= NO_GAIN * constant and late_gain < (0.01 if run.is_short else 0.03) * constant


def linear_network(run: Evidence) -> Finding:
    is_linear = not any(layer["activation"] for layer in run.first["layers"][:-1])
    if not (run.finished and run.stalled and is_linear and run.fit < 1.05):
        return None
    return (
        f"The loss settled at {_against_constant(run.fit)}. No hidden layer has an activation, "
        "so the network can only learn straight lines.",
        "Add a Dense layer of 32 relu units before the last layer.",
    )


def uninformative_inputs(run: Evidence) -> Finding:
    is_narrow = any(kernel["units"] < 4 for kernel in run.given.kernels[:-1])
    has_moved = run.fit < 0.95 or or_infinity(run.last["weight_change"]) > 0.05
    # A narrow or a very deep network can miss what the inputs do tell.
    if is_narrow or (len(run.given.kernels) > 5 and run.fit > 0.95):
        return None
    if not (has_moved and _has_only_memorized(run)):
        return None
    if run.given.has_class_weight and run.fit < SMALL_GAIN:
        # Class weights raise the validation loss, which may hide an epoch that was good.
        return None
    return (
        "In no epoch was the validation loss clearly below that of a constant prediction, and "
        f"the training loss is {run.fit:.0%} of it. The network found nothing that carries over "
        "to new rows.",
        "Check that each row has its own target. If it does, add inputs that bear on the target, "
        "or more rows.",
    )


def overfitting(run: Evidence) -> Finding:
    held_out = run.history.get("val_loss", ())[: run.kept_epoch]
    # Until the end, it is open whether early stopping will go back to a better epoch.
    if len(held_out) < 2 or (run.given.restores_best and not run.finished):
        return None
    best, trained = held_out.index(min(held_out)), run.losses[len(held_out) - 1]
    # Three epochs in a row rule out a noisy one.
    kept = min(held_out[-3:])
    worsened = kept - held_out[best] > max(0.1 * held_out[best], 0.02 * held_out[0])
    has_parted = worsened and trained < 0.9 * run.losses[best] and trained < kept
    is_spoilt = run.failed and run.fit < 0.95 and held_out[best] < 0.98 * held_out[-1]
    if not (has_parted or is_spoilt):
        return None
    return (
        f"The validation loss was lowest in epoch {best + 1} ({held_out[best]:.3g}), and rose to "
        f"{held_out[-1]:.3g} while the training loss fell to {trained:.3g}.",
        "Use early_stopping on val_loss, with a patience of 10 and restore_best_weights. To gain "
        "more, add Dropout or weight decay, or get more rows.",
    )


def no_better_than_constant(run: Evidence) -> Finding:
    if not (run.finished and run.failed):
        return None
    rows, fit = max(
        ("training", run.fit), ("validation", run.held_out_fit or 0), key=lambda p: p[1]
    )
    what = f"The loss on the {rows} rows is {_against_constant(fit)}, and no one cause stands out."
    return (
        what,
        "Under a new model name, leave out architecture, optimizer and epochs, to train a "
        "designed network. If that does "
        "no better, check the targets, and add inputs that bear on them.",
    )
