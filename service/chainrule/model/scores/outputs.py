"""Scores for a network with several outputs."""

from typing import Any, ClassVar

import numpy as np

from chainrule.model.scores.base import Scores


class OutputScores(Scores):
    """Each output's scores, prefixed with its name. Only the loss combines the outputs."""

    rises: ClassVar = {}
    main = "loss"

    def __init__(self, by_output: dict[str, Scores]) -> None:
        self._by_output = by_output

    def add(self, outputs: np.ndarray, y: np.ndarray, real: Any = None) -> None:
        for name, scores in self._by_output.items():
            scores.add(outputs[name], y[name], real and real[name])

    def metrics(self) -> dict[str, float]:
        return prefixed({name: scores.metrics() for name, scores in self._by_output.items()})

    def details(self) -> dict[str, Any]:
        return {"outputs": {name: scores.details() for name, scores in self._by_output.items()}}


def prefixed(by_output: dict[str, dict[str, float]]) -> dict[str, float]:
    return {f"{name}_{key}": value for name, own in by_output.items() for key, value in own.items()}
