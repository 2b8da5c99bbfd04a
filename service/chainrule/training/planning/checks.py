"""What could make a planned job fail later, found at submission instead."""

import math
from dataclasses import dataclass

import numpy as np

from chainrule.data import Data
from chainrule.engine.fitting.losses import Loss, SparseCategoricalCrossentropy
from chainrule.engine.fitting.recipe import Recipe
from chainrule.engine.graph import Graph
from chainrule.errors import InvalidInput, quoted, suggest
from chainrule.formats.arrays import ArrayData
from chainrule.limits import LAYERS, PARAMETERS, check_limit
from chainrule.model.evaluation import check_examples
from chainrule.model.examples import IN_MEMORY_BYTES, rows_with_target, targets_of
from chainrule.model.scores import KINDS
from chainrule.model.task import Task
from chainrule.tabular.preprocessing import Preprocessing
from chainrule.training.request import Promotion


@dataclass(frozen=True)
class DataCheck:
    graph: Graph
    loss: Loss
    preprocessing: Preprocessing | None
    labels: int

    def passed(self, data: Data, y: np.ndarray | None = None) -> np.ndarray:
        """The dataset's targets, once it is clear that the network can learn or score it."""
        y = targets_of(data, self.preprocessing) if y is None else y
        if isinstance(data, ArrayData):
            x = data.x
        else:
            assert self.preprocessing
            x, y = self.preprocessing.check(data), y[rows_with_target(data, y)]
        check_examples(self.graph, self.loss, x, y, self.labels)
        return y


def check_promotion(promotion: Promotion | None, recipe: Recipe, task: Task) -> None:
    scores = ["loss", *KINDS[task].rises, *(metric.name for metric in recipe.metrics)]
    if promotion and promotion.metric not in (None, *scores):
        message = (
            f"No score is named {quoted(promotion.metric)}. {suggest(promotion.metric, scores)}"
        )
        raise InvalidInput(message, field="promote.metric")


def estimate_costs(
    graph: Graph, recipe: Recipe, data: Data, networks: int, rows: int, stages: int
) -> dict[str, int]:
    """Memory, and multiply-adds, for that many networks that each train on that many rows.

    A job that refits has two `stages`.
    """
    encoded = 0
    if isinstance(data, ArrayData):
        graph = graph.sized_for(graph.shaped(data.x).shape[1:])
    else:
        encoded = min(IN_MEMORY_BYTES, 4 * data.rows * (graph.input_shape[0] or 0))
    fix = "Use fewer folds or a smaller network."
    check_limit(networks * graph.parameter_count, PARAMETERS, "The folds' parameter count", fix)
    if networks > 1:
        check_limit(networks * len(graph.nodes), LAYERS, "The folds' layer count", fix)
    networks *= stages
    batch_size = min(recipe.batch_size, rows)
    # Weights, gradients, optimizer state, the best epoch, and a checkpoint's copy of them.
    weights = 4 * 10 * graph.parameter_count
    # Outputs and their gradients, for the full batch and for the last one.
    batches = 4 * 2 * (batch_size + rows % batch_size) * graph.values_per_row
    is_sparse = isinstance(recipe.loss, SparseCategoricalCrossentropy)
    targets = 4 * (1 if is_sparse else math.prod(size or 1 for size in graph.output_shape))
    # Row numbers for each network, and fingerprints for all.
    per_row = 32 * (networks + 1) + targets
    step = graph.step_work(batch_size)
    return {
        "memory_bytes": networks * (weights + batches) + per_row * rows + encoded,
        "work_per_step": step,
        "work": min(2**62, step * math.ceil(rows / batch_size) * recipe.epochs * networks),
    }
