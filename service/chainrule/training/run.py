"""Carrying out a plan in short steps, at each of which it can be saved, resumed or dropped."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import orjson

from chainrule.data import Data, validation_for
from chainrule.engine.fitting.losses import Tweedie
from chainrule.engine.fitting.recipe import Recipe
from chainrule.engine.graph.network import Network
from chainrule.engine.inspection.findings import findings
from chainrule.engine.training import Diverged, Trainer
from chainrule.formats.keras import read_architecture
from chainrule.model.examples import suited_to
from chainrule.model.graph_edits import after, chained, frozen_trunk, rebuilt
from chainrule.model.trained import TrainedModel
from chainrule.steps import Pauses
from chainrule.tabular.table import Table
from chainrule.training.plan import Plan
from chainrule.training.planning.warnings import TOO_MANY_CLASSES
from chainrule.training.reporting.outcome import Outcome, conclude
from chainrule.training.running.ensemble import Ensemble
from chainrule.training.running.job_rows import read_job_rows
from chainrule.training.running.photos import Cache, Photos
from chainrule.training.running.trainers import Trainers
from chainrule.training.units import Units

_PAUSE_SECONDS = 0.015
# The share of a job's progress that computing features counts for, if its base is frozen.
_FEATURES_SHARE = 0.9
# Starts the names of the refit networks' arrays in a run's state.
_REFIT = "refit."


class Run:
    def __init__(
        self,
        plan: Plan,
        data: Data,
        *,
        start: TrainedModel | None = None,
        validation: Data | None = None,
        scratch: Path | None = None,
        base: Network | None = None,
        cache: Cache | None = None,
    ) -> None:
        """`base` is the pretrained network that the plan names."""
        self.plan = plan
        self.history: dict[str, list[float]] = {}
        self.warnings = list(plan.warnings)
        self._start = start
        self._graph = read_architecture(plan.architecture)
        self._recipe = Recipe.parse(plan.recipe)
        if plan.fits_ratios:
            self._recipe = self._recipe.model_copy(update={"loss": Tweedie()})
        self._units = Units.of(self._graph, self._recipe)
        self._data, self._validation, self._scratch = data, validation, scratch
        self._starting_network = base or (start.network if start else None)
        self._transferred = list(base.graph.layers) if base else plan.transferred
        self._trunk = self._split_off_trunk(data)
        self._photos = Photos(self._trunk, cache, scratch)
        self._ensemble: Ensemble | None = None
        self._refit: Ensemble | None = None
        self._outcome: Outcome | None = None
        # The ensemble that is training, with its prefix. Others are saved in `_inactive_state`.
        self._training: tuple[str, Ensemble] | None = None
        self._inactive_state: dict[str, np.ndarray] = {}
        self._seconds = self._discounted = 0.0
        self._diverged = False

    def _split_off_trunk(self, data: Data) -> Network | None:
        """Split off a photo network's frozen first layers. The rest trains on their output."""
        if not (self._starting_network and isinstance(data, Table) and data.photo_column):
            return None
        if not (trunk := frozen_trunk(self._graph, self._transferred or self._graph.layers)):
            return None
        self._graph = after(self._graph, trunk.outputs[0])
        return rebuilt(trunk, self._starting_network)

    def steps(self) -> Iterator[None]:
        last = paused = monotonic()
        try:
            for _ in self._to_the_end():
                now = monotonic()
                self._seconds += now - last - self._discounted
                last, self._discounted = now, 0.0
                if now - paused >= _PAUSE_SECONDS:
                    yield
                    paused = monotonic()
        except Diverged:
            self._diverged = True
            raise

    def discount(self, seconds: float) -> None:
        """Time that went to another job does not count towards max_seconds."""
        self._discounted += seconds

    def _to_the_end(self) -> Pauses[None]:
        self._outcome = yield from self._work()
        self.warnings += self._outcome.report["flags"]

    def _work(self) -> Pauses[Outcome]:
        plan, start = self.plan, self._start
        validation = validation_for(
            bool(plan.split.folds or plan.split.fraction), self._data, self._validation
        )
        data, validation = suited_to(self._graph, self._data), suited_to(self._graph, validation)
        rows = yield from read_job_rows(plan, data, validation, start, self._scratch, self._photos)
        trainers = Trainers(
            rows, self._graph, self._recipe, self._units, self._starting_network, self._transferred
        )
        ensemble, kept = yield from self._train_first((yield from trainers.for_folds()))
        if plan.refits:
            yield from self._train_again((yield from trainers.for_refits(ensemble.trainers)))
        outcome = yield from conclude(rows, ensemble, kept, self._refit, self._units, start)
        if not (trunk := self._trunk):
            return outcome
        head = outcome.model.network
        whole = rebuilt(chained(trunk.graph, head.graph), trunk, head)
        return outcome._replace(model=replace(outcome.model, network=whole))

    def _train_first(
        self, trainers: list[Trainer]
    ) -> Pauses[tuple[Ensemble, list[dict[str, float]]]]:
        self._ensemble = ensemble = Ensemble(trainers, self._units, self.history)
        return ensemble, (yield from self._train(ensemble, "", 0.5 if self.plan.refits else 1))

    def _train_again(self, trainers: list[Trainer]) -> Pauses[Ensemble]:
        self._refit = refit = Ensemble(trainers, Units(), {})
        yield from self._train(refit, _REFIT, 1)
        return refit

    def _train(
        self, ensemble: Ensemble, prefix: str, time_share: float
    ) -> Pauses[list[dict[str, float]]]:
        """Train to the end or for `time_share` of max_seconds. Return the kept epochs' scores."""
        ensemble.restore(self._inactive_state, prefix)
        self._training = prefix, ensemble
        turns, limit = ensemble.run(), time_share * (self.plan.max_seconds or math.inf)
        while not (self._seconds >= limit and ensemble.has_started and ensemble.is_running):
            if next(turns, "ended"):
                break
            yield
        else:
            message = f"Training stopped at max_seconds, after {ensemble.epochs_done:.1f} epochs."
            self.warnings = [
                *self.plan.warnings,
                {"code": "max_seconds_reached", "message": message},
            ]
        self._inactive_state |= ensemble.state(prefix)
        self._training = None
        return ensemble.finish()

    def progress(self) -> dict[str, Any]:
        epoch = len(self.history.get("loss", ()))
        done = self._ensemble.epochs_done if self._ensemble else epoch
        fraction = done / self.plan.epochs
        if self.plan.refits:
            fraction = (1 + self._refit.fraction_done if self._refit else fraction) / 2
        if self._trunk:
            share = min(1.0, self._photos.done / self._data.rows)
            fraction = _FEATURES_SHARE * share + (1 - _FEATURES_SHARE) * fraction
        by_time = self._seconds / self.plan.max_seconds if self.plan.max_seconds else 0.0
        return {
            "epoch": epoch,
            "epochs": self.plan.epochs,
            "metrics": {key: scores[-1] for key, scores in self.history.items()},
            "fraction": min(1.0, max(fraction, by_time)),
        }

    @property
    def diagnostics(self) -> dict[str, Any]:
        """Training snapshots and findings. For an ensemble, they are its first network's."""
        if not self._ensemble:
            return {"snapshots": [], "findings": []}
        trainer = self._ensemble.trainers[0]
        # No change of settings makes up for a lack of examples, and the warning says so.
        lacks_examples = any(each["code"] == TOO_MANY_CLASSES for each in self.plan.warnings)
        if lacks_examples and not self._diverged:
            return {"snapshots": trainer.snapshots, "findings": []}
        found = findings(
            trainer.snapshots,
            trainer.history,
            trainer.kept_epoch,
            diverged=self._diverged,
            is_designed=self.plan.settings["designed"],
        )
        return {"snapshots": trainer.snapshots, "findings": found}

    def state(self) -> dict[str, np.ndarray]:
        state = dict(self._inactive_state)
        if self._training:
            prefix, ensemble = self._training
            state |= ensemble.state(prefix)
        facts = orjson.dumps({"seconds": self._seconds, "history": self.history})
        return state | {"run": np.frombuffer(facts, np.uint8)}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Resume from a saved state. Call this before `steps`."""
        facts = orjson.loads(state["run"].tobytes())
        self._seconds, self.history = facts["seconds"], facts["history"]
        self._inactive_state = dict(state)

    def result(self) -> Outcome:
        assert self._outcome, "steps() has not ended"
        return self._outcome
