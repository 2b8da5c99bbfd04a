"""How good a trained model is, measured on rows that stand for new data, at a bounded cost."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from chainrule.engine.fitting.recipe import read_loss
from chainrule.engine.graph.network import Network
from chainrule.model.trained import TrainedModel
from chainrule.steps import Pauses
from chainrule.training.reporting import flags
from chainrule.training.reporting.held_out import HeldOut, Source, untrained
from chainrule.training.reporting.importance import importance
from chainrule.training.reporting.scoring import MOST_SCORED_ROWS, Scored, score_beside_baseline
from chainrule.training.reporting.summary import summary
from chainrule.training.running.ensemble import Ensemble
from chainrule.training.running.job_rows import JobRows

# Enough of the training rows to show a fault, when none were held out.
_TRAINING_SAMPLE = 500
_MOST_OPTIMISM = 0.1
_CHOSE = "The held-out rows also chose {}, so their scores are slightly optimistic."
_FOLDS = (
    "The version averages one network for each fold. Each held-out row was scored by the one "
    "that did not train on it, and the average is usually a little better."
)
_REFIT = "After they were scored, the networks were trained again with the held-out rows as well."
_WEIGHTED = "These scores count each row once, whatever its weight, unless that is 0."
_NOTHING_HELD_OUT = (
    "No rows were held out, so there are no held-out scores. Importance and flags come from "
    "training rows."
)


def make_report(
    rows: JobRows,
    model: TrainedModel,
    source: Source,
    members: Sequence[Network],
    ensemble: Ensemble,
    threshold_reached: float | None,
) -> Pauses[dict[str, Any]]:
    plan, examples, training = rows.plan, rows.examples, rows.division.training
    structure = plan.split.structure

    def scored_on(sets: Sequence[HeldOut], most: int = MOST_SCORED_ROWS) -> Pauses[Scored]:
        return score_beside_baseline(model, sets, most, (examples, training), structure)

    sets = source.sets or [HeldOut(model.network, examples, training)]
    scored = yield from scored_on(sets, MOST_SCORED_ROWS if source.sets else _TRAINING_SAMPLE)
    report: dict[str, Any] = {
        "task": plan.task,
        "training_rows": len(rows.final_training),
        "dropped_rows": len(examples.y) - len(examples.rows),
        "kept_epochs": [trainer.kept_epoch for trainer in ensemble.trainers],
        "held_out": None,
    }
    notes = list(source.notes)
    if source.sets:
        chose = [] if source.is_test else what_validation_chose(rows, ensemble)
        report["held_out"] = {
            "source": source.name,
            "rows": sum(len(each.rows) for each in sets),
            "chose_epoch": "the epoch" in chose,
            "split_by": source.split_by,
        }
        report |= {"metrics": scored.scores.metrics(), "baseline": scored.baseline.metrics()}
        report |= scored.scores.details()
        is_refitted = plan.refits_on_test if source.is_test else plan.refits
        notes += [_CHOSE.format(" and ".join(chose))] * bool(chose)
        notes += [_REFIT] if is_refitted else [_FOLDS] * (source.name == "folds")
    else:
        notes.append(_NOTHING_HELD_OUT)
        if classifier := model.classifier:
            report |= {
                "positive_class": classifier.positive_label,
                "threshold": classifier.threshold,
            }
    notes += [_WEIGHTED] * (examples.weights is not None)
    is_miscalibrated = bool(plan.recipe["class_weight"]) and not plan.decision.weights
    loss = read_loss((model.compile_config or {})["loss"])
    is_miscalibrated = (
        is_miscalibrated or loss.distorts_probabilities or examples.weights is not None
    )
    optimism = _optimism(ensemble) if source.name == "folds" else 0.0
    learned = scored.beats_baseline(is_miscalibrated, optimism)
    pairs = zip(members, rows.parts(), strict=True)
    if known := untrained(
        rows, [HeldOut(member, own, part.known) for member, (own, part) in pairs]
    ):
        of_known = yield from scored_on(known)
        report["known_groups"] = {"rows": of_known.rows, "metrics": of_known.scores.metrics()}
        if structure.known_groups == "expected":
            # On new groups alone, a model that learns each group seems to have learnt nothing.
            learned = learned or of_known.beats_baseline(is_miscalibrated, optimism)
            sets = known
    processed = sum(t.epochs_done for t in ensemble.trainers) * len(rows.division.parts[0].training)
    report["importance"] = yield from importance(sets, scored.scores, int(processed))
    words = "the held-out rows" if source.sets else "its training rows"
    report["flags"] = [
        *flags.leak_flags(model, examples),
        *flags.weakness_flags(model, scored, learned, words),
        *flags.threshold_flags(model, threshold_reached),
    ]
    return {"summary": summary(report, learned), **report, "notes": notes}


def _optimism(ensemble: Ensemble) -> float:
    """How much higher each fold's loss is at the epoch that the other folds would choose."""
    curves = [trainer.history["val_loss"] for trainer in ensemble.trainers]
    kept = np.mean(
        [each[t.kept_epoch - 1] for each, t in zip(curves, ensemble.trainers, strict=True)]
    )
    losses = np.array([each[: min(map(len, curves))] for each in curves])
    chosen = (losses.sum(axis=0) - losses).argmin(axis=1)
    fair = losses[np.arange(len(losses)), chosen].mean()
    return float(np.clip(fair / kept - 1, 0, _MOST_OPTIMISM)) if kept > 0 else 0.0


def what_validation_chose(rows: JobRows, ensemble: Ensemble) -> list[str]:
    recipe, plan = ensemble.trainers[0].recipe, rows.plan
    callbacks = filter(None, (recipe.early_stopping, recipe.reduce_lr_on_plateau))
    choices = {
        "the epoch": any(each.monitor.startswith("val_") for each in callbacks),
        "the threshold": plan.decision.goal,
        "the sweep's winner": plan.competes,
    }
    return [what for what, is_chosen in choices.items() if is_chosen]
