"""The times of a series, in the many ways that tables write them."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from chainrule.errors import InvalidInput, quoted
from chainrule.holdout.sample import words_of
from chainrule.holdout.times import SERIAL_DAYS
from chainrule.inputs.date import MILLISECONDS_A_DAY as DAY
from chainrule.tabular.table import Column

SECOND, MINUTE, HOUR = 1_000, 60_000, 3_600_000
# How a table writes its times. All but "number" are read as milliseconds since 1970. The first four
# take several columns.
Spelling = Literal[
    "parts",
    "quarters",
    "weeks",
    "date_and_time",
    "date",
    "yyyymmdd",
    "yyyymm",
    "yyyyww",
    "spreadsheet_days",
    "seconds",
    "milliseconds",
    "number",
]

_PACKED: tuple[Spelling, ...] = ("yyyymmdd", "yyyymm", "yyyyww")
_PERIODS: dict[str, Spelling] = {
    "quarter": "quarters",
    "qtr": "quarters",
    "q": "quarters",
    "week": "weeks",
}
# The years 1980 to 2128, in seconds.
_FIRST_STAMP, _LAST_STAMP = 3.2e8, 5e9
_FEWEST_WEEKS = 8
_DATE_WORDS = {"date", "datetime", "day", "week", "month", "quarter"}
# The number that spreadsheets give to 1 January 1970.
_SERIAL_OF_1970 = 25_569


def period_in(name: str) -> Spelling | None:
    """The spelling for a column whose name says that it counts quarters or weeks, or else None."""
    return next(filter(None, map(_PERIODS.get, words_of(name))), None)


def spelling_of(columns: Sequence[Column], values: np.ndarray) -> Spelling:
    """Detect how these columns write their times. `values` are those of the first column."""
    types = [column.type for column in columns]
    if types in (["date"], ["date", "time"]):
        return "date_and_time" if types[1:] else "date"
    if set(types) != {"number"}:
        raise InvalidInput(
            f"{quoted([column.name for column in columns])} hold {', '.join(types)}. Give a column "
            "of "
            "dates or numbers, or one of dates and one of times, or numbers for the year, month, "
            "day, "
            "hour and minute."
        )
    if types[1:]:
        return (not types[2:] and period_in(columns[1].name)) or "parts"
    values = values[~np.isnan(values)]
    for spelling in _PACKED:
        years = values // 10 ** (len(spelling) - 4)
        # A short counter near 202401 can pass for year and week. A longer one is likely to reach an
        # invalid week.
        is_long = spelling != "yyyyww" or len(values) >= _FEWEST_WEEKS
        if (
            is_long
            and ((years >= 1800) & (years < 2200)).all()
            and not np.isnan(read_times([values], spelling)).any()
        ):
            return spelling
    is_serial = ((values >= SERIAL_DAYS[0]) & (values <= SERIAL_DAYS[1])).all()
    if is_serial and not _DATE_WORDS.isdisjoint(words_of(columns[0].name)):
        return "spreadsheet_days"
    if ((values >= _FIRST_STAMP) & (values < _LAST_STAMP)).all():
        return "seconds"
    is_stamp = (values >= _FIRST_STAMP * SECOND) & (values < _LAST_STAMP * SECOND)
    return "milliseconds" if is_stamp.all() else "number"


def read_times(columns: list[np.ndarray], spelling: Spelling) -> np.ndarray:
    """Each row's time, or NaN where it has no valid one."""
    first, last = columns[0], columns[-1]
    match spelling:
        case "parts":
            return _from_parts(*columns)
        case "quarters":
            return _from_parts(first, 3 * last - 2)
        case "weeks":
            return _from_weeks(first, last)
        case "yyyymmdd":
            return _from_parts(first // 10_000, first // 100 % 100, first % 100)
        case "yyyymm":
            return _from_parts(first // 100, first % 100)
        case "yyyyww":
            return _from_weeks(first // 100, first % 100)
        case "spreadsheet_days":
            return np.rint((first - _SERIAL_OF_1970) * DAY / SECOND) * SECOND
        case "date_and_time":
            return first + last
    return first * (SECOND if spelling == "seconds" else 1)


def _from_parts(
    year: np.ndarray, month: Any, day: Any = 1, hour: Any = 0, minute: Any = 0
) -> np.ndarray:
    is_valid = (year >= 1) & (year <= 9999) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(is_valid, (year - 1970) * 12 + month - 1, 0)
    times = month_start(months) + (day - 1) * DAY
    is_valid &= times < month_start(months + 1)
    return np.where(is_valid, times + hour * HOUR + minute * MINUTE, np.nan)


def _from_weeks(year: np.ndarray, week: np.ndarray) -> np.ndarray:
    """The Monday of each week. As in ISO 8601, the first week is the one that holds 4 January."""
    days = _from_parts(year, 1, 4) // DAY
    return np.where(
        (week >= 1) & (week <= 53), (days - (days + 3) % 7 + 7 * (week - 1)) * DAY, np.nan
    )


def month_start(months: np.ndarray) -> np.ndarray:
    return months.astype(np.int64).astype("M8[M]").astype("M8[ms]").astype(np.int64)
