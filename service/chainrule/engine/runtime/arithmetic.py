"""The arithmetic that kernels share."""

import math
from collections.abc import Callable

import numba
import numpy as np
from numba.extending import overload

from chainrule.engine.runtime.arrays import Real
from chainrule.engine.runtime.compiler import AS_WRITTEN, FunctionT, inlined

# A plain Python number would widen float32 arithmetic to float64 and halve its speed.
ZERO, HALF, ONE, TWO = (np.float32(value) for value in (0, 0.5, 1, 2))
EPSILON = np.float32(1e-7)


def _float32_form(exact: Callable[..., Real]) -> Callable[[FunctionT], FunctionT]:
    """Use the decorated series for float32, and the C library's `exact` for float64.

    A call into the C library stops a loop from vectorising, which makes it ten times slower.
    """

    def register(series: FunctionT) -> FunctionT:
        choose = overload(series, jit_options=AS_WRITTEN, strict=False)
        choose(lambda x: exact if x == numba.float64 else series)
        return series

    return register


@inlined
def clip(x: Real, low: Real, high: Real) -> Real:
    # Unlike min and max, comparisons let a NaN through, so divergence is seen.
    return low if x < low else (high if x > high else x)


@inlined
def _split_exponential(x: Real) -> tuple[Real, Real]:
    """Write eˣ as 2ⁿ·(1 + rest), for a float32."""
    x = clip(x, np.float32(-88), np.float32(89))
    # Adding 1.5·2²³ rounds to a whole number, and leaves it in the low bits.
    rounder = np.float32(1.5 * 2**23)
    shifted = np.float32(x * np.float32(1 / math.log(2)) + rounder)
    n = shifted - rounder
    # ln 2 in two parts, of which the first multiplies exactly.
    r = x - n * np.float32(355 / 512) - n * np.float32(math.log(2) - 355 / 512)
    series = np.float32(1 / 120) + r * (np.float32(1 / 720) + r * np.float32(1 / 5040))
    series = HALF + r * (np.float32(1 / 6) + r * (np.float32(1 / 24) + r * series))
    # Build 2ⁿ by writing n, plus the bias of 127, into a float32's exponent bits.
    power = np.int32((shifted.view(np.int32) + 127) << 23).view(np.float32)
    return power, r + r * r * series


@_float32_form(lambda x: math.exp(x))
def exp(x: Real) -> Real:
    power, rest = _split_exponential(x)
    return power * (ONE + rest)


@_float32_form(lambda x: math.expm1(x))
def expm1(x: Real) -> Real:
    """eˣ − 1, for x below 88."""
    power, rest = _split_exponential(x)
    return power * rest + (power - ONE)


@_float32_form(lambda x: math.log1p(x))
def log1p(x: Real) -> Real:
    """ln(1 + x), for x from 0 to 1, as 2·artanh(x / (2 + x))."""
    s = x / (TWO + x)
    q = s * s
    series = np.float32(1 / 9) + q * (np.float32(1 / 11) + q * np.float32(1 / 13))
    series = np.float32(1 / 3) + q * (np.float32(1 / 5) + q * (np.float32(1 / 7) + q * series))
    return TWO * s * (ONE + q * series)


@_float32_form(lambda x: 0.5 * math.erfc(-x / math.sqrt(2)))
def normal_cdf(x: Real) -> Real:
    """Formula 7.1.26 of Abramowitz and Stegun, good to about 1e-7."""
    t = ONE / (ONE + np.float32(0.3275911 / math.sqrt(2)) * abs(x))
    series = np.float32(1.421413741) + t * (np.float32(-1.453152027) + t * np.float32(1.061405429))
    series = t * (np.float32(0.254829592) + t * (np.float32(-0.284496736) + t * series))
    tail = HALF * series * exp(-HALF * x * x)
    return tail if x < ZERO else ONE - tail
