"""A column's profile, gathered a block at a time."""

import math
import re
import unicodedata
from collections import Counter
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chainrule.errors import option_fix, quoted
from chainrule.tabular.cells import UNSPACED, Cells, as_text
from chainrule.tabular.dates import first_year_around
from chainrule.tabular.reading.loops import summary
from chainrule.tabular.reading.source import warning
from chainrule.tabular.table import ARROW_TYPES, TEXT_TYPES, Column, json_value

# Beyond this many distinct values, counting stops and the profile says null.
MOST_DISTINCT = 10_000
_TOP_VALUES = 10
# To tell text from categories: how many labels are examined, how many characters of each, and the
# expected share of unseen labels from which long labels count as text.
_SAMPLED_LABELS, _SAMPLED_CHARACTERS, _UNSEEN_SHARE = 1_000, 500, 0.05
# In scripts without spaces, every two characters count as a word.
_WORD = re.compile(f"[{UNSPACED}]{{1,2}}|[^ \t\n{UNSPACED}]+")
_DIGIT = re.compile("[0-9]")
_NUMERIC = re.compile(r"[+-]?[0-9][0-9.,]*")


class Profile:
    def __init__(self, column: Column) -> None:
        self.column = column
        self.present = 0
        self.missing = 0
        self.counts = Counter[Any]()
        self.total = self.squares = 0.0
        self.is_whole = True
        self._missing_as: set[str] = set()
        self._distinct = pa.array([], ARROW_TYPES[column.type])
        self._bounds: list[Any] = []
        # Once there are too many labels, only those seen so far are counted. These are those labels
        # and their counts.
        self._tracked: tuple[pa.Array, np.ndarray] | None = None

    def add(self, cells: pa.Array, raw: Cells) -> None:
        self.missing += cells.null_count
        values = cells.drop_null() if cells.null_count else cells
        self.present += len(values)
        if cells.null_count:
            self._add_missing(cells, raw)
        if len(values):
            is_ordered = self.column.type in ("number", "date", "time")
            self._add_ordered(values) if is_ordered else self._add_labels(values)

    def _add_missing(self, cells: pa.Array, raw: Cells) -> None:
        if not isinstance(raw, pa.Array):
            gaps = [raw[row] for row in np.flatnonzero(cells.is_null()).tolist()]
        elif raw.null_count < cells.null_count:
            gaps = pc.unique(raw.filter(cells.is_null())).to_pylist()
        else:
            gaps = [""]
        self._missing_as.update(map(as_text, gaps))

    def _add_labels(self, values: pa.Array) -> None:
        if self._tracked:
            labels, counts = self._tracked
            found = pc.index_in(values, labels).drop_null().to_numpy()
            counts += np.bincount(found, minlength=len(labels))
            return
        counted = pc.value_counts(values)[: MOST_DISTINCT + 1]
        names, totals = (field.to_pylist() for field in counted.flatten())
        self.counts.update(dict(zip(names, totals, strict=True)))
        if len(self.counts) > MOST_DISTINCT:
            self._tracked = pa.array(list(self.counts)), np.array(list(self.counts.values()))

    def _add_ordered(self, values: pa.Array) -> None:
        if self.column.type == "number":
            values = self._add_numbers(values)
        else:
            self._bounds += pc.min_max(values).as_py().values()
        if len(values) and len(self._distinct) <= MOST_DISTINCT:
            self._distinct = pc.unique(pa.concat_arrays([self._distinct, values]))

    def _add_numbers(self, values: pa.Array) -> pa.Array:
        """Update the statistics, and return the values that may not be in `_distinct` yet."""
        low, high, total, squares, is_whole = summary(values.to_numpy())
        self._bounds = [min([low, *self._bounds]), max([high, *self._bounds])]
        self.total, self.squares = self.total + total, self.squares + squares
        self.is_whole = self.is_whole and is_whole
        # True once every whole number between the minimum and the maximum has been seen.
        is_complete = self.is_whole and len(self._distinct) > self._bounds[1] - self._bounds[0]
        return values[:0] if is_complete else values

    def finished(self, fixed: bool) -> Column:
        """The column with its profile. Only now can labels be told from identifiers and text."""
        distinct = len(self.counts) or len(self._distinct)
        profile: dict[str, Any] = {
            "missing": self.missing,
            "distinct": distinct if distinct <= MOST_DISTINCT else None,
        }
        kind = (
            self._text_type() if self.column.type in TEXT_TYPES and not fixed else self.column.type
        )
        if self._bounds:
            profile |= {"min": json_value(min(self._bounds)), "max": json_value(max(self._bounds))}
        if self._bounds and kind == "number":
            mean = self.total / self.present
            profile |= {"mean": mean if math.isfinite(mean) else None, "whole": self.is_whole}
        if kind in ("category", "boolean") and distinct <= MOST_DISTINCT:
            top = self.counts.most_common(_TOP_VALUES)
            profile["top"] = [{"value": _shortened(value), "count": count} for value, count in top]
        missing_as = tuple(sorted(self._missing_as)[:_TOP_VALUES])
        column = replace(self.column, type=kind, missing_as=missing_as, profile=profile)
        if kind != "date" or not self._bounds:
            return column
        first_year = first_year_around(min(self._bounds).year, max(self._bounds).year)
        # If all times were in UTC, future cells are accepted with or without a zone.
        zone = None if column.zone == "utc" else column.zone
        return replace(column, first_year=first_year, zone=zone)

    def _text_type(self) -> Any:
        distinct = len(self.counts)
        counted = self._tracked[1].sum() if self._tracked else self.counts.total()
        once = sum(count == 1 for count in self.counts.values())
        words = [
            _WORD.findall(label[:_SAMPLED_CHARACTERS])
            for label in islice(self.counts, _SAMPLED_LABELS)
        ]
        mean_words = sum(map(len, words)) / max(1, len(words))
        is_unique = distinct >= 20 and distinct >= 0.95 * counted
        is_varied = distinct > 100 and (distinct > counted / 2 or mean_words > 12)
        # `once / counted` is the Good–Turing estimate of the share of new rows with an unseen
        # label.
        if mean_words >= 4 and (is_varied or once >= max(8, _UNSEEN_SHARE * counted)):
            return "text"
        if not is_unique and not is_varied:
            return "category"
        return "text" if mean_words >= 2 and _share_words(words) else "identifier"

    def warnings(self, finished: Column, fixed: bool) -> list[dict[str, Any]]:
        found = self._similar_label_warnings() if finished.type == "category" else []
        if finished.type == "date" and finished.has_short_years and self._bounds:
            message = (
                f"The two-digit years in {quoted(finished.name)} were read as "
                f"{min(self._bounds).year} to {max(self._bounds).year}. If that is wrong, write "
                "them in full."
            )
            found.append(warning("two_digit_years", message, finished.name))
        return (
            found
            if fixed or finished.type not in TEXT_TYPES
            else found + self._mixed_column_warnings()
        )

    def _mixed_column_warnings(self) -> list[dict[str, Any]]:
        words = [label for label in self.counts if not _NUMERIC.fullmatch(label)]
        if not words or 2 * sum(map(self.counts.__getitem__, words)) >= self.counts.total():
            return []
        name = self.column.name
        message = (
            f"The column {quoted(name)} holds mostly numbers, but also text such as "
            f"{quoted(words[0])}, so all of it was read as labels."
        )
        label = f"Read it as numbers, with {quoted(words[0])} as a missing value"
        fixes = [option_fix(label, types=f"{name}:number", missing=_shortened(words[0]))]
        return [warning("mixed_column", message, name, fixes)]

    def _similar_label_warnings(self) -> list[dict[str, Any]]:
        """Labels that differ only in case or a final period are often one label, typed twice."""
        seen: dict[str, str] = {}
        for label, _ in self.counts.most_common():
            key = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
            if seen.setdefault(key, label) != label:
                message = (
                    f"The column {quoted(self.column.name)} has both {quoted(seen[key])} and "
                    f"{quoted(label)}, which count as different labels. If they mean the same, "
                    "spell them alike and upload the file again."
                )
                return [warning("similar_labels", message, self.column.name)]
        return []


def _share_words(labels: list[list[str]]) -> bool:
    """Whether the labels reuse words, as titles and queries do. Codes are mostly digits."""
    words = [word.lower() for label in labels for word in label]
    plain = [word for word in words if not _DIGIT.search(word)]
    return len(plain) >= 0.45 * len(words) and 5 <= len(set(plain)) < 0.6 * len(plain)


def _shortened(value: Any) -> Any:
    return value[:200] if isinstance(value, str) else value
