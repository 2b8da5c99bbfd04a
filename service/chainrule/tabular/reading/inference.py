"""Inferring one column's type and notation from a sample of its cells."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chainrule.tabular.cells import (
    CURRENCIES,
    Cells,
    InvalidCell,
    Quantity,
    as_text,
    contains_any,
    is_missing,
    parse_number,
    read_cell,
)
from chainrule.tabular.dates import date_parts, is_date, is_season, may_start_with_year
from chainrule.tabular.table import MISSING_MARKERS, TEXT_TYPES, Column

# A float64 holds this many decimal digits exactly.
_LONGEST_EXACT = 15

_FRACTION = re.compile(r"\d[.,]\d")
_PHONE_NUMBER = re.compile(r"\+[1-9][0-9]{7,14}")
_DIGIT = re.compile(r"\d")
_REGIONS = frozenset(("EU", "EMEA", "APAC", "APJ", "LATAM", "MEA", "ANZ", "EUROPE", "ASIA"))


@dataclass
class Guess:
    """The readings of a column that fit all its cells so far.

    A reading is a candidate Column: a type together with a decimal mark or a date order.
    """

    readings: list[Column]
    # A cell, such as 1,234 or 01/02/2024, on which two readings disagree.
    ambiguous_cell: Any = None
    # Whether one cell such as 007 would make this a column of codes.
    digits_only: bool = False
    # Whether to look for suspect cells. It is cleared once a new guess has changed nothing.
    seeks_suspects: bool = field(default=True, compare=False)

    @property
    def _lacks_decimal_mark(self) -> bool:
        return (
            self.readings[0].type == "number" and len(self.readings) > 1 and not self.ambiguous_cell
        )

    @property
    def may_change(self) -> bool:
        """Whether a later cell, such as 1,5 or 007, could still change the guess."""
        return self.seeks_suspects and (self._lacks_decimal_mark or self.digits_only)

    def first_suspect(self, cells: Cells) -> int | None:
        """The index of the first cell that fits, but may change the guess: a fraction or a code."""
        if not self.may_change:
            return None
        if not isinstance(cells, pa.Array):
            cells = pa.array(map(as_text, cells), pa.string())
        elif cells.type != pa.string() and not pa.types.is_integer(cells.type):
            return None
        cells = cells.cast(pa.string())
        if self._lacks_decimal_mark and contains_any(cells, ".,"):
            position = pc.index(pc.match_substring_regex(cells, _FRACTION.pattern), True).as_py()
            if position >= 0:
                return position
        return _first_code(cells) if self.digits_only else None


class StrayText(Exception):
    """A column of numbers or dates holds something else."""

    def __init__(self, column: Column, value: Any) -> None:
        self.column = column
        self.value = value


def guess_column(
    base: Column, sample: Counter[Any], *, fixed: bool, is_known: bool, variants: list[dict]
) -> Guess:
    """`base` gives the name and markers, and also the type if that is `fixed`.

    A column that a model knows keeps its unit and zone too. `variants` are the settings to try,
    such as {"decimal": ","}.
    """
    if fixed and base.type in TEXT_TYPES:
        return Guess([base])
    present = Counter({value: n for value, n in sample.items() if not is_missing(base, value)})
    texts = list(map(as_text, present))
    digits_only = not fixed and all(text.isascii() and text.isdigit() for text in texts)
    as_labels = Guess([replace(base, type="category")])
    are_codes = any(map(_is_code, texts)) and not any(map(_FRACTION.search, texts))
    are_phone_numbers = bool(texts) and all(map(_PHONE_NUMBER.fullmatch, texts))
    if not fixed and (are_codes or are_phone_numbers):
        return as_labels
    for kind in [base.type] if fixed else _plausible_types(texts):
        readings = _readings(replace(base, type=kind), present, is_known, variants)
        results = [_read_all(reading, present) for reading in readings]
        fitting = [index for index, result in enumerate(results) if len(result) == len(present)]
        if fitting and not fixed and _is_label_with_number(readings[0], results[fitting[0]]):
            return as_labels
        may_be_year_first = kind == "date" and (
            base.order == "year_first" or _suggest_year_first(texts)
        )
        if not may_be_year_first:
            fitting = [each for each in fitting if readings[each].order != "year_first"] or fitting
        if fitting:
            ambiguous_cells = (
                v for v in present if len({results[each][v] for each in fitting}) > 1
            )
            return Guess(
                [readings[index] for index in fitting], next(ambiguous_cells, None), digits_only
            )
        best = max(results, key=len)
        strays = Counter({value: count for value, count in present.items() if value not in best})
        if fixed or _are_mistakes(kind, strays, best, present.total()):
            raise StrayText(readings[results.index(best)], next(iter(strays)))
    return as_labels


def _suggest_year_first(texts: list[str]) -> bool:
    """Whether dates such as 24-01-15 and 24-01-16 seem to start with the year.

    A year takes fewer distinct values than a day does, and is not far in the future.
    """
    dates = [parts for parts in map(date_parts, texts) if may_start_with_year(parts)]
    firsts, lasts = ({parts[key] for parts in dates} for key in ("first", "year"))
    if not dates or firsts == {"01"} or int(max(firsts)) > date.today().year % 100 + 1:
        return False
    return len(firsts) < len(lasts) + (dates[0]["mark"] == "-")


def _is_code(text: str) -> bool:
    """Whether these are digits that a number would not preserve, such as 02134."""
    return text.isdigit() and (len(text) > _LONGEST_EXACT or (len(text) > 1 and text[0] == "0"))


def _first_code(cells: pa.Array) -> int | None:
    """The index of the first cell for which `_is_code` holds, in an array of digit strings."""
    if contains_any(cells, " "):
        cells = pc.ascii_trim_whitespace(cells)
    _, offsets, data = cells.buffers()
    if not data:
        return None
    starts = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    lengths = np.diff(starts)
    first_digits = np.frombuffer(data, np.uint8).take(starts[:-1], mode="clip")
    codes = (lengths > _LONGEST_EXACT) | ((lengths > 1) & (first_digits == ord("0")))
    return int(codes.argmax()) if codes.any() else None


def _plausible_types(texts: list[str]) -> list[Any]:
    if any(text.lower() in ("true", "false") for text in texts):
        return ["boolean"]
    if texts and not any(map(_DIGIT.search, texts)):
        return []
    are_seasons = len(texts) > 1 and all(map(is_season, texts))
    return [] if are_seasons else ["number", "date", "time"]


def _readings(
    column: Column, present: Counter[Any], is_known: bool, variants: list[dict]
) -> list[Column]:
    if column.type == "boolean":
        return [replace(column, labels=_boolean_labels(present) or column.labels)]
    if column.type == "time":
        return [column]
    if column.type == "date":
        column = column if is_known else _with_date_notation(column, present)
        return [replace(column, **variant) for variant in variants if "order" in variant]
    unit = _unit(present)
    # A currency's sign leaves a number as it is, so a model that saw none can take one.
    if unit and (not is_known or (unit in CURRENCIES and not column.unit)):
        column = replace(column, unit=unit)
    return [replace(column, **variant) for variant in variants if "decimal" in variant]


def _with_date_notation(column: Column, present: Counter[Any]) -> Column:
    """The column with `zone` and `has_short_years` set from these cells."""
    dates = [date_parts(as_text(value)) for value in present]
    offsets = {parts.get("zone_hours", "") + parts.get("zone_minutes", "") for parts in dates}
    has_offsets = any(offset.strip("+-0") for offset in offsets)
    zone: Any = "offsets" if has_offsets else "utc" if any("zone" in p for p in dates) else "none"
    has_short_years = any(len(parts.get("year", "")) == 2 for parts in dates)
    return replace(column, zone=zone, has_short_years=has_short_years)


def _boolean_labels(present: Counter[Any]) -> tuple[str, ...]:
    """The words for false and true, in the letter case of the commonest word in the cells.

    The other word may be too rare to be in the sample.
    """
    words = (as_text(value) for value, _ in present.most_common() if isinstance(value, str))
    word = next((word for word in words if word.isalpha()), None)
    if word is None:
        return ()
    case = str.upper if word.isupper() else str.lower if word.islower() else str.title
    return case("false"), case("true")


def _unit(present: Counter[Any]) -> str | None:
    """A symbol such as $ or %, or a word that follows most of the numbers."""
    units = Counter[str]()
    for value, count in present.items():
        if isinstance(value, Quantity):
            units[value.unit] += count
        elif isinstance(value, str) and not (value[:1].isdigit() and value[-1:].isdigit()):
            text = as_text(value)
            found = parse_number(text, ".") or parse_number(text, ",")
            if found and found[1]:
                units[found[1]] += count
    for unit, count in units.most_common(1):
        if not unit[-1].isalnum() or 2 * count > present.total():
            return unit
    return None


def _read_all(column: Column, present: Counter[Any]) -> dict[Any, Any]:
    values = {}
    for value in present:
        try:
            values[value] = read_cell(column, value)
        except InvalidCell:
            continue
    return values


def _are_few_labels(values: dict[Any, Any]) -> bool:
    return len(values) <= 10 and all(
        isinstance(value, float) and value.is_integer() for value in values.values()
    )


def _is_label_with_number(column: Column, values: dict[Any, Any]) -> bool:
    """4G and 5G, or 36 months and 60 months, are labels. 3.5 kg is a measurement."""
    has_word = (column.unit or "")[-1:].isalpha()
    return has_word and _are_few_labels(values)


def _are_mistakes(kind: str, strays: Counter[Any], values: dict[Any, Any], total: int) -> bool:
    """Whether the cells that do not fit the type are errors, rather than a sign of labels."""
    texts = list(map(as_text, strays))
    if kind == "date" and values and all(map(is_date, texts)):
        return True
    # Durations and scores such as 25:70 look like times.
    if kind == "boolean" or (kind == "time" and (not values or any(":" in t for t in texts))):
        return False
    return _are_rare_errors(strays, values, total)


def _are_rare_errors(strays: Counter[Any], values: dict[Any, Any], total: int) -> bool:
    """Whether the cells that do not fit look like errors among measurements, not more labels."""
    if values and any(
        as_text(stray).lower().lstrip("+-") in ("inf", "infinity") for stray in strays
    ):
        return True
    if _are_few_labels(values):
        # Values such as 2, 3, 4 and "5more" are labels, unless the text occurs only once.
        return strays.total() == 1 and total > 2
    if len(values) > 10 and len(strays) <= 3:
        return True
    # Ticket and part numbers mix digits with letters, but they have no fractions.
    are_measured = not all(
        isinstance(value, float) and value.is_integer() for value in values.values()
    )
    minority = (total - 1) // 2
    return strays.total() <= (minority if are_measured else max(total / 20, min(2, minority)))


def has_region_codes(sample: Counter[Any], na_is_usual: bool) -> bool:
    """Whether the labels are region or country codes, where NA is North America or Namibia.

    `na_is_usual` says that NA marks missing values in other columns. Two-letter codes alone are
    then not enough evidence.
    """
    labels = set(map(as_text, sample)) - set(MISSING_MARKERS)
    are_codes = bool(labels) and all(re.fullmatch("[A-Z]{2}", label) for label in labels)
    return not _REGIONS.isdisjoint(map(str.upper, labels)) or (are_codes and not na_is_usual)
