"""Which rows train and which are held out."""

import math
from typing import Any, NamedTuple

import numpy as np

from chainrule.data import Data, is_one_hot
from chainrule.errors import InvalidInput, Schema
from chainrule.holdout.structure import ALL_INPUTS, Structure
from chainrule.records import fields_of

# What an earlier version did with a row. A row that it tuned on chose its epoch or its threshold.
NEW, TUNED, TRAINED = 0, 1, 2
_KNOWN_SHARE = 0.1
_LATEST_SHARE = 0.25
_LAST_ROWS = "The last rows were held out, since shuffle is false."


class Part(NamedTuple):
    """The sorted row numbers on which one network trains and is validated."""

    training: np.ndarray
    validation: np.ndarray
    # Held-out rows of groups that the network does train on.
    known: np.ndarray


class Division(NamedTuple):
    parts: list[Part]
    # Rows that are used neither for training nor for any choice, such as when to stop.
    test: np.ndarray

    @property
    def training(self) -> np.ndarray:
        """The rows that any of the networks trains on."""
        first, *others = (part.training for part in self.parts)
        is_training = np.zeros(max(rows[-1] for rows in (first, *others)) + 1, bool)
        for rows in (first, *others):
            is_training[rows] = True
        return np.flatnonzero(is_training)

    def without_test(self, rows: np.ndarray) -> np.ndarray:
        return np.setdiff1d(rows, self.test, assume_unique=True)


class Split(Schema):
    """A `test_fraction`, and then of the rest a `fraction` or some of `folds` to validate on."""

    seed: int
    shuffle: bool = True
    fraction: float = 0.0
    folds: int = 0
    used_folds: tuple[int, ...] = ()
    test_fraction: float = 0.0
    structure: Structure = Structure()

    @property
    def networks(self) -> int:
        return len(self.used_folds) or 1

    def describe(self, *, of_test: bool = False) -> dict[str, Any]:
        structure = self.structure
        if of_test and structure.group:
            structure = structure.without_time()
        described = structure.describe()
        is_last = not self.shuffle and described["method"] == "random"
        return described | {"method": "order", "reason": _LAST_ROWS} if is_last else described

    def as_asked(self) -> str | dict[str, str] | None:
        """The `split_by` that asks for this split, if a request can."""
        columns = {"time": self.structure.time, "group": self.structure.group}
        is_drawn = self.folds or self.fraction or self.test_fraction
        has_no_name = columns["group"] == ALL_INPUTS or max(map(len, columns.values())) > 1
        if not is_drawn or has_no_name:
            return None
        return {key: names[0] for key, names in columns.items() if names} or "random"

    def divide(
        self, data: Data, y: np.ndarray, rows: np.ndarray, uses: np.ndarray | None = None
    ) -> Division:
        """Split `rows` into training, validation and test rows.

        `uses` says what the starting version did with each row. Rows that it has already used are
        the last choice for holding out.
        """
        groups, times = self.structure.group_keys(data), self.structure.times(data)
        test = rows[:0]
        if self.test_fraction:
            # Rows set aside by both group and time would leave too few on either side.
            by_time = times if groups is None else None
            avoided = None if uses is None else uses > NEW
            draw = _Draw(self, y, rows, groups, by_time, avoided)
            is_test = draw.fraction(self.test_fraction)
            rows, test = rows[~is_test], rows[is_test]
            _require_rows(rows, test)
        if not (self.folds or self.fraction):
            return Division([Part(rows, rows[:0], rows[:0])], test)
        draw = _Draw(self, y, rows, groups, times, None if uses is None else uses == TRAINED)
        return Division(draw.parts(), test)


def held_out_count(count: int, fraction: float) -> int:
    """The number of rows to hold out, rounded as Keras rounds `validation_split`."""
    return count - math.floor(count * (1 - fraction))


class _Draw:
    """Draws masks over `rows`. A unit is a group, or else a single row."""

    def __init__(
        self,
        split: Split,
        y: np.ndarray,
        rows: np.ndarray,
        groups: np.ndarray | None,
        times: np.ndarray | None,
        avoided: np.ndarray | None,
    ) -> None:
        self._split, self._y, self._rows = split, y, rows
        self._times = None if times is None else times[rows]
        self._is_grouped = groups is not None
        # The position of each unit's first row, and each row's unit.
        self._firsts = self._units = np.arange(len(rows))
        if groups is not None:
            _, firsts, units = np.unique(groups[rows], return_index=True, return_inverse=True)
            self._firsts = np.sort(firsts)
            self._units = self._firsts.searchsorted(firsts)[units]
        self._avoided = None if avoided is None else np.bincount(self._units, avoided[rows]) > 0

    def parts(self) -> list[Part]:
        split = self._split
        if self._times is None or self._is_grouped:
            masks = self._folds() if split.folds else [self._some_units(split.fraction)]
            return [self._part(number, mask) for number, mask in enumerate(masks)]
        # Each network is scored on the stretch of time that follows its training rows.
        span = split.fraction or min(0.5, max(0.2, 0.1 * split.folds))
        starts = [*self._starts(span, split.folds or 1), np.inf]
        windows = [starts[fold : fold + 2] for fold in split.used_folds or (0,)]
        rows, times = self._rows, self._times
        return [
            Part(rows[times < start], rows[(start <= times) & (times < end)], rows[:0])
            for start, end in windows
        ]

    def fraction(self, share: float) -> np.ndarray:
        if self._times is None:
            return self._some_units(share)
        return self._times >= self._starts(share, 1)[0]

    def _part(self, number: int, is_held_out: np.ndarray) -> Part:
        is_training, is_known = ~is_held_out, np.zeros_like(is_held_out)
        if self._times is not None:
            is_late = self._times >= self._starts(_LATEST_SHARE, 1)[0]
            is_held_out, is_training = is_held_out & is_late, is_training & ~is_late
            is_known = is_late & self._has_group_in(is_training)
        elif self._split.structure.known_groups != "ignored":
            random = np.random.default_rng([self._split.seed, number])
            is_known = is_training & (random.random(len(self._rows)) < _KNOWN_SHARE)
            is_known &= self._has_group_in(is_training & ~is_known)
            is_training &= ~is_known
        part = Part(*(self._rows[mask] for mask in (is_training, is_held_out, is_known)))
        _require_rows(part.training, part.validation)
        return part

    def _has_group_in(self, mask: np.ndarray) -> np.ndarray:
        return (np.bincount(self._units, mask) > 0)[self._units]

    def _folds(self) -> list[np.ndarray]:
        order, split = self._order(), self._split
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        folds = places % split.folds if split.shuffle else places * split.folds // len(order)
        return [folds[self._units] == fold for fold in split.used_folds]

    def _some_units(self, share: float) -> np.ndarray:
        order = self._order()
        count = held_out_count(len(order), share)
        if not self._split.shuffle:
            return self._units >= len(order) - count
        if self._avoided is not None and not self._avoided.all():
            order = order[~self._avoided[order]]
            # More new rows than were ever held out are new data, which is also there to learn from.
            is_new_data = len(order) > count + 1
            count = min(count, math.ceil(len(order) / 2) if is_new_data else len(order))
        is_chosen = np.zeros(len(self._firsts), bool)
        is_chosen[order[((np.arange(count) + 0.5) * len(order) / count).astype(int)]] = True
        return is_chosen[self._units]

    def _order(self) -> np.ndarray:
        """Order the units so that an evenly spaced pick is stratified by label and group size."""
        if not self._split.shuffle:
            return np.arange(len(self._firsts))
        order = np.random.default_rng(self._split.seed).permutation(len(self._firsts))
        if self._is_grouped:
            order = order[
                np.log2(np.bincount(self._units)[order]).astype(int).argsort(kind="stable")
            ]
        # If there are several targets, stratify by the first.
        y, firsts = next(iter(fields_of(self._y).values())), self._rows[self._firsts[order]]
        if y.size == len(y):
            labels = y.reshape(-1)[firsts]
        elif is_one_hot(y):
            labels = y.argmax(axis=1)[firsts]
        else:
            return order
        by_label = labels.argsort(kind="stable")
        distinct = np.count_nonzero(np.diff(labels[by_label])) + 1
        return order[by_label] if distinct <= len(order) / 2 else order

    def _starts(self, share: float, windows: int) -> np.ndarray:
        """When each window begins. Together they hold that share of the rows, and split no tie."""
        assert self._times is not None
        moments, counts = np.unique(self._times, return_counts=True)
        if len(moments) <= windows:
            _require_rows(moments[:0])
        held = held_out_count(len(self._times), share)
        wanted = len(self._times) - held * np.arange(windows, 0, -1) / windows
        starts = (counts.cumsum() - counts / 2).searchsorted(wanted)
        # Every window, and the time before the first, gets a moment of its own.
        offsets = np.arange(windows)
        starts = np.maximum.accumulate(np.clip(starts - offsets, 1, len(moments) - windows))
        return moments[starts + offsets]


def _require_rows(*sides: np.ndarray) -> None:
    if not all(map(len, sides)):
        raise InvalidInput(
            "There are too few groups or distinct times to put some on each side of the split. "
            'Hold out less, use fewer folds, or set split_by to another column or to "random".',
            code="too_few_groups",
            field="split_by",
        )
