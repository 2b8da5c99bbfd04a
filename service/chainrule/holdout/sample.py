"""Some rows of a dataset, in which to look for copies, groups and time."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from chainrule.data import Data, is_one_hot, rows_of, sample_of
from chainrule.holdout.fingerprints import hash_cells, hash_rows, repeated_share
from chainrule.records import as_matrix
from chainrule.tabular.table import Table

_MOST_ROWS = 20_000
_MOST_VALUES = 2_000_000
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|#")


def words_of(name: str) -> list[str]:
    """`customerID` and `Customer id` both give "customer" and "id"."""
    return [word.lower() for word in _WORD.findall(name)]


class Sample:
    """A random sample of a dataset's rows, kept in the file's order."""

    def __init__(
        self, data: Data, y: np.ndarray, rows: np.ndarray, target: str | None, are_classes: bool
    ) -> None:
        chosen = sample_of(rows, min(_MOST_ROWS, max(1_000, _MOST_VALUES // data.row_size)))
        self.data, self.rows = rows_of(data, chosen), len(chosen)
        self._share = len(chosen) / len(rows)
        columns = data.columns if isinstance(data, Table) else ()
        self.columns = [column for column in columns if column.name != target]
        self._positions = {column.name: i for i, column in enumerate(self.columns)}
        y = as_matrix(y[chosen]) if y.dtype.names else y[chosen]
        self._are_quantities = not are_classes and y.size == len(y)
        labels = y.argmax(axis=1) if is_one_hot(y) else y.ravel() if y.size == len(y) else None
        _, codes, counts = np.unique(
            hash_rows(y) if labels is None else labels, return_inverse=True, return_counts=True
        )
        # Ranks, so that a few huge targets do not decide.
        self._targets = (counts.cumsum() - counts / 2)[codes]
        self._shuffled = np.random.default_rng(0).permutation(self.rows)

    @cached_property
    def _cells(self) -> np.ndarray:
        assert isinstance(self.data, Table)
        return hash_cells(self.data, list(self._positions))

    def cells(self, names: Sequence[str]) -> np.ndarray:
        """A hash for each cell of these columns."""
        return self._cells[:, [self._positions[name] for name in names]]

    def repeated_share(self, keys: np.ndarray) -> float:
        """The share of the whole dataset's rows that have another row's key."""
        return min(1.0, repeated_share(keys) / self._share)

    def sorted_by(self, *keys: np.ndarray) -> np.ndarray:
        """Row positions. Ties come in a random order, since the file may be sorted by target."""
        order = self._shuffled
        for key in reversed(keys):
            order = order[key[order].argsort(kind="stable")]
        return order

    def target_gaps(self, order: np.ndarray) -> np.ndarray:
        """How far each row's target is from the next one's. For unrelated rows the mean is 1."""
        return self._gaps(order) / (self._gaps(self._shuffled).mean() or 1)

    def _gaps(self, order: np.ndarray) -> np.ndarray:
        steps = np.diff(self._targets[order])
        return np.square(steps) if self._are_quantities else steps != 0
