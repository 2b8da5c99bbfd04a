"""Encoding rows into the input that a version's exported network expects."""

from typing import Any

import numpy as np

from chainrule.inputs import Instances, Words
from chainrule.model.plain_inputs import as_arrays
from chainrule.model.trained import TrainedModel, Warnings
from chainrule.records import as_records, fields_of


def encode_for_export(
    model: TrainedModel, instances: Instances, strict: bool
) -> tuple[np.ndarray, Warnings]:
    """Encode rows as input for the exported network, and return them with their warnings."""
    graph, fitted = model.network.graph, model.preprocessing
    x, warnings = model.encode(instances, strict)
    if graph.vectorizers and not fitted:
        x = as_arrays(graph, instances)
    arrays = {name: x[name] if x.dtype.names else x for name in graph.inputs}
    for position, name in enumerate(graph.inputs):
        if (
            name in graph.vectorizers
            and fitted
            and isinstance(words := fitted.features[position], Words)
        ):
            # The exported network has its own text vectorizer, so it takes the raw texts.
            arrays[name] = np.array(words.texts(fitted.cells(instances, position)), object)[:, None]
        if name in graph.vectorizers:
            arrays[name] = arrays[name].reshape(-1, *getattr(graph.layers[name], "text_shape", ()))
    if x.dtype.names:
        return as_records(arrays), warnings
    x = arrays[graph.inputs[0]]
    x = x if graph.vectorizers else np.ascontiguousarray(x, model.network.input_dtypes[0])
    return x + np.array(model.input_origins) if model.input_origins else x, warnings


def input_names(model: TrainedModel) -> list[str] | None:
    fitted = model.preprocessing
    if not fitted or fitted.photo:
        return None
    return fitted.names if model.network.graph.vectorizers else fitted.encoder.names


def as_lists(x: np.ndarray) -> list[Any]:
    """Convert encoded rows to Python lists, since orjson cannot write arrays that hold text."""
    fields = {name: field.tolist() for name, field in fields_of(x).items()}
    return fields.get("") or [
        dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)
    ]
