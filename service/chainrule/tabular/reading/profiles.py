"""A column's profile, gathered a block at a time."""

import math
import re
import unicodedata
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chainrule.errors import quoted
from chainrule.tabular.reading.source import warning
from chainrule.tabular.table import ARROW_TYPES, TEXT_TYPES, Column, json_value

# Beyond this many distinct values, counting stops and the profile says null.
MOST_DISTINCT = 10_000
_TOP_VALUES = 10
_NUMERIC = re.compile(r"[+-]?[0-9][0-9.,]*")


class Profile:
    def __init__(self, column: Column) -> None:
        self.column = column
        self.present = 0
        self.missing = 0
        self.counts = Counter[Any]()
        self._distinct = pa.array([], ARROW_TYPES[column.type])
        self._bounds: list[Any] = []
        self._mean = 0.0
        self._whole = True

    def add(self, cells: pa.Array) -> None:
        self.missing += cells.null_count
        values = cells.drop_null() if cells.null_count else cells
        self.present += len(values)
        if not len(values):
            return
        if self.column.type in ("number", "date"):
            self._add_ordered(values)
        elif len(self.counts) <= MOST_DISTINCT:
            counts = pc.value_counts(values)[: MOST_DISTINCT + 1]
            labels, totals = (field.to_pylist() for field in counts.flatten())
            self.counts.update(dict(zip(labels, totals, strict=True)))

    def _add_ordered(self, values: pa.Array) -> None:
        numbers = values.to_numpy()
        self._bounds += [numbers.min().item(), numbers.max().item()]
        if self.column.type == "number":
            share = len(numbers) / self.present
            with np.errstate(all="ignore"):
                self._mean += (float(numbers.mean()) - self._mean) * share
            self._whole = self._whole and bool((np.rint(numbers) == numbers).all())
        if len(self._distinct) <= MOST_DISTINCT:
            self._distinct = pc.unique(pa.concat_arrays([self._distinct, values]))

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
            profile |= {
                "mean": self._mean if math.isfinite(self._mean) else None,
                "whole": self._whole,
            }
        if kind in ("category", "boolean") and distinct <= MOST_DISTINCT:
            top = self.counts.most_common(_TOP_VALUES)
            profile["top"] = [{"value": _shortened(value), "count": count} for value, count in top]
        return replace(self.column, type=kind, profile=profile)

    def _text_type(self) -> Any:
        distinct, counted = len(self.counts), self.counts.total()
        words = sum(label.count(" ") + 1 for label in self.counts) / max(1, distinct)
        is_unique = distinct >= 20 and distinct >= 0.95 * counted
        is_varied = distinct > 100 and (distinct > counted / 2 or words > 12)
        if not is_unique and not is_varied:
            return "category"
        return "text" if words >= 4 else "identifier"

    def warnings(self, finished: Column, fixed: bool) -> list[dict[str, Any]]:
        found = self._lookalikes() if finished.type == "category" else []
        return found if fixed or finished.type not in TEXT_TYPES else found + self._mixture()

    def _mixture(self) -> list[dict[str, Any]]:
        words = [label for label in self.counts if not _NUMERIC.fullmatch(label)]
        if not words or 2 * sum(map(self.counts.__getitem__, words)) >= self.counts.total():
            return []
        name = self.column.name
        message = (
            f"The column {quoted(name)} holds mostly numbers, but also text such as "
            f"{quoted(words[0])}, so all of it was read as labels. If it holds quantities, upload "
            f"the file again with the options types={name}:number and `missing`."
        )
        return [warning("mixed_column", message, name)]

    def _lookalikes(self) -> list[dict[str, Any]]:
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


def _shortened(value: Any) -> Any:
    return value[:200] if isinstance(value, str) else value
