"""The rows of a job: encoded, divided, and marked by what the starting version did with them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from chainrule.data import Data, has_test_part, part_of
from chainrule.holdout.split import Division, Part
from chainrule.model.examples import Examples, read_examples, weights_of
from chainrule.model.trained import TrainedModel
from chainrule.model.used_rows import UsedRows
from chainrule.steps import Pauses
from chainrule.tabular.preprocessing import Preprocessing
from chainrule.training.plan import Plan


@dataclass(frozen=True)
class JobRows:
    plan: Plan
    examples: Examples
    division: Division
    # The validation dataset and the test part, where there are such.
    validation: Examples | None
    test: Examples | None
    # What the starting version has used, and what it did with each of the examples.
    earlier: UsedRows
    earlier_uses: np.ndarray

    def watched(self, part: Part) -> tuple[Examples, np.ndarray]:
        """The rows by which a network's epoch, calibration and threshold are chosen."""
        if self.validation:
            return self.validation, self.validation.rows
        if self.plan.split.structure.known_groups == "expected":
            return self.examples, np.union1d(part.validation, part.known)
        return self.examples, part.validation

    @property
    def final_training(self) -> np.ndarray:
        """The rows that the stored model learns from."""
        if not self.plan.refits:
            return self.division.training
        rows = self.examples.rows
        return rows if self.plan.refits_on_test else self.division.without_test(rows)


def read_job_rows(
    plan: Plan,
    data: Data,
    validation: Data | None,
    start: TrainedModel | None,
    scratch: Path | None,
) -> Pauses[JobRows]:
    preprocessing = Preprocessing.from_json(plan.preprocessing) if plan.preprocessing else None

    def read(data: Data) -> Pauses[Examples]:
        examples = yield from read_examples(data, preprocessing, plan.target_origin, scratch)
        return replace(examples, weights=weights_of(data, plan.sample_weight, examples.rows))

    examples = yield from read(data)
    earlier = start.read_used_rows() if start else UsedRows()
    uses = yield from earlier.uses(examples, plan.split.structure)
    division = plan.split.divide(
        examples.data, examples.y, examples.rows, uses if uses.any() else None
    )
    given = None if validation is None else (yield from read(validation))
    test = (yield from read(part_of(data, "test")[0])) if has_test_part(data) else None
    return JobRows(plan, examples, division, given, test, earlier, uses)
