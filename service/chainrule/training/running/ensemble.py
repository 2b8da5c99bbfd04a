"""A job's networks, one for each fold, trained side by side so that they share one history."""

from collections.abc import Iterator
from statistics import fmean

import numpy as np

from chainrule.engine.training import Trainer
from chainrule.training.units import Units


class Ensemble:
    """The networks never affect each other, so the order of their turns changes no result."""

    def __init__(
        self, trainers: list[Trainer], units: Units, history: dict[str, list[float]]
    ) -> None:
        self.trainers = trainers
        self.history = history
        self._units = units
        self._running = list(trainers)

    @property
    def epochs_done(self) -> float:
        return fmean(trainer.epochs_done for trainer in self._running or self.trainers)

    @property
    def fraction_done(self) -> float:
        return fmean(t.epochs_done / t.recipe.epochs for t in self._running or self.trainers)

    @property
    def has_started(self) -> bool:
        return all(trainer.epochs_done for trainer in self.trainers)

    @property
    def is_running(self) -> bool:
        return any(trainer.epochs_done < trainer.recipe.epochs for trainer in self._running)

    def run(self) -> Iterator[None]:
        turns = {trainer: trainer.run() for trainer in self.trainers}
        while self._running:
            trainer = min(self._running, key=lambda each: each.epochs_done)
            try:
                next(turns[trainer])
            except StopIteration:
                self._running.remove(trainer)
            finally:
                self._extend_history()
            yield

    def finish(self) -> list[dict[str, float]]:
        """Each network's scores at its kept epoch."""
        kept = [trainer.finish() for trainer in self.trainers]
        self._running = []
        self._extend_history()
        factor = self._units.factor
        return [{key: value * factor(key) for key, value in scores.items()} for scores in kept]

    def _extend_history(self) -> None:
        """An epoch's entry is the mean over the networks. One that has stopped keeps its last."""
        lengths = [
            len(trainer.history.get("loss", ())) for trainer in self._running or self.trainers
        ]
        known, complete = (
            len(self.history.get("loss", ())),
            min(lengths) if self._running else max(lengths),
        )
        if complete <= known:
            return
        for key in self.trainers[0].history:
            columns = [trainer.history[key] for trainer in self.trainers]
            parts = [
                (column[known:complete] + column[-1:] * (complete - known))[: complete - known]
                for column in columns
            ]
            means = np.mean(parts, axis=0) * self._units.factor(key)
            self.history.setdefault(key, []).extend(means.tolist())

    def state(self, prefix: str) -> dict[str, np.ndarray]:
        return {
            f"{prefix}{number}.{name}": array
            for number, trainer in enumerate(self.trainers)
            for name, array in trainer.state().items()
        }

    def restore(self, state: dict[str, np.ndarray], prefix: str) -> None:
        """Restore the trainers, and remove their arrays from `state` to save memory."""
        for number, trainer in enumerate(self.trainers):
            start = f"{prefix}{number}."
            keys = [key for key in state if key.startswith(start)]
            if keys:
                trainer.restore({key.removeprefix(start): state.pop(key) for key in keys})
