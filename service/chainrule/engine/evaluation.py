"""Scoring a network without training it."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from chainrule.engine.batch import Batch, Objective
from chainrule.engine.kernels import Array
from chainrule.engine.losses import Loss
from chainrule.engine.metrics import Metric
from chainrule.engine.network import Network, chunk_rows
from chainrule.engine.recipe import Recipe
from chainrule.engine.rows import Rows


class Evaluator:
    """Adds up scores over rows of one shape, which may come in parts."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        self._make_objective = partial(
            Objective,
            network,
            loss=recipe.loss,
            metrics=recipe.metrics,
            class_weight=recipe.class_weight if recipe.weigh_validation else None,
            positive_class=recipe.positive_class,
        )
        self._objective: Objective | None = None
        self._batches: dict[int, Batch] = {}
        self._rows_seen = 0

    def add(self, rows: Rows) -> Iterator[Array]:
        """Go through the rows chunk by chunk, yielding outputs that the next chunk overwrites."""
        objective = self._objective = self._objective or self._make_objective(rows)
        most = chunk_rows(objective.graph)
        for start in range(0, len(rows), most):
            size = min(most, len(rows) - start)
            if size not in self._batches:
                self._batches[size] = Batch(objective, size)
            with np.errstate(all="ignore"):
                self._batches[size].run(rows, rows.index, start)
            self._rows_seen += size
            yield self._batches[size].outputs

    def take_scores(self) -> dict[str, float]:
        """The scores of the rows added since the last call."""
        assert self._objective is not None
        scores = self._objective.scores(self._rows_seen)
        self._objective.totals.fill(0)
        self._rows_seen = 0
        return scores


def evaluate(
    network: Network, rows: Rows, loss: Loss, metrics: Sequence[Metric] = ()
) -> dict[str, float]:
    evaluator = Evaluator(network, Recipe(loss=loss, metrics=list(metrics)))
    for _ in evaluator.add(rows):
        pass
    return evaluator.take_scores()
