"""Each optimizer's update rule, as one loop over a stretch of the trainable weights.

`slots` has an array for each thing that the rule remembers about a weight. `now` holds what changes
from step to step: the step's number, counted from 1, the learning rate and the weight decay.
"""

import math

import numpy as np

from chainrule.engine.kernels import ZERO, Array, Real, inlined, kernel, shared_kernel

Slots = tuple[Array, ...]
STEP, RATE, DECAY = range(3)


@inlined
def _flushed(x: Real) -> Real:
    # The state of a dead unit decays into denormal numbers, which processors handle slowly.
    return ZERO if abs(x) < np.float32(1e-30) else x


@inlined
def _towards(average: Real, value: Real, share: Real) -> Real:
    return _flushed(average + (value - average) * share)


@inlined
def _moved(weight: Real, decay: Real, change: Real) -> Real:
    return _flushed(weight - weight * decay - change)


@shared_kernel
def sgd(w: Array, g: Array, slots: Slots, now: Array) -> None:
    rate, decay = now[RATE], now[DECAY]
    real = w.dtype.type
    for i in range(w.size):
        w[i] = _moved(w[i], real(decay), real(rate) * g[i])


@shared_kernel
def sgd_with_momentum(
    w: Array, g: Array, slots: Slots, now: Array, mu: float, nesterov: bool
) -> None:
    rate, decay = now[RATE], now[DECAY]
    real, velocity = w.dtype.type, slots[0]
    for i in range(w.size):
        push = real(rate) * g[i]
        v = velocity[i] = _flushed(real(mu) * velocity[i] - push)
        w[i] = _moved(w[i], real(decay), push - real(mu) * v if nesterov else -v)


@shared_kernel
def adagrad(w: Array, g: Array, slots: Slots, now: Array, epsilon: float) -> None:
    rate, decay = now[RATE], now[DECAY]
    real, squares = w.dtype.type, slots[0]
    for i in range(w.size):
        squares[i] += g[i] * g[i]
        w[i] = _moved(w[i], real(decay), real(rate) * g[i] / np.sqrt(squares[i] + real(epsilon)))


@shared_kernel
def rmsprop(
    w: Array,
    g: Array,
    slots: Slots,
    now: Array,
    rho: float,
    mu: float,
    epsilon: float,
    centered: bool,
) -> None:
    rate, decay = now[RATE], now[DECAY]
    real, squares, means, velocity = w.dtype.type, slots[0], slots[1], slots[2]
    if not (centered or mu):
        for i in range(w.size):
            spread = squares[i] = _towards(squares[i], g[i] * g[i], real(1 - rho))
            w[i] = _moved(w[i], real(decay), real(rate) * g[i] / np.sqrt(spread + real(epsilon)))
        return
    for i in range(w.size):
        square = squares[i] = _towards(squares[i], g[i] * g[i], real(1 - rho))
        mean = means[i] = _towards(means[i], g[i], real((1 - rho) * centered))
        push = real(rate) * g[i] / np.sqrt(abs(square - mean * mean) + real(epsilon))
        v = velocity[i] = _flushed(real(mu) * velocity[i] + push)
        w[i] = _moved(w[i], real(decay), v)


@shared_kernel
def adadelta(w: Array, g: Array, slots: Slots, now: Array, rho: float, epsilon: float) -> None:
    rate, decay = now[RATE], now[DECAY]
    real, squares, changes = w.dtype.type, slots[0], slots[1]
    for i in range(w.size):
        square = squares[i] = _towards(squares[i], g[i] * g[i], real(1 - rho))
        change = g[i] * np.sqrt((changes[i] + real(epsilon)) / (square + real(epsilon)))
        changes[i] = _towards(changes[i], change * change, real(1 - rho))
        w[i] = _moved(w[i], real(decay), real(rate) * change)


@shared_kernel
def adam(
    w: Array,
    g: Array,
    slots: Slots,
    now: Array,
    beta_1: float,
    beta_2: float,
    epsilon: float,
) -> None:
    """With a third slot, this is AMSGrad: it divides by the largest second moment so far."""
    t, rate, decay = now[STEP], now[RATE], now[DECAY]
    real, first, second, peak = w.dtype.type, slots[0], slots[1], slots[-1]
    corrected = real(rate * math.sqrt(1 - beta_2**t) / (1 - beta_1**t))
    amsgrad = len(slots) == 3
    for i in range(w.size):
        m = first[i] = _towards(first[i], g[i], real(1 - beta_1))
        v = second[i] = _towards(second[i], g[i] * g[i], real(1 - beta_2))
        if amsgrad:
            v = peak[i] = max(peak[i], v)
        w[i] = _moved(w[i], real(decay), corrected * m / (np.sqrt(v) + real(epsilon)))


@shared_kernel
def nadam(
    w: Array,
    g: Array,
    slots: Slots,
    now: Array,
    beta_1: float,
    beta_2: float,
    epsilon: float,
) -> None:
    t, rate, decay = now[STEP], now[RATE], now[DECAY]
    real, first, second = w.dtype.type, slots[0], slots[1]
    present = beta_1 * (1 - 0.5 * 0.96**t)
    following = beta_1 * (1 - 0.5 * 0.96 ** (t + 1))
    # The product of all momentums so far, until it is too small to matter.
    product, cooling = 1.0, 1.0
    for _ in range(int(t)):
        cooling *= 0.96
        product *= beta_1 * (1 - 0.5 * cooling)
        if product < 1e-12:
            break
    of_moment = real(rate * following / (1 - product * following))
    of_gradient = real(rate * (1 - present) / (1 - product))
    correction = real(1 / (1 - beta_2**t))
    for i in range(w.size):
        m = first[i] = _towards(first[i], g[i], real(1 - beta_1))
        v = second[i] = _towards(second[i], g[i] * g[i], real(1 - beta_2))
        change = (of_moment * m + of_gradient * g[i]) / (np.sqrt(v * correction) + real(epsilon))
        w[i] = _moved(w[i], real(decay), change)


@kernel
def clip_norm(g: Array, limit: float) -> None:
    squares = 0.0
    for i in range(g.size):
        squares += np.float64(g[i]) * g[i]
    if squares > limit * limit:
        factor = g.dtype.type(limit / math.sqrt(squares))
        for i in range(g.size):
            g[i] *= factor
