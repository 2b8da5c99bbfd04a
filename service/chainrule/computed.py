"""An array whose rows are made when they are asked for, since all would take too much room."""

from collections.abc import Callable
from typing import Any

import numpy as np


class Computed:
    def __init__(self, count: int, make: Callable[[np.ndarray], np.ndarray]) -> None:
        """`make` takes an array of row numbers, and returns those rows."""
        first = make(np.zeros(1, np.int64))
        self._make, self.dtype, self.ndim = make, first.dtype, first.ndim
        self.shape = count, *first.shape[1:]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        return self._make(np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows)


def computed(count: int, make: Callable[[np.ndarray], np.ndarray]) -> Any:
    """A `Computed`, typed so that it can replace an array of which only some rows are read."""
    return Computed(count, make)
