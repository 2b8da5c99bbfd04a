"""Calibrating a designed network's probabilities after label smoothing or class weights."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from chainrule.engine.graph.network import Network
from chainrule.model.classifier import probabilities
from chainrule.model.task import class_positions
from chainrule.steps import Pauses
from chainrule.training.reporting.held_out import HeldOut, batches

# The factors to try on the logits, as in temperature scaling.
_FACTORS = np.geomspace(0.5, 4, 25)
# In theory a weight shifts its class's logit by its logarithm. In a finite run it does less.
_SHIFTS = np.linspace(1.25, 0, 11)
_ROWS_PER_NETWORK = 2_000
_LEAST_WEIGHT = 1e-3


def calibrate(
    networks: Sequence[Network],
    held_out: Sequence[HeldOut],
    weights: Sequence[float] | None,
    logits: bool,
) -> Pauses[None]:
    """Shift and scale the last layer by the amounts that suit the held-out rows."""
    skew = np.log(np.maximum(weights or 1.0, _LEAST_WEIGHT))
    factor, shift = 1.0, 1.0
    if held_out:
        # Weights are for rare classes, of which a small sample holds too few.
        most = len(held_out) * _ROWS_PER_NETWORK * (max(1, 10 // len(weights)) if weights else 1)
        outputs, targets = [], []
        for network, x, y in batches(held_out, most):
            outputs.append(network.predict(x))
            targets.append(class_positions(y))
            yield
        given = np.log(probabilities(np.concatenate(outputs), logits))
        truth, losses = (np.arange(len(given)), np.concatenate(targets)), {}
        for factor, shift in product(_FACTORS, _SHIFTS if weights else [0.0]):
            chances = probabilities(((given - shift * skew) * factor).astype(np.float32), True)
            # If every row is classified correctly, the loss alone would push probabilities to 0 and
            # 1. So larger changes are penalised.
            penalty = 0.5 * abs(np.log2(factor)) + 0.5 * abs(1 - shift)
            losses[factor, shift] = penalty - np.log(chances[truth]).sum()
            yield
        factor, shift = min(losses, key=losses.__getitem__)
    for network in networks:
        last = network.weights["output"]
        if weights:
            last["bias"] -= shift * (np.diff(skew) if last["bias"].size == 1 else skew)
        for weight in last.values():
            weight *= factor
