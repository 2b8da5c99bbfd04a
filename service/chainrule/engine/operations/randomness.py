"""Random numbers that are a pure function of a key, a step and a position.

There is no generator state to save, so a resumed run draws what an undisturbed one would.
"""

import hashlib
import math

import numpy as np

from chainrule.engine.operations.tensor import Tensor
from chainrule.engine.runtime.arithmetic import ONE, TWO, ZERO, log1p
from chainrule.engine.runtime.arrays import Array, Real
from chainrule.engine.runtime.compiler import First, Kernel, Out, Repeat, compiled, inlined, kernel


def derive_key(*parts: object) -> int:
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=7).digest()
    return int.from_bytes(digest)


@inlined
def _draw64(key: int, counter: int) -> Real:
    """The SplitMix64 generator's output at `counter`."""
    bits = np.uint64(key) + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@compiled
def shuffle(order: Array, key: int, epoch: int) -> None:
    stream = _draw64(key, epoch)
    for i in range(order.size - 1, 0, -1):
        j = np.int64(_draw64(stream, i) % np.uint64(i + 1))
        order[i], order[j] = order[j], order[i]


@kernel
def _draw_mask(
    mask: Out, rate: float, key: int, step: Array, width: int, first: First, repeat: Repeat
) -> None:
    stream, start = _draw64(key, step[0] + repeat), first * width
    threshold = np.uint64(rate * 2.0**64)
    factor = mask.dtype.type(1 / (1 - rate))
    for i in range(mask.size):
        mask[i] = ZERO if _draw64(stream, start + i) < threshold else factor


@inlined
def _log(x: Real) -> Real:
    """The natural logarithm of a positive float32, from its binary exponent and its mantissa."""
    bits = np.float32(x).view(np.int32)
    mantissa = np.int32(bits & 0x7FFFFF) * np.float32(2.0**-23)
    return np.float32((bits >> 23) - 127) * np.float32(math.log(2)) + log1p(np.float32(mantissa))


@inlined
def _sine(x: Real) -> Real:
    """The Taylor series of sin(x), for x from −π/2 to π/2."""
    q = x * x
    series = np.float32(1 / 120) + q * (np.float32(-1 / 5040) + q * np.float32(1 / 362880))
    return x * (ONE + q * (np.float32(-1 / 6) + q * series))


@kernel
def _draw_normal(
    noise: Out, deviation: float, key: int, step: Array, width: int, first: First, repeat: Repeat
) -> None:
    """The Box–Muller transform, with series that vectorise."""
    stream, scale = _draw64(key, step[0] + repeat), noise.dtype.type(deviation)
    for i in range(noise.size):
        bits = _draw64(stream, first * width + i)
        # The top 24 bits give a number in (0, 1], and the low 32 bits an angle from −π/2 to π/2.
        uniform = (np.float32(np.int32(bits >> np.uint64(40))) + ONE) * np.float32(2.0**-24)
        angle = np.float32(np.int32(bits)) * np.float32(math.pi / 2.0**32)
        noise[i] = scale * np.sqrt(abs(TWO * _log(uniform))) * _sine(angle)


@kernel
def _draw_uniform(
    values: Out, span: float, key: int, step: Array, width: int, first: First, repeat: Repeat
) -> None:
    stream = _draw64(key, step[0] + repeat)
    for i in range(values.size):
        # The top 53 bits are as many as a float64 holds exactly.
        values[i] = (_draw64(stream, first * width + i) >> np.uint64(11)) * (span / 2.0**53)


def uniform(empty: Tensor, key: int) -> Tensor:
    """Fill `empty` with uniform random numbers from 0 to 1."""
    return _drawn(_draw_uniform, empty, 1, key)


def dropout_mask(empty: Tensor, rate: float, key: int) -> Tensor:
    """Fill `empty` with zeros at the given rate, and with 1 / (1 − rate) elsewhere."""
    return _drawn(_draw_mask, empty, rate, key)


def normal_noise(empty: Tensor, deviation: float, key: int) -> Tensor:
    return _drawn(_draw_normal, empty, deviation, key)


def _drawn(loop: Kernel, empty: Tensor, setting: float, key: int) -> Tensor:
    recording = empty.recording
    recording.run(loop, empty.flat, setting, key, recording.step, empty.size // empty.rows.count)
    return empty
