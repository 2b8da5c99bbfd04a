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
from chainrule.engine.runtime.yielding import NEVER, new_timer

# A turn is timed as a whole. Now and then one tries the slower way, in case things have changed.
_TURN_SECONDS = 0.005
_TURNS_PER_SHARED_TRY = 4
_TURNS_PER_LONE_TRY = 100
T = TypeVar("T")
R = TypeVar("R")


class _Helper(Thread):
    def __init__(self, number: int) -> None:
        super().__init__(name=f"engine {number}", daemon=True)
        self.timer = new_timer()
        self.offers: SimpleQueue[Callable[[], Any] | None] = SimpleQueue()

    def run(self) -> None:
        for walk in iter(self.offers.get, None):
            walk()


class _Team:
    """Helpers, and the choice between using them and working alone.

    For short steps, they can cost more than they save: on a busy machine, or where the cores share
    no cache. The parts stay the same either way, so the clock may choose.
    """

    def __init__(self, size: int) -> None:
        self.helpers = [_Helper(number) for number in range(1, size)]
        self.timer = new_timer()
        self.is_alone = False
        self._seconds, self._steps, self._turns = 0.0, 0, 0
        self._step_seconds = {False: 0.0, True: math.inf}

    def note_pace(self, seconds: float, steps: int) -> None:
        self._seconds, self._steps = self._seconds + seconds, self._steps + steps
        if self._seconds < _TURN_SECONDS:
            return
        self._step_seconds[self.is_alone] = self._seconds / self._steps
        self._seconds, self._steps, self._turns = 0.0, 0, self._turns + 1
        shared, alone = self._step_seconds[False], self._step_seconds[True]
        if alone < shared:
            self.is_alone = self._turns % _TURNS_PER_SHARED_TRY != 0
        else:
            self.is_alone = self._turns % _TURNS_PER_LONE_TRY == 2 and shared < _TURN_SECONDS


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
            helper.offers.put(None)
            helper.join()


def thread_count() -> int:
    team = _team.get()
    return len(team.helpers) + 1 if team else 1


def own_timer() -> Array:
    """Only a job's threads yield their cores."""
    return team.timer if (team := _team.get()) else NEVER


def side_by_side(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` on the job's threads, each with an item to itself, and only a few items ahead."""
    if (threads := thread_count()) == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        coming: deque[Future[R]] = deque()
        for item in items:
            coming.append(pool.submit(work, item))
            if len(coming) > threads:
                yield coming.popleft().result()
        yield from map(Future.result, coming)


def note_pace(seconds: float, steps: int) -> None:
    if team := _team.get():
        team.note_pace(seconds, steps)


def walk_together(words: Array, loops: Array, parts: int, steps: int, rows: int) -> bool:
    """False, with nothing done, if the caller is to work alone."""
    team = _team.get()
    if not team or team.is_alone:
        return False
    # A helper that comes after the end finds every part finished, and touches nothing else.
    progress = aligned_zeros((parts, PROGRESS_WORDS), np.int64)
    walk = partial(walk_with_others, words, loops, parts, steps, rows, progress)
    for own, helper in enumerate(team.helpers[: parts - 1], 1):
        helper.offers.put(partial(walk, own, helper.timer))
    walk(0, team.timer)
    return True
