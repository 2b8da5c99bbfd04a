"""The column to predict, and its class labels as the user wrote them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow.compute as pc

from chainrule.errors import InvalidInput, quoted
from chainrule.inputs.base import UNSEEN, Feature, column_json
from chainrule.inputs.category import Category
from chainrule.inputs.number import Number, as_number
from chainrule.tabular.cells import InvalidCell
from chainrule.tabular.rereading import read_as
from chainrule.tabular.table import TEXT_TYPES, Column, Table

Label = str | int | float | bool

MOST_CLASSES = 10_000
# Beyond this many, whole numbers are more often counts or scores than class codes.
_MOST_INFERRED_CLASSES = 20


@dataclass(frozen=True)
class Target:
    column: Column
    # None for regression.
    classes: list[Label] | None

    @classmethod
    def fit(cls, table: Table, name: str, task: str | None) -> Self:
        """Labels come from every row, so that a held-out row's class has an output too."""
        column, cells = table.column(name), table.arrow[name]
        if cells.null_count == len(cells):
            raise InvalidInput(f"The column {quoted(name)} is empty. Choose another target.")
        if column.type in ("date", "time", "image") or (
            task == "regression" and column.type in TEXT_TYPES
        ):
            raise InvalidInput(
                f"The column {quoted(name)} has the type {column.type}, and regression needs "
                "numbers. Choose another target or task, or change the column's type.",
                advice="An upload with from_dataset changes types.",
            )
        if task == "regression":
            return cls(column, None)
        distinct = pc.unique(cells).drop_null()
        rows = len(cells) - cells.null_count
        if not task and column.type == "number" and not are_labels(distinct.to_numpy(), rows):
            return cls(column, None)
        if not 2 <= len(distinct) <= MOST_CLASSES:
            raise InvalidInput(
                f"The column {quoted(name)} has {len(distinct):,} distinct value(s), and "
                f"classification needs 2 to {MOST_CLASSES:,}. Choose another target or task."
            )
        if column.type == "boolean":
            return cls(column, list(column.labels))
        labels = sorted(set(distinct.to_pylist()))
        return cls(column, list(map(as_number, labels)) if column.type == "number" else labels)

    @cached_property
    def _reader(self) -> Feature:
        if self.column.type not in TEXT_TYPES:
            return Number(self.column)
        return Category(self.column, categories=list(map(str, self.classes or ())))

    def read(self, table: Table) -> np.ndarray:
        """Each row's value, or the position of its class. NaN where the target is missing."""
        try:
            cells = read_as(table, self.column)
            values = self._reader.read_all(cells)
        except InvalidCell as misfit:
            raise self._refusal(misfit.value, misfit.index) from None
        if self.classes and self.column.type == "number":
            labels = np.array(self.classes, float)
            positions = np.minimum(labels.searchsorted(values), len(labels) - 1)
            unknown = np.where(np.isnan(values), np.nan, UNSEEN)
            values = np.where(labels[positions] == values, positions, unknown)
        wrong = values == UNSEEN if self.classes else np.abs(values) > np.finfo(np.float32).max
        if wrong.any():
            row = int(wrong.argmax())
            raise self._refusal(cells[row].as_py(), row)
        return values

    def _refusal(self, value: Any, row: int) -> InvalidInput:
        expected = f"one of {quoted(self.classes)}" if self.classes else "a float32 number"
        return InvalidInput(
            f"Row {row} has {quoted(value)} in the target {quoted(self.column.name)}, and this "
            f"model expects {expected}. Correct or remove such rows, or train a new model.",
            code="unknown_label" if self.classes else "invalid_value",
        )

    def position(self, label: str) -> int | None:
        """The class that a JSON key names."""
        try:
            number = self._reader.read(label)
        except InvalidCell:
            return None
        if self.column.type == "number":
            return self.classes.index(number) if self.classes and number in self.classes else None
        return int(number) if number >= 0 else None

    def as_json(self) -> dict[str, Any]:
        return {"column": column_json(self.column), "classes": self.classes}

    @classmethod
    def from_json(cls, given: dict[str, Any]) -> Self:
        return cls(Column.from_json(given["column"]), given["classes"])


def are_labels(distinct: np.ndarray, rows: int) -> bool:
    """Whether numbers with these distinct values are class codes rather than quantities."""
    if len(distinct) < 2 or (distinct != np.rint(distinct)).any():
        return False
    return len(distinct) == 2 or len(distinct) <= min(_MOST_INFERRED_CLASSES, rows / 2)
