"""Any dataset as inputs and targets, a chunk at a time, so that memory does not follow its size."""

import tempfile
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from chainrule.errors import InvalidInput, quoted
from chainrule.formats.arrays import ArrayData
from chainrule.limits import MB
from chainrule.tabular.preprocessing import Preprocessing
from chainrule.tabular.table import Table
from chainrule.training.fingerprints import fingerprints

Data = ArrayData | Table
ResultT = TypeVar("ResultT")

IN_MEMORY_BYTES = 256 * MB
_CHUNK_VALUES = 1 << 19


@dataclass(frozen=True)
class Examples:
    """For a table, `x` is encoded and `y` holds class positions, or values in the user's units."""

    x: np.ndarray
    y: np.ndarray
    # The rows that have a target.
    rows: np.ndarray

    def fingerprints(self) -> Generator[None, None, np.ndarray]:
        prints = np.empty(len(self.x), np.uint64)
        step = max(1, _CHUNK_VALUES // self.x[0].size)
        for start in range(0, len(prints), step):
            place = slice(start, start + step)
            prints[place] = fingerprints(self.x[place], self.y[place])
            yield
        return prints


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


def targets_of(data: Data, preprocessing: Preprocessing | None) -> np.ndarray:
    """Every row's target, once it is clear that this kind of dataset suits the model."""
    if isinstance(data, Table) != bool(preprocessing):
        kinds = ("a table", "arrays") if preprocessing else ("arrays", "a table")
        raise InvalidInput(
            "This model takes {0}, and the dataset holds {1}. Choose one with {0}.".format(*kinds),
            code="wrong_dataset_kind",
        )
    if isinstance(data, Table):
        assert preprocessing
        return preprocessing.target.read(preprocessing.aligned(data)).astype(np.float32)
    if data.y is None:
        raise InvalidInput("The dataset has no targets. Upload it with y.", code="no_targets")
    return np.asarray(data.y)


def rows_with_target(data: Data, y: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(~np.isnan(y)) if isinstance(data, Table) else np.arange(len(y))
    if not len(rows):
        raise InvalidInput("No row has a target. Choose another dataset.", code="no_targets")
    return rows


def encoded_chunks(table: Table, preprocessing: Preprocessing) -> Iterator[np.ndarray]:
    # Reading has a cost per column, so it takes more rows at once than encoding does.
    step = max(1, _CHUNK_VALUES // preprocessing.encoder.width)
    for first in range(0, table.rows, 8 * step):
        part = replace(table, arrow=table.arrow.slice(first, 8 * step))
        numbers = preprocessing.read_table(part, first)
        for start in range(0, len(numbers), step):
            yield preprocessing.encoder(numbers[start : start + step])


def read_examples(
    data: Data, preprocessing: Preprocessing | None, scratch: Path | None = None
) -> Generator[None, None, Examples]:
    """Yields after each chunk. A large table is encoded into a file that is then mapped."""
    y = targets_of(data, preprocessing).astype(np.float32, copy=False)
    rows = rows_with_target(data, y)
    if isinstance(data, ArrayData):
        return Examples(np.asarray(data.x), y, rows)
    assert preprocessing
    shape = (data.rows, preprocessing.encoder.width)
    if 4 * shape[0] * shape[1] <= IN_MEMORY_BYTES:
        x, start = np.empty(shape, np.float32), 0
        for chunk in encoded_chunks(data, preprocessing):
            x[start : start + len(chunk)] = chunk
            start += len(chunk)
            yield
        return Examples(x, y, rows)
    # Written, not stored through the map: a full disk is then an error and not a crash.
    with tempfile.TemporaryFile(dir=scratch) as file:
        for chunk in encoded_chunks(data, preprocessing):
            file.write(chunk.data)
            yield
        file.flush()
        return Examples(np.asarray(np.memmap(file, np.float32, "r", shape=shape)), y, rows)


def completed(steps: Generator[Any, None, ResultT]) -> ResultT:
    """Run a generator of steps to its end, for callers that have nothing to do in between."""
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value
