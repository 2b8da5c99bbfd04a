"""Scoring a model on a dataset, in short steps."""

from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from chainrule.engine.evaluation import Evaluator
from chainrule.engine.graph import Graph
from chainrule.engine.losses import CategoricalCrossentropy, Loss, SparseCategoricalCrossentropy
from chainrule.engine.network import Network, chunk_rows
from chainrule.engine.recipe import Recipe
from chainrule.engine.rows import Rows
from chainrule.engine.targets import check_targets, infer_loss
from chainrule.errors import InvalidInput, within
from chainrule.training.examples import Data, Examples, part_of, read_examples
from chainrule.training.request import KerasObject
from chainrule.training.scores import Scores
from chainrule.training.splits import is_one_hot

if TYPE_CHECKING:
    from chainrule.training.model import TrainedModel


def as_loss_takes(y: np.ndarray, graph: Graph, loss: Loss, are_labels: bool) -> np.ndarray:
    """Class positions become one-hot rows, unless the loss or a single output takes them."""
    units = (graph.output_shape or (1,))[-1] or 1
    takes_labels = units == 1 or isinstance(loss, SparseCategoricalCrossentropy)
    if not are_labels or takes_labels or y.size != len(y):
        return y
    return (y.reshape(-1, 1) == np.arange(units)).view(np.uint8)


def stored_loss(compiled: dict[str, Any], graph: Graph, y: np.ndarray | None) -> Loss | None:
    """A version's loss. A sparse one takes its other form for one-hot targets."""
    if compiled.get("loss") is None:
        return None
    loss = Loss.from_keras(compiled["loss"])
    has_rows = y is not None and y.shape[1:] == graph.output_shape and is_one_hot(y)
    if has_rows and isinstance(loss, SparseCategoricalCrossentropy):
        return CategoricalCrossentropy(from_logits=loss.from_logits)
    return loss


def keras_scores(
    network: Network, examples: Examples, rows: np.ndarray, recipe: Recipe, are_labels: bool
) -> Generator[None, None, dict[str, float]]:
    """The loss and metrics, as Keras's `evaluate` gives them."""
    y = as_loss_takes(examples.y, network.graph, recipe.loss, are_labels)
    evaluator = Evaluator(network, recipe.loss, recipe.metrics)
    yield from (None for _ in evaluator.add(Rows(examples.x, y, rows)))
    return evaluator.take_scores()


def check_examples(graph: Graph, loss: Loss, x: np.ndarray, y: np.ndarray, labels: int) -> None:
    """`labels` is the number of classes, where y may hold their positions whatever the loss."""
    graph.check_input(x)
    if labels and y.size == len(y):
        # A single output may be given the probability of the second class.
        is_whole = graph.output_shape == (1,) or (y == np.rint(y)).all()
        if not (is_whole and 0 <= y.min() <= y.max() <= labels - 1):
            raise InvalidInput(
                f"This model's labels are whole numbers from 0 to {labels - 1}, and these run "
                f"from {y.min():g} to {y.max():g}. Renumber them.",
                code="label_out_of_range",
            )
        y = as_loss_takes(y[:1], graph, loss, are_labels=True)
    check_targets(graph.sized_for(graph.shaped(x).shape[1:]), loss, y)


def evaluation(
    model: "TrainedModel",
    data: Data,
    split: str | None,
    rows: np.ndarray | None,
    loss: KerasObject | None,
    metrics: Sequence[KerasObject] | None,
) -> Generator[float, None, dict[str, Any]]:
    data, split = part_of(data, split)
    with within("dataset"):
        examples = yield from _counted(read_examples(data, model.preprocessing), 0)
        rows = examples.rows if rows is None else rows[np.isin(rows, examples.rows)]
        if not len(rows):
            raise InvalidInput("No row is left to score. Choose another dataset.")
        model.network.graph.check_input(examples.x)
    recipe = _recipe(model, examples, loss, metrics)
    graph = model.network.graph
    step = chunk_rows(graph.sized_for(graph.shaped(examples.x).shape[1:]))
    starts = range(0, len(rows), step)
    steps = keras_scores(model.network, examples, rows, recipe, bool(model.class_names))
    compiled = yield from _counted(steps, 0.5 / len(starts))
    scores = Scores(model.class_names, model.gives_logits)
    for start in starts:
        chosen = rows[start : start + step]
        scores.add(model.network.predict(examples.x[chosen]), examples.y[chosen])
        yield 0.5 + 0.5 * start / len(rows)
    found = compiled | {
        key: value for key, value in scores.metrics().items() if key not in compiled
    }
    if not np.isfinite(list(found.values())).all():
        message = "The scores overflow. Check the size of the dataset's values."
        raise InvalidInput(message, code="not_finite", field="dataset")
    return {"metrics": found, "rows": len(rows), "split": split, **scores.summary()}


def _recipe(
    model: "TrainedModel",
    examples: Examples,
    loss: KerasObject | None,
    metrics: Sequence[KerasObject] | None,
) -> Recipe:
    graph, compiled = model.network.graph, model.compile_config or {}
    y = examples.y if len(examples.rows) == len(examples.y) else examples.y[examples.rows]
    recipe = Recipe.parse(
        {
            "loss": loss or stored_loss(compiled, graph, y) or infer_loss(graph, y),
            "metrics": compiled.get("metrics", []) if metrics is None else metrics,
        }
    )
    check_examples(graph, recipe.loss, examples.x[:1], y, len(model.class_names or ()))
    return recipe


def _counted(steps: Generator[None, None, Any], stride: float) -> Generator[float, None, Any]:
    """The same steps, each yielding a fraction that grows by `stride`."""
    done = 0.0
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value
        done += stride
        yield min(done, 0.5)
