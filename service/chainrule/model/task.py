"""What a network's outputs mean. It is decided when a version is made, and stored with it."""

from typing import Any, Literal

import numpy as np

from chainrule.data import is_one_hot
from chainrule.engine.fitting.losses import BinaryCrossentropy, Loss, is_crossentropy
from chainrule.engine.fitting.targets import probability_source
from chainrule.engine.graph import Graph

Task = Literal["classification", "multilabel", "regression"]
# A name, or {"class_name": ..., "config": {...}}.
KerasObject = str | dict[str, Any]


def task_of(graph: Graph, loss: Loss | None, y: np.ndarray | None = None) -> Task:
    """By the output layer and the loss, and by the targets where there are some."""
    if len(graph.output_shape) != 1 or not (units := graph.output_shape[0]):
        return "regression"
    source = probability_source(graph)
    is_yes_or_no = source == "sigmoid" or isinstance(loss, BinaryCrossentropy)
    if units == 1:
        is_binary = is_crossentropy(loss) or (is_yes_or_no and (y is None or are_flags(y)))
        return "classification" if is_binary else "regression"
    is_categorical = is_crossentropy(loss) and not isinstance(loss, BinaryCrossentropy)
    has_one_label = y is not None and (y.size == len(y) or (is_yes_or_no and is_one_hot(y)))
    if source == "softmax" or is_categorical or has_one_label:
        return "classification"
    return "multilabel" if is_yes_or_no and (y is None or are_flags(y)) else "regression"


def are_flags(y: np.ndarray) -> bool:
    return bool(((y == 0) | (y == 1)).all())


def class_positions(y: np.ndarray) -> np.ndarray:
    """From labels, probabilities of the second class, or one-hot rows."""
    y = y.reshape(len(y), -1)
    return np.rint(y[:, 0]).astype(np.intp) if y.shape[1] == 1 else y.argmax(axis=1)
