"""The decision boundary of a stored version, with a sample of a dataset on top."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from markupsafe import Markup
from sqlalchemy import Row

from chainrule.charts import boundary
from chainrule.data import Data, sample_of
from chainrule.datasets import find_dataset, open_dataset
from chainrule.errors import InvalidInput, NotFound
from chainrule.inputs import Number
from chainrule.limits import check_limit
from chainrule.model.examples import suited_to, targets_of
from chainrule.model.task import class_positions
from chainrule.model.trained import TrainedModel
from chainrule.records import as_matrix
from chainrule.store import Store
from chainrule.tabular.table import Table

_MOST_POINTS = 400
_MOST_OUTPUTS = 200
# Multiply-adds per row, up to which the plane is drawn in blocks of 1, 2 and 4 cells.
_BLOCKS = {1: 50_000, 2: 200_000, 4: 10_000_000}


def boundary_chart(
    store: Store, version: Row, model: TrainedModel, dataset: str | None = None
) -> Markup:
    """The window fits the dataset, by default the one trained on, or else the unit square."""
    block = boundary_block(model)
    data = _open(store, dataset, version.dataset_id)
    x, y = _sample(model, data) if data else (np.empty((0, 2)), np.empty(0))
    plane = boundary.Plane(model.features or ["x[0]", "x[1]"], *_window(model, x))
    outputs = plane.cells(lambda points: model.predict(points).predictions, block)
    if not (classifier := model.classifier):
        return boundary.value_chart(plane, outputs[:, 0])
    groups = class_positions(y).tolist() if len(y) else []
    examples = [(*point, group) for point, group in zip(x.tolist(), groups, strict=True)]
    chances, chosen = classifier.probabilities(outputs), classifier.choose(outputs)
    return boundary.class_chart(plane, chances, chosen, classifier.names, examples)


def boundary_block(model: TrainedModel) -> int:
    """The side of the blocks that its plane is drawn in. Refuses a version that has no boundary."""
    graph, types = model.network.graph, list(model.feature_types.values())
    has_two_inputs = types == ["number"] * 2 if model.features else graph.input_shapes == ((2,),)
    if not has_two_inputs or not (model.class_names or graph.output_shapes == ((1,),)):
        raise InvalidInput(
            "A boundary is drawn only for a version that takes two numbers, and gives a class or "
            "one number.",
            code="no_boundary",
        )
    fix = "A boundary is drawn only for smaller networks."
    check_limit(len(model.class_names or ()), _MOST_OUTPUTS, "The number of classes", fix)
    check_limit(graph.multiply_adds, _BLOCKS[4], "The network's work for one row", fix)
    return next(block for block, most in _BLOCKS.items() if graph.multiply_adds <= most)


def _open(store: Store, named: str | None, trained_on: str | None) -> Data | None:
    row = None
    with store.read() as tx:
        if named is not None:
            row = find_dataset(tx, named)
        elif trained_on:
            with suppress(NotFound):
                row = find_dataset(tx, trained_on)
    return open_dataset(store, row) if row else None


def _sample(model: TrainedModel, data: Data) -> tuple[np.ndarray, np.ndarray]:
    """Complete rows, in the user's own units."""
    rows = sample_of(np.arange(data.rows), _MOST_POINTS)
    if isinstance(data, Table):
        data = replace(data, arrow=data.arrow.take(rows))
        y = targets_of(data, model.preprocessing)
        assert model.preprocessing
        x = model.preprocessing.read_table(data)
        complete = ~np.isnan(x).any(axis=1) & ~np.isnan(y)
        return x[complete], y[complete]
    y = targets_of(suited_to(model.network.graph, data), model.preprocessing)[rows]
    return as_matrix(model.encode(data.x[rows])[0]).astype(float), y


def _window(model: TrainedModel, x: np.ndarray) -> tuple[list[float], list[float]]:
    if len(x):
        return x.min(axis=0).tolist(), x.max(axis=0).tolist()
    if model.preprocessing:
        features = [each for each in model.preprocessing.features if isinstance(each, Number)]
        return [feature.low for feature in features], [feature.high for feature in features]
    return [0, 0], [1, 1]
