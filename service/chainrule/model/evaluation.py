"""Scoring a model on a dataset, in short steps and one pass."""

from typing import Any

import numpy as np

from chainrule.data import Data, is_one_hot, part_of
from chainrule.engine.fitting.evaluation import Evaluator
from chainrule.engine.fitting.losses import (
    CategoricalCrossentropy,
    Loss,
    PerOutput,
    SparseCategoricalCrossentropy,
)
from chainrule.engine.fitting.recipe import Recipe, read_loss
from chainrule.engine.fitting.rows import Rows
from chainrule.engine.fitting.targets import check_targets, infer_loss
from chainrule.engine.graph import Graph
from chainrule.errors import InvalidInput, within
from chainrule.model import origins
from chainrule.model.backtest import backtest_on
from chainrule.model.examples import Examples, read_examples, suited_to
from chainrule.model.outputs import Metrics, compile_outputs, for_one_output
from chainrule.model.scores import (
    ClassScores,
    MultilabelScores,
    OutputScores,
    QuantityScores,
    Scores,
    TagScores,
)
from chainrule.model.task import KerasObject, are_binary
from chainrule.model.trained import TrainedModel
from chainrule.records import fields_of
from chainrule.steps import Pauses, Steps, as_share


def targets_for_loss(y: np.ndarray, graph: Graph, loss: Loss, are_labels: bool) -> np.ndarray:
    """Class positions become one-hot rows, unless the loss or a single output takes them."""
    if not are_labels or y.size != len(y) or isinstance(loss, SparseCategoricalCrossentropy):
        return y
    if (units := (graph.output_shape or (1,))[-1] or 1) == 1:
        return y
    return (y.reshape(-1, 1) == np.arange(units)).view(np.uint8)


def stored_loss(compiled: dict[str, Any], graph: Graph, y: np.ndarray | None) -> Loss | None:
    """A version's loss. Sparse crossentropy becomes categorical if the targets are one-hot."""
    if compiled.get("loss") is None:
        return None
    loss = read_loss(compiled["loss"], compiled.get("loss_weights"))
    if isinstance(loss, PerOutput):
        return loss
    has_rows = y is not None and y.shape[1:] == graph.output_shape and is_one_hot(y)
    if has_rows and isinstance(loss, SparseCategoricalCrossentropy):
        return CategoricalCrossentropy(from_logits=loss.from_logits)
    return loss


def check_examples(graph: Graph, loss: Loss, x: np.ndarray, y: np.ndarray, labels: int) -> None:
    """Refuse inputs or targets that do not suit the network and the loss.

    `labels` is the number of classes if `y` may hold class positions whatever the loss, or else 0.
    """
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
        y = targets_for_loss(y[:1], graph, loss, are_labels=True)
    check_targets(graph.fitted_to(x), loss, y)


def examples_for(model: TrainedModel, data: Data) -> Pauses[Examples]:
    model.refuse_forecaster()
    data = suited_to(model.network.graph, data)
    with within("dataset"):
        examples = yield from read_examples(data, model.preprocessing, model.target_origin)
        model.network.graph.check_input(examples.x)
    return examples


def recipe_for(
    model: TrainedModel,
    examples: Examples,
    loss: KerasObject | None = None,
    metrics: Metrics | None = None,
) -> Recipe:
    """A recipe with the given loss and metrics, or the version's own, checked against the rows."""
    graph, compiled = model.network.graph, model.compile_config or {}
    y = examples.y if len(examples.rows) == len(examples.y) else examples.y[examples.rows]
    if model.tasks:
        recipe = Recipe.parse(compile_outputs(graph, y, compiled, loss=loss, metrics=metrics))
    else:
        loss, metrics = (
            for_one_output(graph, loss, "loss"),
            for_one_output(graph, metrics, "metrics"),
        )
        settings = {
            "loss": loss or stored_loss(compiled, graph, y) or infer_loss(graph, y),
            "metrics": compiled.get("metrics", []) if metrics is None else metrics,
        }
        recipe = Recipe.parse(settings | {"positive_class": model.decision.positive})
    check_examples(graph, recipe.loss, examples.x[:1], y, len(model.class_names or ()))
    origins.check_scores(recipe, model.target_origin)
    return recipe


def new_scores(
    model: TrainedModel, y: np.ndarray, rows: int, positive: int | None = None
) -> Scores:
    """Empty scores of the model's kind, for that many of the targets `y`."""
    if model.tasks:
        named = [(name, head) for name, head in model.heads.items() if name in fields_of(y)]
        return OutputScores({name: new_scores(head, y[name], rows) for name, head in named})
    if model.classifier:
        return ClassScores(rows, model.classifier, positive)
    if model.task == "tagging":
        return TagScores(rows, model.gives_logits)
    # An imported autoencoder looks like a multi-label network until it meets its targets.
    if model.task == "multilabel" and y.size > len(y) and are_binary(y):
        return MultilabelScores(rows, y[0].size, model.gives_logits)
    return QuantityScores(rows, model.gives_logits)


def _real_steps(model: TrainedModel, x: np.ndarray) -> Any:
    """The network's `real_steps` for these rows, by output name if it has several outputs."""
    network = model.network
    if not model.tasks:
        return network.real_steps(x)
    return {n: network.real_steps(x, each.outputs[0]) for n, each in network.graph.heads.items()}


def score_rows(
    model: TrainedModel,
    examples: Examples,
    rows: np.ndarray,
    recipe: Recipe,
    scores: Scores | None = None,
) -> Steps[dict[str, float]]:
    """The recipe's loss and metrics, as Keras's `evaluate` gives them.

    The rows are also added to `scores`, if that is given.
    """
    graph = model.network.graph
    y = targets_for_loss(examples.y, graph, recipe.loss, bool(model.classifier))
    evaluator, done = Evaluator(model.network, recipe, Rows(examples.x, y, rows)), 0
    for outputs in evaluator.run():
        if scores:
            chunk = rows[done : done + len(outputs)]
            real = _real_steps(model, examples.x[chunk]) if graph.has_masks else None
            with np.errstate(all="ignore"):
                scores.add(outputs, examples.y[chunk], real)
        done += len(outputs)
        yield done / len(rows)
    found = evaluator.scores()
    if not np.isfinite(list(found.values())).all():
        message = "The scores overflow. Check the size of the dataset's values."
        raise InvalidInput(message, code="not_finite", field="dataset")
    return found


def evaluation(
    model: TrainedModel,
    data: Data,
    split: str | None = None,
    loss: KerasObject | None = None,
    metrics: Metrics | None = None,
) -> Steps[dict[str, Any]]:
    data, split = part_of(data, split)
    if forecaster := model.forecaster:
        if loss or metrics:
            raise InvalidInput(
                "A forecast is scored by mase, mae and rmse. Leave out loss and metrics."
            )
        backtest = yield from as_share(backtest_on(forecaster, model.network, data), 0, 1)
        return backtest.describe() | {"split": split}
    examples = yield from as_share(examples_for(model, data), 0, 1)
    rows, recipe = examples.rows, recipe_for(model, examples, loss, metrics)
    scores = new_scores(model, examples.y, len(rows))
    compiled = yield from score_rows(model, examples, rows, recipe, scores)
    # Keras's metrics ignore a stored threshold or class weights, so our scores of the same name
    # then replace them.
    prefers_own_scores = metrics is None and not model.decision.is_plain
    found = compiled | scores.metrics() | ({} if prefers_own_scores else compiled)
    return {"metrics": found, "rows": len(rows), "split": split, **scores.details()}
