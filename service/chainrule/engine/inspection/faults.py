"""Faults in a run's data and network that are there before its first step."""

from chainrule.engine.inspection import fixes
from chainrule.engine.inspection.evidence import (
    SMALL_GAIN,
    Evidence,
    Snapshot,
    or_infinity,
    trainable_layers,
    worst_layer,
)

# A message that says what happened and a fix, or None if the check finds nothing.
Finding = tuple[str, str] | None


def unsuitable_output(run: Evidence) -> Finding:
    activation, needed = run.conditions.output_activation, run.conditions.needed_activation
    if needed == "linear":
        what = f"Many targets lie outside the range of the last layer's {activation}."
    elif needed:
        what = f"A cross-entropy needs probabilities, which a {activation} does not give."
    else:
        return None
    return what, f"Set the last layer's activation to {needed}."


def _has_large_inputs(run: Evidence) -> bool:
    scale = or_infinity(run.first["input_scale"])
    if max(run.conditions.noise.values(), default=0) > scale / 2:
        return False
    # Somewhat large inputs are to blame only for a loss that starts far off and stays there.
    is_held_back = (
        run.relative_sample_loss(run.first) > 3 and run.is_stuck_above(1) and run.conditions.is_new
    )
    return scale >= (5 if is_held_back else 20)


def unscaled_inputs(run: Evidence) -> Finding:
    span = or_infinity(run.first.get("input_range"))
    if _has_large_inputs(run):
        what = f"Some inputs are typically {or_infinity(run.first['input_scale']):.3g} in size"
    elif 0 < span < 0.1 and run.is_stuck_above(SMALL_GAIN):
        what = f"All inputs lie within {span:.2g} of each other"
    else:
        return None
    return (
        f"{what}, and networks learn best from a mean of 0 and a deviation of 1.",
        "Start the network with a Normalization layer, in place of any Rescaling.",
    )


def unscaled_targets(run: Evidence) -> Finding:
    conditions, size = run.conditions, run.conditions.target_size
    is_badly_scaled = (size >= 20 and run.is_stuck_above(0.5)) or (
        0 < size < 0.02 and run.is_stuck_above(SMALL_GAIN)
    )
    if (
        conditions.is_crossentropy
        or not is_badly_scaled
        or run.started_trained
        or conditions.needed_activation
    ):
        return None
    fix = "Standardize the targets: subtract their mean and divide by their deviation."
    if conditions.output_activation != "linear":
        fix = "Set the last layer's activation to linear, so that the job standardizes the targets."
    return f"The targets are typically {size:.3g} in size, and a new network gives about 1.", fix


def identical_weights(run: Evidence) -> Finding:
    kernels = run.conditions.kernels
    alike = [k["name"] for k in kernels[:-1] if k["identical"] and k["units"] > 1]
    # Random weights in later layers give each unit a different gradient, which can break the
    # symmetry.
    if not alike or not (all(kernel["identical"] for kernel in kernels) or run.stalled):
        return None
    return (
        f"All units of {alike[0]} start with the same weights, so they learn the same or nothing.",
        fixes.reinitialize(run),
    )


def exploding_gradients(run: Evidence) -> Finding:
    start, layers = run.first, trainable_layers(run.first)
    # Large inputs or targets rightly make large outputs and gradients.
    inputs = max(1, or_infinity(start["input_scale"]))
    expected = max(inputs, start["target_scale"])
    steepest = max(layers, key=lambda layer: layer["gradient_norm"])
    norm = steepest["gradient_norm"]
    largest_output = max(
        max(-each["histogram"]["low"], each["histogram"]["high"]) for each in start["layers"]
    )
    grows_forwards = norm > 1e3 * expected and largest_output > 1e2 * expected
    grows_backwards = norm > 1e2 * expected and norm > 1e3 * layers[-1]["gradient_norm"]
    has_high_first_loss = (
        run.relative_sample_loss(start) > 5 and norm > 10 and run.is_stuck_above(SMALL_GAIN)
    )
    if run.conditions.kernels and not run.has_large_weights:
        return None
    if not (grows_forwards or grows_backwards or has_high_first_loss):
        return None
    return (
        f"The initial weights are too large: the gradient of {steepest['name']} has the norm "
        f"{norm:.2g} before the first step.",
        fixes.reinitialize(run),
    )


def saturated_units(run: Evidence) -> Finding:
    share, layer = worst_layer(run.first, "saturated")
    if share <= 0.5 or not run.is_stuck_above(SMALL_GAIN) or run.started_trained:
        return None
    if (run.conditions.kernels and not run.has_large_weights) or exploding_gradients(run):
        return None
    return (
        f"The initial weights are too large: {share:.0%} of the outputs of {layer['name']} start "
        f"at the flat ends of its {layer['activation']}, where almost no gradient gets through.",
        fixes.reinitialize(run),
    )


def describe_dead(share: float, layer: Snapshot) -> str:
    return (
        f"{share:.0%} of the units of {layer['name']} gave 0 for every sampled row, so they do "
        "not learn."
    )


def dead_relus(run: Evidence) -> Finding:
    share, layer = worst_layer(run.first, "dead")
    if share < 0.9 or worst_layer(run.last, "dead")[0] < 0.9 or identical_weights(run):
        return None
    if _has_large_inputs(run) or run.started_trained or not run.is_stuck_above(0.5):
        return None
    fix = (
        "Set every bias_initializer to zeros, and replace the hidden layers' relu with leaky_relu."
    )
    if layer is run.first["layers"][-1]:
        fix = "Set the last layer's activation to linear."
    return describe_dead(share, layer), fix
