"""The rows that a version has used, and so the one definition of "held out".

A row is held out from a version unless the version, or one that it started from, trained or tuned
on that row or on a true copy of it. Reports, sweeps, comparisons and promotion all ask here.
"""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np

from chainrule.data import rows_of, sample_of
from chainrule.holdout.copies import (
    Hasher,
    chance_of_match,
    exceeds_chance,
    has_copies,
    rows_to_cross,
)
from chainrule.holdout.fingerprints import (
    among,
    distinct,
    hash_cells,
    hash_columns,
    hash_rows,
    repeated_share,
    sum_cells,
    with_targets,
)
from chainrule.holdout.split import NEW, TRAINED, TUNED
from chainrule.holdout.structure import Structure
from chainrule.model.examples import Examples
from chainrule.records import as_matrix
from chainrule.steps import Pauses
from chainrule.tabular.table import Table

_NO_NAMES, _NO_HASHES = np.array([], str), np.array([], np.uint64)
_MOST_COMPARED_VALUES = 1_000_000


@dataclass(frozen=True)
class Record:
    """How a version used each row of one dataset, and hashes by which to recognise those rows."""

    # NEW, TUNED or TRAINED for each row.
    uses: np.ndarray
    # Each row's hash of the network's inputs and the target.
    fingerprints: np.ndarray
    # If the table has columns that the network does not take: the names of all columns but the
    # target, and each row's hash over them. An id column tells apart rows with equal inputs.
    columns: np.ndarray
    whole_rows: np.ndarray
    # Where the rows were split by group: its columns, and each row's key.
    group: np.ndarray
    group_keys: np.ndarray

    @classmethod
    def of(
        cls, examples: Examples, fingerprints: np.ndarray, uses: np.ndarray, structure: Structure
    ) -> Self:
        record = cls(uses, fingerprints, _NO_NAMES, _NO_HASHES, _NO_NAMES, _NO_HASHES)
        table, preprocessing = examples.data, examples.preprocessing
        if not (preprocessing and isinstance(table, Table)):
            return record
        names = [name for name in table.names if name != preprocessing.target.column.name]
        if len(names) > len(preprocessing.names):
            whole_rows = with_targets(hash_columns(table, names), examples.y)
            record = replace(record, columns=np.array(names), whole_rows=whole_rows)
        if not structure.are_copies and (keys := structure.group_keys(table)) is not None:
            record = replace(record, group=np.array(structure.group), group_keys=keys)
        return record


class _Matcher(NamedTuple):
    """One way to recognise rows."""

    stored: np.ndarray
    given: np.ndarray
    # `values` returns the given rows as a matrix, and `hasher` hashes the rows of such a matrix.
    values: Callable[[np.ndarray], np.ndarray]
    hasher: Hasher


@dataclass(frozen=True)
class UsedRows:
    records: tuple[Record, ...] = ()

    def adding(self, record: Record) -> Self:
        """A copy with this record added. It is merged with an earlier record of the same rows."""
        kept = []
        for earlier in self.records:
            is_same = all(
                np.array_equal(getattr(earlier, name), getattr(record, name))
                for name in ("fingerprints", "whole_rows", "group_keys")
            )
            if is_same:
                record = replace(record, uses=np.maximum(record.uses, earlier.uses))
            else:
                kept.append(earlier)
        return type(self)((*kept, record))

    def uses(self, examples: Examples, structure: Structure | None = None) -> Pauses[np.ndarray]:
        """NEW, TUNED or TRAINED for each row.

        Where the service draws the rows itself, it gives their `structure`. Using one row of a
        group then uses the whole group.
        """
        uses = np.full(len(examples.y), NEW, np.uint8)
        if not self.records:
            return uses
        fingerprints = yield from examples.fingerprints()
        keys = structure.group_keys(examples.data) if structure else None
        for record in self.records:
            np.maximum(uses, _uses_in(record, examples, fingerprints), out=uses)
            if structure and keys is not None and tuple(record.group) == structure.group:
                np.maximum(uses, _uses_by_hash(keys, record.group_keys, record.uses), out=uses)
            yield
        return uses if keys is None else _uses_by_hash(keys, keys, uses)

    @property
    def trained_count(self) -> int:
        """How many rows were trained on, with each group counted as one."""
        return sum(
            len(distinct(each.group_keys[each.uses == TRAINED]))
            if len(each.group_keys)
            else int(np.count_nonzero(each.uses == TRAINED))
            for each in self.records
        )

    def to_bytes(self) -> bytes:
        arrays: dict = {
            f"{number}.{name}": array
            for number, record in enumerate(self.records)
            for name, array in vars(record).items()
        }
        np.savez(file := io.BytesIO(), **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        names = [field.name for field in fields(Record)]
        with np.load(io.BytesIO(content)) as arrays:
            numbers = range(len(arrays) // len(names))
            return cls(tuple(Record(*(arrays[f"{i}.{name}"] for name in names)) for i in numbers))

    @classmethod
    def from_format_1(cls, content: bytes) -> Self:
        """Read format 1, which stores only the set of the training rows' fingerprints."""
        fingerprints = np.load(io.BytesIO(content))
        uses = np.full(len(fingerprints), TRAINED, np.uint8)
        return cls((Record(uses, fingerprints, _NO_NAMES, _NO_HASHES, _NO_NAMES, _NO_HASHES),))


def _uses_in(record: Record, examples: Examples, fingerprints: np.ndarray) -> np.ndarray:
    uses = np.full(len(fingerprints), NEW, np.uint8)
    # The same file, perhaps with rows added or cut off, is known even if its rows are all alike.
    shared = min(len(uses), len(record.uses))
    if np.array_equal(fingerprints[:shared], record.fingerprints[:shared]):
        uses[:shared] = record.uses[:shared]
    for matcher in _matchers(record, examples, fingerprints):
        rows = examples.rows[uses[examples.rows] == NEW]
        found = _uses_by_hash(matcher.given[rows], matcher.stored, record.uses)
        if found.any() and _are_copies(
            matcher, record, examples.y, rows, float((found > NEW).mean())
        ):
            uses[rows] = found
    return uses


def _matchers(record: Record, examples: Examples, fingerprints: np.ndarray) -> Iterator[_Matcher]:
    def table(rows: np.ndarray) -> Table:
        some = rows_of(examples.data, rows)
        assert isinstance(some, Table)
        return some

    data, names = examples.data, record.columns.tolist()
    if isinstance(data, Table) and names and set(names) <= set(data.names):
        given = with_targets(hash_columns(data, names), examples.y)
        yield _Matcher(
            record.whole_rows, given, lambda rows: hash_cells(table(rows), names), sum_cells
        )
    if preprocessing := examples.preprocessing:
        yield _Matcher(
            record.fingerprints,
            fingerprints,
            lambda rows: preprocessing.read_table(table(rows)),
            lambda numbers: hash_rows(preprocessing.encoder.identities(numbers)),
        )
    else:
        x = examples.x
        yield _Matcher(
            record.fingerprints, fingerprints, lambda rows: as_matrix(x[rows]), hash_rows
        )


def _uses_by_hash(hashes: np.ndarray, stored: np.ndarray, uses: np.ndarray) -> np.ndarray:
    """For each hash, the highest use among the stored rows that have it, or NEW if none does."""
    found = np.full(len(hashes), NEW, np.uint8)
    for use in (TUNED, TRAINED):
        found[among(hashes, distinct(stored[uses == use]))] = use
    return found


def _are_copies(
    matcher: _Matcher, record: Record, y: np.ndarray, rows: np.ndarray, share: float
) -> bool:
    """Whether it is more than chance that this share of the rows equal a used one."""
    width = matcher.values(rows[:1]).shape[1]
    crossed, known = rows_to_cross(rows, width), distinct(matcher.stored[record.uses > NEW])
    chance = chance_of_match(
        matcher.values(crossed),
        lambda values: with_targets(matcher.hasher(values), y[crossed]),
        known,
    )
    # Crossed rows (see `holdout.copies`) understate the chance if the inputs determine the target.
    # Such rows also match each other by chance, so that rate is measured too.
    own = matcher.values(sample_of(rows, min(5_000, max(50, _MOST_COMPARED_VALUES // width))))
    among_own = 0.0 if has_copies(own, matcher.hasher) else repeated_share(matcher.hasher(own))
    return exceeds_chance(share, max(chance or 0.0, among_own), len(rows))
