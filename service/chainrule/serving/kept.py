"""The columns that `keep` carries from the input into the reply."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from chainrule.errors import InvalidInput, quoted, suggest, within
from chainrule.inputs import Instances
from chainrule.model.trained import TrainedModel
from chainrule.tabular.cells import as_text
from chainrule.tabular.table import Column, Table, loose_key, match_spelling

_JSON_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}


@dataclass(frozen=True)
class Kept:
    """The input columns, such as ids, that are returned beside the predictions."""

    cells: pa.Table
    # The columns' names and types in the reply. Cells are cast a chunk at a time, to bound memory.
    schema: pa.Schema
    # Rows that were sent as JSON objects. They are returned unchanged, even with mixed types.
    objects: list[dict[str, Any]] | None = None

    def table(self, first: int, count: int) -> pa.Table:
        return self.cells.slice(first, count).rename_columns(self.schema.names).cast(self.schema)

    def records(self, first: int, count: int) -> list[dict[str, Any]]:
        if self.objects is None:
            return self.table(first, count).to_pylist()
        return self.objects[first : first + count]


def column_names(asked: Sequence[str], present: Collection[str]) -> dict[str, str]:
    """Map each requested name to the column's own spelling.

    An entry is split at commas, unless the whole entry is the name of a column.
    """
    names = [name for each in asked for name in ([each] if each in present else each.split(","))]
    names = list(dict.fromkeys(names))
    for name in (spelt := match_spelling(names, present)):
        if name not in present:
            message = f"The rows have no column {quoted(name)} to keep. {suggest(name, present)}"
            raise InvalidInput(message, code="unknown_column", field="keep")
    return dict(zip(names, spelt, strict=True))


def kept_from_table(rows: Instances, asked: Sequence[str]) -> Kept:
    if not isinstance(rows, Table):
        raise _needs_names()
    names = column_names(asked, rows.names)
    with within("keep"):
        types = {
            name: _reply_type(rows.column(own), rows.arrow[own]) for name, own in names.items()
        }
    return Kept(rows.arrow.select(list(names.values())), pa.schema(types))


def _reply_type(column: Column, cells: pa.ChunkedArray) -> pa.DataType:
    """The type to return a column in, so that an id is 7 and not 7.0, and a date has no time."""
    if column.type == "image":
        raise InvalidInput("A photo cannot be kept. The reply has each one's file name.")
    profile = column.profile
    if profile.get("whole") and max(-profile["min"], profile["max"]) <= 2**53:
        return pa.int64()
    if column.type != "date":
        return cells.type
    if not any(pc.not_equal(c, pc.floor_temporal(c, unit="day")).true_count for c in cells.chunks):
        return pa.date32()
    return pa.timestamp("ms", None if column.zone == "none" else "UTC")


def kept_from_objects(rows: Any, asked: Sequence[str]) -> Kept:
    if type(rows) is not list or not rows or any(type(row) is not dict for row in rows):
        raise _needs_names()
    names = column_names(asked, dict.fromkeys(name for row in rows for name in row))
    objects = [{name: row.get(own) for name, own in names.items()} for row in rows]
    cells = pa.table({own: _as_column([row.get(own) for row in rows]) for own in names.values()})
    return Kept(cells, cells.rename_columns(list(names)).schema, objects)


def _as_column(values: list[Any]) -> pa.Array:
    """An Arrow array of the type that all the values share, or of text if they share none."""
    kinds = {type(value) for value in values if value is not None}
    # The parser has made a float of any integer past 64 bits.
    if any(type(value) is float and abs(value) >= 2**63 for value in values):
        message = "A kept number has too many digits to come back unchanged. Send it as a string."
        raise InvalidInput(message, field="keep")
    fits = all(type(value) is not int or abs(value) < 2**63 for value in values)
    if len(kinds) == 1 and fits and (kind := _JSON_TYPES.get(kinds.pop())):
        return pa.array(values, kind)
    return pa.array(
        [each if each is None or type(each) is str else as_text(each) for each in values],
        pa.string(),
    )


def without_kept_columns(model: TrainedModel, rows: Any, kept: Kept) -> Any:
    """Drop the kept columns that are not inputs, since they would cause a warning or an error."""
    graph = model.network.graph
    taken = set(map(loose_key, model.features or graph.inputs))
    keys = {name for name in kept.cells.column_names if loose_key(name) not in taken}
    if not isinstance(rows, Table):
        return [{name: value for name, value in row.items() if name not in keys} for row in rows]
    takes_every_column = not (
        model.features or graph.inputs[1:] or graph.vectorizers or rows.photo_column
    )
    if not takes_every_column or len(rows.columns) == math.prod(
        size or 0 for size in graph.input_shape
    ):
        return rows
    columns = tuple(column for column in rows.columns if column.name not in keys)
    return replace(rows, columns=columns, arrow=rows.arrow.drop_columns(list(keys)))


def split_off_kept_columns(
    model: TrainedModel, rows: Instances, asked: Sequence[str] | None
) -> tuple[Instances, Kept | None]:
    """Split a stored dataset's rows into the model's inputs and the columns to keep."""
    if not asked:
        return rows, None
    kept = kept_from_table(rows, asked)
    return without_kept_columns(model, rows, kept), kept


def _needs_names() -> InvalidInput:
    message = "keep needs columns with names. Send a table, or objects keyed by column."
    return InvalidInput(message, field="keep")
