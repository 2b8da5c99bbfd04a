"""A table's rows as series on an even grid of time, with NaN in the gaps."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from chainrule.errors import InvalidInput, quoted
from chainrule.inputs.frequency import Frequency, is_off_step
from chainrule.inputs.times import HOUR

# How far, in steps, a time may drift from the grid that starts at its series' first time.
_MOST_DRIFT = 0.4
# A grid of more values than this, nearly all of them gaps, comes from a mistaken time.
_SMALL_GRID, _MOST_STEPS_PER_ROW = 5_000_000, 20


class Observations(NamedTuple):
    """The rows of one or more series, in any order. Column 0 of `values` is the target."""

    # `series` holds each row's position in `names`. A lone series has the name None.
    names: list[Any]
    series: np.ndarray
    times: np.ndarray
    values: np.ndarray

    def some(self, rows: np.ndarray) -> "Observations":
        return Observations(self.names, self.series[rows], self.times[rows], self.values[rows])

    def in_order(self) -> "Observations":
        return self.some(np.lexsort((self.times, self.series)))

    @property
    def has_previous(self) -> np.ndarray:
        """For sorted rows, whether each belongs to the same series as the row before it."""
        return np.append(False, np.diff(self.series) == 0)[: len(self.series)]

    def of(self, row: int) -> str:
        """The words that name a row's series in a message. They are empty for a lone series."""
        name = self.names[self.series[row]]
        return "" if name is None else f" of the series {quoted(name)}"

    def last_times(self) -> np.ndarray:
        """The time of each series' last known target, or minus infinity if it has none."""
        last, seen = np.full(len(self.names), -np.inf), ~np.isnan(self.values[:, 0])
        np.maximum.at(last, self.series[seen], self.times[seen])
        return last

    def steps_from(self, last: np.ndarray, frequency: Frequency) -> np.ndarray:
        return frequency.steps(self.times) - frequency.steps(last)[self.series]

    def check_times(self, frequency: Frequency, zone: str | None) -> None:
        """Refuse times that are repeated or do not fit the frequency. The rows must be sorted."""
        steps, has_previous = frequency.steps(self.times), self.has_previous
        gaps = np.where(has_previous, np.diff(steps, prepend=0), 1)
        # Small errors in each gap can add up too.
        drift = (
            steps - steps[np.maximum.accumulate(np.where(has_previous, 0, np.arange(len(steps))))]
        )
        if (is_off := is_off_step(gaps) | (np.abs(drift - np.rint(drift)) > _MOST_DRIFT)).any():
            row = int(is_off.argmax())
            raise frequency.misfit(frequency.written(self.times[row], zone), self.of(row))
        if (is_repeated := gaps < 0.5).any():
            row = int(is_repeated.argmax())
            fix = "" if self.of(row) else ", or name the columns that tell series apart as series"
            if (
                frequency.unit == "millisecond"
                and frequency.step <= HOUR
                and is_repeated.mean() < 0.01
            ):
                fix = ". If the clocks went back then, give each time its offset from UTC"
            raise InvalidInput(
                f"The time {quoted(frequency.written(self.times[row], zone))}{self.of(row)} comes "
                f"more than once. Keep one row for each time{fix}.",
                code="repeated_time",
            )


@dataclass(frozen=True, eq=False)
class Series:
    """Several series, concatenated in `values`. A "place" is an index into that array.

    Each series runs from its first known target to one horizon past its last. Where a method takes
    `limits`, they hold the last place of each series that it may use.
    """

    names: list[Any]
    frequency: Frequency
    values: np.ndarray
    # For each series: its first place, the place of its last known target, and that target's time.
    starts: np.ndarray
    ends: np.ndarray
    last_times: np.ndarray

    @classmethod
    def of(cls, rows: Observations, frequency: Frequency, horizon: int) -> Self:
        """Put the rows on the grid. A series with no value of the target is left out."""
        last = rows.last_times()
        kept = np.flatnonzero(np.isfinite(last))
        if not len(kept):
            raise InvalidInput("No row has a value of the target.", code="no_targets")
        rows = rows.some(np.isfinite(last[rows.series]))
        rows = rows._replace(
            names=[rows.names[i] for i in kept], series=kept.searchsorted(rows.series)
        )
        steps = np.rint(rows.steps_from(last[kept], frequency)).astype(np.int64)
        first, seen = np.zeros(len(kept), np.int64), ~np.isnan(rows.values[:, 0])
        np.minimum.at(first, rows.series[seen], steps[seen])
        sizes = 1 - first + horizon
        if (1.0 - first).sum() > max(
            _SMALL_GRID / rows.values.shape[1], _MOST_STEPS_PER_ROW * len(steps)
        ):
            row = int(steps.argmin())
            raise InvalidInput(
                f"With a step of {frequency}, nearly all the times{rows.of(row)} since "
                f"{quoted(frequency.written(rows.times[row]))} are missing. Correct that time, or "
                "add up the rows for longer periods.",
                code="irregular_times",
            )
        starts = sizes.cumsum() - sizes
        ends, is_inside = starts - first, (first[rows.series] <= steps) & (steps <= horizon)
        values = np.full((sizes.sum(), rows.values.shape[1]), np.nan)
        # Of two rows for one step, the later one counts.
        values[(ends[rows.series] + steps)[is_inside]] = rows.values[is_inside]
        return cls(rows.names, frequency, values, starts, ends, last[kept])

    @property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts + 1

    @cached_property
    def owners(self) -> np.ndarray:
        """The series that each place belongs to."""
        return np.repeat(np.arange(len(self.starts)), np.diff(self.starts, append=len(self.values)))

    def times_at(self, places: np.ndarray) -> np.ndarray:
        owners = self.owners[places]
        return self.frequency.later(self.last_times[owners], places - self.ends[owners])

    def until(self, limits: np.ndarray) -> np.ndarray:
        """Whether each place lies at or before its series' limit."""
        return np.arange(len(self.values)) <= limits[self.owners]

    def changes(self, lag: int, limits: np.ndarray) -> np.ndarray:
        """The target's change over `lag` steps at each place. It is NaN past the series' limit."""
        earlier = np.arange(len(self.values)) - lag
        is_inside = (earlier >= self.starts[self.owners]) & self.until(limits)
        return np.where(is_inside, self.values[:, 0] - self.values[earlier.clip(0), 0], np.nan)

    def mean_absolute_change(self, lag: int, limits: np.ndarray) -> np.ndarray:
        """Each series' mean absolute change over `lag` steps, or 0 if it is too short."""
        changes = np.abs(self.changes(lag, limits))
        counts = np.add.reduceat(~np.isnan(changes), self.starts, dtype=np.int64)
        return np.add.reduceat(np.nan_to_num(changes), self.starts) / counts.clip(1)

    def latest(self, steps: int) -> Observations:
        """The last `steps` steps of each series, and any rows that it has for the future."""
        places = np.flatnonzero(~self.until(self.ends - steps) & ~np.isnan(self.values).all(axis=1))
        return Observations(
            self.names, self.owners[places], self.times_at(places), self.values[places]
        )
