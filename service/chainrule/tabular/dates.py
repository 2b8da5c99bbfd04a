"""Dates as people and spreadsheets write them."""

import re
from datetime import datetime, timedelta

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>[.,]\d+)?)?"
    r" ?(?P<half>am|pm)? ?(?:z|utc|gmt|(?P<zone>[+-]\d\d):?(?P<zone_minutes>\d\d)?)?)?"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_FORMS = [
    re.compile(form + _TIME, re.ASCII)
    for form in (
        r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d{1,2})(?P=mark)(?P<day>\d{1,2})",
        # With two-digit years, dots would take version numbers such as 1.2.10 for dates.
        r"(?P<first>\d{1,2})(?P<mark>[-/])(?P<middle>\d{1,2})(?P=mark)" + _YEAR,
        r"(?P<day>\d{1,2})\.(?P<month>\d{1,2})\.(?P<year>\d{4})",
        r"(?P<day>\d{1,2})\.?[- ](?P<name>[a-z]{3,9})\.?,?[- ]" + _YEAR,
        r"(?P<name>[a-z]{3,9})\.? (?P<day>\d{1,2}),? (?P<year>\d{4})",
    )
]


def parse_date(text: str, day_first: bool | None) -> datetime | None:
    """The moment in UTC, or None. Without an order, a date such as 01/02/2024 is not read."""
    lowercase = text.lower()
    for form in _FORMS:
        if match := form.fullmatch(lowercase):
            try:
                return _assemble(match.groupdict(), day_first)
            except (ValueError, OverflowError):
                return None
    return None


def _assemble(parts: dict[str, str], day_first: bool | None) -> datetime | None:
    if "first" in parts:
        first, middle = int(parts["first"]), int(parts["middle"])
        if day_first is None and first != middle and max(first, middle) <= 12:
            return None
        is_day = first > 12 if day_first is None else day_first
        day, month = (first, middle) if is_day else (middle, first)
    else:
        day = int(parts["day"])
        month = _MONTHS.get(parts["name"], 0) if "name" in parts else int(parts["month"])
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 1900 if year >= 69 else 2000  # POSIX's rule
    return (
        _at_time(datetime(year, month, day), parts) if parts["hour"] else datetime(year, month, day)
    )


def _at_time(day: datetime, parts: dict[str, str]) -> datetime:
    hour = int(parts["hour"])
    if parts["half"] and hour <= 12:
        hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
    moment = day.replace(
        hour=hour,
        minute=int(parts["minute"]),
        second=int(parts["second"] or 0),
        microsecond=int((parts["fraction"] or ".")[1:7].ljust(6, "0")),
    )
    if not parts["zone"]:
        return moment
    minutes = int(parts["zone"][0] + (parts["zone_minutes"] or "0"))
    return moment - timedelta(hours=int(parts["zone"]), minutes=minutes)
