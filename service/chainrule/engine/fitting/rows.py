"""Rows to train or score on, and how a batch of them reaches the network."""

import math
from typing import Any, NamedTuple

import numpy as np

from chainrule.computed import Computed
from chainrule.engine.graph.network import Network
from chainrule.engine.operations import Recording, Tensor
from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.compiler import First, Out, Repeat, kernel
from chainrule.engine.runtime.instructions import prefetch
from chainrule.records import fields_of

# At most this much of a row is prefetched. The processor fetches the rest by itself.
_PREFETCHED_BYTES = 1024
# Shuffled rows are not in the cache, so each is prefetched this many rows before it is copied.
_ROWS_AHEAD = 8
# The rows of a `Computed` array are generated in chunks of about this many values.
_COMPUTED_VALUES = 1 << 19


class _Source(NamedTuple):
    """A read-only matrix, and the columns of it that hold one input or target."""

    matrix: Array
    start: int
    width: int


def _sources(values: Array, keeps_integers: bool = False) -> dict[str, _Source]:
    """Return a source for each field of `values`.

    Only uint8, int32 and float32 are read in place. Other dtypes are converted, so that `_gather`
    is compiled for these three alone.
    """
    sources = {}
    for name, field in fields_of(values).items():
        width = math.prod(field.shape[1:])
        if name and field.dtype in (np.uint8, np.int32, np.float32) and values.flags.c_contiguous:
            start = values.dtype.fields[name][1] // field.itemsize  # type: ignore[index]
            matrix = values.view(np.uint8).reshape(len(values), -1).view(field.dtype)
        else:
            is_whole = keeps_integers and field.dtype.kind == "i"
            dtype = np.uint8 if field.dtype == np.uint8 else np.int32 if is_whole else np.float32
            start, matrix = 0, np.ascontiguousarray(field, dtype).reshape(len(values), width)
        matrix.flags.writeable = False
        sources[name] = _Source(matrix, start, width)
    return sources


class Rows:
    """The rows of `x` and `y` that `index` picks. Several inputs or targets are record arrays."""

    def __init__(
        self, x: Array, y: Array, index: Array | None = None, weights: Array | None = None
    ) -> None:
        self.x, self.y, self.weights = x, y, weights
        self.index = np.arange(len(x)) if index is None else np.array(index, np.int64)
        # Kernels do not check bounds.
        lengths = {len(each) for each in (x, y, weights) if each is not None}
        if len(lengths) > 1 or not ((self.index >= 0) & (self.index < len(x))).all():
            raise ValueError("x, y, the weights and index must describe the same rows")
        given: dict[str, Any] = {"x": x, "y": y, "weights": weights}
        self.computed = {key: each for key, each in given.items() if isinstance(each, Computed)}
        self.sources = {
            key: _sources(each, keeps_integers=key == "x")
            for key, each in given.items()
            if each is not None and key not in self.computed
        }

    def __len__(self) -> int:
        return len(self.index)


@kernel
def _gather(
    batch: Out,
    source: Array,
    column: int,
    order: Array,
    start: Array,
    size: int,
    first: First,
    repeat: Repeat,
) -> None:
    """Copy the next rows that `order` lists from `source` into `batch`."""
    at, length = start[0] + repeat * size + first, source.strides[0]
    for i in range(min(len(batch), len(order) - at)):
        ahead = order[min(at + i + _ROWS_AHEAD, len(order) - 1)]
        address_ahead = np.int64(source.ctypes.data) + ahead * length + column * source.itemsize
        # A cache line has 64 bytes, and a row may start anywhere within one.
        for offset in range(0, min(batch.shape[1] * source.itemsize + 63, _PREFETCHED_BYTES), 64):
            prefetch(address_ahead + offset)
        row, target = source[order[at + i]][column : column + batch.shape[1]], batch[i]
        for j in range(row.size):
            target[j] = row[j]


class BatchData(NamedTuple):
    """The tensors of one batch. If the targets are one plain array, their key is ""."""

    inputs: list[Tensor]
    targets: dict[str, Tensor]
    weights: Tensor | None = None


class Feed:
    """Supplies batches of rows in a given order. Each step of a replay takes the next batch."""

    def __init__(self, rows: Rows, order: Array, batch_size: int) -> None:
        """`order` holds row numbers from `rows.index`. The caller may shuffle it in place."""
        self.rows, self.order, self._start = rows, order, np.zeros(1, np.int64)
        values = sum(math.prod(each.shape[1:]) for each in rows.computed.values())
        # With computed rows, a replay is limited to the rows that fit in the buffers.
        self.max_rows_per_replay = (
            max(batch_size, _COMPUTED_VALUES // values) if values else len(order)
        )
        self._computed_buffers = {
            key: np.zeros((self.max_rows_per_replay, *each.shape[1:]), np.float32)
            for key, each in rows.computed.items()
        }

    def seek(self, start: int, count: int) -> None:
        """Prepare for a replay that takes `count` rows, from position `start` of `order`."""
        self._start[0] = start
        for key, each in self.rows.computed.items():
            self._computed_buffers[key][:count] = each[self.order[start : start + count]]

    def batch(self, recording: Recording, network: Network) -> BatchData:
        size = recording.batch.count
        sources = self.rows.sources | {
            key: _sources(made) for key, made in self._computed_buffers.items()
        }

        def gathered(key: str, name: str = "", dtype: Any = None) -> Tensor:
            source, place = sources[key].get(name) or sources[key][""], (self.order, self._start)
            if key in self._computed_buffers:
                place = np.arange(self.max_rows_per_replay), np.zeros(1, np.int64)
            batch = recording.empty(size, source.width, has_batch=True, dtype=dtype)
            recording.run(_gather, batch, source.matrix, source.start, *place, size)
            return batch

        return BatchData(
            [
                gathered("x", *each)
                for each in zip(network.graph.inputs, network.input_dtypes, strict=True)
            ],
            {name: gathered("y", name) for name in sources["y"]},
            gathered("weights") if "weights" in sources else None,
        )
