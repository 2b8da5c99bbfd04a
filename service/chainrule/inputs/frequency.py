"""The times of a series: reading them from a table, and finding the step between them."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np

from chainrule.errors import InvalidInput, Schema, quoted
from chainrule.inputs.date import MILLISECONDS_A_DAY as DAY
from chainrule.inputs.number import as_number
from chainrule.tabular.table import Column

# How a table writes its times. All but "number" are read as milliseconds since 1970.
Spelling = Literal["date", "parts", "yyyymmdd", "yyyymm", "seconds", "milliseconds", "number"]

# A time may be off by this share of a step, as those of a sensor are.
_JITTER = 0.25
_SECOND, _MINUTE, _HOUR = 1_000, 60_000, 3_600_000
_UNITS = {
    "week": 7 * DAY,
    "day": DAY,
    "hour": _HOUR,
    "minute": _MINUTE,
    "second": _SECOND,
    "millisecond": 1,
}
_LONGEST_SEASON = 400
# The years 1980 to 2128, in seconds.
_FIRST_STAMP, _LAST_STAMP = 3.2e8, 5e9


def spelling_of(columns: Sequence[Column], values: np.ndarray) -> Spelling:
    """`values` are those of the first column."""
    if columns[1:] or columns[0].type == "date":
        return "parts" if columns[1:] else "date"
    values = values[~np.isnan(values)]
    spellings: tuple[Spelling, ...] = ("yyyymmdd", "yyyymm")
    for spelling in spellings:
        years = values // 10 ** (len(spelling) - 4)
        if ((years >= 1800) & (years < 2200)).all() and not np.isnan(
            read_times([values], spelling)
        ).any():
            return spelling
    for unit, size in (("seconds", 1), ("milliseconds", _SECOND)):
        if ((values >= _FIRST_STAMP * size) & (values < _LAST_STAMP * size)).all():
            return unit  # type: ignore[return-value]
    return "number"


def read_times(columns: list[np.ndarray], spelling: Spelling) -> np.ndarray:
    """NaN where a row has none that is valid."""
    first = columns[0]
    if spelling == "yyyymmdd":
        columns = [first // 10_000, first // 100 % 100, first % 100]
    elif spelling == "yyyymm":
        columns = [first // 100, first % 100]
    elif spelling != "parts":
        return first * (_SECOND if spelling == "seconds" else 1)
    parts: list[Any] = [*columns, *(1, 0, 0)[len(columns) - 2 :]]
    year, month, day, hour, minute = parts
    is_valid = (year >= 1) & (year <= 9999) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(is_valid, (year - 1970) * 12 + month - 1, 0)
    times = _month_start(months) + (day - 1) * DAY
    return np.where(
        is_valid & (times < _month_start(months + 1)),
        times + hour * _HOUR + minute * _MINUTE,
        np.nan,
    )


def _month_start(months: np.ndarray) -> np.ndarray:
    return months.astype(np.int64).astype("M8[M]").astype("M8[ms]").astype(np.int64)


def _months(times: np.ndarray) -> np.ndarray:
    # With a zone, the first of a month may be stored as the evening before.
    is_evening = times % DAY >= DAY / 2
    return (
        (times + is_evening * DAY // 2)
        .astype(np.int64)
        .astype("M8[ms]")
        .astype("M8[M]")
        .astype(np.int64)
    )


def _days(times: np.ndarray) -> np.ndarray:
    return (times // DAY).astype(np.int64).astype("M8[D]")


class Frequency(Schema):
    unit: Literal["month", "business_day", "millisecond", "number"]
    step: float = 1

    @classmethod
    def found(cls, times: np.ndarray, is_next: np.ndarray, are_dates: bool) -> Self:
        """`times` are sorted within each series. `is_next` marks each that has one before it."""

        def gaps_in(values: np.ndarray) -> np.ndarray:
            return np.diff(values)[is_next[1:]]

        gaps = gaps_in(times)
        if not (gaps := gaps[gaps > 0]).size:
            raise InvalidInput("No series has two times, so nothing shows its frequency.")
        if are_dates and np.median(gaps) >= 27 * DAY and (gaps % (7 * DAY)).any():
            months = gaps_in(_months(times))
            if np.mean(months > 0) > 0.8:
                return cls(unit="month", step=np.gcd.reduce(months))
        values, counts = np.unique(gaps, return_counts=True)
        median = float(np.median(gaps))
        unit = (
            next((size for size in _UNITS.values() if 0.9 * size <= median), 1) if are_dates else 0
        )
        usual = values[counts.argmax()]
        choices = (
            [usual] if counts.max() > len(gaps) / 4 or not unit else [round(median / unit) * unit]
        )
        choices += [values[0]] * bool(counts[0] >= 0.02 * len(gaps) and usual % values[0] == 0)
        step = next((each for each in choices if not is_off_step(gaps / each).any()), choices[0])
        if (
            are_dates
            and step == DAY
            and np.ptp(times) > 20 * DAY
            and np.is_busday(_days(times)).all()
        ):
            return cls(unit="business_day")
        return cls(unit="millisecond" if are_dates else "number", step=step)

    def steps(self, times: np.ndarray) -> np.ndarray:
        """From a fixed moment. Times that suit the frequency are whole steps apart."""
        if self.unit == "business_day":
            days = _days(times)
            return np.busday_count(np.datetime64(0, "D"), days) - 0.5 * ~np.is_busday(days)
        return (_months(times) if self.unit == "month" else times) / self.step

    def later(self, times: np.ndarray, steps: np.ndarray) -> np.ndarray:
        if self.unit == "business_day":
            return np.busday_offset(_days(times), steps).astype(np.int64) * DAY + times % DAY
        if self.unit != "month":
            return times + steps * self.step
        months = _months(times)
        wanted = months + steps * self.step
        start, end = _month_start(wanted), _month_start(wanted + 1)
        is_last_day = times >= _month_start(months + 1) - DAY
        same_day = np.minimum(start + times - _month_start(months), end - DAY + times % DAY)
        return np.where(is_last_day, end - DAY + times % DAY, same_day)

    @property
    def season(self) -> int | None:
        """The steps in its usual cycle. None where the times are plain numbers."""
        if self.unit != "millisecond":
            return {"month": max(1, int(12 // self.step)), "business_day": 5}.get(self.unit)
        if self.step >= DAY:
            return {DAY: 7, 7 * DAY: 52}.get(int(self.step), 1)
        counts = (cycle / self.step for cycle in (DAY, _HOUR, _MINUTE))
        return next((int(n) for n in counts if n.is_integer() and n <= _LONGEST_SEASON), 1)

    def written(self, time: float, zone: str | None = None) -> Any:
        if self.unit == "number":
            return as_number(round(float(time), 9))
        text = str(np.datetime64(int(time), "ms")).removesuffix(".000")
        is_daily = self.unit != "millisecond" or self.step % DAY == 0
        return f"{text}Z" if zone == "offsets" else text.removesuffix("T00:00:00" * is_daily)

    def __str__(self) -> str:
        if self.unit == "business_day":
            return "1 business day"
        count, name = self.step, "" if self.unit == "number" else str(self.unit)
        if self.unit == "millisecond":
            name = next(name for name, size in _UNITS.items() if self.step % size == 0 or size == 1)
            count /= _UNITS[name]
        return f"{count:g} {name}{'s' * (count != 1 and bool(name))}".strip()

    def misfit(self, time: Any, series: str) -> InvalidInput:
        return InvalidInput(
            f"The times{series} come every {self}, and {quoted(time)} lies between two of those. "
            "Add up or average the rows for each period, so that the times are evenly spaced.",
            code="irregular_times",
        )


def is_off_step(steps: np.ndarray) -> np.ndarray:
    return np.abs(steps - np.rint(steps)) > _JITTER
