"""The work on one batch: the forward pass, the scores, and the gradients."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from chainrule.engine.fitting.losses import Loss, PerOutput, SparseCategoricalCrossentropy
from chainrule.engine.fitting.metrics import Metric, Scored
from chainrule.engine.fitting.rows import Given, Rows
from chainrule.engine.fitting.targets import check_weight_shape
from chainrule.engine.graph import Graph, Node
from chainrule.engine.graph.network import Network
from chainrule.engine.operations import Recording, Tensor, formulas
from chainrule.engine.operations.backpropagation import backpropagate
from chainrule.engine.operations.elementwise import apply
from chainrule.engine.operations.reduce import repeat_along, sum_rows
from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.compiler import Out, Total, kernel
from chainrule.errors import InvalidInput
from chainrule.records import fields_of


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


class Head:
    """One output with its loss. With no loss, the sum of its values takes the loss's place."""

    def __init__(self, name: str, graph: Graph, loss: Loss | None, weight: float = 1) -> None:
        """`graph` leads to this output alone. The only output of a network has an empty name."""
        self.name, self.graph, self.loss, self.weight = name, graph, loss, weight
        self.columns = math.prod(graph.output_shape[-1:])
        self.from_labels = isinstance(loss, SparseCategoricalCrossentropy)
        # As Keras does, take cross-entropy from the logits, where saturation costs no precision.
        self.on_logits = bool(loss and graph.output_activation in loss.fused_activations)

    def targets_in(self, y: Array) -> Array:
        fields = fields_of(y)
        return fields[self.name] if self.name else next(iter(fields.values()))

    def check_sizes(self, rows: Rows) -> None:
        shape, y = self.graph.output_shape, self.targets_in(rows.y)
        if math.prod(y.shape[1:]) != math.prod(shape) // (self.columns if self.from_labels else 1):
            raise InvalidInput(
                f"The network gives rows shaped {list(shape)}, which targets shaped "
                f"{list(y.shape[1:])} do not fit.",
                code="shape_mismatch",
            )
        if rows.weights is not None:
            check_weight_shape(shape, rows.weights.shape[1:])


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
        """`rows` gives the shapes."""
        self.network, self.positive_class = network, positive_class
        self.graph = graph = network.graph.fitted_to(rows.x)
        if isinstance(loss, PerOutput):
            pairs = loss.losses.items()
            self.heads = [
                Head(n, graph.heads[n], each, loss.weights.get(n, 1)) for n, each in pairs
            ]
        elif len(graph.outputs) > 1:
            self.heads = [Head(name, head, loss) for name, head in graph.heads.items()]
        else:
            self.heads = [Head("", graph, loss)]
        by_name = {head.name: head for head in self.heads}
        for head in self.heads if loss else ():
            head.check_sizes(rows)
        self.class_weights = None
        if class_weight:
            labels = range(max(self.heads[0].columns, 2))
            self.class_weights = np.array([class_weight.get(i, 1.0) for i in labels], network.dtype)
        # The first total has the penalties, and the loss of a network with one output.
        named = [head.name for head in self.heads if head.name]
        counts = [metric.total_count(by_name[metric.output].columns) for metric in metrics]
        edges = [*accumulate(counts, initial=1 + len(named))]
        self.totals = np.zeros(edges[-1])
        self.losses = {name: self.totals[i : i + 1] for i, name in enumerate(["", *named])}
        parts = (self.totals[start:stop] for start, stop in pairwise(edges))
        self.metrics = list(zip(metrics, parts, strict=True))

    @property
    def loss_total(self) -> float:
        named = (head.weight * self.losses[head.name].item() for head in self.heads if head.name)
        return self.totals.item(0) + sum(named)

    def scores(self, rows_seen: int) -> dict[str, float]:
        scores = {"loss": self.loss_total / rows_seen}
        scores |= {f"{n}_loss": total.item() / rows_seen for n, total in self.losses.items() if n}
        for metric, totals in self.metrics:
            scores[metric.name] = metric.result(totals)
        return scores


class Batch:
    """Records the forward pass and the scores, and on request the backward pass."""

    def __init__(self, objective: Objective, recording: Recording, given: Given) -> None:
        self._objective, self.recording, self._given = objective, recording, given
        graph, size = objective.graph, recording.batch.count
        pairs = zip(given.inputs, graph.input_shapes, strict=True)
        inputs = [x.reshape(size, *shape) for x, shape in pairs]
        self.tensors, self.weights = objective.network.forward(recording, inputs)
        # For each head, as matrices like its outputs.
        self.targets: list[Tensor] = []
        penalties = recording.tensor(objective.losses[""])
        # Where the loss's gradient enters the graph.
        self._entries = [*map(self._score, objective.heads), *self.penalize(penalties)]

    def pre_activation(self, node: Node) -> Tensor:
        y = self.tensors[node.name]
        return y.inputs[0] if node.layer.activation_function() else y

    def _score(self, head: Head) -> tuple[Tensor, Tensor]:
        objective, recording = self._objective, self.recording
        output = self.tensors[head.graph.outputs[0]]
        total = recording.tensor(objective.losses[head.name])
        if head.loss is None:
            recording.run(_add_up, output.flat, recording.adding_to(total), recording.batch.count)
            return output, recording.tensor(np.ones(output.shape, recording.dtype), has_batch=True)
        outputs, given = output.reshape(-1, head.columns), self._given.targets
        y = given[head.name] if head.name else next(iter(given.values()))
        if head.from_labels:
            targets = outputs.empty()
            recording.run(_one_hot, y.flat, targets)
        else:
            targets = y.reshape(*outputs.shape)
        self.targets.append(targets)
        weights = output.mask and output.mask.reshape(-1)
        # Of two classes given as labels, the second is positive unless the caller says otherwise.
        positive, has_two_labels = objective.positive_class, head.from_labels and head.columns == 2
        scored = Scored(
            outputs, targets, 1 if positive is None and has_two_labels else positive, weights
        )
        for metric, totals in objective.metrics:
            if metric.output == head.name:
                metric.update(scored, recording.tensor(totals))
        weights = _step_weights(output.mask)
        if own := self._row_weights(targets):
            weights = weights * own if weights else own
        if head.on_logits:
            outputs = self.pre_activation(head.graph.nodes[-1]).reshape(*outputs.shape)
        return head.loss.measure(
            outputs, targets, total, weights, on_logits=head.on_logits, factor=head.weight
        )

    def _row_weights(self, targets: Tensor) -> Tensor | None:
        """From the sample weights or the class weights, for each row of the matrix."""
        if given := self._given.weights:
            steps = targets.shape[0] // given.size
            return (repeat_along(given, 1, steps) if steps > 1 else given).reshape(-1)
        if (by_class := self._objective.class_weights) is None:
            return None
        weights = targets.empty(targets.shape[0])
        self.recording.run(_weigh_by_class, targets, weights, by_class)
        return weights

    def penalize(self, total: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Add the regularizers' part of the loss to `total`. Gives tensors with their gradients."""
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
        """Of the loss, for every tensor that needs one and that it depends on."""
        return backpropagate(self.recording, self._entries)


def _step_weights(mask: Tensor | None) -> Tensor | None:
    """Weights that turn a mean over all of a batch's steps into one over its real steps."""
    if mask is None:
        return None
    real = apply(formulas.clipped, sum_rows(mask, (1,)), 1, math.inf)
    return (mask.reshape(mask.shape[0], -1) * mask.size / real).reshape(-1)
