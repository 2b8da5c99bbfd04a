"""A column of free text, as a designed network takes it: a bag of weighted terms."""

import base64
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chainrule.data import sample_of
from chainrule.inputs import terms
from chainrule.inputs.base import Cells, RichFeature
from chainrule.tabular.table import Column, Table, take_rows

_FEWEST_SLOTS, _MOST_SLOTS = 128, 4_096
# The most slots over all rows, which bounds the scratch file that the texts are encoded into.
_SLOTS_IN_ALL = 200_000_000
# Bytes of text to sample: the first for planning sizes, the second for the worker's vocabulary.
_PLAN_BYTES, _COUNTED_BYTES = 1 << 20, 1 << 25
# A vocabulary grows as about this power of the amount of text (Heaps' law).
_GROWTH = 0.6
# With fewer texts than this, even a term that occurs in only one is worth keeping.
_FEWEST_TEXTS_TO_PRUNE = 500
_ARRAYS = {"terms": "<u4", "rarities": "<f4"}


@dataclass(frozen=True, eq=False)
class Text(RichFeature):
    kind, expected = "text", "one text"

    # `slots` is the most terms that one row holds, and `size` the most in the vocabulary.
    slots: int = _FEWEST_SLOTS
    size: int = 1
    # The hashes of the known terms, and their inverse document frequencies.
    terms: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint32))
    rarities: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))

    @classmethod
    def planned(cls, column: Column, table: Table, rows: np.ndarray, most_terms: int) -> Self:
        """Size the feature from a sample of the training rows. `learned` adds its terms."""
        sample = _some_texts(table, column.name, rows, _PLAN_BYTES)
        found, _, lengths = _count(sample)
        size = min(most_terms, int(len(found) * (len(rows) / len(sample)) ** _GROWTH))
        slots = min(np.quantile(lengths, 0.99), _MOST_SLOTS, _SLOTS_IN_ALL / table.rows)
        return cls(column, slots=max(_FEWEST_SLOTS, int(slots) // 16 * 16 + 16), size=max(1, size))

    def learned(self, table: Table, rows: np.ndarray) -> Self:
        """A copy fitted to these rows: their commonest terms, and each one's IDF weight."""
        sample = _some_texts(table, self.name, rows, _COUNTED_BYTES)
        found, counts, _ = _count(sample)
        kept = np.lexsort((found, -counts))[: self.size]
        rarities = np.log((1 + len(sample)) / (1 + counts[kept])) + 1
        return replace(self, terms=found[kept], rarities=rarities.astype(np.float32))

    def unfitted(self) -> Self:
        return type(self)(self.column, slots=self.slots, size=self.size)

    @property
    def input_names(self) -> list[str]:
        return [f":{what} {slot}" for what in ("term", "weight") for slot in range(self.slots)]

    @cached_property
    def _index(self) -> np.ndarray:
        table = np.zeros((2 << len(self.terms).bit_length(), 2), np.uint32)
        terms.index_terms(self.terms, table)
        return table

    def encode(self, cells: pa.Array) -> np.ndarray:
        x = np.zeros((len(cells), 2 * self.slots), np.float32)
        terms.weigh_terms(*terms.utf8_of(cells), self._index, self.rarities, x)
        return x

    def are_unknown(self, inputs: np.ndarray) -> np.ndarray:
        return inputs[:, 0] == 0

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "type": "text"}

    def as_json(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name).astype(dtype) for name, dtype in _ARRAYS.items()}
        return super().as_json() | {n: base64.b64encode(a.data).decode() for n, a in arrays.items()}

    @classmethod
    def from_json(cls, given: dict[str, Any]) -> Self:
        arrays = {
            n: np.frombuffer(base64.b64decode(given[n]), t).copy() for n, t in _ARRAYS.items()
        }
        return super().from_json(given | arrays)


def _some_texts(table: Table, name: str, rows: np.ndarray, most_bytes: int) -> pa.Array:
    cells: Cells = table.arrow[name]
    usual_bytes = pc.sum(pc.binary_length(cells), min_count=0).as_py() / len(cells)
    chosen = sample_of(rows, max(16, int(most_bytes / (1 + usual_bytes))))
    return take_rows(table.arrow.select([name]), chosen)[0].combine_chunks()


def _count(texts: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The terms worth keeping, how many texts have each, and how many terms each text has."""
    starts, content = terms.utf8_of(texts)
    size = int(starts[-1] - starts[0])
    room = min(8 * size + 8, max(1 << 19, size // 2), 1 << 23)
    table = np.zeros((1 << (room - 1).bit_length(), 3), np.uint32)
    lengths = terms.count_terms(starts, content, table)
    found = table[table[:, 1] > (len(texts) >= _FEWEST_TEXTS_TO_PRUNE)]
    return found[:, 0], found[:, 1].astype(np.int64), lengths
