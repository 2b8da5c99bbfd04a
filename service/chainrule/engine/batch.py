"""The work on one batch, recorded once and replayed for every batch of that size."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from chainrule.engine.backpropagation import add_penalties, backpropagate
from chainrule.engine.kernels import Array, kernel
from chainrule.engine.losses import Loss, SparseCategoricalCrossentropy, is_crossentropy
from chainrule.engine.metrics import Metric, Scored
from chainrule.engine.network import Network
from chainrule.engine.rows import Rows, blocks_of, gather
from chainrule.engine.tape import Recording, flat
from chainrule.errors import InvalidInput


@kernel
def _one_hot(labels: Array, targets: Array) -> None:
    for i in range(targets.shape[0]):
        label = int(labels[i])
        for j in range(targets.shape[1]):
            targets[i, j] = label == j


@kernel
def _weigh_by_class(targets: Array, class_weights: Array, row_weights: Array) -> None:
    for i in range(targets.shape[0]):
        label = int(targets[i, 0] > 0.5) if targets.shape[1] == 1 else np.argmax(targets[i])
        row_weights[i] = class_weights[label]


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
        self.x_size, self.y_size = rows.x_source.shape[1], rows.y_source.shape[1]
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
        if self.loss and self.y_size != needed:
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
    """Forward and the scores, and after `learn_into` also backward."""

    def __init__(
        self, objective: Objective, size: int, *, step: Array | None = None, seed: int = 0
    ) -> None:
        self.objective = objective
        network = objective.network
        self.tape = tape = Recording(network.dtype, step=step, seed=seed)
        self.x = tape.buffer((size, objective.x_size))
        self.y = tape.buffer((size, objective.y_size))
        # A thread gathers the part that it will multiply.
        self._x_blocks = blocks_of(self.x, by_columns=objective.x_size > size)
        self._y_blocks = blocks_of(self.y, by_columns=False)
        self.passes = network.forward(tape, self.x.reshape(size, *objective.graph.input_shape))
        self._loss_gradient = self._record_scores(size)
        add_penalties(tape, network, self.passes, objective.totals)

    @property
    def outputs(self) -> Array:
        return self.passes[self.objective.graph.nodes[-1].layer.name].output

    def _record_scores(self, size: int) -> Array:
        objective, tape = self.objective, self.tape
        logits, output, _ = self.passes[objective.graph.nodes[-1].layer.name]
        if objective.loss is None:
            tape.run(lambda: objective.totals.__setitem__(0, output.sum() * size))
            return tape.copy(np.ones(output.shape))
        outputs = output.reshape(-1, objective.columns)
        if objective.from_labels:
            self.targets = tape.buffer(outputs.shape)
            tape.run(_one_hot, flat(self.y), self.targets)
        else:
            self.targets = self.y.reshape(outputs.shape)
        for metric, totals in objective.metrics:
            metric.update(tape, Scored(outputs, self.targets, objective.positive_class), totals)
        row_weights = np.ones(len(outputs), tape.dtype)
        if objective.class_weights is not None:
            tape.run(_weigh_by_class, self.targets, objective.class_weights, row_weights)
        gradient = objective.loss.measure(
            tape,
            logits.reshape(outputs.shape) if objective.on_logits else outputs,
            self.targets,
            row_weights,
            size / len(outputs),
            objective.totals,
            on_logits=objective.on_logits,
        )
        return gradient.reshape(output.shape)

    def learn_into(
        self, gradients: Array, output_gradients: dict[str, Array] | None = None
    ) -> None:
        backpropagate(
            self.tape,
            self.objective.network,
            self.passes,
            self._loss_gradient,
            gradients,
            on_logits=self.objective.on_logits,
            output_gradients=output_gradients,
        )

    def run(self, rows: Rows, order: Array, start: int) -> None:
        """Work through the rows that `order` lists from `start` on."""
        gather(rows.x_source, order, start, self.x, self._x_blocks)
        gather(rows.y_source, order, start, self.y, self._y_blocks)
        self.tape.replay()
