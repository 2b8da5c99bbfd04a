"""The `compile` and `fit` settings of a job, with a default for each that was left out."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chainrule.engine.fitting.losses import (
    BinaryCrossentropy,
    CategoricalCrossentropy,
    Loss,
    PerOutput,
)
from chainrule.engine.fitting.metrics import Metric
from chainrule.engine.fitting.recipe import Recipe
from chainrule.engine.fitting.targets import infer_loss, probability_source
from chainrule.engine.graph import Graph
from chainrule.errors import InvalidInput, quoted, within
from chainrule.formats.keras import read_optimizer
from chainrule.model.outputs import for_one_output, written_loss
from chainrule.model.task import KerasObject, class_positions, output_tasks, task_of
from chainrule.training.planning import default_network
from chainrule.training.planning.designs import Design, learning_shape
from chainrule.training.planning.problem import Problem
from chainrule.training.request import JobRequest

# Smoothing needs one-hot targets, whose size grows with the classes.
_MOST_SMOOTHED_CLASSES = 100


def default_loss(graph: Graph, problem: Problem) -> Loss:
    if problem.classes and graph.output_shape == (1,):
        return BinaryCrossentropy(from_logits=not probability_source(graph))
    if problem.target and not problem.classes:
        return Loss.named("mse")
    return infer_loss(graph, problem.y[problem.rows] if problem.target else problem.y)


def smoothed(loss: Loss, problem: Problem) -> Loss:
    if not 0 < problem.classes <= _MOST_SMOOTHED_CLASSES:
        return loss
    kind = BinaryCrossentropy if isinstance(loss, BinaryCrossentropy) else CategoricalCrossentropy
    return kind(label_smoothing=default_network.LABEL_SMOOTHING)


@dataclass(frozen=True)
class Context:
    """What the defaults depend on."""

    problem: Problem
    graph: Graph
    training_rows: np.ndarray
    has_validation: bool
    # The training defaults of a designed network, which a job that continues one may have too.
    design: Design | None
    designed: bool
    is_split_by_time: bool
    # The settings of the version that the job starts from.
    inherited: dict[str, Any]
    # For several outputs: their losses, loss weights and metrics.
    by_output: dict[str, Any] | None


def fit_settings(request: JobRequest, loss: Loss, given: Context) -> dict[str, Any]:
    """Everything that a Recipe takes but its seed, in the form that users write."""
    rows, shape = len(given.training_rows), learning_shape(given.graph)
    design = given.design
    batch_size = request.batch_size or (design.batch_size(rows, shape) if design else 32)
    steps = math.ceil(rows / batch_size)
    # Where an epoch is a few steps, it takes many of them to learn, or to be sure of a plateau.
    # Scores on later rows swing more, so those take longer too.
    patience = min(50, max(20 if given.is_split_by_time else 5, 400 // steps))
    if design:
        epochs = patience = request.epochs or design.epochs(
            rows, batch_size, given.has_validation, given.problem.task == "regression"
        )
        has_plateau = request.reduce_lr_on_plateau not in (None, False)
        optimizer = design.optimizer(shape, rows, None if has_plateau else epochs * steps)
    else:
        epochs = request.epochs or min(2_000, max(100, 20_000 // steps))
        optimizer = given.inherited.get("optimizer", "adam")
    sparse = design.sparse_updates(epochs * steps) if design and not request.optimizer else None
    return {
        **_scores(request, loss, given),
        "optimizer": asked_optimizer(request) or optimizer,
        "epochs": epochs,
        "batch_size": batch_size,
        "shuffle": request.shuffle,
        **({"sparse_updates": sparse} if sparse else {}),
        "dtype_policy": request.dtype_policy or "float32",
        "class_weight": _class_weight(request, given),
        "early_stopping": _early_stopping(request, given, patience),
        "reduce_lr_on_plateau": _callback(request, request.reduce_lr_on_plateau, given, {}),
    }


def asked_optimizer(request: JobRequest) -> Any:
    with within("optimizer", "optimizer"):
        return None if request.optimizer is None else read_optimizer(request.optimizer)


def _scores(request: JobRequest, loss: Loss, given: Context) -> dict[str, Any]:
    if given.by_output is None:
        asked = for_one_output(given.graph, request.metrics, "metrics")
        metrics = given.inherited.get("metrics") if asked is None else asked
        return {
            "loss": written_loss(loss),
            "metrics": _default_metrics(loss, given) if metrics is None else metrics,
        }
    assert isinstance(loss, PerOutput)
    if isinstance(request.metrics, list):
        _check_shared_metrics(request.metrics, loss, given)
    if request.metrics is not None or "metrics" in given.inherited:
        return given.by_output
    metrics = {}
    for name, own in loss.losses.items():
        head = given.graph.heads[name]
        task = task_of(head, own, given.problem.y[name])
        problem = replace(given.problem, task=task, classes=2 * (task == "classification"))
        metrics[name] = _default_metrics(own, replace(given, graph=head, problem=problem))
    return given.by_output | {"metrics": metrics}


def _check_shared_metrics(metrics: list[KerasObject], loss: PerOutput, given: Context) -> None:
    """Refuse class metrics in a list that also applies to a regression output.

    An accuracy on quantities would always be 0.
    """
    with within("metrics", "metrics"):
        counting = [each.name for each in map(Metric.from_keras, metrics) if each.needs_classes]
    for name, task in output_tasks(given.graph, loss, given.problem.y).items():
        if counting and task == "regression" and name in loss.losses:
            raise InvalidInput(
                f"{quoted(counting[0])} needs classes, and the output {quoted(name)} gives "
                f'quantities. Key metrics by output, as in {{"{name}": ["mae"]}}.',
                field="metrics",
            )


def _default_metrics(loss: Loss, given: Context) -> list[KerasObject]:
    if given.problem.task == "multilabel" and probability_source(given.graph):
        return [{"class_name": "BinaryAccuracy", "config": {"name": "accuracy"}}] * given.designed
    if given.problem.task == "tagging":
        return ["accuracy"] * bool(
            probability_source(given.graph) or given.graph.output_shape[-1] > 1
        )
    if not given.problem.classes:
        return ["mae", "rmse"] if given.designed or given.problem.target else []
    if given.graph.output_shape == (1,) and not probability_source(given.graph):
        threshold = 0.0 if getattr(loss, "from_logits", False) else 0.5
        return [
            {"class_name": "BinaryAccuracy", "config": {"name": "accuracy", "threshold": threshold}}
        ]
    return ["accuracy"]


def _early_stopping(request: JobRequest, given: Context, patience: int) -> Any:
    asked = request.early_stopping
    chooses_epoch = request.epochs is None or given.designed
    if asked is None and not (chooses_epoch and given.has_validation):
        return None
    if asked is None or asked is True:
        return _callback(request, True, given, {"patience": patience, "restore_best_weights": True})
    return _callback(request, asked, given, {"restore_best_weights": True} if chooses_epoch else {})


def _callback(
    request: JobRequest,
    asked: bool | dict[str, Any] | None,
    given: Context,
    defaults: dict[str, Any],
) -> dict[str, Any] | None:
    if asked is None or asked is False:
        return None
    settings = {"monitor": "val_loss", **defaults, **({} if asked is True else asked)}
    is_too_small = not given.has_validation and request.validation_split != 0
    names_monitor = asked is not True and "monitor" in asked
    if is_too_small or not (given.has_validation or names_monitor):
        settings["monitor"] = str(settings["monitor"]).removeprefix("val_")
    return settings


def _class_weight(request: JobRequest, given: Context) -> dict[str, float] | None:
    """The class weights, keyed by each class's position."""
    asked, problem = request.class_weight, given.problem
    if not asked:
        return None
    if problem.task in ("multioutput", "tagging"):
        message = "class_weight needs one class in each row. Give the dataset a sample_weight."
        raise InvalidInput(message, field="class_weight")
    if not problem.classes:
        message = "class_weight needs classes, and these targets are quantities. Leave it out."
        raise InvalidInput(message, field="class_weight")
    if asked == "balanced":
        counts = np.bincount(class_positions(problem.y[given.training_rows]))
        present = np.flatnonzero(counts)
        return {str(i): float(counts.sum() / (len(present) * counts[i])) for i in present}
    weights = {}
    for label, weight in asked.items():
        field = f"class_weight.{label[:200]}"
        if str(position := problem.position(label, field)) in weights:
            message = f"{quoted(label)} names a class again. Give each class one weight."
            raise InvalidInput(message, code="unknown_label", field=field)
        weights[str(position)] = weight
    if len(weights) == problem.classes and not any(weights.values()):
        raise InvalidInput("Every class has the weight 0. Raise one.", field="class_weight")
    return weights


def resolved(fit: dict[str, Any], recipe: Recipe, problem: Problem) -> dict[str, Any]:
    """The settings with every inner default spelt out, and classes under their own labels."""
    full = recipe.model_dump(
        mode="json", include={"optimizer", "early_stopping", "reduce_lr_on_plateau"}
    )
    labels = problem.target and problem.target.classes
    if labels and recipe.class_weight:
        full["class_weight"] = {str(labels[i]): weight for i, weight in recipe.class_weight.items()}
    return fit | full
