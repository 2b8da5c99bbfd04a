"""How much the log loss or RMSE grows when one feature is shuffled among the rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from chainrule.model.examples import Examples
from chainrule.model.scores import QuantityScores, Scores, TagScores
from chainrule.steps import Pauses
from chainrule.training.reporting.held_out import HeldOut, batches, rows_per_step

_MOST_ROWS = 2_000
_MOST_ARRAY_FEATURES = 256
# Measuring importance may predict about this share of the number of rows that training processed.
_SHARE_OF_TRAINING = 0.05


def feature_inputs(examples: Examples) -> dict[str, Any]:
    """For each feature, the index that selects its inputs. Pixels and the like are not features."""
    x, preprocessing = examples.x, examples.preprocessing
    if preprocessing and preprocessing.photo:
        return {}
    if names := x.dtype.names:
        return dict(zip(preprocessing.names if preprocessing else names, names, strict=True))
    if preprocessing:
        sources = preprocessing.encoder.sources
        return {
            n: np.s_[:, np.flatnonzero(sources == i)] for i, n in enumerate(preprocessing.names)
        }
    count = x.shape[1] if x.ndim == 2 and x.shape[1] <= _MOST_ARRAY_FEATURES else 0
    return {f"x[{i}]": np.s_[:, i] for i in range(count)}


def importance(
    sets: Sequence[HeldOut], scores: Scores, rows_processed: int
) -> Pauses[list[dict[str, Any]]]:
    examples = sets[0].examples
    features = feature_inputs(examples)
    # Where each step has an answer of its own, a row's values are steps and not features.
    has_mask = sets[0].network.real_steps(examples.x[:1]) is not None
    if not features or has_mask or isinstance(scores, TagScores):
        return []
    affordable = int(_SHARE_OF_TRAINING * rows_processed / len(features))
    random = np.random.default_rng(0)
    totals, count = np.zeros(1 + len(features)), 0
    for network, x, y in batches(sets, min(max(affordable, 64), _MOST_ROWS)):
        # Each row takes the value of the next in a random ring, so that none keeps its own.
        ring = random.permutation(len(x))
        x, y, count = x[ring], y[ring], count + len(x)
        others = np.roll(x, 1, axis=0)
        groups = [slice(0), *features.values()]
        together = max(1, rows_per_step(network, examples) // len(x))
        for first in range(0, len(groups), together):
            some = groups[first : first + together]
            copies = np.repeat(x[None], len(some), axis=0)
            for copy, inputs in zip(copies, some, strict=True):
                copy[inputs] = others[inputs]
            outputs = network.predict(copies.reshape(-1, *x.shape[1:]))
            errors = scores.errors_of(outputs, np.concatenate([y] * len(some)))
            totals[first : first + together] += errors.reshape(len(some), -1).sum(axis=1)
            yield
    errors = np.sqrt(totals / count) if isinstance(scores, QuantityScores) else totals / count
    rises = zip(features, (errors[1:] - errors[0]).tolist(), strict=True)
    ranked = sorted(rises, key=lambda pair: -pair[1])
    return [{"feature": name, "importance": rise} for name, rise in ranked]
