"""The threads that share a large matrix product, or a loop over a large batch.

BLAS's own threads spin while they wait for each other, so one busy program on the machine makes
them a hundred times slower. These sleep, and a part that none has started is done by the caller.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

Call = Callable[[], Any]


class Team:
    def __init__(self, size: int) -> None:
        self.size = size
        quiet = partial(np.seterr, all="ignore")
        self.helpers = ThreadPoolExecutor(max(size - 1, 1), "engine", quiet)

    def run(self, calls: Sequence[Call]) -> None:
        offered = [(self.helpers.submit(call), call) for call in calls[1:]]
        calls[0]()
        for future, call in reversed(offered):
            if future.cancel():
                call()
            else:
                future.result()


current_team: ContextVar[Team | None] = ContextVar("current_team", default=None)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Cut large operations into `count` parts. Who computes a part does not change its result."""
    team = Team(count)
    token = current_team.set(team)
    try:
        with team.helpers:
            yield
    finally:
        current_team.reset(token)
