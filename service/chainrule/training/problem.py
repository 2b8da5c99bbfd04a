"""What a job learns: its targets, its task, and for a table, the columns that it learns from."""

from dataclasses import dataclass

import numpy as np

from chainrule.engine.graph import Graph
from chainrule.engine.layers import Dense
from chainrule.engine.losses import BinaryCrossentropy, Loss, is_crossentropy
from chainrule.engine.targets import probability_source
from chainrule.errors import InvalidInput, quoted, suggest, within
from chainrule.tabular.preprocessing import Preprocessing, Target
from chainrule.tabular.preprocessing.target import MOST_CLASSES, are_labels
from chainrule.tabular.table import Table
from chainrule.training.examples import Data, rows_with_target, targets_of
from chainrule.training.model import TrainedModel
from chainrule.training.request import JobRequest, Task
from chainrule.training.splits import is_one_hot


@dataclass(frozen=True)
class Problem:
    y: np.ndarray
    # The rows that have a target.
    rows: np.ndarray
    # How many classes there are, or 0 where the targets are quantities.
    classes: int
    target: Target | None = None

    @property
    def task(self) -> Task:
        return "classification" if self.classes else "regression"


def read_problem(
    request: JobRequest,
    data: Data,
    graph: Graph | None,
    loss: Loss | None,
    start: TrainedModel | None,
) -> Problem:
    inherited = start.preprocessing if start else None
    if isinstance(data, Table):
        if inherited:
            target, data = _inherited_target(request, inherited), inherited.aligned(data)
        else:
            with within("target"):
                target = _target(request, data, graph, loss)
        with within("dataset"):
            y = target.read(data).astype(np.float32)
            return Problem(y, rows_with_target(data, y), len(target.classes or ()), target)
    for field in ("target", "features", "ignore"):
        if getattr(request, field) is not None:
            message = (
                f"{field} names a table's columns, and this dataset holds arrays. Leave it out."
            )
            raise InvalidInput(message, field=field)
    with within("dataset"):
        y = targets_of(data, inherited)
    classes = _classes_for(graph, loss, y) if graph else _classes_in(y, request.task, loss)
    if request.task == "classification" and not classes:
        raise InvalidInput(
            "Classification needs y to hold labels counted from 0, or one-hot rows, and a network "
            "that ends in a softmax or a sigmoid. Change those, or leave out task.",
            field="task",
        )
    return Problem(y, np.arange(len(y)), 0 if request.task == "regression" else classes)


def _target(request: JobRequest, table: Table, graph: Graph | None, loss: Loss | None) -> Target:
    if request.target is None:
        raise InvalidInput(
            f"A table needs a target: the column to predict. {suggest('', table.names)}",
            code="missing_target",
        )
    is_number = table.column(request.target).type == "number"
    task = request.task or (_implied_task(graph, loss) if is_number else None)
    return Target.fit(table, request.target, task)


def _implied_task(graph: Graph | None, loss: Loss | None) -> Task | None:
    """What the user's own network or loss says about a column of numbers."""
    source = probability_source(graph) if graph else None
    if source == "sigmoid" or isinstance(loss, BinaryCrossentropy):
        return None
    if source == "softmax" or (loss and is_crossentropy(loss)):
        return "classification"
    dense = [node.layer for node in graph.nodes if isinstance(node.layer, Dense)] if graph else []
    if dense and dense[-1].units > 1:
        return None
    return "regression" if graph or loss else None


def _inherited_target(request: JobRequest, preprocessing: Preprocessing) -> Target:
    target = preprocessing.target
    task = "classification" if target.classes else "regression"
    conflicts = {
        "target": request.target not in (None, target.column.name),
        "task": request.task not in (None, task),
        "features": set(request.features or preprocessing.names) != set(preprocessing.names),
        "ignore": bool(set(request.ignore or ()) & set(preprocessing.names)),
    }
    for field in filter(conflicts.get, conflicts):
        raise InvalidInput(
            f"from_version keeps that version's preprocessing: {task} of "
            f"{quoted(target.column.name)} from {quoted(preprocessing.names)}. Leave out {field}, "
            "or from_version.",
            field=field,
        )
    return target


def _classes_for(graph: Graph, loss: Loss | None, y: np.ndarray) -> int:
    """With the user's network, arrays are classes where its output and the targets agree on it."""
    if len(graph.output_shape) != 1 or not (units := graph.output_shape[0]):
        return 0
    source, has_crossentropy = probability_source(graph), bool(loss and is_crossentropy(loss))
    if units == 1:
        is_binary = has_crossentropy or (source == "sigmoid" and bool(np.isin(y, (0, 1)).all()))
        return 2 * is_binary
    if y.size == len(y):
        return units
    is_categorical = has_crossentropy and not isinstance(loss, BinaryCrossentropy)
    picks_one = (
        source == "softmax" or is_categorical or ((source or has_crossentropy) and is_one_hot(y))
    )
    return units if picks_one else 0


def _classes_in(y: np.ndarray, task: Task | None, loss: Loss | None) -> int:
    """With no network to go by, the targets decide."""
    if loss and not is_crossentropy(loss) and not task:
        return 0
    if y.size != len(y):
        return y.shape[1] if is_one_hot(y) else 0
    if y.dtype.kind == "f" or y.min() < 0 or y.max() >= MOST_CLASSES:
        return 0
    counts = np.bincount(y.ravel())
    present = np.flatnonzero(counts)
    # A hundred labels are still classes when each is about as common as the others.
    is_balanced = len(present) > 1 and counts[present[0] :].min() >= max(5, counts.mean() / 2)
    are_codes = present[-1] <= 2 * len(present) and (is_balanced or are_labels(present, len(y)))
    return max(2, len(counts)) if task or loss or are_codes else 0
