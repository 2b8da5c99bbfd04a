"""From a classifier's outputs to probabilities, and from those to a class."""

from dataclasses import dataclass

import numpy as np
import orjson

from chainrule.errors import Schema
from chainrule.inputs import Label

SMALLEST_PROBABILITY = 1e-7


def label_text(label: Label) -> str:
    return label if isinstance(label, str) else orjson.dumps(label).decode()


def probabilities(outputs: np.ndarray, logits: bool) -> np.ndarray:
    """One column per class, from one output or from one per class."""
    if outputs.shape[1] == 1:
        outputs = np.hstack([np.zeros_like(outputs) if logits else 1 - outputs, outputs])
    if logits:
        outputs = np.exp(outputs - outputs.max(axis=1, keepdims=True))
    outputs = np.maximum(outputs, SMALLEST_PROBABILITY)
    return outputs / outputs.sum(axis=1, keepdims=True)


class Decision(Schema):
    """How a class is chosen. With neither a threshold nor weights, it is the likeliest one."""

    # The position of the class that precision, recall and the threshold refer to.
    positive: int | None = None
    # The positive class is chosen when its probability is at least this.
    threshold: float | None = None
    # The precision or recall that the threshold is fitted for.
    goal: dict[str, float] | None = None
    # Probabilities are multiplied by these before they are compared.
    weights: tuple[float, ...] | None = None

    @property
    def is_plain(self) -> bool:
        return self.threshold is None and self.weights is None


@dataclass(frozen=True)
class Classifier:
    names: list[Label]
    gives_logits: bool = False
    # Whether the network ends in a softmax or a sigmoid.
    is_bounded: bool = True
    decision: Decision = Decision()  # noqa: RUF009

    @property
    def positive(self) -> int | None:
        """The position of the positive class. For two classes, the default is the second."""
        positive = self.decision.positive
        return 1 if positive is None and len(self.names) == 2 else positive

    @property
    def positive_label(self) -> Label | None:
        return None if self.positive is None else self.names[self.positive]

    @property
    def threshold(self) -> float | None:
        """The positive class's threshold. Beyond two classes, it is None unless a job set it."""
        decision = self.decision
        if decision.threshold is not None or len(self.names) > 2:
            return decision.threshold
        weights = decision.weights or (1, 1)
        return weights[self.positive == 0] / sum(weights)

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        if not self.is_bounded:
            return probabilities(outputs, self.gives_logits)
        return np.concatenate((1 - outputs, outputs), axis=1) if outputs.shape[1] == 1 else outputs

    def choose(self, outputs: np.ndarray) -> np.ndarray:
        """The position of each row's class."""
        decision = self.decision
        if decision.is_plain:
            if outputs.shape[1] > 1:
                return outputs.argmax(axis=1)
            return (outputs[:, 0] > (0.0 if self.gives_logits else 0.5)).astype(np.intp)
        chances = self.probabilities(outputs)
        scores = chances * np.array(decision.weights or 1.0)
        if decision.threshold is not None:
            is_positive = chances[:, self.positive] >= decision.threshold
            scores[:, self.positive] = np.where(is_positive, np.inf, -np.inf)
        return scores.argmax(axis=1)
