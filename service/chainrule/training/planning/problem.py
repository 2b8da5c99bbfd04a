"""What a job learns: its targets, its task, and for a table, the columns that it learns from."""

from dataclasses import dataclass, replace

import numpy as np

from chainrule.data import Data, is_one_hot, sample_of
from chainrule.engine.fitting.losses import BinaryCrossentropy, Loss, is_crossentropy, is_margin
from chainrule.engine.fitting.targets import probability_source
from chainrule.engine.graph import Graph
from chainrule.engine.layers import Dense
from chainrule.errors import InvalidInput, quoted, suggest, within
from chainrule.inputs import Label, Preprocessing, Target
from chainrule.inputs.target import MOST_CLASSES, are_labels
from chainrule.model.examples import rows_with_target, shifted_targets, targets_of
from chainrule.model.origins import Origin, target_origin
from chainrule.model.task import Task, are_binary, task_of
from chainrule.model.trained import TrainedModel
from chainrule.tabular.reading.photos import LABEL
from chainrule.tabular.table import Table
from chainrule.training.request import JobRequest

_NEEDS = {
    "classification": (
        "Classification needs y to hold labels counted from 0, or one-hot rows, and a network "
        "that ends in a softmax or a sigmoid."
    ),
    "multilabel": (
        "A multilabel task needs arrays whose y holds a row of 0s and 1s, and a network that ends "
        "in a sigmoid for each."
    ),
    "tagging": (
        "Tagging needs arrays whose y holds a label for each step or pixel, and your own network "
        "that ends in a softmax or a sigmoid for each."
    ),
}


@dataclass(frozen=True)
class Problem:
    task: Task
    # The targets, minus `origin` if there is one.
    y: np.ndarray
    # The rows that have a target.
    rows: np.ndarray
    # How many classes there are, or 0 for another task.
    classes: int
    target: Target | None = None
    origin: Origin = None

    @property
    def labels(self) -> list[Label]:
        return (self.target and self.target.classes) or list(range(self.classes))

    def position(self, label: str, field: str) -> int:
        """The position of the class that a user has named."""
        if self.target:
            position = self.target.position(label)
        else:
            position = {str(i): i for i in range(self.classes)}.get(label.removesuffix(".0"))
        if position is None:
            message = f"{quoted(label)} is no class. The classes are {quoted(self.labels)}."
            raise InvalidInput(message, code="unknown_label", field=field)
        return position


def read_problem(
    request: JobRequest,
    data: Data,
    graph: Graph | None,
    loss: Loss | None,
    start: TrainedModel | None,
) -> Problem:
    inherited = start.preprocessing if start else None
    if isinstance(data, Table):
        problem = _table_problem(request, data, graph, loss, inherited)
    else:
        problem = _array_problem(request, data, graph, loss, inherited)
    if request.task and problem.task == "multioutput":
        raise InvalidInput("Each output's loss decides its task. Leave out task.", field="task")
    # Tagging is classification too, of each step.
    is_met = problem.task == "tagging" and request.task == "classification"
    if request.task not in (None, problem.task) and not is_met:
        message = f"{_NEEDS[request.task]} Change those, or leave out task."
        raise InvalidInput(message, field="task")
    origin = start.target_origin if start else None
    # The user's network for arrays gets its targets as they are.
    if not start and problem.task == "regression" and (problem.target or not graph):
        most = max(16, 1_000_000 // problem.y[0].size)
        origin = target_origin(problem.y[sample_of(problem.rows, most)])
    y = problem.y if origin is None and not problem.target else shifted_targets(problem.y, origin)
    return replace(problem, y=y, origin=origin)


def _table_problem(
    request: JobRequest,
    table: Table,
    graph: Graph | None,
    loss: Loss | None,
    inherited: Preprocessing | None,
) -> Problem:
    if graph and graph.outputs[1:]:
        raise InvalidInput(
            f"A table has one target, and the network has {len(graph.outputs)} outputs. Upload "
            f"arrays, with one such as y.{graph.output_names[0]} for each.",
            code="wrong_dataset_kind",
            field="dataset",
        )
    if inherited:
        target = _inherited_target(request, inherited)
    else:
        with within("target"):
            target = _target(request, table, graph, loss)
    with within("dataset"):
        y = target.read(table)
        rows = rows_with_target(table, y)
    task: Task = "classification" if target.classes else "regression"
    return Problem(task, y, rows, len(target.classes or ()), target)


def _array_problem(
    request: JobRequest,
    data: Data,
    graph: Graph | None,
    loss: Loss | None,
    inherited: Preprocessing | None,
) -> Problem:
    for field in ("target", "features", "ignore"):
        if getattr(request, field) is not None:
            message = (
                f"{field} names a table's columns, and this dataset holds arrays. Leave it out."
            )
            raise InvalidInput(message, field=field)
    with within("dataset"):
        y = targets_of(data, inherited)
    rows, asked = np.arange(len(y)), request.task
    if graph and graph.outputs[1:]:
        return Problem("multioutput", y, rows, 0)
    if asked == "regression":
        return Problem(asked, y, rows, 0)
    # Rows with exactly one 1 look like one-hot classes, unless the user asks for multilabel.
    if asked == "multilabel" and _are_label_rows(y):
        return Problem(task_of(graph, loss) if graph else asked, y, rows, 0)
    if graph:
        task = task_of(graph, loss, y)
        classes = max(2, graph.output_shape[0] or 0) if task == "classification" else 0
        return Problem(task, y, rows, classes)
    if classes := _classes_in(y, asked, loss):
        return Problem("classification", y, rows, classes)
    is_multilabel = _are_label_rows(y) and (not loss or isinstance(loss, BinaryCrossentropy))
    return Problem("multilabel" if is_multilabel else "regression", y, rows, 0)


def _are_label_rows(y: np.ndarray) -> bool:
    return y.ndim == 2 and y.shape[1] > 1 and are_binary(y) and y.min() < y.max()


def _target(request: JobRequest, table: Table, graph: Graph | None, loss: Loss | None) -> Target:
    name = request.target or (LABEL.name if table.photo_column else None)
    if name is None:
        raise InvalidInput(
            f"A table needs a target: the column to predict. {suggest('', table.names)}",
            code="missing_target",
        )
    if table.photo_column and table.column(LABEL.name).profile["distinct"] in (0, 1):
        message = "The photos have fewer than two classes. Zip them with a folder for each class."
        raise InvalidInput(message, code="no_targets")
    is_number = table.column(name).type == "number"
    task = request.task or (_implied_task(graph, loss) if is_number else None)
    return Target.fit(table, name, task)


def _implied_task(graph: Graph | None, loss: Loss | None) -> Task | None:
    """What the user's own network or loss says about a column of numbers."""
    source = probability_source(graph) if graph else None
    if is_margin(loss):
        return "classification"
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


def _classes_in(y: np.ndarray, task: Task | None, loss: Loss | None) -> int:
    """The number of classes that the targets suggest, or 0 if they do not look like classes."""
    if loss and not (is_crossentropy(loss) or is_margin(loss) or task):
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
