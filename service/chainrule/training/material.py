"""The rows of a job: encoded, divided, and marked by whether the model has trained on them."""

from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from chainrule.formats.arrays import ArrayData
from chainrule.tabular.preprocessing import Preprocessing
from chainrule.training.examples import Data, Examples, part_of, read_examples
from chainrule.training.fingerprints import among, distinct
from chainrule.training.model import TrainedModel
from chainrule.training.splits import Part, Split, training_rows_of


@dataclass(frozen=True)
class Material:
    preprocessing: Preprocessing | None
    examples: Examples
    parts: list[Part]
    validation: Examples | None
    test: Examples | None
    # Which of the examples the starting version trained on, if there is one.
    seen: np.ndarray | None
    # The fingerprints of all rows that the finished model will have trained on.
    trained_prints: np.ndarray
    # The share of training rows that repeat another.
    twin_share: float


def gather_material(
    split: Split,
    data: Data,
    validation: Data | None,
    preprocessing: Preprocessing | None,
    start: TrainedModel | None,
    scratch: Path | None,
) -> Generator[None, None, Material]:
    examples = yield from read_examples(data, preprocessing, scratch)
    prints = yield from examples.fingerprints()
    earlier = start.read_trained_rows() if start and start.read_trained_rows else prints[:0]
    seen = among(prints, earlier) if len(earlier) else None
    parts = split.parts(examples.y, examples.rows, seen)
    training = training_rows_of(parts)
    trained_prints = distinct(prints[training])
    twin_share = 1 - len(trained_prints) / len(training)
    if len(earlier):
        trained_prints = distinct(np.concatenate([earlier, trained_prints]))
    given = test = None
    if validation is not None:
        given = yield from read_examples(validation, preprocessing, scratch)
    if isinstance(data, ArrayData) and data.y_test is not None:
        test = yield from read_examples(part_of(data, "test")[0], None)
    return Material(preprocessing, examples, parts, given, test, seen, trained_prints, twin_share)
