"""Each optimizer's update rule, as one loop over a slice of the trainable weights.

`w` holds the weights and `g` their gradients. `slots` holds the optimizer's state, such as moments,
in arrays like `w`. `step` holds the number of a replay's first step, counted from 1, and `rates`
the learning rate of each of its steps. `repeat` is the index of the current step within the replay.
"""

import math

import numpy as np

from chainrule.engine.runtime.arithmetic import ZERO
from chainrule.engine.runtime.arrays import Array, Real
from chainrule.engine.runtime.compiler import InOut, Out, Repeat, Total, inlined, kernel


@inlined
def _flush_to_zero(x: Real) -> Real:
    # The state of a dead unit decays into denormal numbers, which processors handle slowly.
    return ZERO if abs(x) < np.float32(1e-30) else x


@inlined
def _moving_average(average: Real, value: Real, share: Real) -> Real:
    return _flush_to_zero(average + (value - average) * share)


@inlined
def _updated_weight(weight: Real, decay: Real, change: Real) -> Real:
    return _flush_to_zero(weight - weight * decay - change)


@kernel
def sgd(
    w: InOut,
    g: Array,
    step: Array,
    rates: Array,
    repeat: Repeat,
    weight_decay: float,
    *slots: InOut,
) -> None:
    rate, decay = rates[repeat], rates[repeat] * weight_decay
    real = w.dtype.type
    for i in range(w.size):
        w[i] = _updated_weight(w[i], real(decay), real(rate) * g[i])


@kernel
def sgd_with_momentum(
    w: InOut,
    g: Array,
    step: Array,
    rates: Array,
    repeat: Repeat,
    weight_decay: float,
    mu: float,
    nesterov: bool,
    *slots: InOut,
) -> None:
    rate, decay = rates[repeat], rates[repeat] * weight_decay
    real, velocity = w.dtype.type, slots[0]
    for i in range(w.size):
        increment = real(rate) * g[i]
        v = velocity[i] = _flush_to_zero(real(mu) * velocity[i] - increment)
        w[i] = _updated_weight(w[i], real(decay), increment - real(mu) * v if nesterov else -v)


@kernel
def adagrad(
    w: InOut,
    g: Array,
    step: Array,
    rates: Array,
    repeat: Repeat,
    weight_decay: float,
    epsilon: float,
    *slots: InOut,
) -> None:
    rate, decay = rates[repeat], rates[repeat] * weight_decay
    real, squares = w.dtype.type, slots[0]
    for i in range(w.size):
        squares[i] += g[i] * g[i]
        w[i] = _updated_weight(
            w[i], real(decay), real(rate) * g[i] / np.sqrt(squares[i] + real(epsilon))
        )


@kernel
def rmsprop(
    w: InOut,
    g: Array,
    step: Array,
    rates: Array,
    repeat: Repeat,
    weight_decay: float,
    rho: float,
    mu: float,
    epsilon: float,
    centered: bool,
    *slots: InOut,
) -> None:
    rate, decay = rates[repeat], rates[repeat] * weight_decay
    real, squares, means, velocity = w.dtype.type, slots[0], slots[1], slots[2]
    if not (centered or mu):
        for i in range(w.size):
            mean_square = squares[i] = _moving_average(squares[i], g[i] * g[i], real(1 - rho))
            w[i] = _updated_weight(
                w[i], real(decay), real(rate) * g[i] / np.sqrt(mean_square + real(epsilon))
            )
        return
    for i in range(w.size):
        square = squares[i] = _moving_average(squares[i], g[i] * g[i], real(1 - rho))
        mean = means[i] = _moving_average(means[i], g[i], real((1 - rho) * centered))
        increment = real(rate) * g[i] / np.sqrt(abs(square - mean * mean) + real(epsilon))
        v = velocity[i] = _flush_to_zero(real(mu) * velocity[i] + increment)
        w[i] = _updated_weight(w[i], real(decay), v)


@kernel
def adadelta(
    w: InOut,
    g: Array,
    step: Array,
    rates: Array,
    repeat: Repeat,
    weight_decay: float,
    rho: float,
    epsilon: float,
    *slots: InOut,
) -> None:
    rate, decay = rates[repeat], rates[repeat] * weight_decay
    real, squares, changes = w.dtype.type, slots[0], slots[1]
    for i in range(w.size):
        square = squares[i] = _moving_average(squares[i], g[i] * g[i], real(1 - rho))
        change = g[i] * np.sqrt((changes[i] + real(epsilon)) / (square + real(epsilon)))
        changes[i] = _moving_average(changes[i], change * change, real(1 - rho))
        w[i] = _updated_weight(w[i], real(decay), real(rate) * change)


@kernel
def adam(
    w: InOut,
    g: Array,
    step: Array,
    rates: Array,
    repeat: Repeat,
    weight_decay: float,
    beta_1: float,
    beta_2: float,
    epsilon: float,
    *slots: InOut,
) -> None:
    """With a third slot, this is AMSGrad: it divides by the largest second moment so far."""
    t, rate, decay = float(step[0] + repeat), rates[repeat], rates[repeat] * weight_decay
    real, first_moment, second_moment, peak = w.dtype.type, slots[0], slots[1], slots[-1]
    corrected_rate = real(rate * math.sqrt(1 - beta_2**t) / (1 - beta_1**t))
    amsgrad = len(slots) == 3
    for i in range(w.size):
        m = first_moment[i] = _moving_average(first_moment[i], g[i], real(1 - beta_1))
        v = second_moment[i] = _moving_average(second_moment[i], g[i] * g[i], real(1 - beta_2))
        if amsgrad:
            v = peak[i] = max(peak[i], v)
        w[i] = _updated_weight(w[i], real(decay), corrected_rate * m / (np.sqrt(v) + real(epsilon)))


@kernel
def nadam(
    w: InOut,
    g: Array,
    step: Array,
    rates: Array,
    repeat: Repeat,
    weight_decay: float,
    beta_1: float,
    beta_2: float,
    epsilon: float,
    *slots: InOut,
) -> None:
    t, rate, decay = float(step[0] + repeat), rates[repeat], rates[repeat] * weight_decay
    real, first_moment, second_moment = w.dtype.type, slots[0], slots[1]
    # Nadam's momentum rises towards beta_1 on this schedule, with Keras's constants.
    momentum = beta_1 * (1 - 0.5 * 0.96**t)
    next_momentum = beta_1 * (1 - 0.5 * 0.96 ** (t + 1))
    # The product of all momentums so far, until it is too small to matter.
    product, decay_power = 1.0, 1.0
    for _ in range(int(t)):
        decay_power *= 0.96
        product *= beta_1 * (1 - 0.5 * decay_power)
        if product < 1e-12:
            break
    moment_factor = real(rate * next_momentum / (1 - product * next_momentum))
    gradient_factor = real(rate * (1 - momentum) / (1 - product))
    correction = real(1 / (1 - beta_2**t))
    for i in range(w.size):
        m = first_moment[i] = _moving_average(first_moment[i], g[i], real(1 - beta_1))
        v = second_moment[i] = _moving_average(second_moment[i], g[i] * g[i], real(1 - beta_2))
        change = (moment_factor * m + gradient_factor * g[i]) / (
            np.sqrt(v * correction) + real(epsilon)
        )
        w[i] = _updated_weight(w[i], real(decay), change)


@kernel
def adamax(
    w: InOut,
    g: Array,
    step: Array,
    rates: Array,
    repeat: Repeat,
    weight_decay: float,
    beta_1: float,
    beta_2: float,
    epsilon: float,
    *slots: InOut,
) -> None:
    t, rate, decay = float(step[0] + repeat), rates[repeat], rates[repeat] * weight_decay
    real, first_moment, peak = w.dtype.type, slots[0], slots[1]
    corrected_rate = real(rate / (1 - beta_1**t))
    for i in range(w.size):
        m = first_moment[i] = _moving_average(first_moment[i], g[i], real(1 - beta_1))
        u = peak[i] = _flush_to_zero(max(real(beta_2) * peak[i], abs(g[i])))
        w[i] = _updated_weight(w[i], real(decay), corrected_rate * m / (u + real(epsilon)))


@kernel
def lion(
    w: InOut,
    g: Array,
    step: Array,
    rates: Array,
    repeat: Repeat,
    weight_decay: float,
    beta_1: float,
    beta_2: float,
    *slots: InOut,
) -> None:
    rate, decay = rates[repeat], rates[repeat] * weight_decay
    real, momentum = w.dtype.type, slots[0]
    for i in range(w.size):
        direction = np.sign(_moving_average(momentum[i], g[i], real(1 - beta_1)))
        momentum[i] = _moving_average(momentum[i], g[i], real(1 - beta_2))
        w[i] = _updated_weight(w[i], real(decay), real(rate) * direction)


@kernel
def add_squares(g: Array, total: Total) -> None:
    squares = 0.0
    for i in range(g.size):
        squares += np.float64(g[i]) * g[i]
    total[0] += squares


@kernel
def clip_by_norm(g: Array, shrunk: Out, squares: Array, limit: float) -> None:
    """Scale a gradient by limit / norm if the norm, the root of `squares[0]`, exceeds `limit`."""
    factor = g.dtype.type(limit / math.sqrt(squares[0]) if squares[0] > limit * limit else 1.0)
    for i in range(g.size):
        shrunk[i] = g[i] * factor
