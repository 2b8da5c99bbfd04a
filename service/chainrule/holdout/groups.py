"""Finding the rows that belong to one customer, patient, merchant or the like."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chainrule.holdout.copies import has_copies
from chainrule.holdout.fingerprints import distinct, sum_cells
from chainrule.holdout.sample import Sample, words_of
from chainrule.tabular.table import TEXT_TYPES, Column, Table

_PEOPLE = frozenset(
    "account applicant athlete author borrower child client cust customer donor employee "  # noqa: SIM905
    "household individual member participant patient person player respondent speaker student "
    "subject user volunteer writer".split()
)
_ID_WORDS = ("id", "key", "uuid", "guid")
_KEY_WORDS = (*_ID_WORDS, "no", "nr", "number", "code", "#")
# A column with fewer values is a list of kinds, such as states, all of which new data will repeat.
_FEWEST_PEOPLE, _FEWEST_KEYS, _FEWEST_NAMES = 5, 20, 100
_FEWEST_UNNAMED = 30
_MOST_ROUNDS, _MOST_PAIRS = 4, 10_000
# Between a group's rows, a fixed target differs by less than this share of the usual gap.
_FIXED_GAP = 0.25


class Groups(NamedTuple):
    columns: tuple[str, ...]
    are_people: bool
    # Whether it is a column of ids, which say nothing about a new group. A postcode is not.
    is_id: bool
    # Whether a network can learn each group by its name, as it does a category.
    is_learnable: bool
    # The mean gap between the targets of one group's rows: 0 if they agree, 1 if unrelated.
    target_gap: float

    @property
    def has_fixed_target(self) -> bool:
        return self.target_gap < _FIXED_GAP


def find_groups(sample: Sample) -> Groups | None:
    """The best grouping of the rows: by person if possible, else the most predictive one."""
    named = filter(None, (_named_groups(sample, column) for column in sample.columns))
    best = min(named, key=lambda each: (not each.are_people, each.target_gap), default=None)
    return best or next(_unnamed_groups(sample), None)


def target_gap(sample: Sample, keys: np.ndarray) -> float:
    order = sample.sorted_by(keys)
    within = sample.target_gaps(order)[np.diff(keys[order]) == 0]
    return float(within.mean()) if len(within) else 1.0


def _named_groups(sample: Sample, column: Column) -> Groups | None:
    assert isinstance(sample.data, Table)
    words, is_text = words_of(column.name), column.type in TEXT_TYPES
    has_key_name = bool(words) and words[-1] in _KEY_WORDS
    subject = words[:-1] if has_key_name or words[-1:] == ["name"] else words
    # A numeric column such as cost_per_customer does not identify a person.
    are_people = bool(subject) and subject[-1] in _PEOPLE
    are_people = are_people and (is_text or has_key_name or len(words) == 1)
    if not (is_text or (column.profile.get("whole") and (are_people or has_key_name))):
        return None
    cells = sample.data.arrow[column.name]
    counted = pc.value_counts(cells.drop_null())
    counts, values = counted.field("counts").to_numpy(), counted.field("values")
    # One value that covers many rows, as a main country does, is a kind and not a group.
    fewest, largest = _FEWEST_NAMES, 0.2
    if are_people or has_key_name:
        fewest, largest = _FEWEST_PEOPLE if are_people else _FEWEST_KEYS, 0.5
    elif len(counts) < fewest and _look_like_codes(values):
        fewest, largest = _FEWEST_KEYS, 0.1
    if len(counts) < fewest or counts.max() > largest * sample.rows:
        return None
    keys = sample.cells([column.name])[:, 0].copy()
    unnamed = cells.is_null().to_numpy()
    keys[unnamed] = np.flatnonzero(unnamed)
    if sample.repeated_share(keys) < (0.02 if are_people else 0.2):
        return None
    is_id = are_people or (has_key_name and words[-1] in _ID_WORDS)
    gap = target_gap(sample, keys)
    return Groups((column.name,), are_people, is_id, column.type == "category", gap)


def _look_like_codes(values: pa.Array) -> bool:
    """Whether every value is one word with a digit in it, such as P017 or 8879-ZKJOF."""
    return bool(pc.all(pc.match_substring_regex(values, r"^\S*\d\S*$")).as_py())


def _unnamed_groups(sample: Sample) -> Iterator[Groups]:
    """Find groups that have no id column, from columns and a target that repeat together."""
    names = [column.name for column in sample.columns]
    cells = sample.cells(names)
    counts = np.array([len(distinct(column)) for column in cells.T])
    can_lead = (counts >= _FEWEST_KEYS) & (counts < sample.rows)
    leads = (i for i in np.argsort(-counts) if can_lead[i])
    repeating = [i for i in leads if sample.repeated_share(cells[:, i]) >= 0.5]
    for lead in repeating[:3]:
        shared = _repeating_with(sample, cells, lead)
        keys = sum_cells(cells[:, shared])
        if len(distinct(keys)) < _FEWEST_UNNAMED or sample.repeated_share(keys) < 0.5:
            continue
        # If the column is a measurement, neighbouring values have similar targets. If it marks
        # groups, targets agree within a value and are unrelated between neighbouring values.
        order = sample.sorted_by(_in_own_order(sample, sample.columns[lead], cells[:, lead]), keys)
        gaps, is_within = sample.target_gaps(order), np.diff(keys[order]) == 0
        within, between = gaps[is_within].mean(), gaps[~is_within].mean()
        stands_out = within < _FIXED_GAP * min(between, 1) and between > 0.1
        if stands_out and (len(shared) == 1 or has_copies(cells[:, shared], sum_cells)):
            yield Groups(tuple(names[i] for i in shared), False, False, False, float(within))


def _repeating_with(sample: Sample, cells: np.ndarray, lead: int) -> np.ndarray:
    """The lead column, and those that keep agreeing among rows which agree in the ones so far."""
    by_chance = (np.diff(cells[sample.sorted_by()], axis=0) == 0).mean(axis=0)
    is_shared = np.arange(cells.shape[1]) == lead
    for _ in range(_MOST_ROUNDS):
        keys = sum_cells(cells[:, is_shared])
        order = sample.sorted_by(keys)
        pairs = np.flatnonzero(np.diff(keys[order]) == 0)[:_MOST_PAIRS]
        if len(pairs) < _FEWEST_UNNAMED:
            break
        together = (cells[order[pairs]] == cells[order[pairs + 1]]).mean(axis=0)
        # Cohen's kappa. A constant column agrees everywhere, and counts for nothing.
        kappa = np.where(is_shared, 0, together - by_chance) / np.maximum(1 - by_chance, 0.05)
        joins = kappa >= max(kappa.max() / 2, 4 / math.sqrt(len(pairs)))
        if not joins.any():
            break
        is_shared |= joins
    return np.flatnonzero(is_shared)


def _in_own_order(sample: Sample, column: Column, hashes: np.ndarray) -> np.ndarray:
    assert isinstance(sample.data, Table)
    return hashes if column.type in TEXT_TYPES else sample.data.numbers(column.name)
