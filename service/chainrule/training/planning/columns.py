"""Feeding a table to a network that has an input for each column, or that looks up categories."""

import math
import re
from dataclasses import replace

import numpy as np

from chainrule.engine import layers
from chainrule.engine.graph import Graph
from chainrule.engine.graph.graph import MOST_EXACT_INDEX
from chainrule.errors import InvalidInput, quoted
from chainrule.inputs import Category, Feature, Number, Preprocessing
from chainrule.inputs.base import UNSEEN
from chainrule.inputs.category import most_common
from chainrule.model.graph_edits import with_first_layers
from chainrule.tabular.table import Table, take_rows
from chainrule.training.planning.default_network import normalization
from chainrule.training.request import JobRequest

_RESHAPING = layers.Reshape | layers.Flatten | layers.Identity


def _name_key(name: str) -> str:
    """A key for matching names. A layer's name cannot hold every character that a column's can."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def input_columns(graph: Graph | None, table: Table, request: JobRequest) -> list[str] | None:
    """For a network with several inputs, the column that each is named after."""
    if not (graph and graph.inputs[1:]):
        return None
    columns: list[str] = []
    for name in graph.inputs:
        found = (
            [name]
            if name in table.names
            else [n for n in table.names if _name_key(n) == _name_key(name)]
        )
        if len(found) != 1 or found[0] in (*columns, request.target, *(request.ignore or ())):
            raise InvalidInput(
                f"A table feeds the inputs that are named after its columns, and {quoted(name)} "
                f"names no one feature among {quoted(table.names)}. Rename it, or upload arrays.",
                code="unknown_column",
                field="architecture",
            )
        columns.append(found[0])
    if set(request.features or columns) != set(columns):
        message = (
            f"The network's inputs choose the features, {quoted(columns)}. Leave out features."
        )
        raise InvalidInput(message, field="features")
    return columns


def embedding_on(graph: Graph, tensor: str) -> layers.Embedding | None:
    """The smallest Embedding that reads this tensor, directly or after reshaping, or None."""
    found = []
    for node in (node for node in graph.steps if tensor in node.inputs):
        if isinstance(node.layer, layers.Embedding):
            found.append(node.layer)
        elif isinstance(node.layer, _RESHAPING) and (later := embedding_on(graph, node.name)):
            found.append(later)
    return min(found, key=lambda layer: layer.input_dim, default=None)


def looked_up_columns(graph: Graph | None, columns: list[str] | None, table: Table) -> list[str]:
    if graph and columns:
        return [
            column
            for column, name in zip(columns, graph.inputs, strict=True)
            if embedding_on(graph, name)
        ]
    return table.names if graph and _any_embedding(graph) else []


def takes_plain_columns(graph: Graph) -> bool:
    """Whether each category has to be one number or one-hot, with no statistics beside it."""
    return bool(graph.inputs[1:] or _any_embedding(graph))


def _any_embedding(graph: Graph) -> layers.Embedding | None:
    found = [layer for layer in graph.layers.values() if isinstance(layer, layers.Embedding)]
    return max(found, key=lambda layer: layer.input_dim, default=None)


def for_inputs(
    preprocessing: Preprocessing, graph: Graph, table: Table, rows: np.ndarray
) -> Preprocessing:
    """A copy that indexes categories for Embedding layers, and names each feature's input."""
    features, is_named = preprocessing.features, len(graph.inputs) > 1
    direct = [embedding_on(graph, name) for name in graph.inputs]
    readers = direct if is_named else [direct[0] or _any_embedding(graph)] * len(features)
    if not (is_named or any(readers)):
        return preprocessing
    features = [
        _numbered(feature, reader, table, rows)
        if reader and isinstance(feature, Category)
        else replace(feature, missing_flag=False)
        for feature, reader in zip(features, readers, strict=True)
    ]
    for feature, reader in zip(
        features, direct if is_named else direct * len(features), strict=True
    ):
        if reader and isinstance(feature, Number):
            _check_indices(feature, reader, table)
    if not is_named and direct[0]:
        features = _with_separate_indices(features, direct[0])
    inputs = list(graph.inputs) if is_named else []
    return replace(preprocessing, features=features, padding=0, network_inputs=inputs)


def _numbered(
    feature: Category, layer: layers.Embedding, table: Table, rows: np.ndarray
) -> Feature:
    """The feature as Embedding indices for all the training rows' categories, commonest first."""
    counts = most_common(take_rows(table.arrow.select([feature.name]), rows)[0])
    names = counts.field("values").to_pylist()
    if len(names) + layer.mask_zero > min(layer.input_dim, MOST_EXACT_INDEX):
        raise InvalidInput(
            f"The column {quoted(feature.name)} has {len(names):,} categories, and the Embedding "
            f"{layer.name!r} has {layer.input_dim:,} rows. Give it an input_dim of "
            f"{len(names) + 1:,}, which leaves one for unknown categories.",
            code="index_out_of_range",
            field="architecture",
        )
    first = int(len(names) < layer.input_dim)
    return replace(
        feature, categories=names, rare=[], fill=UNSEEN, missing_flag=False, first_number=first
    )


def _with_separate_indices(features: list[Feature], layer: layers.Embedding) -> list[Feature]:
    """Columns that share an Embedding get rows of their own in it, if it has enough."""
    shifted, used = [], 0
    for feature in features:
        if isinstance(feature, Category):
            feature = replace(feature, first_number=used + 1)
            used += len(feature.categories) + 1
        shifted.append(feature)
    return shifted if used <= layer.input_dim else features


def _check_indices(feature: Feature, layer: layers.Embedding, table: Table) -> None:
    values, most = table.numbers(feature.name), min(layer.input_dim - 1, MOST_EXACT_INDEX)
    if len(invalid := values[(values < 0) | (values > most) | (values % 1 > 0)]):
        raise InvalidInput(
            f"The Embedding {layer.name!r} takes whole numbers from 0 to {most:,}, and the column "
            f"{quoted(feature.name)} holds {invalid[0]:g}. Give it the type category, or leave "
            "it out.",
            advice="An upload with from_dataset changes types.",
            code="index_out_of_range",
            field="architecture",
        )


def graph_for_columns(graph: Graph, preprocessing: Preprocessing, *, is_trained: bool) -> Graph:
    """Check each input against its column, and scale the numbers that the network does not."""
    pairs = zip(preprocessing.features, graph.inputs, graph.input_shapes, strict=True)
    for position, (feature, name, shape) in enumerate(list(pairs)):
        width = int(np.count_nonzero(preprocessing.encoder.sources == position))
        is_one_hot = isinstance(feature, Category) and feature.is_one_hot
        if len(shape) > 1 or math.prod(size or width for size in shape) != width:
            raise InvalidInput(
                f"The input {quoted(name)} takes rows shaped {list(shape)}, and its column makes "
                f"{width} value(s). Give it the shape [{width}]"
                f"{', or [1] and an Embedding' * is_one_hot}.",
                code="shape_mismatch",
                field="architecture",
            )
        scaling = layers.Normalization | layers.Rescaling
        is_scaled = any(isinstance(reader, scaling) for reader in graph.readers(name))
        if isinstance(feature, Number) and not (
            is_trained or is_scaled or embedding_on(graph, name)
        ):
            layer = normalization(np.array(feature.center), np.array(feature.scale**2))
            layer = layer.model_copy(update={"name": f"{name}_scaling", "axis": None})
            graph = with_first_layers(graph, shape, [layer], position)
    return graph
