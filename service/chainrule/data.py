"""A stored dataset of either kind, and ways to take some of its rows."""

from dataclasses import replace

import numpy as np

from chainrule.errors import InvalidInput, quoted
from chainrule.formats.arrays import ArrayData
from chainrule.tabular.table import Table, take_rows

Data = ArrayData | Table


def part_of(data: Data, split: str | None) -> tuple[Data, str]:
    """The "train" or "test" part. Without a name, the test part where there is one."""
    test = data.x_test if isinstance(data, ArrayData) else None
    if split == "train" or (split is None and test is None):
        return data, "train"
    if split not in (None, "test") or test is None or not isinstance(data, ArrayData):
        choices = '"train"' if test is None else '"train" or "test"'
        message = f"This dataset has no part {quoted(split)}. Use {choices}."
        raise InvalidInput(message, field="split")
    return ArrayData(test, data.y_test), "test"


def has_test_part(data: Data) -> bool:
    return isinstance(data, ArrayData) and data.y_test is not None


def rows_of(data: Data, rows: np.ndarray) -> Data:
    """`rows` are sorted."""
    if isinstance(data, Table):
        return replace(data, arrow=take_rows(data.arrow, rows))
    y, weights = (None if part is None else part[rows] for part in (data.y, data.sample_weight))
    return ArrayData(data.x[rows], y, sample_weight=weights)


def sample_of(rows: np.ndarray, most: int) -> np.ndarray:
    """The same few rows every time, sorted."""
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def is_one_hot(y: np.ndarray) -> bool:
    if y.ndim != 2 or y.shape[1] < 2:
        return False
    sample = y[:: max(1, y.size // 100_000)]
    return bool((np.count_nonzero(sample, axis=1) == 1).all() and (sample.sum(axis=1) == 1).all())
