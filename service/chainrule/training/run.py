"""Carrying out a plan in short steps, at each of which it can be saved, resumed or dropped."""

from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import orjson

from chainrule.engine.adaptation import adapt
from chainrule.engine.findings import findings
from chainrule.engine.network import Network
from chainrule.engine.recipe import Recipe
from chainrule.engine.rows import Rows
from chainrule.engine.training import Diverged, Trainer
from chainrule.formats.keras import read_architecture
from chainrule.tabular.preprocessing import Preprocessing
from chainrule.training.conclusion import Outcome, conclude
from chainrule.training.ensemble import Ensemble
from chainrule.training.evaluation import as_loss_takes
from chainrule.training.examples import Data, Examples
from chainrule.training.graphs import rebuilt, without_last_layer
from chainrule.training.material import Material, gather_material
from chainrule.training.model import TrainedModel
from chainrule.training.plan import Plan
from chainrule.training.units import Units

_PAUSE_SECONDS = 0.015


class Run:
    def __init__(
        self,
        plan: Plan,
        data: Data,
        *,
        start: TrainedModel | None = None,
        validation: Data | None = None,
        scratch: Path | None = None,
    ) -> None:
        self.plan = plan
        self.history: dict[str, list[float]] = {}
        self.warnings = list(plan.warnings)
        self._start = start
        self._graph = read_architecture(plan.architecture)
        self._recipe = Recipe.parse(plan.recipe)
        self._units = Units.of(self._graph, self._recipe)
        preprocessing = Preprocessing.from_json(plan.preprocessing) if plan.preprocessing else None
        self._gathering = gather_material(
            plan.split, data, validation, preprocessing, start, scratch
        )
        self._ensemble: Ensemble | None = None
        self._outcome: Outcome | None = None
        # The networks' state while they are not training: before they exist, and once finished.
        self._resting_state: dict[str, np.ndarray] | None = {}
        self._seconds = 0.0
        self._diverged = False

    def steps(self) -> Iterator[None]:
        last = paused = monotonic()
        try:
            for _ in self._work():
                now = monotonic()
                self._seconds, last = self._seconds + now - last, now
                if now - paused >= _PAUSE_SECONDS:
                    yield
                    paused = monotonic()
        except Diverged:
            self._diverged = True
            raise

    def _work(self) -> Generator[None, None, None]:
        material = yield from self._gathering
        ensemble = Ensemble((yield from self._trainers(material)), self._units, self.history)
        ensemble.restore(self._resting_state or {})
        self._ensemble, self._resting_state = ensemble, None
        turns = ensemble.run()
        while not self._is_out_of_time(ensemble):
            if next(turns, "ended"):
                break
            yield
        else:
            message = f"Training stopped at max_seconds, after {ensemble.epochs_done:.1f} epochs."
            self.warnings.append({"code": "max_seconds_reached", "message": message})
        self._resting_state = ensemble.state()
        self._outcome = yield from conclude(self.plan, material, ensemble, self._units)
        self.warnings += self._outcome.report["flags"]

    def _is_out_of_time(self, ensemble: Ensemble) -> bool:
        limit = self.plan.max_seconds
        return bool(
            limit and self._seconds >= limit and ensemble.has_started and ensemble.is_running
        )

    def _trainers(self, material: Material) -> Generator[None, None, list[Trainer]]:
        graph = without_last_layer(self._graph) if self._units.layer else self._graph
        recipe = self._units.recipe(self._recipe)

        def targets(examples: Examples) -> np.ndarray:
            y = self._units.standardised(examples.y)
            return as_loss_takes(y, graph, recipe.loss, self.plan.has_labels)

        x, y, given = material.examples.x, targets(material.examples), material.validation
        trainers = []
        for number, part in enumerate(material.parts):
            own = recipe.model_copy(update={"seed": recipe.seed + number})
            training = Rows(x, y, part.training)
            validation = Rows(x, y, part.validation) if len(part.validation) else None
            if given:
                validation = Rows(given.x, targets(given), given.rows)
            if self._start:
                network = rebuilt(graph, self._start.network)
            else:
                adapt(network := Network.initial(graph, own.seed), training)
            trainers.append(Trainer(network, own, training, validation))
            yield
        return trainers

    def progress(self) -> dict[str, Any]:
        epoch = len(self.history.get("loss", ()))
        done = self._ensemble.epochs_done if self._ensemble else epoch
        by_time = self._seconds / self.plan.max_seconds if self.plan.max_seconds else 0.0
        return {
            "epoch": epoch,
            "epochs": self.plan.epochs,
            "metrics": {key: scores[-1] for key, scores in self.history.items()},
            "fraction": min(1.0, max(done / self.plan.epochs, by_time)),
        }

    @property
    def diagnostics(self) -> dict[str, Any]:
        """Of the first network, where there are several."""
        if not self._ensemble:
            return {"snapshots": [], "findings": []}
        trainer = self._ensemble.trainers[0]
        found = findings(
            trainer.snapshots, trainer.history, trainer.kept_epoch, diverged=self._diverged
        )
        return {"snapshots": trainer.snapshots, "findings": found}

    def state(self) -> dict[str, np.ndarray]:
        is_training = self._ensemble and self._resting_state is None
        networks = self._ensemble.state() if self._ensemble and is_training else self._resting_state
        facts = orjson.dumps({"seconds": self._seconds, "history": self.history})
        return {**(networks or {}), "run": np.frombuffer(facts, np.uint8)}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Before `steps`."""
        facts = orjson.loads(state["run"].tobytes())
        self._seconds, self.history = facts["seconds"], facts["history"]
        self._resting_state = dict(state)

    def result(self) -> Outcome:
        assert self._outcome, "steps() has not ended"
        return self._outcome
