"""Heavy requests go to helper processes, a few at a time, so small predictions stay fast."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Semaphore

from chainrule import limits
from chainrule.errors import Overloaded, Unavailable

# Below these a request takes a few milliseconds, and runs at once.
LARGE_BODY_BYTES = limits.MB
LARGE_MULTIPLY_ADDS = 1_000_000_000
LARGE_VALUES = 4_000_000
LARGE_REPLY_VALUES = 200_000


@dataclass
class Lane:
    """A concurrency limit and a queue for one class of requests, independent of other lanes."""

    most_running: int
    most_admitted: int = 4096
    longest_wait_seconds: float | None = None
    _turns: Semaphore = field(init=False)
    _places: Semaphore = field(init=False)

    def __post_init__(self) -> None:
        self._turns, self._places = Semaphore(self.most_running), Semaphore(self.most_admitted)

    @contextmanager
    def turn(self) -> Iterator[None]:
        if not self._places.acquire(blocking=False):
            raise Overloaded(
                f"{self.most_admitted} large requests are in progress, which is the limit. Try "
                "again shortly. Small predictions are still served."
            )
        try:
            if not self._turns.acquire(timeout=self.longest_wait_seconds):
                raise Unavailable(
                    f"Other large requests kept the server busy for {self.longest_wait_seconds} "
                    "seconds. Try again shortly.",
                    code="overloaded",
                )
            try:
                yield
            finally:
                self._turns.release()
        finally:
            self._places.release()


# Work that is usually over in moments, such as checking a job or reading a small workbook.
ORDINARY = Lane(6)
UPLOADS = Lane(2)
LARGE = Lane(2, 32, 30)
_LARGE_UPLOAD_BYTES = 16 * limits.MB

# True while a request runs in a process that has helper processes to pass it to.
can_hand_off = ContextVar("can_hand_off", default=False)


class HandOff(Exception):
    def __init__(self, lane: Lane) -> None:
        self.lane = lane


def hand_off(lane: Lane) -> None:
    """Start the request again in a helper process, unless this is one.

    Call it once the body has arrived, and before anything has been changed.
    """
    if can_hand_off.get():
        raise HandOff(lane)


def hand_off_upload(size: int) -> None:
    hand_off(UPLOADS if size > _LARGE_UPLOAD_BYTES else ORDINARY)
