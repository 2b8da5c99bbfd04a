"""Dates and times of day, as people and spreadsheets write them."""

import re
from collections.abc import Collection
from datetime import UTC, date, datetime, time, timedelta, timezone
from typing import Literal, get_args

Order = Literal["month_first", "day_first", "year_first"]
ORDERS = get_args(Order)
# By POSIX's rule, two-digit years mean 1969 to 2068.
USUAL_FIRST_YEAR = 1969

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_CLOCK = (
    r"(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>[.,]\d+)?)?"
    r" ?(?P<half>am|pm)?"
)
_ZONE = r"(?P<zone>z|utc|gmt|(?P<zone_hours>[+-]\d\d):?(?P<zone_minutes>\d\d)?)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?,? )?"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_YEAR, _RECENT_YEAR = r"(?P<year>\d{4}|\d\d)", r"(?P<year>(?:1[89]|2[01])\d\d)"
_DAYS = (
    r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d{1,2})(?P=mark)(?P<day>\d{1,2})",
    r"(?P<first>\d{1,2})(?P<mark>[-/])(?P<middle>\d{1,2})(?P=mark)" + _YEAR,
    r"(?P<day>\d{1,2})\.(?P<month>\d{1,2})\.(?P<year>\d{4})",
    # With single digits, this would take version numbers such as 1.2.10 for dates.
    r"(?P<first>\d\d)(?P<mark>\.)(?P<middle>\d\d)\.(?P<year>\d\d)",
    _DAY + r"\.?[- ](?P<name>[a-z]{3,9})\.?,?[- ]" + _YEAR,
    r"(?P<name>[a-z]{3,9})\.? " + _DAY + r",? (?P<year>\d{4})",
    _RECENT_YEAR + r"(?P<month>\d\d)(?P<day>\d\d)",
)
# A month or a quarter stands for its first day.
_PERIODS = (
    _RECENT_YEAR + r"[-/m](?P<month>\d\d)",
    r"(?P<month>\d{1,2})[-/]" + _RECENT_YEAR,
    r"(?P<name>[a-z]{3,9})\.?,?[- ]" + _RECENT_YEAR,
    _RECENT_YEAR + r"[- ]?q(?P<quarter>[1-4])",
    r"q(?P<quarter>[1-4])[- /]" + _RECENT_YEAR,
)
_FORMS = [
    *(re.compile(f"{_WEEKDAY}{day}(?:(?:t|,? +){_CLOCK} ?{_ZONE}?)?", re.ASCII) for day in _DAYS),
    *(re.compile(period, re.ASCII) for period in _PERIODS),
]
_TIME_OF_DAY = re.compile(_CLOCK, re.ASCII)
_SEASON = re.compile(r"\d\d(\d\d)[-/](\d\d)", re.ASCII)


def date_parts(text: str) -> dict[str, str]:
    """The named parts of a date, or {} if the text does not look like one.

    A date such as 01/02/24 has the parts `first`, `middle` and `year`, whose meaning depends on the
    column's date order.
    """
    lowercase = text.lower()
    match = next(filter(None, (form.fullmatch(lowercase) for form in _FORMS)), None)
    return {key: part for key, part in match.groupdict().items() if part} if match else {}


def parse_date(
    text: str, order: Order | None, first_year: int = USUAL_FIRST_YEAR
) -> datetime | None:
    """The date and time in `text`, with its zone if it names one, or None.

    Without an `order`, an ambiguous date such as 01/02/2024 gives None. Two-digit years fall in the
    hundred years from `first_year`.
    """
    if not (parts := date_parts(text)):
        return None
    try:
        if "first" in parts:
            parts |= _in_order(parts, order)
        year = int(parts["year"])
        year = year if len(parts["year"]) > 2 else first_year + (year - first_year) % 100
        day = date(year, _month(parts), int(parts.get("day", 1)))
        return datetime.combine(day, _clock(parts), _zone(parts))
    except (ValueError, OverflowError):
        return None


def is_date(text: str) -> bool:
    return any(parse_date(text, order) for order in ORDERS)


def is_season(text: str) -> bool:
    """Whether the text is two consecutive years, such as 2010-11, which looks like a month."""
    match = _SEASON.fullmatch(text)
    return bool(match and (int(match[1]) + 1) % 100 == int(match[2]))


def parse_time(text: str) -> time | None:
    match = _TIME_OF_DAY.fullmatch(text.lower())
    try:
        return _clock({k: part for k, part in match.groupdict().items() if part}) if match else None
    except ValueError:
        return None


def may_start_with_year(parts: dict[str, str]) -> bool:
    return len(parts.get("first", "")) == len(parts.get("year", "?")) == 2


def _in_order(parts: dict[str, str], order: Order | None) -> dict[str, str]:
    first, middle = parts["first"], parts["middle"]
    if order == "year_first" and may_start_with_year(parts):
        return {"year": first, "month": middle, "day": parts["year"]}
    if parts["mark"] == ".":
        order = "day_first"
    elif order in (None, "year_first"):
        is_iso_like = parts["mark"] == "-" and may_start_with_year(parts) and parts["year"] <= "31"
        if int(first) != int(middle) and int(middle) <= 12 and (int(first) <= 12 or is_iso_like):
            raise ValueError("The order is unknown.")
        order = "day_first" if int(first) > 12 else "month_first"
    day, month = (first, middle) if order == "day_first" else (middle, first)
    return {"day": day, "month": month}


def _month(parts: dict[str, str]) -> int:
    if "quarter" in parts:
        return 3 * int(parts["quarter"]) - 2
    return _MONTHS.get(parts["name"], 0) if "name" in parts else int(parts["month"])


def _clock(parts: dict[str, str]) -> time:
    hour, minute, second = (int(parts.get(key, 0)) for key in ("hour", "minute", "second"))
    if "half" in parts and hour <= 12:
        hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
    # Milliseconds are all that is stored.
    return time(hour, minute, second, 1000 * int(parts.get("fraction", ".")[1:4].ljust(3, "0")))


def _zone(parts: dict[str, str]) -> timezone | None:
    if "zone_hours" not in parts:
        return UTC if "zone" in parts else None
    hours = parts["zone_hours"]
    minutes = int(hours[0] + parts.get("zone_minutes", "0"))
    return timezone(timedelta(hours=int(hours), minutes=minutes))


def first_year_for(short_years: Collection[int], are_past: bool) -> int:
    """The first year of the 100-year window in which to read these two-digit years.

    The window keeps the years as close together as possible, and then as recent as possible. With
    `are_past`, it ends with the current year.
    """
    today = date.today().year

    def cost(last: int) -> tuple[int, int]:
        years = [last - (last - year) % 100 for year in short_years]
        # Few tables lie wholly in the future, and those that do begin soon.
        is_far_ahead = min(years) > today + 5
        return max(years) - min(years) + 100 * is_far_ahead, -min(years)

    return min(range(today, today + (1 if are_past else 50)), key=cost) - 99


def first_year_around(earliest: int, latest: int) -> int:
    """The first year of the 100-year window for two-digit years in a column's future cells.

    The window covers `earliest` to `latest`, and ends 20 years from now if that allows it.
    """
    return max(latest - 99, min(earliest, date.today().year - 79))
