"""The training loop.

One step is recorded once and then replayed for every batch. A replay is one call into native code,
which runs several steps. See docs/reference/engine.md.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import astuple
from time import perf_counter

import numpy as np
import orjson

from chainrule.engine.fitting.batch import Batch
from chainrule.engine.fitting.callbacks import CallbackState
from chainrule.engine.fitting.evaluation import Evaluator
from chainrule.engine.fitting.objective import Objective
from chainrule.engine.fitting.optimizers import MAX_REPLAY_STEPS, Updater
from chainrule.engine.fitting.recipe import Recipe
from chainrule.engine.fitting.rows import Feed, Rows
from chainrule.engine.graph.network import Network
from chainrule.engine.inspection.diagnostics import Probe
from chainrule.engine.operations import Recording
from chainrule.engine.operations.randomness import derive_key, shuffle
from chainrule.engine.operations.tensor import Step
from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.threads import record_timing
from chainrule.errors import InvalidInput

__all__ = ["Diverged", "Recipe", "Trainer"]

_PAUSE_SECONDS = 0.02
# Few networks with scaled inputs diverge at a learning rate below this.
_SAFE_RATE = 0.01


class Diverged(InvalidInput):
    code = "diverged"


class Trainer:
    """Trains a network in place. Timing affects when it pauses, but never what it computes."""

    def __init__(
        self, network: Network, recipe: Recipe, training: Rows, validation: Rows | None = None
    ) -> None:
        recipe.check(network.graph, has_validation=validation is not None)
        self.network, self.recipe = network, recipe
        self.history: dict[str, list[float]] = {}
        self.kept_epoch = 0
        self._rows = training
        self._epoch = self._rows_done = self._steps_done = 0
        self._stopped = False
        self._pause_at = 0.0
        self._stopping_state, self._plateau_state = CallbackState(), CallbackState()
        self._best_values = np.empty(0, network.dtype)
        self._batch_size = min(recipe.batch_size, len(training))
        self._feed = Feed(training, training.index.copy(), self._batch_size)
        self._shuffle_key = derive_key(recipe.seed, "shuffle")
        self._step_number = np.zeros(1, np.int64)
        self._updater = Updater(recipe.optimizer, network, recipe.sparse_updates)
        self._objective = Objective(
            network,
            training,
            recipe.loss,
            recipe.metrics,
            recipe.class_weight,
            recipe.positive_class,
        )
        # An epoch's last batch may be smaller, and then needs a recorded step of its own.
        self._step_by_batch_size = {
            size: self._record(size)
            for size in {self._batch_size, len(training) % self._batch_size} - {0}
        }
        # A replay cannot be interrupted, so its number of steps is set from the speed of the
        # previous replay.
        self._steps_per_replay = 1
        self._evaluator = None if validation is None else Evaluator(network, recipe, validation)
        self._probe = Probe(network, training, validation, recipe)

    def _record(self, size: int) -> Step:
        """Record one training step on `size` rows, from gathering the batch to the update."""
        is_mixed = self.recipe.dtype_policy == "mixed_bfloat16"
        recording = Recording(
            size,
            self.network.dtype,
            step=self._step_number,
            seed=self.recipe.seed,
            is_mixed=is_mixed,
        )
        recording.follows_statistics = True
        batch = Batch(self._objective, recording, self._feed.batch(recording, self.network))
        self._updater.record(batch.weights, batch.gradients())
        return recording.compile()

    @property
    def epochs_done(self) -> float:
        return self._epoch + self._rows_done / len(self._rows)

    @property
    def snapshots(self) -> list[dict]:
        return self._probe.snapshots

    def run(self) -> Iterator[None]:
        """Train, pausing about every 20 ms. At a pause, the caller may save `state` or leave."""
        self._pause_at = perf_counter() + _PAUSE_SECONDS
        for _ in self._run_epochs():
            if perf_counter() >= self._pause_at:
                yield
                self._pause_at = perf_counter() + _PAUSE_SECONDS

    def _run_epochs(self) -> Iterator[object]:
        if not self.snapshots:
            self._probe.look(0, 0)
        while self._epoch < self.recipe.epochs and not self._stopped:
            if self.recipe.shuffle:
                self._feed.order[:] = self._rows.index
                shuffle(self._feed.order, self._shuffle_key, self._epoch)
            while self._rows_done < len(self._rows):
                self._take_steps()
                yield None
            scores = self._objective.scores(len(self._rows))
            yield from self._validate(scores)
            self._end_epoch(scores)

    def _take_steps(self) -> None:
        """Replay until the epoch's full batches are done, or until it is about time to pause."""
        left = len(self._rows) - self._rows_done
        size = min(self._batch_size, left)
        steps = min(
            min(left, self._feed.max_rows_per_replay) // size,
            self._steps_per_replay,
            MAX_REPLAY_STEPS,
        )
        self._feed.seek(self._rows_done, steps * size)
        self._step_number[0] = self._steps_done + 1
        self._updater.prepare(self._steps_done, steps)
        started = perf_counter()
        self._step_by_batch_size[size].run(steps)
        seconds = perf_counter() - started
        self._steps_done, self._rows_done = self._steps_done + steps, self._rows_done + steps * size
        if size == self._batch_size:
            record_timing(seconds, steps)
            self._steps_per_replay = max(1, int(_PAUSE_SECONDS / 2 * steps / seconds))
        if not math.isfinite(self._objective.loss_total):
            raise self._diverged(self._epoch + 1)

    def _diverged(self, epoch: int) -> Diverged:
        return Diverged(
            f"Training diverged in epoch {epoch}: the loss or the weights are no longer finite. "
            "Lower the learning rate, scale the inputs and targets, or clip the gradients with "
            "the optimizer's clipnorm if nothing clips them yet.",
            advice=f"Try a learning rate below {min(self._updater.rate, _SAFE_RATE):g}.",
            details=[
                {"field": "optimizer", "message": f"Diverged in epoch {epoch}.", "epoch": epoch}
            ],
        )

    def _end_epoch(self, scores: dict[str, float]) -> None:
        if not all(map(math.isfinite, scores.values())):
            raise self._diverged(self._epoch + 1)
        metrics = self.recipe.metrics
        if plateau := self.recipe.reduce_lr_on_plateau:
            rate = scores["learning_rate"] = self._updater.rate
            score, sign = scores[plateau.monitor], plateau.sign(metrics)
            self._updater.rate = plateau.next_rate(self._plateau_state, rate, score, sign)
        if stopping := self.recipe.early_stopping:
            score, sign = scores[stopping.monitor], stopping.sign(metrics)
            self._stopped = stopping.should_stop(self._stopping_state, self._epoch, score, sign)
            if stopping.restore_best_weights and self._stopping_state.best_epoch == self._epoch:
                self._best_values = self.network.values.copy()
        for key, score in scores.items():
            self.history.setdefault(key, []).append(score)
        self._epoch, self._rows_done = self._epoch + 1, 0
        self._objective.totals.fill(0)
        self._probe.look_if_due(self._epoch, self._steps_done)

    def finish(self) -> dict[str, float]:
        """Put the weights to keep into the network, and return the scores of their epoch."""
        if self._rows_done:
            self._close_unfinished_epoch()
        self._probe.look(self._epoch, self._steps_done)
        self.kept_epoch = self._epoch
        if self._best_values.size:
            self.network.values[:] = self._best_values
            self.kept_epoch = self._stopping_state.best_epoch + 1
        if not np.isfinite(self.network.values).all() or self._probe.saw_overflow(self.kept_epoch):
            raise self._diverged(self._epoch)
        self._probe.judge(self.history, self.kept_epoch)
        return {key: scores[self.kept_epoch - 1] for key, scores in self.history.items()}

    def _close_unfinished_epoch(self) -> None:
        """Score the rows seen so far, so that the scores describe the weights that are kept."""
        scores = self._objective.scores(self._rows_done)
        for _ in self._validate(scores):
            pass
        self._end_epoch(scores)

    def _validate(self, scores: dict[str, float]) -> Iterator[object]:
        if self._evaluator:
            yield from self._evaluator.run()
            scores |= {f"val_{key}": value for key, value in self._evaluator.scores().items()}

    def state(self) -> dict[str, Array]:
        """Return a copy of everything that `restore` needs to resume exactly from this pause."""
        facts = {
            "counters": [self._epoch, self._rows_done, self._steps_done, self._stopped],
            "rate": self._updater.rate,
            "probe": self._probe.state(),
        }
        callback_states = [astuple(self._stopping_state), astuple(self._plateau_state)]
        return {
            "values": self.network.values.copy(),
            "best_values": self._best_values,
            "slots": self._updater.slots.copy(),
            "totals": self._objective.totals.copy(),
            "patience": np.array(callback_states, np.float64),
            "history_keys": np.array(list(self.history), str),
            "history": np.array(list(self.history.values()), np.float64),
            "facts": np.frombuffer(orjson.dumps(facts), np.uint8),
        }

    def restore(self, state: Mapping[str, Array]) -> None:
        facts = orjson.loads(state["facts"].tobytes())
        self._epoch, self._rows_done, self._steps_done, self._stopped = facts["counters"]
        self._updater.rate = facts["rate"]
        self._probe.restore(facts["probe"])
        self.network.values[:] = state["values"]
        self._best_values = np.array(state["best_values"])
        self._updater.slots[:] = state["slots"]
        self._objective.totals[:] = state["totals"]
        self._stopping_state, self._plateau_state = (
            CallbackState(best, *map(int, counts)) for best, *counts in state["patience"].tolist()
        )
        keys, columns = state["history_keys"].tolist(), state["history"].tolist()
        self.history = dict(zip(keys, columns, strict=True))
