"""The threads that share a program's parts.

A thread does any part that no other has started, so a busy machine slows a job down but never
stalls it. The parts, and so the result, do not depend on who does them.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

import numpy as np

from chainrule.engine.runtime.arrays import Array, aligned_zeros
from chainrule.engine.runtime.walking import PROGRESS_WORDS, walk_with_others
from chainrule.engine.runtime.yielding import NEVER_YIELD, new_yield_timer

# Steps are timed in windows of at least this length. Once every so many windows, the slower mode
# (shared or alone) is tried again, in case the machine's load has changed.
_WINDOW_SECONDS = 0.005
_WINDOWS_PER_SHARED_TRIAL = 4
_WINDOWS_PER_ALONE_TRIAL = 100
T = TypeVar("T")
R = TypeVar("R")


class _Helper(Thread):
    def __init__(self, number: int) -> None:
        super().__init__(name=f"engine {number}", daemon=True)
        self.timer = new_yield_timer()
        self.tasks: SimpleQueue[Callable[[], Any] | None] = SimpleQueue()

    def run(self) -> None:
        for walk in iter(self.tasks.get, None):
            walk()


class _Team:
    """A job's helper threads, and the choice between using them and working alone.

    For short steps, helpers can cost more than they save: on a busy machine, or where the cores
    share no cache. The result is the same either way, so it is safe to choose by timing.
    """

    def __init__(self, size: int) -> None:
        self.helpers = [_Helper(number) for number in range(1, size)]
        self.timer = new_yield_timer()
        self.is_alone = False
        self._seconds, self._steps, self._windows = 0.0, 0, 0
        # The latest measured seconds per step, keyed by `is_alone`.
        self._step_seconds = {False: 0.0, True: math.inf}

    def record_timing(self, seconds: float, steps: int) -> None:
        """Record how long some steps took. At the end of a window, choose the next one's mode."""
        self._seconds, self._steps = self._seconds + seconds, self._steps + steps
        if self._seconds < _WINDOW_SECONDS:
            return
        self._step_seconds[self.is_alone] = self._seconds / self._steps
        self._seconds, self._steps, self._windows = 0.0, 0, self._windows + 1
        shared, alone = self._step_seconds[False], self._step_seconds[True]
        if alone < shared:
            self.is_alone = self._windows % _WINDOWS_PER_SHARED_TRIAL != 0
        else:
            self.is_alone = (
                self._windows % _WINDOWS_PER_ALONE_TRIAL == 2 and shared < _WINDOW_SECONDS
            )


_team: ContextVar[_Team | None] = ContextVar("team", default=None)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Programs that are recorded inside get `count` parts, and as many threads to run them."""
    team = _Team(count)
    token = _team.set(team)
    for helper in team.helpers:
        helper.start()
    try:
        yield
    finally:
        _team.reset(token)
        for helper in team.helpers:
            helper.tasks.put(None)
            helper.join()


def thread_count() -> int:
    team = _team.get()
    return len(team.helpers) + 1 if team else 1


def current_yield_timer() -> Array:
    """The calling thread's timer for `yield_if_due`. Outside `using_threads`, it is never due."""
    return team.timer if (team := _team.get()) else NEVER_YIELD


def parallel_map(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """A parallel `map` with the job's number of threads. It keeps the order of the items.

    Each item is handled by one thread, and only a few items are read ahead.
    """
    if (threads := thread_count()) == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from map(Future.result, pending)


def record_timing(seconds: float, steps: int) -> None:
    if team := _team.get():
        team.record_timing(seconds, steps)


def walk_together(words: Array, loops: Array, parts: int, steps: int, rows: int) -> bool:
    """Run the table with the helpers. Return False, with nothing done, to have it run alone."""
    team = _team.get()
    if not team or team.is_alone:
        return False
    # A helper that starts after the run has ended finds every part finished in `progress`, and so
    # touches no other memory.
    progress = aligned_zeros((parts, PROGRESS_WORDS), np.int64)
    walk = partial(walk_with_others, words, loops, parts, steps, rows, progress)
    for own_part, helper in enumerate(team.helpers[: parts - 1], 1):
        helper.tasks.put(partial(walk, own_part, helper.timer))
    walk(0, team.timer)
    return True
