"""The threads that share a matrix product, or a loop over a batch.

BLAS's own threads spin until every one of them has run, so one busy program on the machine makes
them a hundred times slower. Here the caller does any part that no helper has started. A waiting
thread watches for a moment, which is far quicker than being woken, and then sleeps.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import pairwise
from queue import SimpleQueue
from threading import Thread
from typing import Any

import numba
import numpy as np

from chainrule.engine.kernels import Array, shared_kernel

Call = Callable[[], Any]

# The fewest values for which a loop is worth a thread.
PART_SIZE = 15_000

_OFFERED, _ANSWERED = 0, 1
# About a millisecond.
_GLANCES = 2_000
# Glances by which each helper trails the one before, so that they take Python's lock in turn.
_LAG = 2
# A turn is timed as a whole. Now and then one tries the slower way, in case things have changed.
_TURN_SECONDS = 0.005
_TURNS_PER_SHARED_TRY = 4
_TURNS_PER_LONE_TRY = 100
_give_way: Any = numba.types.ExternalFunction("sched_yield", numba.int32())


@shared_kernel
def _watch(counts: Array, which: int, target: int) -> None:
    for _ in range(_GLANCES):
        if counts[which] >= target:
            return
        _give_way()


@shared_kernel
def _answer_and_watch(counts: Array, answered: int, lag: int) -> None:
    """A thread that finds Python's lock taken sleeps, so stay clear of it while the caller runs."""
    counts[_ANSWERED] = answered
    _watch(counts, _OFFERED, answered + 1)
    for _ in range(lag):
        _give_way()


def _take(offer: list[Call]) -> Call | None:
    try:
        return offer.pop()
    except IndexError:
        return None


class _Helper(Thread):
    """The queues make it correct. The counts only tell a watcher when to look at them."""

    def __init__(self, number: int) -> None:
        super().__init__(name=f"engine {number}", daemon=True)
        self._lag = _LAG * number
        self._offers: SimpleQueue[list[Call] | None] = SimpleQueue()
        self._outcomes: SimpleQueue[Exception | None] = SimpleQueue()
        self._counts, self._offered = np.zeros(2, np.int64), 0

    def offer(self, offer: list[Call] | None) -> None:
        self._offers.put(offer)
        self._counts[_OFFERED] = self._offered = self._offered + 1

    def outcome(self) -> Exception | None:
        _watch(self._counts, _ANSWERED, self._offered)
        return self._outcomes.get()

    @np.errstate(all="ignore")
    def run(self) -> None:
        for answered, offer in enumerate(iter(self._offers.get, None), 1):
            if call := _take(offer):
                try:
                    call()
                    self._outcomes.put(None)
                except Exception as failure:
                    self._outcomes.put(failure)
            _answer_and_watch(self._counts, answered, self._lag)


class _Team:
    """Helpers, and the choice between using them and working alone.

    For short steps, they can cost more than they save: on a busy machine, or where the cores share
    no cache. The parts stay the same either way, so the clock may choose.
    """

    def __init__(self, size: int) -> None:
        self.helpers = [_Helper(number) for number in range(1, size)]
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

    def share(self, parts: Sequence[Call]) -> None:
        """A helper is always offered the same part, whose data is then in its own cache."""
        if self.is_alone:
            _call_each(parts)
            return
        offers = [(self.helpers[number], [part]) for number, part in enumerate(parts[1:])]
        for helper, offer in offers:
            helper.offer(offer)
        parts[0]()
        for helper, offer in offers:
            if part := _take(offer):
                part()
            elif failure := helper.outcome():
                raise failure


_team: ContextVar[_Team | None] = ContextVar("team", default=None)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Cut large operations into `count` parts. Who computes a part does not change its result."""
    team = _Team(count)
    token = _team.set(team)
    for helper in team.helpers:
        helper.start()
    try:
        yield
    finally:
        _team.reset(token)
        for helper in team.helpers:
            helper.offer(None)
            helper.join()


def note_pace(seconds: float, steps: int) -> None:
    if team := _team.get():
        team.note_pace(seconds, steps)


def spans(size: int, most: int) -> list[slice]:
    """Cut `range(size)` evenly, into a span for each thread but no more than `most`."""
    if most < 2 or not (team := _team.get()):
        return [slice(0, size)]
    count = min(len(team.helpers) + 1, most, size)
    return [slice(*ends) for ends in pairwise(size * n // count for n in range(count + 1))]


def together(parts: Sequence[Call]) -> Call:
    """One call that runs a part for each of the `spans`, on as many threads."""
    team = _team.get()
    return partial(team.share, parts) if team and len(parts) > 1 else in_turn(parts)


def in_turn(calls: Sequence[Call]) -> Call:
    return calls[0] if len(calls) == 1 else partial(_call_each, calls)


def _call_each(calls: Sequence[Call]) -> None:
    for call in calls:
        call()
