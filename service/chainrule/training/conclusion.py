"""From trained networks to a version: one model, its final scores and its report."""

import math
from collections.abc import Generator
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from chainrule.engine.network import Network
from chainrule.engine.recipe import Recipe
from chainrule.errors import InvalidInput
from chainrule.training import design
from chainrule.training.ensemble import Ensemble
from chainrule.training.evaluation import keras_scores
from chainrule.training.fingerprints import among
from chainrule.training.graphs import averaged, rebuilt, with_last_layer
from chainrule.training.material import Material
from chainrule.training.model import TrainedModel
from chainrule.training.plan import Plan
from chainrule.training.report import Examination, Sitting
from chainrule.training.splits import sample_of, training_rows_of
from chainrule.training.units import Units

_CALIBRATION_ROWS = 2_000
_CHOSE_EPOCH = "The held-out rows also chose the epoch, so their scores are slightly optimistic."
_FOLDS = (
    "The version averages one network for each fold. Each held-out row was scored by the one "
    "that did not train on it, and the average is usually a little better."
)
_NOTHING_HELD_OUT = (
    "No rows were held out, so there are no held-out scores. Importance and flags come from "
    "training rows."
)


class Outcome(NamedTuple):
    model: TrainedModel
    metrics: dict[str, float]
    report: dict[str, Any]


def conclude(
    plan: Plan, material: Material, ensemble: Ensemble, units: Units
) -> Generator[None, None, Outcome]:
    kept = ensemble.finish()
    cores = [trainer.network for trainer in ensemble.trainers]
    if plan.regularised:
        cores = [design.without_penalties(network) for network in cores]
    was_smoothed = plan.recipe["loss"] != plan.compile_config["loss"]
    if was_smoothed:
        yield from _calibrate(cores, material)
    network = _in_units(averaged(cores), units)
    members = [network] if len(cores) == 1 else [_in_units(core, units) for core in cores]
    model = TrainedModel(
        network,
        material.preprocessing,
        plan.compile_config,
        plan.task,
        lambda: material.trained_prints,
    )
    metrics = yield from _final_scores(plan, material, network, members, kept)
    report = yield from _report(plan, material, model, members, ensemble)
    if len(kept) > 1:
        report["folds"] = kept
    return Outcome(model, metrics, report)


def _in_units(network: Network, units: Units) -> Network:
    return rebuilt(with_last_layer(network.graph, units.layer), network) if units.layer else network


def _calibrate(networks: list[Network], material: Material) -> Generator[None, None, None]:
    outputs, targets = [], []
    for network, part in zip(networks, material.parts, strict=True):
        rows = sample_of(part.validation, _CALIBRATION_ROWS)
        for some in np.array_split(rows, math.ceil(len(rows) / 256)):
            outputs.append(network.predict(material.examples.x[some]))
            targets.append(material.examples.y[some])
            yield
    design.calibrate(networks, np.concatenate(outputs), np.concatenate(targets))


def _final_scores(
    plan: Plan,
    material: Material,
    network: Network,
    members: list[Network],
    kept: list[dict[str, float]],
) -> Generator[None, None, dict[str, float]]:
    """The mean of the `kept` epochs' scores, and the test part's."""
    if plan.regularised or material.test:
        recipe = Recipe.parse(plan.compile_config)
    if plan.regularised:
        # The history's validation scores include the penalty and the smoothing. These do not.
        for member, part, scores in zip(members, material.parts, kept, strict=True):
            found = yield from keras_scores(
                member, material.examples, part.validation, recipe, plan.has_labels
            )
            scores |= {f"val_{key}": value for key, value in found.items()}
    metrics = {key: fmean(scores[key] for scores in kept) for key in kept[0]}
    if test := material.test:
        found = yield from keras_scores(network, test, test.rows, recipe, plan.has_labels)
        metrics |= {f"test_{key}": value for key, value in found.items()}
    if not all(map(math.isfinite, metrics.values())):
        message = "The final scores overflow. Check the size of the held-out rows' values."
        raise InvalidInput(message, code="not_finite", field="dataset")
    return metrics


def _report(
    plan: Plan, material: Material, model: TrainedModel, members: list[Network], ensemble: Ensemble
) -> Generator[None, None, dict[str, Any]]:
    examples, training = material.examples, training_rows_of(material.parts)
    notes: list[str] = []
    source, sittings = yield from _held_out(material, model.network, members, notes)
    held_out = None
    if sittings:
        recipe = ensemble.trainers[0].recipe
        callbacks = filter(None, (recipe.early_stopping, recipe.reduce_lr_on_plateau))
        steered = source != "test" and any(each.monitor.startswith("val_") for each in callbacks)
        rows = sum(len(sitting.rows) for sitting in sittings)
        held_out = {"source": source, "rows": rows, "chose_epoch": steered}
        notes += [_CHOSE_EPOCH] * steered + [_FOLDS] * (source == "folds")
    else:
        notes.append(_NOTHING_HELD_OUT)
    examination = Examination(
        model,
        examples,
        sittings or [Sitting(model.network, examples, training)],
        is_held_out=bool(sittings),
        training_rows=training,
        rows_processed=int(
            sum(t.epochs_done for t in ensemble.trainers) * len(material.parts[0].training)
        ),
    )
    return {
        "task": plan.task,
        "training_rows": len(training),
        "dropped_rows": len(examples.y) - len(examples.rows),
        "kept_epochs": [trainer.kept_epoch for trainer in ensemble.trainers],
        "held_out": held_out,
        **(yield from examination.report()),
        "notes": notes,
    }


def _held_out(
    material: Material, network: Network, members: list[Network], notes: list[str]
) -> Generator[None, None, tuple[str, list[Sitting]]]:
    """The best rows to report on, among those that the scoring network has not trained on."""
    for source, examples in (("test", material.test), ("validation_dataset", material.validation)):
        if examples:
            prints = yield from examples.fingerprints()
            repeated = among(prints[examples.rows], material.trained_prints)
            # Where training rows often equal each other, as many new rows will equal them too.
            if repeated.mean() <= 2 * material.twin_share + 0.01:
                return source, [Sitting(network, examples, examples.rows)]
            notes.append(_left_unscored(int(repeated.sum()), len(repeated), source))
            if not repeated.all():
                return source, [Sitting(network, examples, examples.rows[~repeated])]
    chosen = [part.validation for part in material.parts]
    if material.seen is not None:
        total = sum(map(len, chosen))
        chosen = [rows[~material.seen[rows]] for rows in chosen]
        if repeats := total - sum(map(len, chosen)):
            notes.append(_left_unscored(repeats, total, "validation"))
    pairs = zip(members, chosen, strict=True)
    sittings = [Sitting(member, material.examples, rows) for member, rows in pairs if len(rows)]
    return "folds" if len(members) > 1 and sittings else "validation_split", sittings


def _left_unscored(repeats: int, total: int, source: str) -> str:
    return (
        f"The model has trained on {repeats:,} of the {total:,} {source} rows, so this report "
        "does not count those as held out."
    )
