"""Describing a version's inputs, and converting any protocol's rows or tensors to them."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from chainrule import limits
from chainrule.errors import InvalidInput, quoted
from chainrule.inputs import Instances
from chainrule.inputs.image import file_in
from chainrule.limits import check_limit
from chainrule.model.trained import TrainedModel
from chainrule.records import as_records
from chainrule.serving.tensors import to_array
from chainrule.tabular.reading.photos import photo_table

USE_A_DATASET = 'Upload the rows as a dataset, and predict with {"dataset": NAME}.'


class TensorSpec(NamedTuple):
    name: str
    kind: type[float | int | str]
    # The first axis is the batch. A size of -1 means any size.
    shape: list[int]


def input_specs(model: TrainedModel) -> list[TensorSpec]:
    """The tensors that a version takes.

    A version trained on arrays has one for each network input. One trained on a table has a single
    tensor if it has one input and only numeric columns, and otherwise one for each column.
    """
    graph = model.network.graph
    if model.features is None:
        pairs = zip(graph.inputs, graph.input_shapes, strict=True)
        kinds = dict.fromkeys(graph.wide_inputs, int)
        return [
            TensorSpec(name, str, [-1])
            if name in graph.vectorizers
            else TensorSpec(name, kinds.get(name, float), _batch_of(shape))
            for name, shape in pairs
        ]
    numeric = {name: model.feature_types[name] == "number" for name in model.features}
    if all(numeric.values()) and not graph.inputs[1:]:
        return [TensorSpec("input", float, [-1, len(numeric)])]
    return [TensorSpec(name, float if numeric[name] else str, [-1]) for name in numeric]


def output_specs(model: TrainedModel) -> list[TensorSpec]:
    graph = model.network.graph
    names = graph.output_names if model.tasks else ["predictions"]
    pairs = zip(names, graph.output_shapes, strict=True)
    return [TensorSpec(name, float, _batch_of(shape)) for name, shape in pairs]


def _batch_of(row_shape: tuple[int | None, ...]) -> list[int]:
    return [-1, *(size or -1 for size in row_shape)]


def from_rows(model: TrainedModel, rows: Any, field: str) -> Instances:
    """Check rows given as JSON or as an array. A table model checks its own cells."""
    model.refuse_forecaster()
    is_array = isinstance(rows, np.ndarray)
    if not (rows.ndim and len(rows) if is_array else type(rows) is list and rows):
        example = "[[0.5, 1.5]]" if model.features is None else '[{"column": "value"}]'
        message = f"{field} must be a list of one or more rows, such as {example}."
        raise InvalidInput(message, field=field)
    if takes_photos(model, rows):
        check_limit(len(rows), limits.PREDICTION_PHOTOS, "The number of photos", USE_A_DATASET)
        return photo_table([file_in(each, row) for row, each in enumerate(rows)])
    if is_array and rows.dtype != object:
        return rows if model.features is not None else _require_batch_axis(model, rows, field)
    _check_row_count(len(rows))
    if model.features is not None:
        return rows
    graph = model.network.graph
    if graph.inputs[1:] or (type(rows[0]) is dict and rows[0].keys() == {*graph.inputs}):
        for number, row in enumerate(rows):
            _check_names(model, row if type(row) is dict else (), f"{field}[{number}]", field)
        return _by_input(model, {name: [row[name] for row in rows] for name in graph.inputs}, field)
    if graph.vectorizers:
        return _texts(rows, field)
    if type(rows[0]) is dict:
        raise InvalidInput(
            "This version takes arrays, not objects keyed by column. Send each row as a list of "
            f"numbers shaped {list(graph.input_shape)}.",
            field=field,
        )
    return _require_batch_axis(model, to_array(rows, field, model.network.input_dtypes[0]), field)


def takes_photos(model: TrainedModel, rows: Any) -> bool:
    if model.preprocessing:
        return model.preprocessing.photo is not None
    return type(rows[0]) is bytes or (
        type(rows[0]) is dict and "b64" in rows[0] and not model.network.graph.vectorizers
    )


def _texts(rows: Any, field: str) -> np.ndarray:
    texts = [unwrap_cell(row) for row in rows]
    for number, text in enumerate(texts):
        if type(text) is not str:
            raise InvalidInput(
                f"{field}[{number}] must be a text, not {quoted(text)}.", field=field
            )
    return np.array([[text.encode(errors="replace").decode()] for text in texts], object)


def _check_names(model: TrainedModel, given: Collection[str], subject: str, field: str) -> None:
    graph = model.network.graph
    if set(given) != set(graph.inputs):
        shapes = dict(zip(graph.inputs, map(list, graph.input_shapes), strict=True))
        raise InvalidInput(
            f"{subject} has {quoted(list(given)) if given else 'no names'}. This version takes an "
            f"object with a value for each input, shaped {shapes}.",
            code="shape_mismatch",
            field=field,
        )


def _by_input(model: TrainedModel, tensors: dict[str, Any], field: str) -> np.ndarray:
    arrays = {}
    for name, dtype in zip(model.network.graph.inputs, model.network.input_dtypes, strict=True):
        values = tensors[name]
        if name in model.network.graph.vectorizers:
            values = _texts(values, f"{field}.{name}")
        arrays[name] = (
            values if isinstance(values, np.ndarray) else to_array(values, f"{field}.{name}", dtype)
        )
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = quoted({name: len(array) for name, array in arrays.items()})
        message = f"Every input needs as many rows, but they have {lengths}."
        raise InvalidInput(message, code="shape_mismatch", field=field)
    return as_records(arrays)


def _require_batch_axis(model: TrainedModel, x: np.ndarray, field: str) -> np.ndarray:
    if (x.shape,) == model.network.graph.input_shapes and x.size > 1:
        message = (
            f"{field} is a single row. Put it in a list of rows, as in [[0.5, 1.5]], so that its "
            f"shape is {[1, *x.shape]}."
        )
        raise InvalidInput(message, code="shape_mismatch", field=field)
    return x


def _check_row_count(rows: int) -> None:
    check_limit(rows, limits.PREDICTION_ROWS, "The number of rows", USE_A_DATASET)


def from_named(model: TrainedModel, tensors: dict[str, Any], field: str) -> Instances:
    """Read named tensors: one of whole rows under any name, or one for each input or column."""
    if model.features is None and model.network.graph.inputs[1:]:
        _check_names(model, tensors, field, field)
        return _by_input(model, tensors, field)
    if len(tensors) == 1:
        ((name, tensor),) = tensors.items()
        if (
            model.features is None
            or model.pixels
            or _holds_whole_rows(model.features, name, tensor)
        ):
            return from_rows(model, tensor, field)
    if model.features is None:
        raise InvalidInput(
            f"This version takes one input tensor, and got {len(tensors)}. Send one with the "
            f"shape {input_specs(model)[0].shape}.",
            field=field,
        )
    columns = [_cells(name, tensor, field) for name, tensor in tensors.items()]
    if len({len(column) for column in columns}) != 1:
        lengths = quoted({name: len(tensor) for name, tensor in tensors.items()})
        message = f"Every column needs one value for each row, but their lengths are {lengths}."
        raise InvalidInput(message, code="shape_mismatch", field=field)
    rows = [dict(zip(tensors, row, strict=True)) for row in zip(*columns, strict=True)]
    return from_rows(model, rows, field)


def _holds_whole_rows(features: list[str], name: str, tensor: Any) -> bool:
    if not _is_sequence(tensor) or not len(tensor) or not _is_sequence(tensor[0]):
        return False
    return name not in features or len(tensor[0]) > 1


def _is_sequence(value: Any) -> bool:
    return type(value) is list or (isinstance(value, np.ndarray) and value.ndim > 0)


def _cells(name: str, tensor: Any, field: str) -> list:
    if not _is_sequence(tensor):
        message = f"The column {quoted(name)} must be a list with one value for each row."
        raise InvalidInput(message, code="shape_mismatch", field=field)
    _check_row_count(len(tensor))
    return [unwrap_cell(cell) for cell in (tensor if type(tensor) is list else tensor.tolist())]


def unwrap_cell(cell: Any) -> Any:
    """Unwrap a list of one value, as TF Serving and Open Inference clients often send a cell."""
    return cell[0] if type(cell) is list and len(cell) == 1 else cell
