"""The work on one batch: the forward pass, the scores, and the gradients."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from chainrule.engine.fitting.losses import Loss, SparseCategoricalCrossentropy, is_crossentropy
from chainrule.engine.fitting.metrics import Metric, Scored
from chainrule.engine.fitting.rows import Rows
from chainrule.engine.graph import Node
from chainrule.engine.graph.network import Network
from chainrule.engine.operations import Recording, Tensor
from chainrule.engine.operations.backpropagation import backpropagate
from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.compiler import Out, Total, kernel
from chainrule.errors import InvalidInput


@kernel
def _one_hot(labels: Array, targets: Out) -> None:
    targets.reshape(targets.size)[:] = 0
    for i in range(targets.shape[0]):
        if 0 <= labels[i] < targets.shape[1]:
            targets[i, int(labels[i])] = 1


@kernel
def _weigh_by_class(targets: Array, row_weights: Out, class_weights: Array) -> None:
    for i in range(targets.shape[0]):
        label = int(targets[i, 0] > 0.5) if targets.shape[1] == 1 else 0
        for j in range(1, targets.shape[1]):
            label = j if targets[i, j] > targets[i, label] else label
        row_weights[i] = class_weights[label]


@kernel
def _add_up(outputs: Array, total: Total, rows: int) -> None:
    for i in range(outputs.size):
        total[0] += rows * outputs[i]


class Objective:
    """A loss and metrics, with their running totals in one array."""

    def __init__(
        self,
        network: Network,
        rows: Rows,
        loss: Loss | None,
        metrics: Sequence[Metric] = (),
        class_weight: dict[int, float] | None = None,
        positive_class: int | None = None,
    ) -> None:
        """`rows` gives the shapes. With no loss, the objective is the sum of the outputs."""
        self.network, self.loss = network, loss
        self.graph = network.graph.sized_for(network.graph.shaped(rows.x).shape[1:])
        self.columns = math.prod(self.graph.output_shape[-1:])
        self.from_labels = isinstance(loss, SparseCategoricalCrossentropy)
        # Of two classes given as labels, the second is positive unless the caller says otherwise.
        has_two_labels = self.from_labels and self.columns == 2
        self.positive_class = 1 if positive_class is None and has_two_labels else positive_class
        # As Keras does, take cross-entropy from the logits, where saturation costs no precision.
        self.on_logits = is_crossentropy(loss) and (
            self.graph.output_activation in ("softmax", "sigmoid")
        )
        self.class_weights = None
        if class_weight:
            by_class = [class_weight.get(label, 1.0) for label in range(max(self.columns, 2))]
            self.class_weights = np.array(by_class, network.dtype)
        edges = [*accumulate((m.total_count(self.columns) for m in metrics), initial=1)]
        self.totals = np.zeros(edges[-1])
        parts = (self.totals[start:stop] for start, stop in pairwise(edges))
        self.metrics = list(zip(metrics, parts, strict=True))
        self._check_target_size(rows.y)

    def _check_target_size(self, y: Array) -> None:
        needed = math.prod(self.graph.output_shape) // (self.columns if self.from_labels else 1)
        if self.loss and math.prod(y.shape[1:]) != needed:
            raise InvalidInput(
                f"The network gives rows shaped {list(self.graph.output_shape)}, which targets "
                f"shaped {list(y.shape[1:])} do not fit.",
                code="shape_mismatch",
            )

    def scores(self, rows_seen: int) -> dict[str, float]:
        scores = {"loss": self.totals.item(0) / rows_seen}
        for metric, totals in self.metrics:
            scores[metric.name] = metric.result(totals)
        return scores


class Batch:
    """Records the forward pass and the scores, and on request the backward pass."""

    def __init__(self, objective: Objective, recording: Recording, x: Tensor, y: Tensor) -> None:
        self._objective, self.recording = objective, recording
        graph, size = objective.graph, recording.batch.count
        inputs = [x.reshape(size, *graph.input_shape)]
        self.tensors, self.weights = objective.network.forward(recording, inputs)
        self.output = self.tensors[graph.outputs[0]]
        self._loss = recording.tensor(objective.totals[:1])
        # Where the loss's gradient enters the graph.
        self._entries = [self._score(y), *self.penalize(self._loss)]

    def pre_activation(self, node: Node) -> Tensor:
        y = self.tensors[node.name]
        return y.inputs[0] if node.layer.activation_function() else y

    def _score(self, y: Tensor) -> tuple[Tensor, Tensor]:
        objective, recording, output = self._objective, self.recording, self.output
        size = recording.batch.count
        if objective.loss is None:
            recording.run(_add_up, output.flat, recording.adding_to(self._loss), size)
            return output, recording.tensor(np.ones(output.shape, recording.dtype), has_batch=True)
        outputs = output.reshape(-1, objective.columns)
        if objective.from_labels:
            self.targets = outputs.empty()
            recording.run(_one_hot, y.flat, self.targets)
        else:
            self.targets = y.reshape(*outputs.shape)
        scored = Scored(outputs, self.targets, objective.positive_class)
        for metric, totals in objective.metrics:
            metric.update(scored, recording.tensor(totals))
        row_weights = None
        if objective.class_weights is not None:
            row_weights = outputs.empty(outputs.shape[0])
            recording.run(_weigh_by_class, self.targets, row_weights, objective.class_weights)
        if objective.on_logits:
            outputs = self.pre_activation(objective.graph.nodes[-1]).reshape(*outputs.shape)
        return objective.loss.measure(
            outputs, self.targets, self._loss, row_weights, on_logits=objective.on_logits
        )

    def penalize(self, total: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Add the regularizers' part of the loss to `total`. Gives tensors with their gradients."""
        graph, found = self._objective.graph, []
        for node in graph.steps:
            if regularizer := node.layer.activity_regularizer:
                y, share = self.tensors[node.name], 1 / self.recording.batch.count
                found.append((y, regularizer.penalize(y, share, total)))
        for name, spec in self._objective.network.specs():
            if spec.regularizer and spec.trainable:
                weight = getattr(self.weights[name], spec.name)
                found.append((weight, spec.regularizer.penalize(weight, 1, total)))
        return found

    def gradients(self) -> dict[Tensor, Tensor]:
        """Of the loss, for every tensor that needs one and that it depends on."""
        return backpropagate(self.recording, self._entries)
