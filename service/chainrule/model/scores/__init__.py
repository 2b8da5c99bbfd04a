"""Scores that mean the same for every model, whatever loss it was trained with."""

from chainrule.model.scores.base import Scores
from chainrule.model.scores.classes import ClassScores, MultilabelScores
from chainrule.model.scores.outputs import OutputScores
from chainrule.model.scores.quantities import ForecastScores, QuantityScores
from chainrule.model.scores.tags import TagScores
from chainrule.model.task import Task

__all__ = [
    "KINDS",
    "ClassScores",
    "MultilabelScores",
    "OutputScores",
    "QuantityScores",
    "Scores",
    "TagScores",
]

KINDS: dict[Task, type[Scores]] = {
    "classification": ClassScores,
    "multilabel": MultilabelScores,
    "tagging": TagScores,
    "regression": QuantityScores,
    "forecast": ForecastScores,
    "multioutput": OutputScores,
}
