"""A job's challenge for an alias, on rows that neither it nor the holder trained on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row

from chainrule import registry
from chainrule.datasets import find_dataset, open_dataset
from chainrule.errors import InvalidInput, NotFound
from chainrule.serving.comparing import direction, question, require_same_question, shared_metric
from chainrule.store import Store
from chainrule.training.model import TrainedModel
from chainrule.training.request import Promotion


@dataclass(frozen=True)
class Verdict:
    model: str
    alias: str
    holder: Row | None
    wins: bool
    reason: str
    evidence: dict[str, Any]

    def apply(self, tx: Connection, version: Row) -> dict[str, Any]:
        """Move the alias if the challenger won, in the transaction that makes its version."""
        promoted, reason = self.wins, self.reason
        if _holder(tx, self.model, self.alias) != self.holder:
            promoted, reason = False, "The alias moved while the versions were being compared."
        if promoted:
            registry.set_alias(tx, version, self.alias)
        return {
            "alias": self.alias,
            "promoted": promoted,
            "reason": reason,
            "holder": self.holder.number if self.holder else None,
            **self.evidence,
        }


def judge(store: Store, job: Row, promotion: Promotion, challenger: TrainedModel) -> Verdict:
    """A contest that cannot be held leaves the alias where it is, and does not fail the job."""
    with store.read() as tx:
        holder = _holder(tx, job.model, promotion.alias)
        dataset = find_dataset(tx, promotion.dataset or job.validation_dataset_id or job.dataset_id)
    outcome: tuple[bool, str, dict[str, Any]] = (True, "No version held the alias.", {})
    if holder:
        try:
            models = challenger, registry.load_version(store, holder)
            outcome = _contest(store, dataset, promotion, *models)
        except (InvalidInput, NotFound) as error:
            outcome = False, f"The versions could not be compared. {error.message}", {}
    return Verdict(job.model, promotion.alias, holder, *outcome)


def _holder(tx: Connection, model: str, alias: str) -> Row | None:
    try:
        return registry.resolve_version(tx, model, alias)
    except NotFound:
        return None


def _contest(
    store: Store, dataset: Row, promotion: Promotion, challenger: TrainedModel, holder: TrainedModel
) -> tuple[bool, str, dict[str, Any]]:
    require_same_question({question(challenger), question(holder)})
    data = open_dataset(store, dataset)
    rows = np.flatnonzero(challenger.unseen(data) & holder.unseen(data))
    if not len(rows):
        raise InvalidInput(
            "One of them trained on each row of the dataset. Name other rows in promote.dataset."
        )
    new, old = (model.evaluate(data, rows=rows) for model in (challenger, holder))
    metric = shared_metric(promotion.metric, [new["metrics"], old["metrics"]])
    score, to_beat = new["metrics"][metric], old["metrics"][metric]
    wins = direction(metric, challenger) * (score - to_beat) > promotion.min_improvement
    margin = f" by more than {promotion.min_improvement}" if promotion.min_improvement else ""
    reason = (
        f"Its {metric} of {score:.6g} {'beats' if wins else 'does not beat'} the holder's "
        f"{to_beat:.6g}{margin}, on {new['rows']:,} rows that neither trained on."
    )
    evidence = {"dataset": dataset.id, "rows": new["rows"], "metric": metric}
    return wins, reason, evidence | {"score": score, "holder_score": to_beat}
