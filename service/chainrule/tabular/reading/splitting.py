"""Cutting delimited text into cells, and reading the plain numbers among them in place.

Arrow's reader copies each cell before it converts it, which takes three times as long.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from chainrule.tabular.cells import cast_to_numbers
from chainrule.tabular.reading import loops

# Spare bytes on both sides of the text, because the loops read whole 64-bit words past its ends.
_PADDING = 64


class Block:
    """The complete rows at the start of some text, split into cells.

    The text must end with a line break. `bounds` has the offset of each cell, and `size` is the
    number of bytes that the rows take.
    """

    def __init__(
        self,
        text: bytes | memoryview,
        delimiter: str,
        width: int,
        keeps_blanks: bool,
        check_ragged_row: Callable[[bytes], None],
    ) -> None:
        """A row with another number of cells is left out, unless `check_ragged_row` raises."""
        padded = _empty(len(text) + 2 * _PADDING, dtype=np.uint8)
        self.data = data = padded[_PADDING:-_PADDING]
        data[:], padded[-_PADDING:] = np.frombuffer(text, np.uint8), 0
        self._words = np.ndarray(len(data) + 8, "<i8", padded, _PADDING - 16, strides=(1,))
        flags = _empty((len(data) + _PADDING) // 64 * 64, dtype=bool)
        lines = loops.flag_ends(padded[_PADDING:][: len(flags)], ord(delimiter), flags)
        ends = _bitmap(flags).view("<u8")
        bounds = _empty(min(lines, len(data) // width) + 1, width + 1, dtype=np.int32)
        rows, start, end, self.spans_lines = 0, 0, 0, False
        while 0 <= end < len(data):
            rows, start, end, spans = loops.split(
                data, ends, end, rows, ord(delimiter), keeps_blanks, bounds
            )
            self.spans_lines |= spans
            if start < end:
                check_ragged_row(data[start:end].tobytes())
        self.bounds, self.size = bounds[:rows], start if end < 0 else end

    @cached_property
    def parsed(self) -> tuple[np.ndarray, list[int]]:
        """The numbers of each column, and each column's trait flags from `loops`."""
        rows, width = len(self.bounds), self.bounds.shape[1] - 1
        numbers, traits = _empty(width, rows, dtype=float), np.zeros(width, np.int64)
        work = np.empty((4, loops.TILE_ROWS), np.int64)
        loops.parse(self.data, self._words, self.bounds, work, numbers, traits)
        return numbers, traits.tolist()

    def columns(self) -> list["SplitCells"]:
        return [SplitCells(self, column) for column in range(self.bounds.shape[1] - 1)]


class SplitCells(Sequence[Any]):
    """One column of a block. Slicing gives an Arrow string array, with null for an empty cell."""

    def __init__(self, block: Block, column: int) -> None:
        self._block, self._column = block, column

    def __len__(self) -> int:
        return len(self._block.bounds)

    def __getitem__(self, rows: Any) -> pa.Array:
        starts, nexts = (self._block.bounds[rows, self._column + i].copy() for i in (0, 1))
        text, offsets = np.empty((nexts - starts).sum(), np.uint8), np.zeros(len(starts) + 1, "i4")
        loops.unquote(self._block.data, starts, nexts, text, offsets)
        parts = _bitmap(offsets[1:] > offsets[:-1]), offsets, text[: offsets[-1]]
        return pa.Array.from_buffers(pa.string(), len(starts), list(map(pa.py_buffer, parts)))

    def numbers(self, unless: int) -> pa.Array | None:
        """The column as floats, or None unless every cell is empty or a number without a unit.

        It is also None if the column has any of the trait flags in `unless`.
        """
        numbers, traits = self._block.parsed[0][self._column], self._block.parsed[1][self._column]
        if traits & (unless | loops.IS_TEXT):
            return None
        if traits & loops.HAS_OTHER:
            # Cells such as 1e-05 were not parsed, so their traits are unknown. Arrow converts them,
            # unless the caller excludes a trait other than a comma, which Arrow refuses anyway.
            rows = np.flatnonzero(np.isinf(numbers))
            if unless & ~loops.HAS_COMMA or (others := cast_to_numbers(self[rows])) is None:
                return None
            numbers[rows] = others
        present = pa.py_buffer(_bitmap(numbers == numbers)) if traits & loops.HAS_GAP else None
        return pa.Array.from_buffers(pa.float64(), len(numbers), [present, pa.py_buffer(numbers)])


def _empty(*shape: int, dtype: Any) -> np.ndarray:
    """Like np.empty, but from Arrow's pool, which reuses memory that is already paged in."""
    return np.ndarray(shape, dtype, pa.allocate_buffer(math.prod(shape) * np.dtype(dtype).itemsize))


def _bitmap(flags: np.ndarray) -> np.ndarray:
    return np.packbits(flags, bitorder="little")


def warm_up() -> None:
    """Compile the loops, or load them from disk."""
    (cells,) = Block(b"1\n", ",", 1, False, lambda _: None).columns()
    cells.numbers(0)
    loops.summary(cells[:].cast(pa.float64()).to_numpy())
