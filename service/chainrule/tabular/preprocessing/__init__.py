"""Turning a table's rows into a network's inputs and targets, the same way on every route."""

from chainrule.tabular.preprocessing.features import Feature
from chainrule.tabular.preprocessing.pipeline import Instances, Preprocessing
from chainrule.tabular.preprocessing.target import Label, Target

__all__ = ["Feature", "Instances", "Label", "Preprocessing", "Target"]
