"""The kernels of the losses. Each computes a loss and its gradient in one pass."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from chainrule.engine.operations import formulas
from chainrule.engine.operations.formulas import ValueAndSlope
from chainrule.engine.operations.softmax import row_maximum, row_sum, shifted_exponentials
from chainrule.engine.runtime.arithmetic import EPSILON, HALF, ONE, TWO, ZERO, clip
from chainrule.engine.runtime.arrays import Array, Real
from chainrule.engine.runtime.compiler import Kernel, Out, Total, inlined, kernel

# A kernel and its settings. The kernel takes (outputs, targets, weights, gradient, losses,
# gradient_scale, *settings). It fills `losses` with each row's loss times the row's weight, and
# `gradient` with the derivatives of those losses times `gradient_scale`.
Loop = tuple[Kernel, tuple[float, ...]]


@inlined
def squared_error(output: Real, target: Real) -> ValueAndSlope:
    return (output - target) * (output - target), TWO * (output - target)


@inlined
def absolute_error(output: Real, target: Real) -> ValueAndSlope:
    return abs(output - target), np.sign(output - target)


@inlined
def percentage_error(output: Real, target: Real) -> ValueAndSlope:
    error, slope = absolute_error(output, target)
    factor = np.float32(100) / max(abs(target), EPSILON)
    return error * factor, slope * factor


@inlined
def huber(output: Real, target: Real, delta: Real) -> ValueAndSlope:
    slope = clip(output - target, -delta, delta)
    return slope * (output - target - HALF * slope), slope


@inlined
def binary_on_logits(logit: Real, target: Real, smoothing: Real) -> ValueAndSlope:
    target += smoothing * (HALF - target)
    # Neither term is ever negative, so no precision is lost to cancellation when the output
    # saturates.
    loss_if_zero, probability = formulas.softplus(logit)
    loss_if_one = formulas.softplus(-logit)[0]
    return target * loss_if_one + (ONE - target) * loss_if_zero, probability - target


@inlined
def binary_on_probabilities(output: Real, target: Real, smoothing: Real) -> ValueAndSlope:
    target += smoothing * (HALF - target)
    p = clip(output, EPSILON, ONE - EPSILON)
    loss = -target * np.log(p) - (ONE - target) * np.log(ONE - p)
    return loss, ((p - target) / (p * (ONE - p)) if p == output else ZERO)


@inlined
def squared_log_error(output: Real, target: Real) -> ValueAndSlope:
    gap = np.log1p(max(output, EPSILON)) - np.log1p(max(target, EPSILON))
    return gap * gap, (ZERO if output < EPSILON else TWO * gap / (output + ONE))


@inlined
def log_cosh(output: Real, target: Real) -> ValueAndSlope:
    rest, slope = formulas.softplus(-TWO * (output - target))
    return output - target + rest - np.float32(math.log(2)), ONE - TWO * slope


@inlined
def poisson(output: Real, target: Real) -> ValueAndSlope:
    return output - target * np.log(output + EPSILON), ONE - target / (output + EPSILON)


@inlined
def tweedie(output: Real, target: Real) -> ValueAndSlope:
    # A validation dataset may hold negative targets.
    output, target = output + EPSILON, max(target, ZERO)
    root = np.sqrt(output)
    gap = root - np.sqrt(target)
    return TWO * gap * gap / root, (output - target) / (output * root)


@inlined
def kl_divergence(output: Real, target: Real, columns: Real) -> ValueAndSlope:
    """This loss is a sum over the columns, so multiply by `columns` to undo the caller's mean."""
    p, q = clip(target, EPSILON, ONE) * columns, clip(output, EPSILON, ONE)
    return p * np.log(p / (q * columns)), (-p / q if q == output else ZERO)


@inlined
def hinge(output: Real, target: Real) -> ValueAndSlope:
    """The label 0 stands for −1."""
    sign = -ONE if target == ZERO else target
    shortfall = ONE - sign * output
    return formulas.relu(shortfall)[0], (ZERO if shortfall < ZERO else -sign)


@inlined
def squared_hinge(output: Real, target: Real) -> ValueAndSlope:
    shortfall, slope = hinge(output, target)
    return shortfall * shortfall, TWO * shortfall * slope


@inlined
def _with_focal_factor(
    loss: Real, slope: Real, miss: Real, miss_slope: Real, gamma: Real
) -> ValueAndSlope:
    """Multiply a loss by miss ** gamma, where `miss` is 1 − the true class's probability."""
    focus, focus_slope = formulas.power(max(miss, np.float32(1e-30)), gamma)
    return focus * loss, focus * slope + focus_slope * miss_slope * loss


@inlined
def binary_focal(
    output: Real,
    target: Real,
    on_logits: Real,
    gamma: Real,
    weight_if_zero: Real,
    weight_if_one: Real,
) -> ValueAndSlope:
    if on_logits:
        (loss, slope), (p, p_slope) = (
            binary_on_logits(output, target, ZERO),
            formulas.sigmoid(output),
        )
    else:
        (loss, slope), p, p_slope = binary_on_probabilities(output, target, ZERO), output, ONE
    miss, miss_slope = p + target - TWO * p * target, (ONE - TWO * target) * p_slope
    loss, slope = _with_focal_factor(loss, slope, miss, miss_slope, gamma)
    weight = weight_if_zero + target * (weight_if_one - weight_if_zero)
    return weight * loss, weight * slope


@cache
def mean_over_columns(formula: Callable[..., ValueAndSlope]) -> Kernel:
    """Build the kernel of a loss that is the mean of an elementwise formula over the columns."""

    def loss(
        outputs: Array,
        targets: Array,
        weights: Array,
        gradient: Out,
        losses: Out,
        gradient_scale: Real,
        *settings: Real,
    ) -> None:
        rows, columns = outputs.shape
        if columns == 1:
            # The usual case, in a loop that vectorises over the rows.
            for i in range(rows):
                value, slope = formula(outputs[i, 0], targets[i, 0], *settings)
                losses[i], gradient[i, 0] = (
                    value * weights[i],
                    slope * (weights[i] * gradient_scale),
                )
            return
        count = outputs.dtype.type(columns)
        for i in range(rows):
            row_loss, factor = ZERO, weights[i] * gradient_scale / count
            for j in range(columns):
                value, slope = formula(outputs[i, j], targets[i, j], *settings)
                row_loss += value
                gradient[i, j] = slope * factor
            losses[i] = weights[i] * row_loss / count

    return Kernel(loss, f"{formula.__name__}_loss")


@kernel
def categorical_on_logits(
    logits: Array, targets: Array, weights: Array, gradient: Out, losses: Out, gradient_scale: Real
) -> None:
    """Differentiated together, softmax and cross-entropy give probability − target."""
    rows, columns = logits.shape
    # `gradient` first holds exp(logit − the row's highest logit).
    shifted_exponentials(logits, gradient)
    for i in range(rows):
        highest = row_maximum(logits, i)
        normalizer, target_sum, gap_to_highest = ZERO, ZERO, ZERO
        for j in range(columns):
            normalizer += gradient[i, j]
            target_sum += targets[i, j]
            gap_to_highest += targets[i, j] * (highest - logits[i, j])
        losses[i] = weights[i] * (target_sum * np.log(normalizer) + gap_to_highest)
        factor, probability_scale = weights[i] * gradient_scale, target_sum / normalizer
        for j in range(columns):
            gradient[i, j] = (gradient[i, j] * probability_scale - targets[i, j]) * factor


@kernel
def categorical_on_probabilities(
    outputs: Array,
    targets: Array,
    weights: Array,
    gradient: Out,
    losses: Out,
    gradient_scale: Real,
    gamma: Real,
) -> None:
    """As in Keras, each row is first scaled to add up to 1. A `gamma` makes it the focal loss."""
    for i in range(outputs.shape[0]):
        total, row_loss, gradient_dot_probabilities = row_sum(outputs, i), ZERO, ZERO
        for j in range(outputs.shape[1]):
            logarithm, slope = clipped_log(outputs[i, j] / total)
            if gamma:
                miss = ONE - clip(outputs[i, j] / total, EPSILON, ONE - EPSILON)
                logarithm, slope = _with_focal_factor(
                    logarithm, slope, miss, -ONE if slope else ZERO, gamma
                )
            row_loss -= targets[i, j] * logarithm
            gradient[i, j] = -targets[i, j] * slope
            gradient_dot_probabilities += gradient[i, j] * outputs[i, j] / total
        losses[i] = weights[i] * row_loss
        for j in range(outputs.shape[1]):
            gradient[i, j] = (gradient[i, j] - gradient_dot_probabilities) * (
                weights[i] * gradient_scale / total
            )


@inlined
def clipped_log(x: Real) -> ValueAndSlope:
    p = clip(x, EPSILON, ONE - EPSILON)
    return np.log(p), (ONE / p if p == x else ZERO)


@kernel
def categorical_hinge(
    outputs: Array, targets: Array, weights: Array, gradient: Out, losses: Out, gradient_scale: Real
) -> None:
    """How far the true class falls short of leading the best of the others by 1."""
    for i in range(outputs.shape[0]):
        true_score, best_other, ties = ZERO, -np.inf, 0
        for j in range(outputs.shape[1]):
            true_score += targets[i, j] * outputs[i, j]
            score = (ONE - targets[i, j]) * outputs[i, j]
            best_other, ties = (
                (score, 1) if score > best_other else (best_other, ties + (score == best_other))
            )
        losses[i] = weights[i] * formulas.relu(best_other - true_score + ONE)[0]
        for j in range(outputs.shape[1]):
            is_best_other = (ONE - targets[i, j]) * outputs[i, j] == best_other
            slope = is_best_other * (ONE - targets[i, j]) / max(ties, 1) - targets[i, j]
            gradient[i, j] = (
                slope * weights[i] * gradient_scale * (best_other - true_score + ONE >= ZERO)
            )


@kernel
def cosine(
    outputs: Array, targets: Array, weights: Array, gradient: Out, losses: Out, gradient_scale: Real
) -> None:
    for i in range(outputs.shape[0]):
        dot, output_squares, target_squares = ZERO, ZERO, ZERO
        for j in range(outputs.shape[1]):
            dot += outputs[i, j] * targets[i, j]
            output_squares += outputs[i, j] * outputs[i, j]
            target_squares += targets[i, j] * targets[i, j]
        output_squares, target_squares = (
            max(output_squares, EPSILON * EPSILON),
            max(target_squares, EPSILON * EPSILON),
        )
        factor = -weights[i] / (np.sqrt(output_squares) * np.sqrt(target_squares))
        losses[i] = dot * factor
        for j in range(outputs.shape[1]):
            gradient[i, j] = (
                (targets[i, j] - outputs[i, j] * dot / output_squares) * factor * gradient_scale
            )


@inlined
def total_of(values: Array) -> float:
    total = 0.0
    for i in range(values.size):
        total += values[i]
    return total


@kernel
def add_losses(losses: Array, weights: Array, total: Total, scale: float) -> None:
    """Add the losses to `total[0]`. For a metric, also add the rows' weights to `total[1]`."""
    total[0] += total_of(losses) * scale
    if total.size > 1:
        total[1] += total_of(weights) * scale
