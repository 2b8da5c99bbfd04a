"""Rows for a version with no preprocessing: arrays, or a table, texts or photos made into those."""

import math

import numpy as np

from chainrule.engine.graph import Graph
from chainrule.errors import InvalidInput, quoted
from chainrule.inputs import Image, Instances
from chainrule.inputs.image import Pixels
from chainrule.inputs.words import vectorized
from chainrule.records import as_records, fields_of
from chainrule.tabular.table import TEXT_TYPES, Table


def as_network_input(
    graph: Graph, instances: Instances, pixels: Pixels | None, first_row: int
) -> np.ndarray:
    if isinstance(instances, Table) and instances.photo_column:
        return Image.for_network(graph, pixels).of_table(instances, first_row)
    x = as_arrays(graph, instances)
    if not graph.vectorizers:
        return x
    arrays = (
        dict(zip(graph.inputs, fields_of(x).values(), strict=False))
        if not graph.inputs[1:]
        else fields_of(x)
    )
    for name, layer in graph.vectorizers.items():
        if name not in arrays or arrays[name].dtype != object:
            raise InvalidInput(f"The input {quoted(name)} takes text.", code="shape_mismatch")
        arrays[name] = vectorized(arrays[name].ravel(), layer)
    return as_records(arrays) if graph.inputs[1:] else arrays[graph.inputs[0]]


def as_arrays(graph: Graph, instances: Instances) -> np.ndarray:
    """The instances as arrays for the network's inputs. Texts stay strings, in object arrays."""
    if not isinstance(table := instances, Table):
        return np.asarray(instances)
    if graph.inputs[1:]:
        return as_records({name: _column_for(graph, name, table) for name in graph.inputs})
    if graph.vectorizers:
        return _column_for(graph, graph.inputs[0], table)
    shape = [size or 0 for size in graph.input_shape]
    is_plain = all(column.type == "number" for column in table.columns)
    has_gaps = any(cells.null_count for cells in table.arrow.columns)
    if len(table.columns) != math.prod(shape) or not is_plain or has_gaps:
        raise InvalidInput(
            f"This model takes arrays shaped {shape}, so a table needs {math.prod(shape)} "
            "columns of numbers with no gaps. Send such a table, or arrays.",
            code="shape_mismatch",
        )
    return np.column_stack([c.to_numpy() for c in table.arrow.columns]).reshape(-1, *shape)


def _column_for(graph: Graph, name: str, table: Table) -> np.ndarray:
    """The column named like the input. A sole text input falls back to the only text column."""
    table = table.spelt_as({name})
    if name in graph.vectorizers:
        strings = [each for each in table.columns if each.type in TEXT_TYPES]
        texts = [each.name for each in strings if each.type == "text" or not strings[1:]]
        is_clear = len(texts) == len(graph.inputs) == 1 and name not in table.names
        cells = table.arrow[table.column(texts[0] if is_clear else name).name]
        return cells.cast("string").fill_null("").to_numpy()[:, None]
    if table.column(name).type not in ("number", "boolean") or table.arrow[name].null_count:
        raise InvalidInput(
            f"The input {quoted(name)} takes numbers, and this column has text or gaps.",
            code="not_numeric",
        )
    return table.numbers(name)
