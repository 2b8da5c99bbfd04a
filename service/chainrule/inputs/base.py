"""What every kind of input has: a column, what was learned about it, and a way to read a cell.

Each cell is first read as one number, with NaN for a missing one. For most kinds, the network's
inputs follow from that number. A text or a photo is too rich for that, and is a `RichFeature`.
"""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import pyarrow as pa

from chainrule.errors import InvalidInput, quoted
from chainrule.holdout.fingerprints import DIGEST_BITS, digests
from chainrule.tabular.cells import InvalidCell, mismatch, read_cell
from chainrule.tabular.table import ARROW_TYPES, Column

# The number read from a category, or a text, that the model does not know.
UNSEEN = -1.0
Cells: TypeAlias = pa.Array | pa.ChunkedArray


@dataclass(frozen=True, eq=False)
class Feature:
    # The kind's name in a stored version, and how an error message describes a valid value.
    kind: ClassVar[str]
    expected: ClassVar[str]

    column: Column
    # The number that replaces a missing value, and whether an extra input flags that it was
    # missing.
    fill: float = 0.0
    missing_flag: bool = False

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def takes_numbers_as_given(self) -> bool:
        return False

    def read(self, value: Any) -> float:
        """Read one JSON value as a number, or raise InvalidCell."""
        raise NotImplementedError

    def read_all(self, cells: Cells) -> np.ndarray:
        """Read cells as numbers. They must have the Arrow type of this feature's column."""
        raise NotImplementedError

    def usual(self) -> tuple[float, float]:
        """The center of the usual range, and the distance past which a value is warned of."""
        raise NotImplementedError

    def warning(self, number: float, raw: Any) -> tuple[str, str]:
        """The code and the message, for a number that is missing or not usual."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "type": self.column.type}

    def unfitted(self) -> Self:
        """This feature without what the worker learns from all the training rows."""
        return self

    def cell(self, value: Any) -> Any:
        if isinstance(value, list | dict):
            raise InvalidCell(value)
        return read_cell(self.column, value)

    def misfit(self, value: Any, row: int) -> InvalidInput:
        reason = mismatch(self.column, value)
        fix = reason or f"Send {self._expected()}, or null for a missing value."
        detail = reason or f"{quoted(value)} is not {self._expected()}."
        return InvalidInput(
            f"Row {row} has {quoted(value)} in the column {quoted(self.name)}. {fix}",
            code="invalid_value",
            details=[{"field": f"instances.{row}.{self.name}", "message": detail}],
        )

    def _expected(self) -> str:
        return self.expected

    def as_json(self) -> dict[str, Any]:
        own = {member.name: getattr(self, member.name) for member in fields(self)}
        return {"kind": self.kind, **own, "column": column_json(self.column)}

    @classmethod
    def from_json(cls, given: dict[str, Any]) -> Self:
        own = {member.name: given[member.name] for member in fields(cls) if member.name in given}
        return cls(Column.from_json(own.pop("column")), **own)


@dataclass(frozen=True, eq=False)
class RichFeature(Feature):
    """A feature, such as text, that encodes its cells itself instead of through one number.

    The number that it reads from a cell is a hash, which serves to tell rows apart.
    """

    @property
    def input_names(self) -> list[str]:
        """For each of this feature's inputs, the suffix that follows the column's name."""
        raise NotImplementedError

    def encode(self, cells: pa.Array) -> np.ndarray:
        """Encode the cells as this feature's slice of the network's inputs."""
        raise NotImplementedError

    def are_unknown(self, inputs: np.ndarray) -> np.ndarray:
        """A mask of the rows in which nothing was recognised, such as no known word."""
        return np.zeros(len(inputs), bool)

    def cells(self, values: list[Any]) -> pa.Array:
        return pa.array(map(self.cell, values), ARROW_TYPES[self.column.type])

    def read(self, value: Any) -> float:
        return math.nan if self.cell(value) is None else 0.0

    def read_all(self, cells: Cells) -> np.ndarray:
        return np.where(cells.is_null().to_numpy(False), np.nan, digests(cells))

    def usual(self) -> tuple[float, float]:
        return 2.0 ** (DIGEST_BITS - 1), 2.0 ** (DIGEST_BITS - 1)

    def warning(self, number: float, raw: Any) -> tuple[str, str]:
        if math.isnan(number):
            return "imputed", f"{quoted(self.name)} is missing, and was treated as empty."
        return "unknown_text", f"{quoted(self.name)} has no word that the model knows."


def column_json(column: Column) -> dict[str, Any]:
    # The profile covers held-out rows too, and encoding has no use for it.
    facts = replace(column, profile={}).as_json()
    del facts["profile"]
    return facts
