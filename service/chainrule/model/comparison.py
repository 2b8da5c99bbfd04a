"""Scoring several versions on the same rows, and telling a real difference from luck."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from chainrule.engine.fitting.losses import Loss, PerOutput, is_crossentropy
from chainrule.engine.fitting.metrics import Metric, higher_is_better
from chainrule.engine.fitting.recipe import Recipe
from chainrule.engine.graph import Graph
from chainrule.errors import InvalidInput, quoted, suggest
from chainrule.holdout.sample import Sample
from chainrule.holdout.structure import Structure, find_structure
from chainrule.model.classifier import Classifier
from chainrule.model.evaluation import new_scores, recipe_for, score_rows
from chainrule.model.examples import Examples
from chainrule.model.scores.uncertainty import MOST_BLOCKS, jackknife, margin
from chainrule.model.trained import TrainedModel
from chainrule.steps import Steps, as_share
from chainrule.tabular.table import name_key

# Two runs with the same settings differ a little. With many rows, a 95% interval would too often
# count that as a real difference.
CONFIDENCE = 0.99
_NAME_A_SHARED_SCORE = "Name a score that means the same for all, such as rmse or log_loss."


@dataclass(frozen=True)
class VersionScores:
    """One version's scores."""

    metrics: dict[str, float]
    # The name of the ranking score, whether higher is better, and its `definition`.
    metric: str
    rises: bool
    definition: str
    # The jackknife values: the ranking score with each block of rows left out in turn.
    left_out: np.ndarray

    @property
    def score(self) -> float:
        return self.metrics[self.metric]

    @property
    def cost(self) -> float:
        return -self.score if self.rises else self.score

    def against(self, other: Self) -> dict[str, Any]:
        """This score minus the other's, with a confidence interval if rows are enough."""
        require_same_definition({self.definition, other.definition}, self.metric)
        difference = self.score - other.score
        reach = margin(self.left_out - other.left_out, CONFIDENCE)
        interval = [difference - reach, difference + reach] if reach < math.inf else None
        return {"difference": difference, "interval": interval}


def related_blocks(
    model: TrainedModel, examples: Examples, rows: np.ndarray, structure: Structure | None = None
) -> np.ndarray:
    """Each row's block. Related rows, such as one customer's, are resampled as one block."""
    data = examples.data
    if structure is None:
        sample = Sample(data, examples.y, rows, model.target, bool(model.classifier))
        structure = find_structure(sample)
    return structure.blocks(data, rows, MOST_BLOCKS)


def standing(
    model: TrainedModel,
    examples: Examples,
    rows: np.ndarray,
    blocks: np.ndarray,
    metric: str | None,
    lead: Classifier | None,
) -> Steps[VersionScores]:
    """Score one version. Every version in a comparison uses the positive class of `lead`."""
    names, recipe = model.class_names or [], recipe_for(model, examples)
    positive = lead.positive_label if lead else None
    position = names.index(positive) if positive in names else None
    scores = new_scores(model, examples.y, len(rows), position)
    recipe = recipe.model_copy(update={"positive_class": position})
    compiled = yield from as_share(score_rows(model, examples, rows, recipe, scores), 0, 2)
    metrics, name = compiled | scores.metrics(), metric or scores.main
    if model.tasks:
        # With several outputs, only the compiled loss and metrics can be recomputed for each block.
        metrics = compiled if metric and metric not in compiled else metrics
    if name not in metrics:
        reason = "is undefined on these rows" if name in scores.rises else "is not reported"
        message = f"The metric {quoted(name)} {reason}. {suggest(name, metrics)}"
        raise InvalidInput(message, field="metric")
    if name in scores.rises:
        left_out = jackknife(lambda subset: scores.metric(name, subset), blocks)
        return VersionScores(metrics, name, scores.rises[name], name, left_out)
    # One of Keras's scores, which is close to the mean of its values on the blocks.
    by_block = np.empty(blocks.max() + 1)
    for block in range(len(by_block)):
        steps = score_rows(model, examples, rows[blocks == block], recipe)
        by_block[block] = (yield from as_share(steps, len(by_block) + block, 2 * len(by_block)))[
            name
        ]
    left_out = jackknife(lambda subset: by_block[blocks[subset]].mean(), blocks)
    meaning = definition(model.network.graph, recipe, name)
    return VersionScores(metrics, name, higher_is_better(name, recipe.metrics), meaning, left_out)


def definition(graph: Graph, recipe: Recipe, name: str) -> str:
    """What "loss", or the name of one of the recipe's metrics, stands for."""
    by_name: dict[str, Loss | Metric] = {metric.name: metric for metric in recipe.metrics}
    if isinstance(recipe.loss, PerOutput):
        by_name |= {f"{output}_loss": loss for output, loss in recipe.loss.losses.items()}
    if name != "loss" and name not in by_name:
        return "nothing"
    score = by_name.get(name, recipe.loss)
    specs = (spec for specs in graph.weight_specs.values() for spec in specs)
    has_penalty = any(spec.regularizer for spec in specs) or any(
        node.layer.output_regularizer for node in graph.nodes
    )
    if name == "loss" and has_penalty:
        raise InvalidInput(
            "A version's loss includes the penalty on its own weights, so it cannot be ranked "
            f"against another's. {_NAME_A_SHARED_SCORE}",
            code="not_comparable",
            field="metric",
        )
    settings = score.model_dump(exclude_defaults=True, exclude={"name", "from_logits"})
    is_log_loss = (
        isinstance(score, Loss) and is_crossentropy(score) and not score.distorts_probabilities
    )
    return f"{'Crossentropy' if is_log_loss else type(score).__name__}{settings or ''}"


def require_same_definition(definitions: Collection[str], metric: str) -> None:
    if len(definitions) > 1:
        raise InvalidInput(
            f"{quoted(metric)} means different things for the versions: "
            f"{' and '.join(sorted(definitions))}. {_NAME_A_SHARED_SCORE}",
            code="not_comparable",
            field="metric",
        )


def require_same_question(questions: Collection[str]) -> None:
    """Scores for different targets, or for a class and an amount, cannot be ranked."""
    if len(questions) > 1:
        raise InvalidInput(
            f"The versions predict different things: {' and '.join(sorted(questions))}. "
            "Compare versions that share a target.",
            code="not_comparable",
        )


def question(model: TrainedModel) -> str:
    """What the model predicts, in words. Only versions that agree in this can be compared."""
    if model.tasks:
        return f"the outputs {quoted(sorted(model.tasks))}"
    target = "y" if model.target is None else quoted(name_key(model.target))
    return f"the {'value' if model.class_names is None else 'class'} of {target}"
