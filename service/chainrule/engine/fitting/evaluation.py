"""Scoring a network without training it."""

from collections.abc import Iterator, Sequence

from chainrule.engine.fitting.batch import Batch
from chainrule.engine.fitting.losses import Loss
from chainrule.engine.fitting.metrics import Metric
from chainrule.engine.fitting.objective import Objective
from chainrule.engine.fitting.recipe import Recipe
from chainrule.engine.fitting.rows import Feed, Rows
from chainrule.engine.graph.network import Network, chunk_rows
from chainrule.engine.operations import Recording
from chainrule.engine.operations.tensor import Step
from chainrule.engine.runtime.arrays import Array
from chainrule.records import as_records


class Evaluator:
    """Scores a fixed set of rows. Each run uses the network's current weights."""

    def __init__(self, network: Network, recipe: Recipe, rows: Rows) -> None:
        weights = recipe.class_weight if recipe.weigh_validation else None
        self._objective = Objective(
            network, rows, recipe.loss, recipe.metrics, weights, recipe.positive_class
        )
        self._feed = Feed(rows, rows.index, chunk_rows(self._objective.graph))
        self._steps: dict[int, tuple[Step, list[Array]]] = {}

    def run(self) -> Iterator[Array]:
        """Go through the rows chunk by chunk, yielding outputs that the next chunk overwrites."""
        count, chunk_size = len(self._feed.order), chunk_rows(self._objective.graph)
        self._objective.totals.fill(0)
        for start in range(0, count, chunk_size):
            if (size := min(chunk_size, count - start)) not in self._steps:
                self._steps[size] = self._record(size)
            step, outputs = self._steps[size]
            self._feed.seek(start, size)
            step.run()
            names = self._objective.graph.output_names
            yield as_records(dict(zip(names, outputs, strict=True))) if names[1:] else outputs[0]

    def _record(self, size: int) -> tuple[Step, list[Array]]:
        network = self._objective.network
        recording = Recording(size, network.dtype)
        batch = Batch(self._objective, recording, self._feed.batch(recording, network))
        outputs = [recording.keep(batch.tensors[name]) for name in network.graph.outputs]
        return recording.compile(), outputs

    def scores(self) -> dict[str, float]:
        """Return the loss and the metrics. Call this only after `run` has ended."""
        return self._objective.scores(len(self._feed.order))


def evaluate(
    network: Network, rows: Rows, loss: Loss, metrics: Sequence[Metric] = ()
) -> dict[str, float]:
    evaluator = Evaluator(network, Recipe(loss=loss, metrics=list(metrics)), rows)
    for _ in evaluator.run():
        pass
    return evaluator.scores()
