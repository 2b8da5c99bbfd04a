"""Functions of one number: the activations, and then some plain arithmetic.

Each returns its value and its slope (derivative) at `x`.
"""

import math

import numpy as np

from chainrule.engine.runtime.arithmetic import (
    HALF,
    ONE,
    TWO,
    ZERO,
    clip,
    exp,
    expm1,
    log1p,
    normal_cdf,
)
from chainrule.engine.runtime.arrays import Real
from chainrule.engine.runtime.compiler import inlined

ValueAndSlope = tuple[Real, Real]

_THREE, _SIX = np.float32(3), np.float32(6)


@inlined
def relu(x: Real) -> ValueAndSlope:
    return (ZERO if x <= ZERO else x), (ONE if x > ZERO else ZERO)


@inlined
def leaky_relu(x: Real, negative_slope: Real) -> ValueAndSlope:
    slope = ONE if x > ZERO else negative_slope
    return slope * x, slope


@inlined
def bounded_relu(x: Real, max_value: Real, negative_slope: Real, threshold: Real) -> ValueAndSlope:
    if x <= threshold:
        return negative_slope * (x - threshold), (negative_slope if x < threshold else ZERO)
    return (max_value if x > max_value else x), (ONE if x < max_value else ZERO)


@inlined
def elu(x: Real, alpha: Real, scale: Real) -> ValueAndSlope:
    curve = alpha * expm1(ZERO if x > ZERO else x)
    return scale * (x if x > ZERO else curve), scale * (ONE if x > ZERO else curve + alpha)


@inlined
def sigmoid(x: Real) -> ValueAndSlope:
    y = ONE / (ONE + exp(-x))
    return y, y * (ONE - y)


@inlined
def tanh(x: Real) -> ValueAndSlope:
    exp_minus_one = expm1(TWO * clip(x, np.float32(-20), np.float32(20)))
    y = exp_minus_one / (exp_minus_one + TWO)
    return y, ONE - y * y


@inlined
def softplus(x: Real) -> ValueAndSlope:
    small = exp(-abs(x))
    return relu(x)[0] + log1p(small), (ONE if x > ZERO else small) / (ONE + small)


@inlined
def softsign(x: Real) -> ValueAndSlope:
    shrink = ONE / (ONE + abs(x))
    return x * shrink, shrink * shrink


@inlined
def gelu(x: Real) -> ValueAndSlope:
    gate = normal_cdf(x)
    return x * gate, gate + x * exp(-HALF * x * x) * np.float32(1 / math.sqrt(2 * math.pi))


@inlined
def silu(x: Real) -> ValueAndSlope:
    gate, gate_slope = sigmoid(x)
    return x * gate, gate + x * gate_slope


@inlined
def mish(x: Real) -> ValueAndSlope:
    inner, inner_slope = softplus(x)
    gate, gate_slope = tanh(inner)
    return x * gate, gate + x * gate_slope * inner_slope


@inlined
def exponential(x: Real) -> ValueAndSlope:
    y = exp(x)
    return y, y


@inlined
def log_sigmoid(x: Real) -> ValueAndSlope:
    y, slope = softplus(-x)
    return -y, slope


@inlined
def ramp(x: Real, slope: Real, offset: Real, low: Real) -> ValueAndSlope:
    """A straight line, held between `low` and 1."""
    y = slope * x + offset
    return clip(y, low, ONE), (slope if low < y < ONE else ZERO)


@inlined
def hard_silu(x: Real) -> ValueAndSlope:
    gate = clip(x + _THREE, ZERO, _SIX) / _SIX
    return x * gate, gate + (x / _SIX if abs(x) < _THREE else ZERO)


@inlined
def shrink(x: Real, pull: Real) -> ValueAndSlope:
    """Zero where |x| ≤ 0.5. Elsewhere, x moved towards zero by `pull`."""
    if abs(x) <= HALF:
        return ZERO, ZERO
    return (x - pull if x > ZERO else x + pull), ONE


@inlined
def tanh_shrink(x: Real) -> ValueAndSlope:
    y = tanh(x)[0]
    return x - y, y * y


@inlined
def squareplus(x: Real) -> ValueAndSlope:
    root = np.sqrt(x * x + TWO * TWO)
    y = HALF * (x + root) if x > ZERO else TWO / (root - x)
    return y, y / root


@inlined
def sparse_plus(x: Real) -> ValueAndSlope:
    slope = HALF * (clip(x, -ONE, ONE) + ONE)
    return (x if x >= ONE else slope * slope), slope


@inlined
def identity(x: Real) -> ValueAndSlope:
    return x, ONE


@inlined
def line(x: Real, slope: Real, offset: Real) -> ValueAndSlope:
    return slope * x + offset, slope


@inlined
def quotient(x: Real, divisor: Real) -> ValueAndSlope:
    return x / divisor, ONE / divisor


@inlined
def clipped(x: Real, low: Real, high: Real) -> ValueAndSlope:
    return clip(x, low, high), (ONE if low <= x <= high else ZERO)


@inlined
def square_root(x: Real) -> ValueAndSlope:
    y = np.sqrt(x)
    return y, HALF / y


@inlined
def inverse_root(x: Real) -> ValueAndSlope:
    y = ONE / np.sqrt(x)
    return y, -HALF * y / x


@inlined
def square(x: Real) -> ValueAndSlope:
    return x * x, TWO * x


@inlined
def power(x: Real, exponent: Real) -> ValueAndSlope:
    return x**exponent, exponent * x ** (exponent - ONE)


@inlined
def logarithm(x: Real) -> ValueAndSlope:
    return np.log(x), ONE / x


@inlined
def absolute(x: Real) -> ValueAndSlope:
    return abs(x), np.sign(x)


@inlined
def differs(x: Real, value: Real) -> ValueAndSlope:
    return (ONE if x != value else ZERO), ZERO


@inlined
def whole_part(x: Real) -> ValueAndSlope:
    return np.trunc(x), ONE


@inlined
def to_bfloat16(x: Real) -> ValueAndSlope:
    return np.uint32(bfloat16_bits(x) << 16).view(np.float32), ONE


@inlined
def bfloat16_bits(x: Real) -> Real:
    """The upper half of a float32, rounded to the nearest, and to the even one in a tie."""
    bits = np.float32(x).view(np.uint32)
    return np.uint32(bits + np.uint32(0x7FFF) + np.uint32(bits >> 16 & 1)) >> 16
