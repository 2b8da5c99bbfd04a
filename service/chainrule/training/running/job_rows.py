"""The rows of a job: encoded, divided, and marked by what the starting version did with them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from chainrule.data import Data, has_test_part, part_of
from chainrule.holdout.split import TRAINED, Division, Part
from chainrule.inputs import Preprocessing, Text
from chainrule.model.examples import (
    Examples,
    read_examples,
    rows_with_target,
    shifted_targets,
    targets_of,
    weights_of,
)
from chainrule.model.trained import TrainedModel
from chainrule.model.used_rows import UsedRows
from chainrule.steps import Pauses
from chainrule.tabular.table import Table
from chainrule.training.plan import Plan
from chainrule.training.running.categories import learn_categories
from chainrule.training.running.photos import Photos


@dataclass(frozen=True)
class JobRows:
    plan: Plan
    # The rows as encoded for the stored model, and as encoded for each part's network. They differ
    # only in their target statistics.
    examples: Examples
    by_part: list[Examples]
    division: Division
    # The validation dataset and the test part, where there are such.
    validation: Examples | None
    test: Examples | None
    # What the starting version has used, and what it did with each of the examples.
    earlier: UsedRows
    earlier_uses: np.ndarray

    def parts(self) -> Iterator[tuple[Examples, Part]]:
        return zip(self.by_part, self.division.parts, strict=True)

    @property
    def for_test_split(self) -> Examples:
        """The examples as encoded with target statistics that exclude the test rows."""
        return self.by_part[0] if self.plan.refits_on_test else self.examples

    def is_own(self, examples: Examples) -> bool:
        """Whether `examples` are the job's own rows, in any encoding."""
        return examples.rows is self.examples.rows

    def watched(self, examples: Examples, part: Part) -> tuple[Examples, np.ndarray]:
        """The rows by which a network's epoch, calibration and threshold are chosen."""
        if self.validation:
            return self.validation, self.validation.rows
        if self.plan.split.structure.known_groups == "expected":
            return examples, np.union1d(part.validation, part.known)
        return examples, part.validation

    @property
    def final_training(self) -> np.ndarray:
        """The rows that the stored model learns from."""
        return _final_training(self.plan, self.division, self.examples.rows)


def _final_training(plan: Plan, division: Division, rows: np.ndarray) -> np.ndarray:
    if not plan.refits:
        return division.training
    return rows if plan.refits_on_test else division.without_test(rows)


def _with_terms(preprocessing: Preprocessing, plan: Plan, table: Table) -> Pauses[Preprocessing]:
    """Each text learns its terms from the rows that the stored model trains on."""
    features, table = list(preprocessing.features), preprocessing.aligned(table)
    for position, feature in enumerate(features):
        if isinstance(feature, Text) and not len(feature.terms):
            y = shifted_targets(targets_of(table, preprocessing), plan.target_origin)
            rows = rows_with_target(table, y)
            training = _final_training(plan, plan.split.divide(table, y, rows), rows)
            features[position] = feature.learned(table, training)
            yield
    return replace(preprocessing, features=features)


def read_job_rows(
    plan: Plan,
    data: Data,
    validation: Data | None,
    start: TrainedModel | None,
    scratch: Path | None,
    photos: Photos,
) -> Pauses[JobRows]:
    preprocessing = Preprocessing.from_json(plan.preprocessing) if plan.preprocessing else None
    if preprocessing and start and start.preprocessing:
        # Target statistics carry over only for the same target. A text's vocabulary always does,
        # since the weights depend on it.
        is_same = start.target == preprocessing.target.column.name
        pairs = zip(start.preprocessing.features, preprocessing.features, strict=True)
        features = [old if is_same or isinstance(old, Text) else new for old, new in pairs]
        preprocessing = replace(preprocessing, features=features)

    def read(data: Data) -> Pauses[Examples]:
        examples = yield from read_examples(data, preprocessing, plan.target_origin, scratch)
        examples = yield from photos.prepared(examples)
        return replace(examples, weights=weights_of(data, plan.sample_weight, examples.rows))

    if preprocessing and isinstance(data, Table):
        preprocessing = yield from _with_terms(preprocessing, plan, data)
    examples = yield from read(data)
    earlier = start.read_used_rows() if start else UsedRows()
    uses = yield from earlier.uses(examples, plan.split.structure)
    division = plan.split.divide(
        examples.data, examples.y, examples.rows, uses if uses.any() else None
    )
    trainings = [_final_training(plan, division, examples.rows)]
    trainings += [part.training for part in division.parts]
    examples, *by_part = yield from learn_categories(
        examples, trainings, plan.split.structure, uses == TRAINED, scratch
    )
    preprocessing = examples.preprocessing
    given = None if validation is None else (yield from read(validation))
    test = (yield from read(part_of(data, "test")[0])) if has_test_part(data) else None
    return JobRows(plan, examples, by_part, division, given, test, earlier, uses)
