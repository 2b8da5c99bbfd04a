"""The step between the times of a series."""

from typing import Any, Literal, Self

import numpy as np

from chainrule.errors import InvalidInput, Schema, quoted
from chainrule.inputs.date import MILLISECONDS_A_DAY as DAY
from chainrule.inputs.number import as_number
from chainrule.inputs.times import HOUR, MINUTE, SECOND, month_start

_WEEK = 7 * DAY
_UNITS = {
    "week": _WEEK,
    "day": DAY,
    "hour": HOUR,
    "minute": MINUTE,
    "second": SECOND,
    "millisecond": 1,
}
# A time may be off by this share of a step, as those of a sensor are.
_JITTER = 0.25
_LONGEST_SEASON = 400
# Monday to Friday as days of a week that starts on Thursday, as 1 January 1970 did.
_BUSINESS_DAYS = (0, 1, 4, 5, 6)


def _months(times: np.ndarray) -> np.ndarray:
    # With a zone, the first of a month may be stored as the evening before.
    shifted = times + (times % DAY >= DAY / 2) * DAY // 2
    return shifted.astype(np.int64).astype("M8[ms]").astype("M8[M]").astype(np.int64)


def is_off_step(steps: np.ndarray) -> np.ndarray:
    return np.abs(steps - np.rint(steps)) > _JITTER


class Frequency(Schema):
    unit: Literal["month", "millisecond", "number"]
    step: float = 1
    # For series that pause at the same times each week, as at weekends or at night, `slots` lists
    # the steps of the week that do occur. Steps are counted from `phase` milliseconds after the
    # start of 1970.
    slots: tuple[int, ...] = ()
    phase: float = 0

    @classmethod
    def found(cls, times: np.ndarray, has_previous: np.ndarray, are_dates: bool) -> Self:
        """Infer the frequency from `times`, which are sorted within each series.

        `has_previous` is true for every time but the first of its series.
        """
        gaps = np.diff(times)[has_previous[1:]]
        if not (gaps := gaps[gaps > 0]).size:
            raise InvalidInput("No series has two times, so nothing shows its frequency.")
        median = float(np.median(gaps))
        if are_dates and median >= 27 * DAY and (gaps % _WEEK).any():
            months = np.diff(_months(times))[has_previous[1:] & (np.diff(times) > 0)]
            if np.mean(months > 0) > 0.8:
                return cls(unit="month", step=np.gcd.reduce(months))
        values, counts = np.unique(gaps, return_counts=True)
        usual = values[counts.argmax()]
        if are_dates and counts.max() <= len(gaps) / 4:
            unit = next((size for size in _UNITS.values() if 0.9 * size <= median), 1)
            usual = round(median / unit) * unit
        # Where most times are missing, the shortest gap is the step.
        is_shorter = counts[0] >= 0.02 * len(gaps) and usual % values[0] == 0
        step = values[0] if is_shorter else usual
        if not are_dates:
            return cls(unit="number", step=step)
        return cls(unit="millisecond", step=step, **_weekly_slots(np.unique(times), step))

    def steps(self, times: np.ndarray) -> np.ndarray:
        """The times as steps since a fixed moment. Regular times are whole steps apart."""
        steps = (_months(times) if self.unit == "month" else times - self.phase) / self.step
        if not self.slots:
            return steps
        weeks, slots = np.divmod(np.rint(steps), _WEEK / self.step)
        places = np.searchsorted(self.slots, slots) - 0.5 * ~np.isin(slots, self.slots)
        return weeks * len(self.slots) + places + steps - np.rint(steps)

    def later(self, times: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The times that lie `steps` steps after `times`."""
        if self.slots:
            weeks, places = np.divmod(
                np.rint(self.steps(times)).astype(np.int64) + steps, len(self.slots)
            )
            return self.phase + weeks * _WEEK + np.take(self.slots, places) * self.step
        if self.unit != "month":
            return times + steps * self.step
        months = _months(times)
        start, end = (month_start(months + steps * self.step + each) for each in (0, 1))
        last_day = end - DAY + times % DAY
        same_day = np.minimum(start + times - month_start(months), last_day)
        return np.where(times >= month_start(months + 1) - DAY, last_day, same_day)

    @property
    def season(self) -> int | None:
        """The steps in the usual seasonal cycle, or None if the times are plain numbers."""
        if self.unit != "millisecond":
            return max(1, int(12 // self.step)) if self.unit == "month" else None
        if self.slots:
            a_day = set(np.mod(self.slots, DAY / self.step).tolist())
            is_daily = len(a_day) > 1 and len(self.slots) % len(a_day) == 0
            return len(a_day) if is_daily else len(self.slots)
        if self.step >= DAY:
            return {DAY: 7, _WEEK: 52}.get(int(self.step), 1)
        counts = (cycle / self.step for cycle in (DAY, HOUR, MINUTE))
        return next((int(n) for n in counts if n.is_integer() and n <= _LONGEST_SEASON), 1)

    def written(self, time: float, zone: str | None = None) -> Any:
        if self.unit == "number":
            return as_number(round(float(time), 9))
        text = str(np.datetime64(int(time), "ms")).removesuffix(".000")
        is_daily = self.unit == "month" or self.step % DAY == 0
        return f"{text}Z" if zone == "offsets" else text.removesuffix("T00:00:00" * is_daily)

    def __str__(self) -> str:
        if (self.step, self.slots) == (DAY, _BUSINESS_DAYS):
            return "1 business day"
        count, name = self.step, "" if self.unit == "number" else str(self.unit)
        if self.unit == "millisecond":
            name = next(name for name, size in _UNITS.items() if self.step % size == 0 or size == 1)
            count /= _UNITS[name]
        pauses = f", {len(self.slots)} times a week" * bool(self.slots)
        return f"{count:g} {name}{'s' * (count != 1 and bool(name))}".strip() + pauses

    def misfit(self, time: Any, series: str) -> InvalidInput:
        return InvalidInput(
            f"The times{series} come every {self}, and {quoted(time)} lies between two of those. "
            "Add up or average the rows for each period, so that the times are evenly spaced, or "
            "number the periods in a column and name that as time.",
            code="irregular_times",
        )


def _weekly_slots(times: np.ndarray, step: float) -> dict[str, Any]:
    """`slots` and `phase`, if some steps of the week never occur and the rest nearly always do."""
    weeks, phase = np.ptp(times) / _WEEK, float(np.median(times % step))
    if not MINUTE <= step <= DAY or DAY % step or weeks < 2.5:
        return {}
    slots = np.unique(np.rint((times - phase) / step) % (_WEEK / step)).astype(int)
    has_pauses = len(slots) < _WEEK / step and len(times) >= 0.85 * len(slots) * weeks
    return {"slots": slots.tolist(), "phase": phase} if has_pauses else {}
