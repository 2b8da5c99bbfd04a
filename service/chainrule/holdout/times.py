"""Finding the columns that say when each row happened."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from chainrule.holdout.sample import Sample, words_of
from chainrule.tabular.table import Column, Table

_CLOCK_NAMES = frozenset(("date", "datetime", "time", "timestamp", "ts", "ds"))
# Each with the highest value of its cycle, past which it counts on like a clock.
_COUNTERS = {"year": 0, "period": 0, "step": 0, "t": 0, "month": 12, "week": 53, "day": 366}
_CALENDAR = ("year", "month", "day", "hour", "minute")
# Such dates describe a row's subject, and new rows will not have later ones.
_NEVER_TIME = ("birth", "born", "dob", "expir", "built")
# These are the time of a row only in a file that is kept in their order.
_SELDOM_TIME = ("sign", "join", "hire", "regist", "found", "member", "open", "last")
_FEWEST_TIMES = 5
# Seconds since 1970, and dates written as 20240131, are at least this large.
_SMALLEST_STAMP = 10_000_000
# Spreadsheets count days from 1900. These are the years 1954 to 2119.
SERIAL_DAYS = 20_000, 80_000


def times_of(table: Table, names: Sequence[str]) -> np.ndarray:
    """A number that orders the rows. One with no time counts as the earliest, and so trains."""
    times = np.zeros(table.rows)
    for name in names:
        times = 100 * times + table.numbers(name)
    return np.nan_to_num(times, nan=-np.inf)


def find_time(sample: Sample) -> tuple[str, ...]:
    """A column in whose order the file is kept, or else one that the target follows."""
    assert isinstance(sample.data, Table)
    unsorted: tuple[str, ...] = ()
    for names, is_date in time_candidates(sample.columns):
        times = times_of(sample.data, names)
        known = times[np.isfinite(times)]
        if len(known) < 0.8 * sample.rows or len(np.unique(known)) < _FEWEST_TIMES:
            continue
        if _is_sorted(known):
            return names
        if is_date and not unsorted and _dates_the_row(sample, names[0], times):
            unsorted = names
    return unsorted


def time_candidates(columns: Sequence[Column]) -> Iterator[tuple[tuple[str, ...], bool]]:
    """Each with whether it is surely a date. A number called `time` may be a duration."""
    for column in columns:
        if column.type == "date" and not _mentions(column.name, _NEVER_TIME):
            yield (column.name,), True
    numbers = {" ".join(words_of(c.name)): c for c in columns if c.type == "number"}
    if "year" in numbers and "month" in numbers:
        yield tuple(numbers[part].name for part in _CALENDAR if part in numbers), True
    for name, column in numbers.items():
        if _holds_dates(name.split(), column.profile):
            if not _mentions(name, _NEVER_TIME):
                yield (column.name,), True
        elif name in _CLOCK_NAMES or column.profile.get("max", 0) > _COUNTERS.get(name, math.inf):
            yield (column.name,), False


def _holds_dates(words: list[str], profile: dict[str, Any]) -> bool:
    """Whether its name, such as `order_date` or `created_at`, and the size of its numbers agree."""
    names = _CLOCK_NAMES.intersection(words) | {"at", "on", "day"}.intersection(words[-1:])
    least, most = profile.get("min", 0), profile.get("max", 0)
    # A lap time in milliseconds, or steps per day, can have the size of a serial day.
    is_serial = SERIAL_DAYS[0] <= least <= most <= SERIAL_DAYS[1] and names != {"time"}
    return bool(names) and "per" not in words and (is_serial or least >= _SMALLEST_STAMP)


def _mentions(name: str, stems: tuple[str, ...]) -> bool:
    return any(word.startswith(stems) for word in words_of(name))


def _is_sorted(times: np.ndarray) -> bool:
    """In either direction, and perhaps anew for each store or customer."""
    steps = np.diff(times)
    rises = np.count_nonzero(steps > 0) / np.count_nonzero(steps)
    return bool(abs(rises - 0.5) >= 0.28)


def _dates_the_row(sample: Sample, name: str, times: np.ndarray) -> bool:
    if _mentions(name, _SELDOM_TIME):
        return False
    gaps = sample.target_gaps(sample.sorted_by(times))
    follows = 1 - gaps.mean() > 4 * gaps.std() / math.sqrt(len(gaps))
    return bool(follows) or _CLOCK_NAMES.issuperset(words_of(name))
