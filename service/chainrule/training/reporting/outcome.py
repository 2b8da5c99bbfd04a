"""From trained networks to a version: one model, its final scores and its report."""

import math
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from chainrule.data import sample_of
from chainrule.engine.fitting.recipe import Recipe
from chainrule.engine.graph.network import Network
from chainrule.errors import InvalidInput
from chainrule.holdout.split import NEW, TRAINED, TUNED
from chainrule.holdout.structure import Structure
from chainrule.model.evaluation import new_scores, score_rows
from chainrule.model.graph_edits import averaged, rebuilt, with_last_layer
from chainrule.model.input_range import InputRange
from chainrule.model.scores import KINDS
from chainrule.model.trained import TrainedModel
from chainrule.model.used_rows import Record, UsedRows
from chainrule.steps import Pauses, paused
from chainrule.training.planning import default_network
from chainrule.training.reporting.calibration import calibrate
from chainrule.training.reporting.held_out import HeldOut, best_source, untrained
from chainrule.training.reporting.outputs import report_outputs
from chainrule.training.reporting.report import make_report, what_validation_chose
from chainrule.training.reporting.scoring import with_threshold
from chainrule.training.running.ensemble import Ensemble
from chainrule.training.running.job_rows import JobRows
from chainrule.training.units import Units

Metrics = dict[str, float]
# Training rows on which to recompute the reported loss, if training minimised a different one.
_LOSS_ROWS = 20_000


class Outcome(NamedTuple):
    model: TrainedModel
    metrics: Metrics
    report: dict[str, Any]


def conclude(
    rows: JobRows,
    ensemble: Ensemble,
    kept: list[Metrics],
    refit: Ensemble | None,
    units: Units,
    start: TrainedModel | None,
) -> Pauses[Outcome]:
    """Build the final model, its scores and its report from the trained networks.

    `kept` has each network's scores at its kept epoch.
    """
    plan, examples = rows.plan, rows.examples
    scored, refitted = (_networks(each, plan.regularised) for each in (ensemble, refit))
    model = TrainedModel(
        _in_units(scored[0], units),
        plan.task,
        examples.preprocessing,
        plan.compile_config,
        plan.decision,
        plan.target_origin,
        tasks=plan.tasks,
        stated_pixels=plan.pixels,
    )
    was_smoothed = plan.recipe["loss"] != plan.compile_config["loss"]
    weights = plan.decision.weights if plan.recipe.get("weigh_validation") else None
    if is_calibrated := was_smoothed or bool(weights):
        watched = _tuning_sets(rows, scored)
        yield from calibrate(scored + refitted, watched, weights, model.gives_logits)
    members = [_in_units(network, units) for network in scored]
    stored = _in_units(averaged(refitted or scored), units)
    tested = _in_units(averaged(scored), units) if plan.refits_on_test else stored
    model, reached = yield from with_threshold(model, untrained(rows, _tuning_sets(rows, members)))
    used = yield from _used_rows(rows, is_calibrated or bool(what_validation_chose(rows, ensemble)))
    model = replace(model, network=stored, read_used_rows=lambda: used)
    if not examples.preprocessing:
        earlier, ranges = start.input_ranges if start else {}, {}
        for name, x in model.named_inputs(examples.x).items():
            ranges[name] = yield from InputRange.of(x, earlier.get(name))
        model = replace(model, input_ranges=ranges)
    changed = plan.regularised or is_calibrated or plan.fits_ratios
    yield from _rescore(rows, model, members, kept, changed)
    if plan.fits_ratios:
        for network, (own, part), scores in zip(members, rows.parts(), kept, strict=True):
            member, some = replace(model, network=network), sample_of(part.training, _LOSS_ROWS)
            scores["loss"] = (yield from paused(score_rows(member, own, some, _recipe(rows))))[
                "loss"
            ]
    metrics = yield from _final_scores(rows, model, tested, kept)
    source = yield from best_source(rows, used, stored, tested, members)
    if plan.tasks:
        report = yield from report_outputs(rows, model, source, ensemble)
    else:
        report = yield from make_report(rows, model, source, members, ensemble, reached)
    return Outcome(model, metrics, report | ({"folds": kept} if len(kept) > 1 else {}))


def _networks(ensemble: Ensemble | None, regularised: bool) -> list[Network]:
    networks = [trainer.network for trainer in ensemble.trainers] if ensemble else []
    return list(map(default_network.without_penalties, networks)) if regularised else networks


def _in_units(network: Network, units: Units) -> Network:
    return rebuilt(with_last_layer(network.graph, units.layer), network) if units.layer else network


def _tuning_sets(rows: JobRows, networks: list[Network]) -> list[HeldOut]:
    pairs = zip(networks, rows.parts(), strict=True)
    sets = (HeldOut(network, *rows.watched(*part)) for network, part in pairs)
    return [each for each in sets if len(each.rows)]


def _used_rows(rows: JobRows, is_tuned: bool) -> Pauses[UsedRows]:
    examples, used = rows.examples, rows.earlier
    uses = np.full(len(examples.y), NEW, np.uint8)
    if is_tuned and (given := rows.validation):
        tuned = np.full(len(given.y), TUNED, np.uint8)
        used = used.adding(Record.of(given, (yield from given.fingerprints()), tuned, Structure()))
    elif is_tuned:
        for part in rows.parts():
            uses[rows.watched(*part)[1]] = TUNED
    uses[rows.final_training] = TRAINED
    fingerprints = yield from examples.fingerprints()
    return used.adding(Record.of(examples, fingerprints, uses, rows.plan.split.structure))


def _recipe(rows: JobRows) -> Recipe:
    plan = rows.plan
    return Recipe.parse(plan.compile_config | {"positive_class": plan.decision.positive})


def _rescore(
    rows: JobRows, model: TrainedModel, members: list[Network], kept: list[Metrics], changed: bool
) -> Pauses[None]:
    """Bring the validation scores in `kept` up to date, and add the one that a sweep ranks by.

    `changed` says that the scores from training no longer describe the model, because they used
    another loss, a penalty or class weights. They may also include held-out rows of groups seen in
    training, which stay in only for a sweep.
    """
    plan, sets = rows.plan, _tuning_sets(rows, members)
    if plan.split.structure.known_groups == "expected" and not (plan.competes or rows.validation):
        pairs = zip(sets, rows.division.parts, strict=False)
        changed, sets = True, [each._replace(rows=part.validation) for each, part in pairs]
    rank_by = plan.rank_by or ""
    is_ours = rank_by.startswith("val_") and rank_by[4:] in KINDS[model.task].rises
    if not (changed or is_ours):
        return
    recipe = _recipe(rows)
    for (network, examples, chosen), found in zip(sets, kept, strict=False):
        scores = new_scores(model, examples.y, len(chosen)) if is_ours else None
        member = replace(model, network=network)
        compiled = yield from paused(score_rows(member, examples, chosen, recipe, scores))
        if changed:
            found |= {f"val_{key}": value for key, value in compiled.items()}
        if scores and (score := scores.metric(rank_by[4:])) is not None:
            found[rank_by] = score


def _final_scores(
    rows: JobRows, model: TrainedModel, tested: Network, kept: list[Metrics]
) -> Pauses[Metrics]:
    """The mean of the kept epochs' scores, and those on the test rows."""
    keys = dict.fromkeys(key for scores in kept for key in scores)
    metrics = {key: fmean(scores[key] for scores in kept if key in scores) for key in keys}
    examples, test = rows.for_test_split, rows.division.test
    if rows.test:
        examples, test = rows.test, rows.test.rows
    else:
        model = replace(model, network=tested)
    if len(test):
        found = yield from paused(score_rows(model, examples, test, _recipe(rows)))
        metrics |= {f"test_{key}": value for key, value in found.items()}
    if not all(map(math.isfinite, metrics.values())):
        message = "The final scores overflow. Check the size of the held-out rows' values."
        raise InvalidInput(message, code="not_finite", field="dataset")
    return metrics
