"""Champion and challenger: a new version takes an alias only if it is better on held-out rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row

from chainrule import registry
from chainrule.data import part_of
from chainrule.datasets import find_dataset, open_dataset
from chainrule.errors import DamagedFile, InvalidInput, NotFound
from chainrule.holdout.split import NEW
from chainrule.holdout.structure import Structure
from chainrule.model import comparison
from chainrule.model.comparison import CONFIDENCE, VersionScores
from chainrule.model.evaluation import examples_for
from chainrule.model.examples import Examples
from chainrule.model.trained import TrainedModel
from chainrule.steps import completed
from chainrule.store import Store
from chainrule.training.reporting.flags import disqualifying_fault
from chainrule.training.reporting.outcome import Outcome
from chainrule.training.request import Promotion


@dataclass(frozen=True)
class Contest:
    is_won: bool
    reason: str
    evidence: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Verdict:
    model: str
    alias: str
    to_beat: registry.VersionsToBeat
    for_alias: Contest
    # Against the version that answers by default, which the alias may not point at.
    for_default: Contest

    def at_commit(self, tx: Connection) -> "Verdict":
        """The verdict, with a win cancelled if another version has since replaced the rival."""
        to_beat = registry.versions_to_beat(tx, self.model, self.alias)
        reason = "Another version took its rival's place while the two were being compared."
        lost = Contest(False, reason, self.for_alias.evidence)
        return replace(
            self,
            for_alias=self.for_alias if to_beat.holder == self.to_beat.holder else lost,
            for_default=self.for_default if to_beat.default == self.to_beat.default else lost,
        )

    @property
    def standby_reason(self) -> str | None:
        """Why the new version must not answer by default."""
        return next((c.reason for c in (self.for_alias, self.for_default) if not c.is_won), None)

    def describe(self) -> dict[str, Any]:
        holder, contest = self.to_beat.holder, self.for_alias
        return {
            "alias": self.alias,
            "promoted": contest.is_won,
            "reason": contest.reason,
            "holder": holder.number if holder else None,
            **contest.evidence,
        }


@dataclass(frozen=True)
class Challenge:
    store: Store
    job: Row
    promotion: Promotion
    outcome: Outcome
    # The groups and time order by which the job split its own dataset.
    structure: Structure

    def judge(self) -> Verdict:
        job, alias = self.job, self.promotion.alias
        with self.store.read() as tx:
            to_beat = registry.versions_to_beat(tx, job.model, alias)
        for_alias = for_default = self._against(to_beat.holder)
        if for_alias.is_won and to_beat.default not in (None, to_beat.holder):
            for_default = self._against(to_beat.default)
        return Verdict(job.model, alias, to_beat, for_alias, for_default)

    def _against(self, rival: Row | None) -> Contest:
        """If the two cannot be compared, the new version loses, but the job does not fail."""
        if rival is None:
            return Contest(True, "No version held the alias.")
        try:
            contest = self._contest(registry.load_version(self.store, rival), rival.number)
        except (InvalidInput, NotFound, DamagedFile) as error:
            reason = f"It could not be compared with version {rival.number}. {error.message}"
            contest = Contest(False, reason)
        if fault := disqualifying_fault(self.outcome.report):
            return Contest(False, f"{fault} {contest.reason}", contest.evidence)
        return contest

    def _contest(self, holder: TrainedModel, number: int) -> Contest:
        models = self.outcome.model, holder
        comparison.require_same_question(set(map(comparison.question, models)))
        for dataset, examples, structure in self._datasets(models):
            pairs = list(zip(models, examples, strict=True))
            uses = [completed(m.read_used_rows().uses(each, structure)) for m, each in pairs]
            rows = examples[0].rows[np.maximum(*uses)[examples[0].rows] == NEW]
            if not len(rows):
                continue
            blocks = comparison.related_blocks(*pairs[0], rows, structure)
            terms = rows, blocks, self.promotion.metric, models[0].classifier
            new, old = (completed(comparison.standing(m, each, *terms)) for m, each in pairs)
            evidence = {"dataset": dataset.id, "rows": len(rows)}
            noise = _seed_noise(models[0].read_used_rows().trained_count)
            return _decided(new, old, self.promotion.min_improvement, noise, number, evidence)
        raise InvalidInput(
            "One of them has trained on each row, or chosen its epoch by it. Name newer rows in "
            "promote.dataset."
        )

    def _datasets(
        self, models: tuple[TrainedModel, ...]
    ) -> Iterator[tuple[Row, list[Examples], Structure | None]]:
        """The datasets to try for held-out rows. The structure applies only to the job's own."""
        job, named = self.job, self.promotion.dataset
        for reference in filter(
            None, [named] if named else [job.validation_dataset_id, job.dataset_id]
        ):
            with self.store.read() as tx:
                dataset = find_dataset(tx, reference)
            data, part = part_of(open_dataset(self.store, dataset), None)
            is_own = dataset.id == job.dataset_id and part == "train"
            examples = [completed(examples_for(model, data)) for model in models]
            yield dataset, examples, self.structure if is_own else None


def _seed_noise(training_rows: int) -> float:
    """The share of their error by which two runs of one recipe often differ.

    Enough rows would prove such a difference, although the recipe is no better.
    """
    return min(0.1, max(0.02, 0.7 / math.sqrt(training_rows)))


def _decided(
    new: VersionScores,
    old: VersionScores,
    margin: float | None,
    noise: float,
    holder: int,
    evidence: dict[str, Any],
) -> Contest:
    test = new.against(old)
    gains = sorted(end if new.rises else -end for end in test["interval"] or ())
    # Scores for which higher is better have a maximum of 1. They count or rank rows, which makes
    # them twice as noisy.
    error, share = (1 - old.score, 2 * noise) if old.rises else (old.score, noise)
    is_won = False
    if not gains:
        verdict = "That is too few independent rows to tell a gain from luck."
    elif gains[0] <= 0:
        verdict = "It is clearly worse." if gains[1] < 0 else "The difference could be luck."
    elif margin is None and old.cost - new.cost < share * error:
        verdict = (
            f"It gains under {share:.0%} of the error, as another seed often does. To accept so "
            "small a gain, set min_improvement to 0."
        )
    elif gains[0] <= (margin or 0):
        verdict = f"It is better, but perhaps by only {gains[0]:.3g}, which is not over {margin:g}."
    else:
        is_won = True
        verdict = f"It is better by at least {gains[0]:.3g}, with {CONFIDENCE:.0%} confidence."
    reason = (
        f"Its {new.metric} is {new.score:.6g} and version {holder}'s is {old.score:.6g}, on "
        f"{evidence['rows']:,} rows that neither has used. {verdict}"
    )
    scores = {"metric": new.metric, "score": new.score, "holder_score": old.score}
    return Contest(is_won, reason, evidence | scores | test | {"confidence": CONFIDENCE})
