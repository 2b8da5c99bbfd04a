"""What a raw cell means in a column of a given type, for uploads and predictions alike.

`read_cell` is the definition. `read_cells` gives the same values for a whole column, and lets
Arrow convert the plainly written ones.
"""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from chainrule.tabular.dates import ORDERS, parse_date, parse_time
from chainrule.tabular.table import ARROW_TYPES, TEXT_TYPES, Column

Cells: TypeAlias = pa.Array | Sequence[Any]

# These can be real labels, so they mean "missing" only among numbers, dates and booleans.
BLANKS = frozenset(
    {"", "?", "-", "--", "–", "—", ".", "..", "na", "n/a", "n.a.", "<na>", "nan", "nat", "none"}
    | {"null", "\\n", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
# BLANKS in their common letter cases, for Arrow's case-sensitive lookup.
_USUAL_BLANKS = {case(blank) for blank in BLANKS for case in (str.lower, str.upper, str.title)}
CURRENCIES = tuple("$€£¥₹")
# Scripts without spaces between words: Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese.
UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uff66-\uff9f"
_PADDING = " \t\r\n\0"


def _number_pattern(decimal: str, marks: str) -> str:
    grouped = "|".join(rf"[1-9][0-9]{{0,2}}(?:[{mark}][0-9]{{3}})+" for mark in marks)
    if "," in marks:
        grouped += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # India's 12,34,567
    fraction = rf"(?:[{decimal}][0-9]*)?"
    return rf"(?:(?:{grouped}|[0-9]+){fraction}|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?"


# The thousands separators that can go with each decimal mark.
_THOUSANDS = {".": ", '", ",": ". '"}
_DIGITS = {decimal: _number_pattern(decimal, marks) for decimal, marks in _THOUSANDS.items()}
_NUMBER = {
    decimal: re.compile(
        rf"(?P<sign>[+-]?)(?P<currency>[$€£¥₹]?) ?(?P<inner_sign>-?)(?P<digits>{digits})"
        rf"(?P<last_sign>-?) ?(?P<unit>[$€£¥₹%]|°?[^\W\d_]{{1,12}}(?:/[^\W\d_]{{1,4}})?[23]?)?"
    )
    for decimal, digits in _DIGITS.items()
}
_LONGEST_NUMBER = 400


class Quantity(float):
    """A sheet's number with the unit that its format shows."""

    unit: str

    def __new__(cls, number: float, unit: str) -> "Quantity":
        quantity = super().__new__(cls, number)
        quantity.unit = unit
        return quantity

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and getattr(other, "unit", None) == self.unit

    def __hash__(self) -> int:
        return super().__hash__()

    def __repr__(self) -> str:
        return repr(as_text(self))


class InvalidCell(ValueError):
    """A cell that its column's type cannot hold."""

    def __init__(self, value: Any, index: int = 0) -> None:
        super().__init__(value)
        self.value = value
        self.index = index


def clean_text(text: str) -> str:
    """Normalize Unicode and strip padding, so that text that looks the same compares equal."""
    if not text.isascii():
        # JSON can spell half of a surrogate pair, which no file can hold.
        text = text.encode(errors="replace").decode()
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\ufeff", "")
    return text.strip(_PADDING)


def as_text(value: Any) -> str:
    """Any cell as a CSV file would hold it. A missing one is empty."""
    if isinstance(value, str):
        return clean_text(value)
    if value is None or value != value:
        return ""
    if isinstance(value, Quantity):
        number, unit = as_text(float(value)), value.unit
        return unit + number if unit in CURRENCIES else f"{number}{' ' * (unit != '%')}{unit}"
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    if isinstance(value, bool | list | dict):
        return clean_text(json.dumps(value, default=str, ensure_ascii=False))
    return str(value)


def parse_number(text: str, decimal: str) -> tuple[float, str | None] | None:
    """The number in `text` and the unit or currency beside it, if that is all it holds."""
    if len(text) > _LONGEST_NUMBER:
        return None
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("’", "'")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    match = _NUMBER[decimal].fullmatch(text)
    if not match:
        return None
    sign = match["sign"] + match["inner_sign"] + match["last_sign"]
    if len(sign) > 1 or (match["currency"] and match["unit"]):
        return None
    digits = match["digits"]
    for mark in _THOUSANDS[decimal]:
        digits = digits.replace(mark, "")
    number = float(sign + digits.replace(",", "."))
    return (number, match["currency"] or match["unit"]) if math.isfinite(number) else None


def _read_number(column: Column, value: Any) -> float | None:
    if isinstance(value, str):
        found = parse_number(value, column.decimal)
        return found[0] if found and found[1] in (None, column.unit) else None
    if isinstance(value, Quantity) and value.unit != column.unit:
        return None if column.reads_formats else value / (100 if value.unit == "%" else 1)
    if isinstance(value, int | float) and -1e308 < value < 1e308:
        return float(value)
    return None


def _read_boolean(column: Column, value: Any) -> bool | None:
    return {"true": True, "false": False, "1": True, "0": False}.get(as_text(value).lower())


def _read_date(column: Column, value: Any) -> datetime | None:
    if not isinstance(value, date):
        value = parse_date(as_text(value), column.order, column.first_year)
    elif not isinstance(value, datetime):
        value = datetime(value.year, value.month, value.day)
    if value is None or not matches_zone(column, value):
        return None
    try:
        moment = value.astimezone(UTC) if value.tzinfo else value
    except OverflowError:
        return None
    return moment.replace(tzinfo=None, microsecond=moment.microsecond // 1000 * 1000)


def matches_zone(column: Column, moment: datetime) -> bool:
    """Whether the time can be compared with those of the column.

    Local times and times with a UTC offset cannot be mixed, because the local zone is unknown.
    """
    if column.zone == "offsets":
        return moment.tzinfo is not None
    return column.zone is None or not moment.utcoffset()


def _read_time(column: Column, value: Any) -> time | None:
    return parse_time(as_text(value))


_READERS: dict[str, Callable[[Column, Any], Any]] = {
    "number": _read_number,
    "boolean": _read_boolean,
    "date": _read_date,
    "time": _read_time,
}


def mismatch(column: Column, value: Any) -> str | None:
    """Why a well-formed number or date does not suit the column."""
    text = as_text(value)
    if column.type == "number" and (found := parse_number(text, ".") or parse_number(text, ",")):
        if found[1] in (None, column.unit) or not (column.unit or found[1] == "%" or " " in text):
            return None
        own = f"are in {column.unit}" if column.unit else "have no unit"
        return f"The column's numbers {own}, and units are not converted. Convert the value."
    moments = filter(None, (parse_date(text, order) for order in ORDERS))
    if column.type != "date" or (moment := next(moments, None)) is None:
        return None
    if matches_zone(column, moment):
        return None
    if column.zone == "offsets":
        return "The column's times have a zone, such as Z or +02:00. Add this one's."
    return "The column's times have no zone. Give the local time without one."


def is_missing(column: Column, value: Any) -> bool:
    """Whether a cell counts as missing among numbers, dates or booleans."""
    if isinstance(value, str):
        text = clean_text(value)
        return text in column.markers or text.lower() in BLANKS
    if value in (math.inf, -math.inf):
        return str(value) in column.markers
    return value is None or value != value


def read_cell(column: Column, value: Any) -> Any:
    """A float, bool, datetime, time or str as the column's type says, or None if missing."""
    if column.type in TEXT_TYPES:
        text = as_text(value)
        return None if text in column.markers else text
    if isinstance(value, str):
        value = clean_text(value)
    if is_missing(column, value):
        return None
    result = _READERS[column.type](column, value)
    if result is None:
        raise InvalidCell(value)
    return None if result in column.missing_numbers else result


def read_cells(column: Column, cells: Cells) -> pa.Array:
    """`read_cell` for every cell. InvalidCell has the index of the first that does not fit."""
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    if not isinstance(cells, pa.Array):
        return _read_each(column, cells)
    plain = None if column.missing_numbers else _read_plain(column, cells)
    if plain is not None:
        return plain
    distinct = pc.dictionary_encode(cells, null_encoding="encode")
    try:
        return _read_each(column, distinct.dictionary.to_pylist()).take(distinct.indices)
    except InvalidCell as misfit:
        raise InvalidCell(misfit.value, pc.index(distinct.indices, misfit.index).as_py()) from None


def _read_each(column: Column, cells: Sequence[Any]) -> pa.Array:
    values: list[Any] = []
    try:
        for cell in cells:
            values.append(read_cell(column, cell))
    except InvalidCell as misfit:
        raise InvalidCell(misfit.value, len(values)) from None
    return pa.array(values, ARROW_TYPES[column.type])


def _read_plain(column: Column, cells: pa.Array) -> pa.Array | None:
    """Convert the whole column with Arrow, or return None if some cell needs `read_cell`."""
    if cells.type == pa.string():
        return _read_plain_strings(column, cells)
    numeric = pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)
    if column.type == "number" and numeric:
        numbers = cells.cast(pa.float64(), safe=False)
        numbers = pc.if_else(pc.is_nan(numbers), None, numbers)
        return numbers if _all(pc.is_finite(numbers)) else None
    if column.type != "date" or not pa.types.is_timestamp(cells.type):
        return None
    is_local = column.zone in ("none", "utc")
    fits = column.zone != "offsets" if not cells.type.tz else not is_local or cells.type.tz == "UTC"
    return cells.cast(ARROW_TYPES["date"]) if fits else None


def _read_plain_strings(column: Column, cells: pa.Array) -> pa.Array | None:
    is_point_number = column.type == "number" and column.decimal == "."
    if is_point_number and (numbers := cast_to_numbers(cells)) is not None:
        return numbers
    if contains_any(cells, _PADDING):
        cells = pc.ascii_trim(cells, _PADDING)
    cells = _without_markers(column, cells)
    if column.type in TEXT_TYPES:
        return cells if _string_bytes(cells).isascii() else None
    if column.type == "date":
        return _read_iso_dates(column, cells)
    if column.type != "number":
        return None
    if is_point_number and (numbers := cast_to_numbers(cells)) is not None:
        return numbers
    return _read_grouped_numbers(cells, column.decimal)


def _read_iso_dates(column: Column, cells: pa.Array) -> pa.Array | None:
    if column.zone != "offsets" and (days := _cast(cells, pa.date32())) is not None:
        return days.cast(ARROW_TYPES["date"])
    for zone in ("UTC",) if column.zone == "offsets" else (None, "UTC"):
        if (moments := _cast(cells, pa.timestamp("ns", zone))) is not None:
            if zone and column.zone in ("none", "utc") and not _all(pc.ends_with(cells, "Z")):
                return None
            milliseconds = pc.floor_temporal(moments.cast(pa.timestamp("ns")), unit="millisecond")
            return milliseconds.cast(ARROW_TYPES["date"])
    return None


def _read_grouped_numbers(cells: pa.Array, decimal: str) -> pa.Array | None:
    marks = [mark for mark in _THOUSANDS[decimal] if contains_any(cells, mark)]
    if marks and not _all(pc.match_substring_regex(cells, f"^[+-]?{_DIGITS[decimal]}$")):
        return None
    for mark in marks:
        cells = pc.replace_substring(cells, mark, "")
    return cast_to_numbers(pc.replace_substring(cells, ",", ".") if decimal == "," else cells)


def _string_bytes(cells: pa.Array) -> bytes:
    """The data buffer of a string array, which is far quicker to search than each string."""
    return bytes(cells.buffers()[2] or b"")


def contains_any(cells: pa.Array, characters: str) -> bool:
    """Whether any of the characters occurs in the array's data buffer."""
    data = _string_bytes(cells)
    return any(byte in data for byte in characters.encode())


def _without_markers(column: Column, cells: pa.Array) -> pa.Array:
    markers = column.markers if column.type in TEXT_TYPES else (*column.markers, *_USUAL_BLANKS)
    shortest = pc.min(pc.binary_length(cells)).as_py()
    # Looking each cell up is slow, and few columns hold all the characters of any marker.
    data = _string_bytes(cells)
    possible = [
        marker
        for marker in markers
        if len(marker.encode()) >= (shortest or 0) and all(b in data for b in marker.encode())
    ]
    if not possible:
        return cells
    marked = pc.is_in(cells, pa.array(possible, pa.string()))
    return pc.if_else(marked, None, cells) if marked.true_count else cells


def _cast(cells: pa.Array, target: pa.DataType) -> pa.Array | None:
    try:
        # Try a few cells first: Arrow builds an error message for every bad cell, which is slow.
        cells[:16].cast(target)
        return cells.cast(target)
    except pa.ArrowInvalid:
        return None


def cast_to_numbers(cells: pa.Array) -> pa.Array | None:
    numbers = _cast(cells, pa.float64())
    return numbers if numbers is not None and _all(pc.is_finite(numbers)) else None


def _all(flags: pa.BooleanArray) -> bool:
    return flags.false_count == 0
