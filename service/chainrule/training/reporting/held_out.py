"""Which rows a report is made on, and going through them at a bounded cost."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from chainrule.data import sample_of
from chainrule.engine.graph.network import Network
from chainrule.holdout.split import NEW, TRAINED
from chainrule.model.examples import Examples
from chainrule.model.used_rows import UsedRows
from chainrule.records import row_size
from chainrule.steps import Pauses
from chainrule.training.running.job_rows import JobRows

# The multiply-adds, and the input values, that one step may take.
_STEP_WORK = 500_000_000
STEP_VALUES = 1 << 20
_GIVEN = {
    "test": "The dataset has a test part of its own.",
    "validation_dataset": "The job names a validation dataset.",
}


class HeldOut(NamedTuple):
    """A network, and rows that it did not train on."""

    network: Network
    examples: Examples
    rows: np.ndarray


class Source(NamedTuple):
    """The held-out rows that a report is scored on, and where they come from."""

    name: str
    sets: list[HeldOut]
    split_by: dict[str, Any]
    notes: list[str]

    @property
    def is_test(self) -> bool:
        return self.name.startswith("test")


def rows_per_step(network: Network, examples: Examples) -> int:
    by_work = _STEP_WORK // max(1, network.graph.multiply_adds)
    return max(1, min(by_work, STEP_VALUES // row_size(examples.x)))


def sampled(sets: Sequence[HeldOut], most: int) -> list[HeldOut]:
    return [each._replace(rows=sample_of(each.rows, math.ceil(most / len(sets)))) for each in sets]


def batches(sets: Sequence[HeldOut], most: int) -> Iterator[tuple[Network, np.ndarray, np.ndarray]]:
    for network, examples, rows in sampled(sets, most):
        step = rows_per_step(network, examples)
        for start in range(0, len(rows), step):
            chosen = rows[start : start + step]
            yield network, examples.x[chosen], examples.y[chosen]


def untrained(rows: JobRows, sets: Sequence[HeldOut]) -> list[HeldOut]:
    """The sets, without those of the job's own rows that the starting version trained on."""
    kept = (
        each._replace(rows=each.rows[rows.earlier_uses[each.rows] < TRAINED])
        if rows.is_own(each.examples)
        else each
        for each in sets
    )
    return [each for each in kept if len(each.rows)]


def _counted(held_out: HeldOut) -> HeldOut:
    """Drop the rows with a sample weight of 0, which marks a row as untrustworthy."""
    weights, rows = held_out.examples.weights, held_out.rows
    if weights is None:
        return held_out
    return held_out._replace(rows=rows[weights.reshape(len(weights), -1)[rows].any(axis=1)])


def best_source(
    rows: JobRows, used: UsedRows, stored: Network, tested: Network, members: Sequence[Network]
) -> Pauses[Source]:
    """The rows to report on: test rows if there are any, and else validation rows.

    `stored` is the final network, which a refit may have trained on the job's test split. `tested`
    has not trained on those rows. `members` are the folds' networks.
    """
    notes: list[str] = []
    split = rows.plan.split

    def left(name: str, sets: list[HeldOut], total: int) -> list[HeldOut]:
        if gone := total - sum(len(each.rows) for each in sets):
            notes.append(
                f"The model has {'used' if name == 'test' else 'trained on'} {gone:,} of the "
                f"{total:,} {name} rows, so this report does not count those as held out."
            )
        return [each for each in map(_counted, sets) if len(each.rows)]

    if len(test := rows.division.test):
        fresh = HeldOut(tested, rows.for_test_split, test[rows.earlier_uses[test] == NEW])
        if sets := left("test", [fresh], len(test)):
            return Source("test_split", sets, split.describe(of_test=True), notes)
    for name, given, limit in (
        ("test", rows.test, NEW),
        ("validation_dataset", rows.validation, TRAINED - 1),
    ):
        if given:
            uses = yield from used.uses(given)
            fresh = HeldOut(stored, given, given.rows[uses[given.rows] <= limit])
            if sets := left(name, [fresh], len(given.rows)):
                return Source(name, sets, {"method": "given", "reason": _GIVEN[name]}, notes)
    pairs = zip(members, rows.parts(), strict=True)
    every = [HeldOut(member, examples, part.validation) for member, (examples, part) in pairs]
    sets = left("validation", untrained(rows, every), sum(len(each.rows) for each in every))
    return Source("folds" if len(every) > 1 else "validation_split", sets, split.describe(), notes)
