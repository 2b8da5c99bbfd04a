"""Any dataset as inputs and targets, a chunk at a time, so that memory does not follow its size."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from chainrule.data import Data
from chainrule.errors import InvalidInput
from chainrule.formats.arrays import ArrayData
from chainrule.holdout.fingerprints import hash_rows, with_targets
from chainrule.limits import MB
from chainrule.model.origins import Origin
from chainrule.steps import Pauses
from chainrule.tabular.preprocessing import Preprocessing
from chainrule.tabular.table import Table

IN_MEMORY_BYTES = 256 * MB
_CHUNK_VALUES = 1 << 19


@dataclass(frozen=True)
class Examples:
    """For a table, `x` is encoded and `y` holds class positions, or values in the user's units."""

    x: np.ndarray
    y: np.ndarray
    # The rows that have a target.
    rows: np.ndarray
    # Where they come from.
    data: Data
    preprocessing: Preprocessing | None

    def fingerprints(self) -> Pauses[np.ndarray]:
        hashes = np.empty(len(self.x), np.uint64)
        step = max(1, _CHUNK_VALUES // self.x[0].size)
        for start in range(0, len(hashes), step):
            place = slice(start, start + step)
            hashes[place] = with_targets(hash_rows(self.x[place]), self.y[place])
            yield
        return hashes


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
        return preprocessing.target.read(preprocessing.aligned(data))
    if data.y is None:
        raise InvalidInput("The dataset has no targets. Upload it with y.", code="no_targets")
    return np.asarray(data.y)


def narrowed(y: np.ndarray, origin: Origin) -> np.ndarray:
    """Targets as the network learns them."""
    return (y if origin is None else y - np.array(origin)).astype(np.float32, copy=False)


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
    data: Data, preprocessing: Preprocessing | None, origin: Origin, scratch: Path | None = None
) -> Pauses[Examples]:
    y = narrowed(targets_of(data, preprocessing), origin)
    rows = rows_with_target(data, y)
    if isinstance(data, ArrayData):
        return Examples(np.asarray(data.x), y, rows, data, None)
    assert preprocessing
    x = yield from _encoded(data, preprocessing, scratch)
    return Examples(x, y, rows, preprocessing.aligned(data), preprocessing)


def _encoded(
    table: Table, preprocessing: Preprocessing, scratch: Path | None
) -> Pauses[np.ndarray]:
    """A large table is encoded into a file that is then mapped."""
    shape = (table.rows, preprocessing.encoder.width)
    if 4 * shape[0] * shape[1] <= IN_MEMORY_BYTES:
        x, start = np.empty(shape, np.float32), 0
        for chunk in encoded_chunks(table, preprocessing):
            x[start : start + len(chunk)] = chunk
            start += len(chunk)
            yield
        return x
    # Written, not stored through the map: a full disk is then an error and not a crash.
    with tempfile.TemporaryFile(dir=scratch) as file:
        for chunk in encoded_chunks(table, preprocessing):
            file.write(chunk.data)
            yield
        file.flush()
        return np.asarray(np.memmap(file, np.float32, "r", shape=shape))
