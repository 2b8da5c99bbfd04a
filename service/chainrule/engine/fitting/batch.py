"""The work on one batch: the forward pass, the scores, and the gradients."""

import math

import numpy as np

from chainrule.engine.fitting.metrics import ScoredBatch
from chainrule.engine.fitting.objective import Head, Objective
from chainrule.engine.fitting.rows import BatchData
from chainrule.engine.graph import Node
from chainrule.engine.operations import Recording, Tensor, formulas
from chainrule.engine.operations.backpropagation import backpropagate
from chainrule.engine.operations.elementwise import apply
from chainrule.engine.operations.reduce import repeat_along, sum_rows
from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.compiler import Out, Total, kernel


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
def _sum_outputs(outputs: Array, total: Total, rows: int) -> None:
    for i in range(outputs.size):
        total[0] += rows * outputs[i]


class Batch:
    """Records the forward pass and the scores, and on request the backward pass."""

    def __init__(self, objective: Objective, recording: Recording, data: BatchData) -> None:
        self._objective, self.recording, self._data = objective, recording, data
        graph, size = objective.graph, recording.batch.count
        pairs = zip(data.inputs, graph.input_shapes, strict=True)
        inputs = [x.reshape(size, *shape) for x, shape in pairs]
        self.tensors, self.weights = objective.network.forward(recording, inputs)
        # Each head's targets, as a matrix with the shape of its outputs.
        self.targets: list[Tensor] = []
        penalties = recording.tensor(objective.losses[""])
        # Backpropagation starts from these pairs of a tensor and the loss's gradient for it.
        self._initial_gradients = [*map(self._score, objective.heads), *self.penalize(penalties)]

    def pre_activation(self, node: Node) -> Tensor:
        y = self.tensors[node.name]
        return y.inputs[0] if node.layer.activation_function() else y

    def _score(self, head: Head) -> tuple[Tensor, Tensor]:
        """Record one head's loss and metrics. Return a tensor and the loss's gradient for it."""
        objective, recording = self._objective, self.recording
        output = self.tensors[head.graph.outputs[0]]
        total = recording.tensor(objective.losses[head.name])
        if head.loss is None:
            recording.run(
                _sum_outputs, output.flat, recording.adding_to(total), recording.batch.count
            )
            return output, recording.tensor(np.ones(output.shape, recording.dtype), has_batch=True)
        outputs, targets_by_name = output.reshape(-1, head.columns), self._data.targets
        y = targets_by_name[head.name] if head.name else next(iter(targets_by_name.values()))
        if head.from_labels:
            targets = outputs.empty()
            recording.run(_one_hot, y.flat, targets)
        else:
            targets = y.reshape(*outputs.shape)
        self.targets.append(targets)
        weights = output.mask and output.mask.reshape(-1)
        # Of two classes given as labels, the second is positive unless the caller says otherwise.
        positive, has_two_labels = objective.positive_class, head.from_labels and head.columns == 2
        scored = ScoredBatch(
            outputs, targets, 1 if positive is None and has_two_labels else positive, weights
        )
        for metric, totals in objective.metrics:
            if metric.output == head.name:
                metric.update(scored, recording.tensor(totals))
        weights = _step_weights(output.mask)
        if row_weights := self._row_weights(targets):
            weights = weights * row_weights if weights else row_weights
        if head.on_logits:
            outputs = self.pre_activation(head.graph.nodes[-1]).reshape(*outputs.shape)
        return head.loss.measure(
            outputs, targets, total, weights, on_logits=head.on_logits, factor=head.weight
        )

    def _row_weights(self, targets: Tensor) -> Tensor | None:
        """Return a weight for each row of `targets`, from the sample weights or class weights."""
        if sample_weights := self._data.weights:
            steps = targets.shape[0] // sample_weights.size
            return (
                repeat_along(sample_weights, 1, steps) if steps > 1 else sample_weights
            ).reshape(-1)
        if (by_class := self._objective.class_weights) is None:
            return None
        weights = targets.empty(targets.shape[0])
        self.recording.run(_weigh_by_class, targets, weights, by_class)
        return weights

    def penalize(self, total: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Add the regularizers' penalties to `total`, and return (tensor, gradient) pairs."""
        graph, found = self._objective.graph, []
        for node in graph.steps:
            if regularizer := node.layer.output_regularizer:
                outputs, share = map(self.tensors.get, node.outputs), 1 / self.recording.batch.count
                found += [(y, regularizer.penalize(y, share, total)) for y in outputs if y]
        for name, spec in self._objective.network.specs():
            if spec.regularizer and spec.trainable:
                weight = getattr(self.weights[name], spec.name)
                found.append((weight, spec.regularizer.penalize(weight, 1, total)))
        return found

    def gradients(self) -> dict[Tensor, Tensor]:
        """Record the backward pass. Return the loss's gradient for each tensor that needs one."""
        return backpropagate(self.recording, self._initial_gradients)


def _step_weights(mask: Tensor | None) -> Tensor | None:
    """Return weights that turn a mean over all of a batch's steps into one over unmasked steps."""
    if mask is None:
        return None
    unmasked_count = apply(formulas.clipped, sum_rows(mask, (1,)), 1, math.inf)
    return (mask.reshape(mask.shape[0], -1) * mask.size / unmasked_count).reshape(-1)
