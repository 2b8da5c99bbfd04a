"""Which rows train and which are held out."""

import math
from typing import NamedTuple

import numpy as np

from chainrule.errors import Schema


class Part(NamedTuple):
    """Sorted row numbers, for one network."""

    training: np.ndarray
    validation: np.ndarray


class Split(Schema):
    """A held-out `fraction`, or some of `folds`, or with neither, nothing held out."""

    seed: int
    shuffle: bool = True
    fraction: float = 0.0
    folds: int = 0
    used_folds: tuple[int, ...] = ()

    @property
    def networks(self) -> int:
        return len(self.used_folds) or 1

    def held_out_count(self, rows: int) -> int:
        """For one network. Keras's rule, for a fraction."""
        return rows // self.folds if self.folds else rows - math.floor(rows * (1 - self.fraction))

    def parts(self, y: np.ndarray, rows: np.ndarray, seen: np.ndarray | None = None) -> list[Part]:
        """Divide `rows`. Those that an earlier version has `seen` are the last to be held out."""
        count = self.held_out_count(len(rows))
        if not count:
            return [Part(rows, rows[:0])]
        positions = np.arange(len(rows))
        if self.shuffle:
            rows = _stratified(y, np.random.default_rng(self.seed).permutation(rows))
        if self.folds:
            folds = positions % self.folds if self.shuffle else positions * self.folds // len(rows)
            return [_part(rows, folds == fold) for fold in self.used_folds]
        if not self.shuffle:
            return [_part(rows, positions >= len(rows) - count)]
        if seen is not None and not seen[rows].all():
            positions = positions[~seen[rows]]
            # More new rows than were ever held out are new data, which is also there to learn from.
            is_new_data = len(positions) > count + 1
            count = min(count, math.ceil(len(positions) / 2) if is_new_data else len(positions))
        held_out = np.zeros(len(rows), bool)
        held_out[positions[((np.arange(count) + 0.5) * len(positions) / count).astype(int)]] = True
        return [_part(rows, held_out)]


def _part(rows: np.ndarray, held_out: np.ndarray) -> Part:
    return Part(np.sort(rows[~held_out]), np.sort(rows[held_out]))


def _stratified(y: np.ndarray, shuffled: np.ndarray) -> np.ndarray:
    """Rows grouped by label, so that evenly spaced ones have each label in proportion."""
    if y.size == len(y):
        labels = y.reshape(-1)[shuffled]
    elif is_one_hot(y):
        labels = y.argmax(axis=1)[shuffled]
    else:
        return shuffled
    order = labels.argsort(kind="stable")
    distinct = np.count_nonzero(np.diff(labels[order])) + 1
    return shuffled[order] if distinct <= len(shuffled) / 2 else shuffled


def is_one_hot(y: np.ndarray) -> bool:
    if y.ndim != 2 or y.shape[1] < 2:
        return False
    sample = y[:: max(1, y.size // 100_000)]
    return bool((np.count_nonzero(sample, axis=1) == 1).all() and (sample.sum(axis=1) == 1).all())


def sample_of(rows: np.ndarray, most: int) -> np.ndarray:
    """The same few rows every time, sorted."""
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def training_rows_of(parts: list[Part]) -> np.ndarray:
    """The rows that any of the networks trains on. Two folds already cover them all."""
    first = parts[0]
    return first.training if len(parts) == 1 else np.sort(np.concatenate(first))
