"""What a network's outputs mean. It is decided when a version is made, and stored with it."""

from typing import Any, Literal

import numpy as np

from chainrule.data import is_one_hot
from chainrule.engine.fitting.losses import (
    BinaryCrossentropy,
    CategoricalHinge,
    Loss,
    PerOutput,
    is_crossentropy,
    is_margin,
)
from chainrule.engine.fitting.targets import probability_source
from chainrule.engine.graph import Graph
from chainrule.records import fields_of

OutputTask = Literal["classification", "multilabel", "tagging", "regression"]
Task = Literal[OutputTask, "multioutput", "forecast"]
# A name, or {"class_name": ..., "config": {...}}.
KerasObject = str | dict[str, Any]


def task_of(graph: Graph, loss: Loss | None, y: np.ndarray | None = None) -> Task:
    """Infer the task from the output layer, the loss and, if they are given, the targets."""
    if len(graph.outputs) > 1:
        return "multioutput"
    if not graph.output_shape or not (units := graph.output_shape[-1]):
        return "regression"
    source = probability_source(graph)
    is_yes_or_no = source == "sigmoid" or isinstance(loss, BinaryCrossentropy) or is_margin(loss)
    is_categorical = is_crossentropy(loss) and not isinstance(loss, BinaryCrossentropy)
    is_categorical = is_categorical or isinstance(loss, CategoricalHinge)
    if graph.output_shape[1:]:
        # Without targets, a sigmoid at each pixel is as likely to be an autoencoder's.
        is_binary = units == 1 and is_yes_or_no and y is not None and are_binary(y)
        has_labels = loss is None and y is not None and y.ndim == len(graph.output_shape)
        has_classes = units > 1 and (source == "softmax" or is_categorical or has_labels)
        return "tagging" if has_classes or (is_binary and not is_margin(loss)) else "regression"
    if units == 1:
        is_binary = is_crossentropy(loss) or (is_yes_or_no and (y is None or are_binary(y)))
        return "classification" if is_binary else "regression"
    has_one_label = y is not None and (y.size == len(y) or (is_yes_or_no and is_one_hot(y)))
    if source == "softmax" or is_categorical or has_one_label:
        return "classification"
    return "multilabel" if is_yes_or_no and (y is None or are_binary(y)) else "regression"


def output_tasks(graph: Graph, loss: Loss | None, y: np.ndarray | None = None) -> dict[str, Task]:
    """Each output's task, by name. The result is empty for a network with one output."""
    losses, targets = (
        loss.losses if isinstance(loss, PerOutput) else {},
        {} if y is None else fields_of(y),
    )
    heads = graph.heads if len(graph.outputs) > 1 else {}
    return {
        name: task_of(head, losses.get(name), targets.get(name)) for name, head in heads.items()
    }


def are_binary(y: np.ndarray) -> bool:
    return bool(((y == 0) | (y == 1)).all())


def class_positions(y: np.ndarray) -> np.ndarray:
    """Class positions from labels, probabilities of the second class, or one-hot rows."""
    y = y.reshape(len(y), -1)
    return np.rint(y[:, 0]).astype(np.intp) if y.shape[1] == 1 else y.argmax(axis=1)
