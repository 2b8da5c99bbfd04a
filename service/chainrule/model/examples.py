"""Any dataset as inputs and targets, a chunk at a time, so that memory does not follow its size."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from chainrule.data import Data
from chainrule.engine.fitting.targets import targets_by_output
from chainrule.engine.graph import Graph
from chainrule.errors import InvalidInput, quoted, within
from chainrule.formats.arrays import ArrayData
from chainrule.formats.arrays.stored import check_weights
from chainrule.holdout.fingerprints import hash_rows, with_targets
from chainrule.inputs import Preprocessing
from chainrule.limits import MB
from chainrule.model.origins import Origin
from chainrule.records import row_size
from chainrule.steps import Pauses
from chainrule.tabular.table import Table

DataT = TypeVar("DataT", bound=Data | None)

IN_MEMORY_BYTES = 256 * MB
_CHUNK_VALUES = 1 << 19


@dataclass(frozen=True)
class Examples:
    """For a table, `x` is encoded and `y` holds class positions, or values in the user's units."""

    x: np.ndarray
    y: np.ndarray
    # The rows that have a target.
    rows: np.ndarray
    # The dataset that the examples were read from.
    data: Data
    preprocessing: Preprocessing | None
    # Sample weights. Only training and its validation apply them.
    weights: np.ndarray | None = None

    def fingerprints(self) -> Pauses[np.ndarray]:
        chunks, hashes = _chunks(self.x), []
        if (fitted := self.preprocessing) and (fitted.encoder.target_encoded or fitted.rich):
            chunks = map(fitted.encoder.identities, _numbers(self.data, fitted))
        for chunk in chunks:
            hashes.append(hash_rows(chunk))
            yield
        return with_targets(np.concatenate(hashes), self.y)


def targets_of(data: Data, preprocessing: Preprocessing | None) -> np.ndarray:
    """Every row's target. A kind of dataset that the model cannot take is refused."""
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


def suited_to(graph: Graph | None, data: DataT) -> DataT:
    """The dataset, with named targets unwrapped to a plain array if the network has one output."""
    if not (graph and isinstance(data, ArrayData) and data.y is not None) or graph.outputs[1:]:
        return data
    with within("dataset"):
        y, y_test = (
            None if part is None else targets_by_output(graph, part).popitem()[1]
            for part in (data.y, data.y_test)
        )
    return replace(data, y=y, y_test=y_test)


def weights_of(data: Data, column: str | None, rows: np.ndarray) -> np.ndarray | None:
    """The sample weights, if any: an array dataset's own, or those in a table's `column`.

    `rows` are the rows that have a target. Only they need a weight.
    """
    if isinstance(data, ArrayData):
        return data.sample_weight
    if column is None:
        return None
    with within("sample_weight", "sample_weight"):
        table = data.spelt_as({column})
        if table.column(column).type != "number":
            raise InvalidInput(f"The column {quoted(column)} must hold numbers.")
        weights = table.numbers(column)
        if len(gaps := rows[np.isnan(weights[rows])]):
            raise InvalidInput(f"Row {gaps[0]} has no weight in {quoted(column)}. Give it one.")
    check_weights(weights[rows].min(), weights[rows].max(), column)
    return np.nan_to_num(weights).astype(np.float32)


def shifted_targets(y: np.ndarray, origin: Origin) -> np.ndarray:
    """The targets as the network learns them: minus their origin, and as float32."""
    if y.dtype.names:
        return y
    return (y if origin is None else y - np.array(origin)).astype(np.float32, copy=False)


def rows_with_target(data: Data, y: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(~np.isnan(y)) if isinstance(data, Table) else np.arange(len(y))
    if not len(rows):
        raise InvalidInput("No row has a target. Choose another dataset.", code="no_targets")
    return rows


def _chunks(x: np.ndarray) -> Iterator[np.ndarray]:
    step = max(1, _CHUNK_VALUES // row_size(x))
    return (x[start : start + step] for start in range(0, len(x), step))


def _numbers(table: Data, preprocessing: Preprocessing) -> Iterator[np.ndarray]:
    """What the encoder takes, in chunks."""
    assert isinstance(table, Table)
    # Reading has a cost per column, so it takes more rows at once than encoding does.
    step = _rows_per_chunk(preprocessing)
    for first in range(0, table.rows, 8 * step):
        part = replace(table, arrow=table.arrow.slice(first, 8 * step))
        numbers = preprocessing.read_table(part, first)
        yield from (numbers[start : start + step] for start in range(0, len(numbers), step))


def _rows_per_chunk(preprocessing: Preprocessing) -> int:
    return max(1, _CHUNK_VALUES // math.prod(preprocessing.row_shape))


def _inputs(table: Table, preprocessing: Preprocessing) -> Iterator[np.ndarray]:
    if not preprocessing.rich:
        return map(preprocessing.encoder, _numbers(table, preprocessing))
    step = _rows_per_chunk(preprocessing)
    return (
        preprocessing.inputs(replace(table, arrow=table.arrow.slice(first, step)), first)
        for first in range(0, table.rows, step)
    )


def read_examples(
    data: Data, preprocessing: Preprocessing | None, origin: Origin, scratch: Path | None = None
) -> Pauses[Examples]:
    y = shifted_targets(targets_of(data, preprocessing), origin)
    rows = rows_with_target(data, y)
    if isinstance(data, ArrayData):
        return Examples(np.asarray(data.x), y, rows, data, None)
    assert preprocessing
    if preprocessing.photo:
        x = preprocessing.photo.decoded_on_demand(preprocessing.aligned(data))
    else:
        x = yield from joined(
            _inputs(data, preprocessing), (data.rows, preprocessing.encoder.width), scratch
        )
    return Examples(
        preprocessing.for_network(x), y, rows, preprocessing.aligned(data), preprocessing
    )


def copied(x: np.ndarray, scratch: Path | None) -> Pauses[np.ndarray]:
    return joined(_chunks(x), x.shape, scratch)


def joined(
    chunks: Iterator[np.ndarray],
    shape: tuple[int, ...],
    scratch: Path | None,
    dtype: Any = np.float32,
) -> Pauses[np.ndarray]:
    """Concatenate the chunks. A large result goes into a temporary file that is memory-mapped."""
    if np.dtype(dtype).itemsize * math.prod(shape) <= IN_MEMORY_BYTES:
        x, start = np.empty(shape, dtype), 0
        for chunk in chunks:
            x[start : start + len(chunk)] = chunk
            start += len(chunk)
            yield
        return x
    # Use `write` rather than the memory map, so that a full disk raises an error instead of
    # crashing.
    with tempfile.TemporaryFile(dir=scratch) as file:
        for chunk in chunks:
            file.write(chunk.data)
            yield
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))
