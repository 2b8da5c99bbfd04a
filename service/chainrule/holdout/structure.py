"""What ties a dataset's rows together, and so must not be divided by a split."""

from typing import Any, Literal

import numpy as np

from chainrule.data import Data, rows_of
from chainrule.errors import Schema, quoted
from chainrule.holdout.copies import has_copies
from chainrule.holdout.fingerprints import (
    among,
    distinct,
    hash_columns,
    hash_rows,
    repeated_share,
    sum_cells,
)
from chainrule.holdout.groups import Groups, find_groups, target_gap
from chainrule.holdout.sample import Sample
from chainrule.holdout.times import find_time, times_of
from chainrule.records import as_matrix
from chainrule.tabular.table import TEXT_TYPES, Column, Table

# Rows that repeat more often than this are cases that will come again, rather than slips.
_MOST_COPIES = 10
_MOST_LISTED = 4
_TIME_BLOCKS = 20
_ENOUGH_GROUPS = 2_000
ALL_INPUTS = ("",)


class Structure(Schema):
    """With neither `group` nor `time`, rows are independent."""

    # Rows that agree in these columns stay on one side. Arrays have only ALL_INPUTS.
    group: tuple[str, ...] = ()
    # The columns that order the rows, the most significant first.
    time: tuple[str, ...] = ()
    # Whether rows of known groups matter as well as those of new ones. Copies are never new data.
    known_groups: Literal["ignored", "reported", "expected"] = "ignored"
    are_copies: bool = False
    # Whether the group column is an id with which the target is fixed, so of no use as a feature.
    hides_group: bool = False
    # Why rows are kept together, or why none are.
    reason: str = "Rows were held out at random."

    def without_time(self) -> "Structure":
        return self.model_copy(update={"time": ()})

    def group_keys(self, data: Data) -> np.ndarray | None:
        """A hash for each row. A row that names no group is one of its own."""
        if not self.group:
            return None
        if not isinstance(data, Table):
            return hash_rows(data.x)
        keys = hash_columns(data, self.group)
        if len(self.group) == 1:
            unnamed = data.arrow[self.group[0]].is_null().to_numpy()
            keys[unnamed] = hash_columns(data, data.names)[unnamed] if unnamed.any() else 0
        return keys

    def times(self, data: Data) -> np.ndarray | None:
        return times_of(data, self.time) if self.time and isinstance(data, Table) else None

    def blocks(self, data: Data, rows: np.ndarray, most: int) -> np.ndarray:
        """Numbers the sorted `rows` by block, such that the blocks are about independent."""
        some = rows_of(data, rows) if self.group or self.time else data
        keys = self.group_keys(some)
        if keys is None and (times := self.times(some)) is not None:
            # Rows of a few days cannot show how days differ. Those of many need long blocks.
            keys, most = (
                (times, _TIME_BLOCKS) if len(distinct(times)) >= _TIME_BLOCKS else (None, most)
            )
        if keys is None:
            return np.random.default_rng(0).permutation(len(rows)) % most
        values, ranks = np.unique(keys, return_inverse=True)
        return ranks * min(most, len(values)) // len(values)

    def independent(self, data: Data, rows: np.ndarray) -> np.ndarray | None:
        """One row of each group, for a test of significance. None if that leaves too few."""
        if (keys := self.group_keys(data)) is None:
            return rows
        firsts = rows[np.sort(np.unique(keys[rows], return_index=True)[1])]
        is_enough = self.are_copies or len(firsts) >= min(len(rows) / 2, _ENOUGH_GROUPS)
        return firsts if is_enough else None

    def describe(self) -> dict[str, Any]:
        method = "copies" if self.are_copies else "group" if self.group else "random"
        latest = f"The rows are in time, by {listed(self.time)}, so the latest were held out."
        has_columns = not self.are_copies and self.group != ALL_INPUTS
        columns = {"time": self.time, "group": self.group if has_columns else ()}
        return {
            "method": "time" if self.time else method,
            **{key: v[0] if len(v) == 1 else list(v) for key, v in columns.items() if v},
            "reason": f"{latest} {self.reason}".strip() if self.time else self.reason,
        }


def listed(names: tuple[str, ...]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(map(quoted, names[:_MOST_LISTED])) + more


def find_structure(sample: Sample) -> Structure:
    time = find_time(sample) if sample.columns else ()
    groups = find_groups(sample) if sample.columns else None
    if time:
        return _in_time(sample, time, groups)
    if groups and len(groups.columns) == 1:
        return _grouped(groups)
    copies = _copies(sample)
    if groups and not (copies and copies.group == groups.columns):
        return _grouped(groups)
    reason = "Nothing ties the rows together, so they were held out at random."
    return copies or Structure(reason=reason)


def _in_time(sample: Sample, time: tuple[str, ...], groups: Groups | None) -> Structure:
    if groups and not set(time) & set(groups.columns):
        # The latest rows show which stores or products come again. People may be new tomorrow.
        is_cautious = groups.are_people or groups.has_fixed_target
        if is_cautious and _recur(sample, time, groups):
            return _grouped(groups).model_copy(update={"time": time})
    return Structure(time=time, reason="")


def _recur(sample: Sample, time: tuple[str, ...], groups: Groups) -> bool:
    """Whether a split by time alone would leave groups on both sides."""
    assert isinstance(sample.data, Table)
    keys = sum_cells(sample.cells(groups.columns))[times_of(sample.data, time).argsort()]
    early, late = np.split(keys, [len(keys) * 4 // 5])
    return bool(among(late, distinct(early)).mean() > 0.05)


def _grouped(groups: Groups) -> Structure:
    # What is known of a patient with one outcome needs no predicting. A merchant's next sale does.
    is_settled = groups.has_fixed_target and groups.is_id
    return Structure(
        group=groups.columns,
        known_groups="expected" if groups.is_learnable and not is_settled else "reported",
        hides_group=is_settled,
        reason=(
            f"Several rows share each value of {listed(groups.columns)}, and new data may bring "
            "new ones, so each group of rows was kept on one side."
        ),
    )


def _copies(sample: Sample) -> Structure | None:
    """Copies may have been given ids of their own. Where rows are coarse, only the id shows one."""
    if isinstance(sample.data, Table):
        every = tuple(column.name for column in sample.columns)
        but_ids = tuple(each.name for each in sample.columns if not _is_row_id(sample, each))
        found = [
            (names, sum_cells(sample.cells(names)))
            for names in dict.fromkeys((but_ids, every))
            if names and has_copies(sample.cells(names), sum_cells)
        ]
    else:
        x = as_matrix(sample.data.x)
        found = [(ALL_INPUTS, hash_rows(x))] if has_copies(x, hash_rows) else []
    if not found:
        return None
    names, keys = found[0]
    repeated = f"About {max(sample.repeated_share(keys), 0.01):.0%} of the rows"
    is_slip = len(keys) <= _MOST_COPIES * len(distinct(keys))
    if is_slip and (target_gap(sample, keys) < 0.25 or repeated_share(keys) < 0.5):
        reason = f"{repeated} are copies of another, so copies were kept on one side."
        return Structure(group=names, are_copies=True, reason=reason)
    reason = (
        f"{repeated} share all their inputs with another, and new data may bring other inputs, so "
        "each group of equal rows was kept on one side."
    )
    return Structure(group=names, known_groups="expected", reason=reason)


def _is_row_id(sample: Sample, column: Column) -> bool:
    could_name = column.type in TEXT_TYPES or column.profile.get("whole", False)
    return could_name and not repeated_share(sample.cells([column.name])[:, 0])
