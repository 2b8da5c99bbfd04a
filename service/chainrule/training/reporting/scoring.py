"""A model's scores on held-out rows, beside those of the best constant answer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chainrule.data import sample_of
from chainrule.holdout.structure import Structure
from chainrule.model.classifier import Classifier, Decision
from chainrule.model.evaluation import new_scores
from chainrule.model.examples import Examples
from chainrule.model.scores import ClassScores, MultilabelScores, QuantityScores, Scores, TagScores
from chainrule.model.scores.base import ALL
from chainrule.model.scores.quantities import as_quantities
from chainrule.model.scores.tags import tags_in
from chainrule.model.scores.uncertainty import MOST_BLOCKS, is_above_zero
from chainrule.model.task import class_positions
from chainrule.model.trained import TrainedModel
from chainrule.steps import Pauses
from chainrule.training.reporting.held_out import (
    STEP_VALUES,
    HeldOut,
    batches,
    rows_per_step,
    sampled,
)

MOST_SCORED_ROWS = 200_000
_LEAST_GAIN = 0.01
# Among fewer rows nothing is significant, so there any gain counts.
_FEWEST_ROWS_TO_TEST = 30


@dataclass(frozen=True)
class Scored:
    scores: Scores
    baseline: Scores
    # Each row's block of related rows.
    blocks: np.ndarray
    # How far the outputs range.
    spread: float

    @property
    def rows(self) -> int:
        return len(self.blocks)

    @property
    def is_constant(self) -> bool:
        is_regression = isinstance(self.scores, QuantityScores)
        scale = math.sqrt(self.baseline.measures[0].mean()) if is_regression else 1.0
        return self.rows > 1 and self.spread <= 1e-4 * scale

    def beats_baseline(self, is_miscalibrated: bool, optimism: float) -> bool:
        """Whether the model is significantly better than the best constant answer.

        `is_miscalibrated` says that weights or the loss distort the probabilities, so only their
        order counts. `optimism` is the share by which the error is too low because these rows chose
        the epoch.

        A few huge errors can hide a real gain from the t-test on errors. So the covariance of
        predictions and targets (`Scores.agreement`) is tested too.
        """
        blocks = self.blocks * (self.rows >= _FEWEST_ROWS_TO_TEST)
        agrees = is_above_zero(self.scores.agreement(), self.scores.sampled(blocks), 0.99)
        gains = self.baseline.measures[:2] - (1 + optimism) * self.scores.measures[:2]
        is_gain = gains.mean(axis=1) > _LEAST_GAIN * self.baseline.measures[:2].mean(axis=1)
        is_significant = [is_above_zero(line, blocks, 0.95) for line in gains]
        if isinstance(self.scores, QuantityScores):
            # The median beats the mean on absolute error, with no help from the features.
            return bool((is_gain[0] and is_significant[0]) or (is_gain.any() and agrees))
        return bool(
            (is_gain & is_significant).any() or (agrees and (is_gain[0] or is_miscalibrated))
        )


def score(
    model: TrainedModel,
    sets: Sequence[HeldOut],
    most: int,
    baseline: tuple[Scores, np.ndarray] | None = None,
) -> Pauses[tuple[Scores, float]]:
    """The scores, and the range of the outputs. The rows are added to the baseline's scores too."""
    sets = sampled(sets, most)
    scores = new_scores(model, sets[0].examples.y, sum(len(each.rows) for each in sets))
    low: Any = np.inf
    high: Any = -np.inf
    for network, x, y in batches(sets, most):
        outputs, real = network.predict(x), network.real_steps(x)
        scores.add(outputs, y, real)
        if baseline:
            plain, constant = baseline
            shape = (*outputs.shape[:-1], constant.shape[-1]) if constant.ndim else outputs.shape
            plain.add(np.broadcast_to(constant, shape), y, real)
        # Use only the first fold's network, since constant networks may each give a different
        # constant.
        if network is sets[0].network:
            low, high = np.minimum(low, outputs.min(axis=0)), np.maximum(high, outputs.max(axis=0))
        yield
    return scores, float(np.max(high - low))


def score_beside_baseline(
    model: TrainedModel,
    sets: Sequence[HeldOut],
    most: int,
    training: tuple[Examples, np.ndarray],
    structure: Structure,
) -> Pauses[Scored]:
    sets = sampled(sets, most)
    examples, rows = sets[0].examples, np.concatenate([each.rows for each in sets])
    baseline = _baseline(model, new_scores(model, examples.y, 0), len(rows), *training)
    scores, spread = yield from score(model, sets, most, baseline)
    different, places = np.unique(rows, return_inverse=True)
    structure = structure if examples.rows is training[0].rows else Structure()
    blocks = structure.blocks(examples.data, different, MOST_BLOCKS)[places]
    return Scored(scores, baseline[0], blocks, spread)


def _baseline(
    model: TrainedModel, kind: Scores, count: int, examples: Examples, training: np.ndarray
) -> tuple[Scores, np.ndarray]:
    """Empty scores for the baseline, and its constant answer: the training class shares or mean."""
    network, most = model.network, max(1, STEP_VALUES // examples.y[0].size)
    # Finding the masks takes a forward pass.
    has_mask = network.real_steps(examples.x[:1]) is not None
    rows = sample_of(training, min(most, rows_per_step(network, examples)) if has_mask else most)
    y, real = examples.y[rows], network.real_steps(examples.x[rows]) if has_mask else None
    if classifier := model.classifier:
        plain = Classifier(classifier.names, decision=Decision(positive=classifier.positive))
        shares = np.bincount(class_positions(y), minlength=len(plain.names)) / len(y)
        return ClassScores(count, plain), shares
    shape = network.predict(examples.x[:1]).shape[1:]
    if isinstance(kind, TagScores):
        tags = tags_in(y, shape).ravel()[ALL if real is None else real.ravel()]
        return TagScores(count), np.bincount(tags, minlength=max(2, shape[-1])) / max(1, len(tags))
    values = as_quantities(y, shape).reshape(-1, *shape)
    if real is not None:
        # Held-out rows may be longer than any of these, so all steps get the same answer.
        return QuantityScores(count), values[real].sum(axis=0) / max(1, real.sum())
    mean = values.mean(axis=0)
    if isinstance(kind, MultilabelScores):
        return MultilabelScores(count, mean.size, logits=False), mean
    return QuantityScores(count), mean


def with_threshold(
    model: TrainedModel, sets: Sequence[HeldOut]
) -> Pauses[tuple[TrainedModel, float | None]]:
    """The model with the threshold that its goal needs, and the score that this reaches."""
    if not (model.decision.goal and sets):
        return model, None
    scores, _ = yield from score(model, sets, MOST_SCORED_ROWS)
    assert isinstance(scores, ClassScores)
    if not (curve := scores.curve()):
        return model, None
    ((goal, wanted),) = model.decision.goal.items()
    threshold, reached = curve.threshold_for(goal, wanted)
    decision = model.decision.model_copy(update={"threshold": threshold})
    return replace(model, decision=decision), reached
