"""What a version answers for some rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from chainrule.inputs import Label
from chainrule.model.classifier import Classifier


@dataclass(frozen=True)
class Explanations:
    columns: list[str]
    bases: np.ndarray
    # Rows by columns.
    contributions: np.ndarray
    # For each row, the class whose probability is explained.
    classes: list[Label] | None
    # For each column of text and each row: the words that mattered most.
    words: dict[str, list[list[dict[str, Any]]]]

    def as_json(self) -> list[dict[str, Any]]:
        return [
            {"base": base, "contributions": dict(zip(self.columns, values, strict=True))}
            | ({"class": self.classes[row]} if self.classes else {})
            | (
                {"words": {name: rows[row] for name, rows in self.words.items()}}
                if self.words
                else {}
            )
            for row, (base, values) in enumerate(
                zip(self.bases.tolist(), self.contributions.tolist(), strict=True)
            )
        ]


@dataclass(slots=True)
class Prediction:
    predictions: np.ndarray
    classifier: Classifier | None
    warnings: list[dict[str, Any]]
    # For a zip of photos, the name of each.
    files: list[str] | None = None
    explanations: Explanations | None = None

    @property
    def class_names(self) -> list[Label] | None:
        return self.classifier.names if self.classifier else None

    @property
    def classes(self) -> list[Label] | None:
        if (classifier := self.classifier) is None:
            return None
        return [classifier.names[i] for i in classifier.choose(self.predictions).tolist()]

    @property
    def probabilities(self) -> np.ndarray:
        assert self.classifier
        return self.classifier.probabilities(self.predictions)
