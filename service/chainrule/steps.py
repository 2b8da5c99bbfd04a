"""Long work is a generator that yields often, so that its caller can report progress or stop."""

from collections.abc import Generator
from typing import Any, TypeVar

T = TypeVar("T")
# Work that yields the fraction done.
Steps = Generator[float, None, T]
# Work that yields only to let its caller run, and reports no progress.
Pauses = Generator[None, None, T]


def completed(steps: Generator[Any, None, T]) -> T:
    """Run the work to its end, for callers that have nothing to do in between."""
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value


def as_share(steps: Generator[Any, None, T], index: int, count: int) -> Steps[T]:
    """The same work, as one of `count` equal parts. A pause counts as the start of its part."""
    while True:
        try:
            yield (index + (next(steps) or 0)) / count
        except StopIteration as end:
            return end.value


def paused(steps: Steps[T]) -> Pauses[T]:
    """The same work, for a caller that has its own measure of progress."""
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value
        yield
