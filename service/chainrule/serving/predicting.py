"""The prediction code that all protocols share, between decoding and encoding."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from chainrule import load
from chainrule.data import Data, part_of
from chainrule.engine.graph import Graph
from chainrule.engine.runtime.threads import parallel_map
from chainrule.inputs import Instances
from chainrule.inputs.pipeline import MOST_WARNINGS
from chainrule.limits import check_limit
from chainrule.model.explanations import Explainer
from chainrule.model.prediction import Prediction
from chainrule.model.trained import TrainedModel
from chainrule.serving.inputs import USE_A_DATASET
from chainrule.serving.results import Chunk
from chainrule.tabular.table import Table

_MOST_VALUES_IN_A_REPLY = 50_000_000
_MOST_PASSES_TO_EXPLAIN = 5_000_000
CHUNK_ROWS = 8192
_CHUNK_PASSES = 100_000
_CHUNK_VALUES = 4_000_000
_CHUNK_MULTIPLY_ADDS = 1_000_000_000
_SAMPLE_ROWS = 256
_FEW_PHOTOS = 16
_MOST_VALUES_WITHOUT_HAND_OFF = 50_000_000


def predict(model: TrainedModel, instances: Instances, strict: bool) -> Prediction:
    hand_off_if_large(model, instances)
    return predict_in_process(model, instances, strict)


def predict_in_process(model: TrainedModel, instances: Instances, strict: bool) -> Prediction:
    """Predict all the rows in this process, and return a single Prediction.

    Encoding can make rows many times larger, so a large input is predicted in chunks.
    """
    if (rows := row_count(instances)) == 1:
        return model.predict(instances, strict)
    graph = sized_graph(model, instances)
    grows_when_encoded = (
        model.preprocessing and model.preprocessing.rich
    ) or model.network.graph.vectorizers
    if (
        not (grows_when_encoded or _are_photos(instances))
        and rows * _input_and_output_values(graph) <= _CHUNK_VALUES
    ):
        return model.predict(instances, strict)
    step = _chunk_rows(graph)
    parts = [
        model.predict(some_rows(instances, first, step), strict, first)
        for first in range(0, rows, step)
    ]
    if len({part.predictions.shape[1:] for part in parts}) > 1:
        return model.predict(instances, strict)
    return replace(
        parts[0],
        predictions=np.concatenate([part.predictions for part in parts]),
        warnings=[each for part in parts for each in part.warnings][:MOST_WARNINGS],
        files=parts[0].files and [file for part in parts for file in part.files or ()],
    )


def _are_photos(instances: Instances) -> bool:
    return isinstance(instances, Table) and instances.photo_column is not None


def hand_off_if_large(model: TrainedModel, instances: Instances, passes: int = 1) -> None:
    """Hand large work off to a helper process, and refuse a reply that would exceed the limit.

    `passes` is how often the network runs on each row, which is more than once to explain it.
    """
    rows = row_count(instances)
    if rows > 1 and _are_photos(instances):
        load.hand_off(load.ORDINARY if rows <= _FEW_PHOTOS else load.LARGE)
    graph = sized_graph(model, instances)
    values = rows * passes * graph.values_per_row
    outputs = rows * sum(map(math.prod, graph.output_shapes))
    if (
        values < load.LARGE_VALUES
        and outputs * passes < load.LARGE_REPLY_VALUES
        and rows * passes * graph.multiply_adds < load.LARGE_MULTIPLY_ADDS
    ):
        return
    check_reply_size(outputs)
    if passes > 1:
        most = _MOST_PASSES_TO_EXPLAIN // passes
        check_limit(rows, most, "The number of rows to explain", USE_A_DATASET)
    # A single row normally stays in this process, so that it does not queue behind large requests.
    # The engine lets other threads run while it works.
    if rows > 1 or values > _MOST_VALUES_WITHOUT_HAND_OFF or outputs >= load.LARGE_REPLY_VALUES:
        load.hand_off(load.LARGE)


def check_reply_size(values: int) -> None:
    check_limit(values, _MOST_VALUES_IN_A_REPLY, "The number of values to return", USE_A_DATASET)


def row_count(instances: Instances) -> int:
    return instances.rows if isinstance(instances, Table) else len(instances)


def sized_graph(model: TrainedModel, instances: Instances) -> Graph:
    """The network's graph, with any unknown dimensions taken from these rows."""
    graph = model.network.graph
    if not graph.has_open_sizes:
        return graph
    is_encoded = isinstance(instances, np.ndarray) and not graph.vectorizers
    some = some_rows(instances, 0, 1 if _are_photos(instances) else _SAMPLE_ROWS)
    x: Any = instances if is_encoded else model.encode(some)[0]
    return graph.fitted_to(x)


def stored_instances(data: Data, split: str | None) -> tuple[Instances, str]:
    """The rows of one split of a dataset, and the name of that split."""
    part, split = part_of(data, split)
    return part.with_empty_rows() if isinstance(part, Table) else part.x, split


def _input_and_output_values(graph: Graph) -> int:
    """The values in one row's inputs and outputs. Only these grow with the size of a chunk.

    The network runs a few rows at a time, so its hidden layers do not count.
    """
    return sum(map(math.prod, (*graph.input_shapes, *graph.output_shapes)))


def _chunk_rows(graph: Graph) -> int:
    by_work = _CHUNK_MULTIPLY_ADDS // max(1, graph.multiply_adds)
    return max(1, min(CHUNK_ROWS, _CHUNK_VALUES // _input_and_output_values(graph), by_work))


def predict_in_chunks(
    model: TrainedModel, instances: Instances, strict: bool, explainer: Explainer | None = None
) -> Iterator[Chunk]:
    """Yield predictions a chunk at a time, with bounded memory and without dropping a warning."""
    graph = sized_graph(model, instances)
    rows_per_chunk = step = _chunk_rows(graph)
    if explainer:
        by_work = _CHUNK_MULTIPLY_ADDS // max(1, graph.multiply_adds)
        rows_per_chunk = step = max(
            1, min(rows_per_chunk, min(by_work, _CHUNK_PASSES) // explainer.passes)
        )
    rows = row_count(instances)

    def parts_from(first: int) -> list[Chunk]:
        """Predict one chunk. A part that reaches the cap on warnings is redone at half its size."""
        nonlocal step
        parts, stop = [], min(rows, first + rows_per_chunk)
        while first < stop:
            some = some_rows(instances, first, count := min(step, stop - first))
            prediction = model.predict(some, strict, first_row=first)
            if len(prediction.warnings) >= MOST_WARNINGS and count > 1:
                step = count // 2
                continue
            if explainer:
                prediction.explanations = explainer(some, prediction.predictions)
            parts.append((first, prediction))
            first += count
            if len(prediction.warnings) < MOST_WARNINGS // 4:
                step = min(2 * step, rows_per_chunk)
        return parts

    for parts in parallel_map(parts_from, range(0, rows, rows_per_chunk)):
        yield from parts


def some_rows(instances: Instances, first: int, count: int) -> Instances:
    if isinstance(instances, Table):
        return replace(instances, arrow=instances.arrow.slice(first, count))
    return instances[first : first + count]


def explain(
    explainer: Explainer, instances: Instances, outputs: np.ndarray
) -> list[dict[str, Any]]:
    """Explain each prediction, a chunk of rows at a time, in the form of a JSON reply."""
    step, found = max(1, _CHUNK_PASSES // explainer.passes), []
    for first in range(0, len(outputs), step):
        found += explainer(
            some_rows(instances, first, step), outputs[first : first + step]
        ).as_json()
    return found
