"""How the engine's loops are compiled, and the arithmetic that they share.

A kernel is compiled for float32, and again for float64 when a gradient check needs it.
"""

import math
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import overload, register_jitable
from numpy.typing import NDArray

Array = NDArray[Any]
# A float32 or a float64, whichever the arrays hold.
Real = Any
FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

# A plain Python number would widen float32 arithmetic to float64 and halve its speed.
ZERO, HALF, ONE, TWO = (np.float32(value) for value in (0, 0.5, 1, 2))
EPSILON = np.float32(1e-7)

# Sums may be reordered, so they vectorise. NaN and infinity keep their meaning.
_REORDERING: Any = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}
_AS_WRITTEN: Any = {"error_model": "numpy", "fastmath": {"contract"}, "forceinline": True}

# Numba's cache notices changes to a kernel's own file, but not to the files that it inlines from.
_INLINED_FROM = ("kernels.py", "formulas.py", "activations.py", "instructions.py")
_INLINED_DIGEST = zlib.crc32(
    b"".join(Path(__file__).with_name(n).read_bytes() for n in _INLINED_FROM)
)


def kernel(function: FunctionT, nogil: bool = False) -> FunctionT:
    """Compile a loop over arrays, and keep the result on disk."""
    function.__qualname__ += f"_{_INLINED_DIGEST:08x}"
    return numba.njit(cache=True, nogil=nogil, **_REORDERING)(function)


def shared_kernel(function: FunctionT) -> FunctionT:
    """A kernel that several threads can run at once, each on rows of its own."""
    return kernel(function, nogil=True)


def kernel_for(formula: Callable[..., Any]) -> Callable[[FunctionT], FunctionT]:
    """Compile a loop around `formula`, in a cache file of its own."""

    def compile_loop(loop: FunctionT) -> FunctionT:
        loop.__qualname__ = f"{formula.__name__}_{loop.__name__}"
        return shared_kernel(loop)

    return compile_loop


def inlined(function: FunctionT) -> FunctionT:
    """Let kernels call this function at no cost."""
    return register_jitable(**_AS_WRITTEN)(function)


def _float32_form(exact: Callable[..., Real]) -> Callable[[FunctionT], FunctionT]:
    """Use the decorated series for float32, and the C library's `exact` for float64.

    A call into the C library stops a loop from vectorising, which makes it ten times slower.
    """

    def register(series: FunctionT) -> FunctionT:
        choose = overload(series, jit_options=_AS_WRITTEN, strict=False)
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


@shared_kernel
def add_to_rows(values: Array, row: Array) -> None:
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            values[i, j] += row[j]


@kernel
def sum_rows(values: Array, total: Array) -> None:
    for j in range(total.size):
        total[j] = 0
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            total[j] += values[i, j]
