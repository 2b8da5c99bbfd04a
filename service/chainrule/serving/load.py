"""Large requests take turns, so that threads, memory and the processor remain for small ones."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Semaphore

from chainrule import limits
from chainrule.errors import Overloaded, Unavailable

# Below these a request takes a few milliseconds, and runs at once.
LARGE_BODY_BYTES = limits.MB
LARGE_MULTIPLY_ADDS = 100_000_000
LARGE_VALUES = 1_000_000

MOST_ADMITTED = 32
_MOST_RUNNING = 2
_LONGEST_WAIT_SECONDS = 30

_places = Semaphore(MOST_ADMITTED)
_turns = Semaphore(_MOST_RUNNING)
_held: ContextVar[tuple[Semaphore, ...]] = ContextVar("held", default=())


@contextmanager
def admission() -> Iterator[None]:
    """A place in line. Take it before reading a large body, so that few are in memory at once."""
    with _holding(_places, 0, _too_many):
        yield


@contextmanager
def turn() -> Iterator[None]:
    """Take this only once the body has arrived, so that a slow client delays nobody."""
    with admission(), _holding(_turns, _LONGEST_WAIT_SECONDS, _too_busy):
        yield


@contextmanager
def _holding(slots: Semaphore, seconds: float, refusal: Callable[[], Exception]) -> Iterator[None]:
    """A request can be large in more ways than one, and still takes only one slot."""
    if slots in _held.get():
        yield
        return
    if not slots.acquire(timeout=seconds):
        raise refusal()
    token = _held.set((*_held.get(), slots))
    try:
        yield
    finally:
        _held.reset(token)
        slots.release()


def _too_many() -> Overloaded:
    return Overloaded(
        f"{MOST_ADMITTED} large requests are in progress, which is the limit. Try again shortly. "
        "Small predictions are still served."
    )


def _too_busy() -> Unavailable:
    return Unavailable(
        f"Other large requests kept the server busy for {_LONGEST_WAIT_SECONDS} seconds. Try "
        "again shortly.",
        code="overloaded",
    )
