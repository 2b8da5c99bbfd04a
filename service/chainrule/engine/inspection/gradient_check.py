"""Backpropagation's gradients, checked against central differences of the loss."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from chainrule.engine.runtime.arrays import Array

# The step sizes to try, in order. The smaller one helps where the larger one crosses a kink.
STEPS = (1e-4, 1e-6)
TOLERANCE = 1e-5


class GradientCheck(NamedTuple):
    max_relative_error: float
    checked: int
    # Values that sit on a kink, such as a ReLU at 0, where the loss has no one slope.
    on_kinks: int


def check_gradients(
    loss: Callable[[], float], pairs: Sequence[tuple[Array, Array]], max_checked: int
) -> GradientCheck:
    """Compare gradients with central differences of `loss`.

    `pairs` holds float64 arrays that `loss` reads, each with its gradient. If they have more than
    `max_checked` values, an equal sample of each array is checked.
    """
    random, base_loss = np.random.default_rng(0), loss()
    sampled = sum(values.size for values, _ in pairs) > max_checked
    errors: list[float | None] = []
    for values, gradient in pairs:
        count = min(values.size, max(max_checked // len(pairs), 1)) if sampled else values.size
        for index in random.choice(values.size, count, replace=False):
            errors.append(
                _relative_error(loss, base_loss, values.reshape(-1), index, gradient.flat[index])
            )
    smooth = [error for error in errors if error is not None]
    return GradientCheck(float(np.max(smooth, initial=0)), len(smooth), len(errors) - len(smooth))


def _relative_error(
    loss: Callable[[], float], base_loss: float, values: Array, index: int, analytic: float
) -> float | None:
    """Return the relative error of one value's gradient, or None if the value sits on a kink."""
    original, errors = values[index], []
    for step in STEPS:
        values[index] = original + step
        right = (loss() - base_loss) / step
        values[index] = original - step
        left = (base_loss - loss()) / step
        values[index] = original
        numeric = (left + right) / 2
        # Rounding in the loss swamps slopes far below this floor.
        scale = max(abs(numeric) + abs(analytic), 1e-4 * max(abs(base_loss), 1))
        errors.append(abs(numeric - analytic) / scale)
        if errors[-1] < TOLERANCE / 100:
            break
    is_kink = abs(right - left) / scale > max(min(errors), 1e-3) and min(errors) > TOLERANCE
    return None if is_kink else min(errors)
