"""Detecting a row of totals. Checking the sums finds one in any language, or without a label."""

import math
import re
from typing import Any

from chainrule.errors import InvalidInput, option_fix, quoted
from chainrule.tabular.reading.profiles import Profile

_LABEL = re.compile(r"((grand|sub) ?)?total[es]?:?|sum:?|summe|gesamt|totaal|average:?", re.I)
# Among fewer rows, a sum is too likely to be chance.
_FEWEST_ROWS, _FEWEST_UNLABELLED_ROWS = 3, 6


def is_total(text: str) -> bool:
    return bool(_LABEL.fullmatch(text))


def totals_row(evidence: str, is_first: bool = False) -> InvalidInput:
    end, option = ("first", "skip") if is_first else ("last", "footer")
    return InvalidInput(
        f"{evidence}, which looks like a row of totals.",
        fixes=[
            option_fix(f"Leave out the {end} row", **{option: "1"}),
            option_fix("Keep it", **{option: "0"}),
        ],
        code="totals_row",
        field=option,
    )


def check_totals(values: list[Any], profiles: list[Profile], is_first: bool) -> None:
    """`values` are the table's first or last row, and the profiles include it."""
    place = "the first row" if is_first else "the last row"
    cells = list(zip(profiles, values, strict=True))
    numbers = [(profile, value) for profile, value in cells if isinstance(value, float) and value]
    labels = [(profile, value) for profile, value in cells if profile.column.type != "number"]
    for profile, label in labels if numbers and not is_first else ():
        if isinstance(label, str) and is_total(label) and profile.counts[label] <= 1:
            raise totals_row(
                f"The column {quoted(profile.column.name)} has {quoted(label)} on {place}"
            )
    has_unique_labels = bool(labels) and all(p.counts[label] <= 1 for p, label in labels)
    fewest = _FEWEST_ROWS if has_unique_labels else _FEWEST_UNLABELLED_ROWS
    sums = [p for p, value in numbers if p.present > fewest and _is_sum(p, value)]
    # A row of totals may hold means in some columns. In a wide table, a few match by chance.
    if sums and (4 if has_unique_labels else 2) * len(sums) >= len(numbers):
        name = quoted(sums[0].column.name)
        raise totals_row(f"In the column {name}, {place} is the sum of all others", is_first)


def _is_sum(profile: Profile, value: float) -> bool:
    others = profile.total - value
    # Rule out chance matches: small counts, one equal value among tiny ones, and values that
    # cancel. In the last two cases, the squares of the other values add up to about value² or more.
    if (profile.is_whole and abs(value) < 10) or not profile.squares < 1.99 * value * value:
        return False
    # A sum of rounded numbers differs a little from the rounded sum.
    return math.isclose(value, others, rel_tol=1e-9 if profile.is_whole else 1e-3)
