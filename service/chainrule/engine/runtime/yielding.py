"""A training thread offers its core to others many times a millisecond.

Linux would let it run on for up to a clock tick while a prediction waits. A low priority cures that
too, but then any busy program starves the job, and only root can raise a priority again.
"""

import time
from typing import Any

import numba
import numpy as np

from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.compiler import inlined

# In nanoseconds.
_INTERVAL = 200_000
# Whoever keeps the core this long twice within the window is a busy program, and not a request.
_LONG_ABSENCE, _WINDOW = 2_000_000, 30_000_000
_PAUSE = 1_000_000_000
# The words of a timer. The first two are C's timespec.
_SECONDS, _NANOSECONDS, _DUE, _LAST_LONG_ABSENCE = range(4)

_yield_core: Any = numba.types.ExternalFunction("sched_yield", numba.int32())
_sleep: Any = numba.types.ExternalFunction("usleep", numba.int32(numba.uint32))
_read_clock: Any = numba.types.ExternalFunction(
    "clock_gettime", numba.int32(numba.int32, numba.intp)
)
_MONOTONIC = time.CLOCK_MONOTONIC


def new_timer() -> Array:
    """Each thread needs its own."""
    return np.array([0, 0, 1, 0], np.int64)


NEVER = np.zeros(4, np.int64)


@inlined
def _now(timer: Array) -> int:
    _read_clock(np.int32(_MONOTONIC), np.intp(timer.ctypes.data))
    return timer[_SECONDS] * 1_000_000_000 + timer[_NANOSECONDS]


@inlined
def yield_if_due(timer: Array) -> None:
    before = _now(timer) if timer[_DUE] else -1
    if before >= timer[_DUE]:
        _yield_core()
        after = _now(timer)
        timer[_DUE] = after + _INTERVAL
        if after - before > _LONG_ABSENCE:
            if before - timer[_LAST_LONG_ABSENCE] < _WINDOW:
                timer[_DUE] = after + _PAUSE
            timer[_LAST_LONG_ABSENCE] = after


@inlined
def nap() -> None:
    """For a thread that waits for another. A yield would forfeit its share of a busy core."""
    _sleep(np.uint32(20))
