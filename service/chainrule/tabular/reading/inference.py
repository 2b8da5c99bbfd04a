"""What one column means, judged from a sample of its cells."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from chainrule.tabular.cells import Misfit, as_text, is_missing, parse_number, read_cell
from chainrule.tabular.table import TEXT_TYPES, Column

# Longer runs of digits do not survive as numbers.
LONGEST_EXACT = 15

_FRACTION = re.compile(r"\d[.,]\d")
_DIGIT = re.compile(r"\d")


@dataclass
class Guess:
    """The ways to read a column that fit all its cells so far."""

    readings: list[Column]
    # A cell, such as 1,234 or 01/02/2024, on which two readings disagree.
    doubtful: Any = None
    # Whether one cell such as 007 would make this a column of codes.
    digits_only: bool = False


class StrayText(Exception):
    """A column of numbers or dates holds something else."""

    def __init__(self, column: Column, value: Any) -> None:
        self.column = column
        self.value = value


def guess_column(base: Column, sample: Counter[Any], *, fixed: bool, variants: list[dict]) -> Guess:
    """`base` gives the name and markers, and also the type if that is `fixed`.

    `variants` are the settings to try, such as {"decimal": ","}.
    """
    if fixed and base.type in TEXT_TYPES:
        return Guess([base])
    present = Counter({value: n for value, n in sample.items() if not is_missing(base, value)})
    texts = list(map(as_text, present))
    digits_only = not fixed and all(text.isascii() and text.isdigit() for text in texts)
    as_labels = Guess([replace(base, type="category")])
    if not fixed and any(map(_is_code, texts)) and not any(map(_FRACTION.search, texts)):
        return as_labels
    for kind in [base.type] if fixed else _plausible_types(texts):
        readings = _readings(replace(base, type=kind), present, variants)
        results = [_read_all(reading, present) for reading in readings]
        fitting = [index for index, result in enumerate(results) if len(result) == len(present)]
        if fitting and not fixed and _is_label_with_number(readings[0], results[fitting[0]]):
            return as_labels
        if fitting:
            first, last = results[fitting[0]], results[fitting[-1]]
            doubtful = next((value for value in present if first[value] != last[value]), None)
            return Guess([readings[index] for index in fitting], doubtful, digits_only)
        best = max(results, key=len)
        strays = Counter({value: count for value, count in present.items() if value not in best})
        if fixed or (kind != "boolean" and _are_strays(strays, best, present.total())):
            raise StrayText(readings[results.index(best)], next(iter(strays)))
    return as_labels


def _is_code(text: str) -> bool:
    """Digits that a number would not keep, such as 02134."""
    return text.isdigit() and (len(text) > LONGEST_EXACT or (len(text) > 1 and text[0] == "0"))


def _plausible_types(texts: list[str]) -> list[Any]:
    if any(text.lower() in ("true", "false") for text in texts):
        return ["boolean"]
    return ["number", "date"] if not texts or any(map(_DIGIT.search, texts)) else []


def _readings(column: Column, present: Counter[Any], variants: list[dict]) -> list[Column]:
    if column.type == "boolean":
        written = {as_text(value).lower(): value for value, _ in reversed(present.most_common())}
        labels = [written.get(word, word == "true") for word in ("false", "true")]
        tidy = tuple(as_text(label) if isinstance(label, str) else label for label in labels)
        return [replace(column, labels=tidy)]
    setting = "decimal" if column.type == "number" else "day_first"
    if column.type == "number":
        column = replace(column, unit=_unit(present) or column.unit)
    return [replace(column, **variant) for variant in variants if setting in variant]


def _unit(present: Counter[Any]) -> str | None:
    """A symbol such as $ or %, or a word that follows most of the numbers."""
    units = Counter[str]()
    for value, count in present.items():
        if isinstance(value, str) and not (value[:1].isdigit() and value[-1:].isdigit()):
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
        except Misfit:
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


def _are_strays(strays: Counter[Any], values: dict[Any, Any], total: int) -> bool:
    """Whether the misfits look like mistakes among measurements, and not like more labels."""
    if values and any(
        as_text(stray).lower().lstrip("+-") in ("inf", "infinity") for stray in strays
    ):
        return True
    if _are_few_labels(values):
        # 2, 3, 4 and 5more are labels, but not when the odd one comes just once.
        return strays.total() == 1 and total > 2
    if len(values) > 10 and len(strays) <= 3:
        return True
    # Ticket and part numbers mix digits with letters, but they have no fractions.
    are_measured = not all(
        isinstance(value, float) and value.is_integer() for value in values.values()
    )
    minority = (total - 1) // 2
    return strays.total() <= (minority if are_measured else max(total / 20, min(2, minority)))
