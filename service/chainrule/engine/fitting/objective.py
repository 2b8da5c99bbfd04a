"""What is measured: a loss for each output, the metrics, and their running totals."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from chainrule.engine.fitting.losses import Loss, PerOutput, SparseCategoricalCrossentropy
from chainrule.engine.fitting.metrics import Metric
from chainrule.engine.fitting.rows import Rows
from chainrule.engine.fitting.targets import check_weight_shape
from chainrule.engine.graph import Graph
from chainrule.engine.graph.network import Network
from chainrule.engine.runtime.arrays import Array
from chainrule.errors import InvalidInput
from chainrule.records import fields_of


class Head:
    """One output with its loss. With no loss, the sum of the output's values is the loss."""

    def __init__(self, name: str, graph: Graph, loss: Loss | None, weight: float = 1) -> None:
        """`graph` is the subgraph that computes this output. `name` is "" for a sole output."""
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
        """`rows` is only used for its shapes."""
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
        counts = [metric.totals_size(by_name[metric.output].columns) for metric in metrics]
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
