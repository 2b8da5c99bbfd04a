"""Other libraries' training loops. Each module has `build(case, x, y)`, which gives a `Fitter`."""

from collections.abc import Callable
from typing import NamedTuple


class Fitter(NamedTuple):
    # Trains for that many more epochs, and returns the last one's loss.
    fit: Callable[[int], float]
    predict: Callable[[], object]


class UnsupportedError(Exception):
    """This library cannot express the case."""
