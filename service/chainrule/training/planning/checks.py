"""What could make a planned job fail later, found at submission instead."""

import math
from dataclasses import dataclass

import numpy as np

from chainrule.data import Data
from chainrule.engine.fitting.losses import Loss, SparseCategoricalCrossentropy
from chainrule.engine.fitting.recipe import Recipe
from chainrule.engine.fitting.targets import check_weight_shape
from chainrule.engine.graph import Graph
from chainrule.engine.layers import Shape
from chainrule.errors import InvalidInput, quoted, suggest
from chainrule.formats.arrays import ArrayData
from chainrule.formats.arrays.stored import WEIGHTS
from chainrule.inputs import Preprocessing
from chainrule.limits import LAYERS, PARAMETERS, check_limit
from chainrule.model.evaluation import check_examples
from chainrule.model.examples import IN_MEMORY_BYTES, rows_with_target, targets_of, weights_of
from chainrule.model.graph_edits import after, frozen_trunk
from chainrule.model.scores import KINDS
from chainrule.model.task import Task
from chainrule.tabular.table import Table
from chainrule.training.request import JobRequest, Promotion


@dataclass(frozen=True)
class DataCheck:
    graph: Graph
    loss: Loss
    preprocessing: Preprocessing | None
    labels: int
    weight_column: str | None

    def passed(self, data: Data, y: np.ndarray | None = None) -> np.ndarray:
        """Check that the network can train on or score the dataset, and return its targets."""
        y = targets_of(data, self.preprocessing) if y is None else y
        if isinstance(data, ArrayData):
            x = data.x
        else:
            assert self.preprocessing
            weights_of(data, self.weight_column, rows_with_target(data, y))
            x, y = (
                self.preprocessing.for_network(self.preprocessing.check(data)),
                y[rows_with_target(data, y)],
            )
        if isinstance(data, ArrayData) and data.sample_weight is not None:
            for shape in self.graph.fitted_to(x).output_shapes:
                check_weight_shape(shape, data.sample_weight.shape[1:])
        check_examples(self.graph, self.loss, x, y, self.labels)
        return y


def check_request(request: JobRequest, data: Data, graph: Graph | None) -> None:
    """Refuse settings that this kind of dataset or network could not honour."""
    has_weights = isinstance(data, ArrayData) and data.sample_weight is not None
    if isinstance(data, ArrayData):
        parts = (part for part in (data.x, data.y) if part is not None)
        if graph is None and any(part.dtype.names for part in parts):
            message = "This dataset has named arrays. Give an architecture that has those names."
            raise InvalidInput(message, field="architecture")
        if request.sample_weight not in (None, WEIGHTS if has_weights else None):
            message = (
                f"sample_weight names a table's column. Upload arrays with one named {WEIGHTS}."
            )
            raise InvalidInput(message, field="sample_weight")
    elif request.sample_weight and request.sample_weight in (
        request.target,
        *(request.features or ()),
    ):
        message = "sample_weight names the target or a feature. Name a column of its own."
        raise InvalidInput(message, field="sample_weight")
    if has_weights and request.class_weight:
        message = "The dataset has a sample_weight, which excludes class_weight. Leave one out."
        raise InvalidInput(message, field="class_weight")
    if request.loss_weights is not None and not (graph and graph.outputs[1:]):
        message = "loss_weights needs a network with several outputs. Leave it out."
        raise InvalidInput(message, field="loss_weights")
    _check_photo_settings(request, data, graph)
    if graph is None and (request.freeze or request.unfreeze):
        message = (
            "freeze and unfreeze name the layers of an architecture or a from_version. To "
            "fine-tune a base, train a version first."
        )
        raise InvalidInput(message, field="freeze" if request.freeze else "unfreeze")
    if graph is None and isinstance(request.metrics, dict):
        raise InvalidInput("A designed network has one output, so give a list.", field="metrics")


def _check_photo_settings(request: JobRequest, data: Data, graph: Graph | None) -> None:
    has_photos = isinstance(data, Table) and data.photo_column
    has_base = request.base not in ("auto", None)
    if has_base and (not has_photos or request.from_version is not None):
        message = "base starts a new network on a zip of photos. Leave it out."
        raise InvalidInput(message, field="base")
    if request.pixels and not has_photos and isinstance(data, Table):
        raise InvalidInput("pixels is for photos, and this table has none.", field="pixels")
    if request.pixels not in (None, "0..255") and has_photos and (has_base or graph is None):
        message = "pixels is for your own network. This one scales 0..255 by itself."
        raise InvalidInput(message, field="pixels")
    if graph and graph.vectorizers and isinstance(data, ArrayData):
        message = "A TextVectorization takes text. Upload a table with a column of it."
        raise InvalidInput(message, code="wrong_dataset_kind", field="dataset")


def check_promotion(promotion: Promotion | None, recipe: Recipe, task: Task) -> None:
    scores = [*recipe.score_names, *KINDS[task].rises]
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
    once = step_once = 0
    if (
        isinstance(data, Table)
        and data.photo_column
        and (trunk := frozen_trunk(graph, graph.layers))
    ):
        once, step_once = trunk.multiply_adds * data.rows, trunk.multiply_adds
        graph = after(graph, trunk.outputs[0])
    if isinstance(data, ArrayData):
        graph = graph.fitted_to(data.x)
    else:
        encoded = min(IN_MEMORY_BYTES, 4 * data.rows * _values(graph.input_shapes))
    fix = "Use fewer folds or a smaller network."
    check_limit(networks * graph.parameter_count, PARAMETERS, "The folds' parameter count", fix)
    if networks > 1:
        check_limit(networks * len(graph.steps), LAYERS, "The folds' layer count", fix)
    networks *= stages
    batch_size = min(recipe.batch_size, rows)
    # Weights, gradients, optimizer state, the best epoch, and a checkpoint's copy of them.
    weights = 4 * (5 * graph.parameter_count + 5 * graph.trainable_count)
    # Outputs and their gradients, for the full batch and for the last one.
    batches = 4 * (batch_size + rows % batch_size) * graph.training_values_per_row
    is_sparse = isinstance(recipe.loss, SparseCategoricalCrossentropy)
    targets = 4 * (1 if is_sparse else _values(graph.output_shapes))
    # Row numbers for each network, and fingerprints for all.
    per_row = 32 * (networks + 1) + targets
    step = graph.step_work(batch_size)
    return {
        "memory_bytes": networks * (weights + batches) + per_row * rows + encoded,
        "work_per_step": max(step, step_once),
        "work": min(2**62, step * math.ceil(rows / batch_size) * recipe.epochs * networks + once),
    }


def _values(shapes: tuple[Shape, ...]) -> int:
    return sum(math.prod(size or 1 for size in shape) for shape in shapes)
