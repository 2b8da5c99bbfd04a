"""The paired test, on networks whose true scores are known."""

import numpy as np
import pytest

from chainrule.engine.graph.network import Network
from chainrule.formats.arrays import ArrayData
from chainrule.model import comparison
from chainrule.model.evaluation import examples_for
from chainrule.model.trained import TrainedModel
from chainrule.steps import completed
from tests.training.runs import layers

CONTESTS = 100
GRAPH = layers(("Dense", {"units": 1, "activation": "sigmoid", "input_dim": 3}))


def logistic(*weights):
    network = Network(GRAPH, [np.reshape(weights, (3, 1)), [0]])
    return TrainedModel.of(network, {"loss": "binary_crossentropy", "metrics": ["auc"]})


def share_of_wins(challenger, holder, metric, copies=1):
    """The first two inputs matter alike, and the third not at all."""
    wins = 0
    for seed in range(CONTESTS):
        random = np.random.default_rng(seed)
        x = random.normal(size=(500, 3)).astype(np.float32)
        y = (2 * x[:, 0] + 2 * x[:, 1] + random.logistic(size=500) > 0).astype(np.int32)
        examples = completed(
            examples_for(holder, ArrayData(*(a.repeat(copies, 0) for a in (x, y))))
        )
        terms = examples, examples.rows, comparison.related_blocks(holder, examples, examples.rows)
        new, old = (
            completed(comparison.standing(model, *terms, metric, holder.classifier))
            for model in (challenger, holder)
        )
        low, high = new.against(old)["interval"]
        wins += low > 0 if new.rises else high < 0
    return wins / CONTESTS


@pytest.mark.parametrize("metric", ["log_loss", "accuracy", "pr_auc", "f1", "loss"])
@pytest.mark.slow
def test_an_equal_challenger_seldom_wins_and_a_clearly_better_one_nearly_always(metric):
    assert share_of_wins(logistic(2, 1, 0), logistic(1, 2, 0), metric) <= 0.05
    assert share_of_wins(logistic(2, 2, 0), logistic(1.5, 0, 0.5), metric) >= 0.95


def test_copies_of_a_row_are_no_further_evidence():
    assert share_of_wins(logistic(2, 1, 0), logistic(1, 2, 0), "log_loss", copies=8) <= 0.05
