"""Making a training thread yield its core several times a millisecond.

Otherwise Linux would let it run for up to a scheduler tick while a prediction waits. A low priority
would also prevent that, but then any busy program would starve the job, and only root can raise a
priority again.
"""

import time
from typing import Any

import numba
import numpy as np

from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.compiler import inlined

# The time between yields. All times here are in nanoseconds.
_INTERVAL = 200_000
# If two yields within the window each lose the core for this long, the competitor is a busy program
# rather than a request. The thread then stops yielding for `_PAUSE`.
_LONG_YIELD, _WINDOW = 2_000_000, 30_000_000
_PAUSE = 1_000_000_000
# A timer is an array with these entries. The first two are C's `struct timespec`. `_DUE` is the
# time of the next yield, or 0 for never.
_SECONDS, _NANOSECONDS, _DUE, _LAST_LONG_YIELD = range(4)

_yield_core: Any = numba.types.ExternalFunction("sched_yield", numba.int32())
_sleep: Any = numba.types.ExternalFunction("usleep", numba.int32(numba.uint32))
_read_clock: Any = numba.types.ExternalFunction(
    "clock_gettime", numba.int32(numba.int32, numba.intp)
)
_MONOTONIC = time.CLOCK_MONOTONIC


def new_yield_timer() -> Array:
    """A timer that is due at once. Each thread needs its own."""
    return np.array([0, 0, 1, 0], np.int64)


NEVER_YIELD = np.zeros(4, np.int64)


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
        if after - before > _LONG_YIELD:
            if before - timer[_LAST_LONG_YIELD] < _WINDOW:
                timer[_DUE] = after + _PAUSE
            timer[_LAST_LONG_YIELD] = after


@inlined
def sleep_briefly() -> None:
    """Sleep while waiting for another thread. A yield would forfeit our share of a busy core."""
    _sleep(np.uint32(20))
