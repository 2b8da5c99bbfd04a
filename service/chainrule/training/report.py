"""How good a trained model is, measured on rows that it did not train on, at a bounded cost."""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from chainrule.engine.network import Network
from chainrule.errors import quoted
from chainrule.training.examples import Examples
from chainrule.training.leaks import leaking_columns
from chainrule.training.model import TrainedModel
from chainrule.training.scores import Scores, as_quantities, class_positions
from chainrule.training.splits import sample_of

_MOST_SCORED_ROWS = 200_000
_MOST_SAMPLED_ROWS = 2_000
_MOST_ARRAY_FEATURES = 256
# The multiply-adds, and the input values, that one step may take.
_STEP_WORK = 500_000_000
_STEP_VALUES = 1 << 20
# Importance may predict this share of the rows that training went through.
_IMPORTANCE_SHARE = 0.05

Flag = dict[str, Any]


class Sitting(NamedTuple):
    """A network, and the rows on which to examine it."""

    network: Network
    examples: Examples
    rows: np.ndarray


@dataclass(frozen=True)
class Examination:
    model: TrainedModel
    training: Examples
    # The held-out rows, or else some training rows, which can still show a fault.
    sittings: list[Sitting]
    is_held_out: bool
    training_rows: np.ndarray
    rows_processed: int

    def report(self) -> Generator[None, None, dict[str, Any]]:
        scores, baseline, spread = yield from self._score()
        importance = yield from self._importance()
        flags = [*self._leaks(), *self._weaknesses(scores, baseline, spread)]
        found = {"importance": importance, "flags": flags}
        if not self.is_held_out:
            return found
        return {
            "metrics": scores.metrics(),
            "baseline": baseline.metrics(),
            **scores.summary(),
            **found,
        }

    def _scores(self) -> Scores:
        return Scores(self.model.class_names, self.model.gives_logits)

    def _batches(self, most: int) -> Iterator[tuple[Network, np.ndarray, np.ndarray]]:
        for network, examples, rows in self.sittings:
            rows = sample_of(rows, math.ceil(most / len(self.sittings)))
            step = self._rows_per_step(network)
            for start in range(0, len(rows), step):
                chosen = rows[start : start + step]
                yield network, examples.x[chosen], examples.y[chosen]

    def _rows_per_step(self, network: Network) -> int:
        by_work = _STEP_WORK // max(1, network.graph.multiply_adds)
        return max(1, min(by_work, _STEP_VALUES // self.training.x[0].size))

    def _score(self) -> Generator[None, None, tuple[Scores, Scores, float]]:
        """The model's scores, the baseline's, and how far the model's outputs range."""
        scores, baseline = self._scores(), Scores(self.model.class_names)
        constant = self._constant()
        low: Any = np.inf
        high: Any = -np.inf
        for network, x, y in self._batches(_MOST_SCORED_ROWS if self.is_held_out else 500):
            outputs = network.predict(x)
            scores.add(outputs, y)
            baseline.add(np.broadcast_to(constant, (len(y), *constant.shape)), y)
            # Folds have networks of their own, and two constants differ.
            if network is self.sittings[0].network:
                low, high = (
                    np.minimum(low, outputs.min(axis=0)),
                    np.maximum(high, outputs.max(axis=0)),
                )
            yield
        return scores, baseline, float(np.max(high - low))

    def _constant(self) -> np.ndarray:
        """The baseline's one answer: the training rows' class shares, or their mean."""
        y = self.training.y
        y = y[sample_of(self.training_rows, max(1, _STEP_VALUES // y[0].size))]
        if names := self.model.class_names:
            return np.bincount(class_positions(y), minlength=len(names)) / len(y)
        shape = self.model.network.predict(self.training.x[:1]).shape[1:]
        return as_quantities(y, shape).mean(axis=0).reshape(shape)

    def _feature_inputs(self) -> dict[str, np.ndarray]:
        """The positions of each feature's inputs. Pixels and the like are no features."""
        if preprocessing := self.model.preprocessing:
            sources = preprocessing.encoder.sources
            return {
                name: np.flatnonzero(sources == i) for i, name in enumerate(preprocessing.names)
            }
        x = self.training.x
        count = x.shape[1] if x.ndim == 2 and x.shape[1] <= _MOST_ARRAY_FEATURES else 0
        return {f"x[{i}]": np.array([i]) for i in range(count)}

    def _importance(self) -> Generator[None, None, list[dict[str, Any]]]:
        """How much the log loss or RMSE grows when one feature is shuffled among the rows."""
        features = self._feature_inputs()
        if not features:
            return []
        affordable = int(_IMPORTANCE_SHARE * self.rows_processed / len(features))
        scores, random = self._scores(), np.random.default_rng(0)
        totals, count = np.zeros(1 + len(features)), 0
        for network, x, y in self._batches(min(max(affordable, 64), _MOST_SAMPLED_ROWS)):
            # Each row takes the value of the next in a random ring, so that none keeps its own.
            ring = random.permutation(len(x))
            x, y, count = x[ring], y[ring], count + len(x)
            others = np.roll(x, 1, axis=0)
            groups = [np.array([], int), *features.values()]
            together = max(1, self._rows_per_step(network) // len(x))
            for first in range(0, len(groups), together):
                some = groups[first : first + together]
                copies = np.repeat(x[None], len(some), axis=0)
                for copy, inputs in zip(copies, some, strict=True):
                    copy[:, inputs] = others[:, inputs]
                outputs = network.predict(copies.reshape(-1, x.shape[1]))
                errors = scores.errors_of(outputs, np.concatenate([y] * len(some)))
                totals[first : first + together] += errors.reshape(len(some), -1).sum(axis=1)
                yield
        errors = totals / count if self.model.class_names else np.sqrt(totals / count)
        rises = sorted(
            zip(features, (errors[1:] - errors[0]).tolist(), strict=True), key=lambda pair: -pair[1]
        )
        return [{"feature": name, "importance": rise} for name, rise in rises]

    def _leaks(self) -> Iterator[Flag]:
        features, y = self._feature_inputs(), self.training.y
        if len(features) < 2 or not (self.model.class_names or y.size == len(y)):
            return
        rows = sample_of(
            self.training.rows, min(_MOST_SAMPLED_ROWS, max(200, 30_000 // len(features)))
        )
        x, names = self.training.x[rows], list(features)
        if self.model.preprocessing:
            x = self.model.preprocessing.encoder.one_per_feature(x)
        truth = class_positions(y[rows]) if self.model.class_names else y[rows].ravel()
        for position in leaking_columns(x, truth, bool(self.model.class_names)):
            message = (
                f"{quoted(names[position])} alone gives the target away. If it is not known "
                "before the target is, the scores are too good: leave it out"
                f"{' with ignore' if self.model.preprocessing else ''} and train again."
            )
            yield {"code": "leaking_column", "column": names[position], "message": message}

    def _weaknesses(self, scores: Scores, baseline: Scores, spread: float) -> Iterator[Flag]:
        rows = "the held-out rows" if self.is_held_out else "its training rows"
        names, count = self.model.class_names, scores.measures.shape[1]
        if len(self.sittings[0].rows) > 1:
            scale = 1.0 if names else math.sqrt(baseline.measures[0].mean())
            if spread <= 1e-4 * scale:
                message = (
                    f"The model gives the same output for all of {rows}. "
                    "Lower the learning rate, scale the inputs, and look at the job's diagnostics."
                )
                yield {"code": "constant_output", "message": message}
            elif names and count >= 10 and (only := scores.only_class()) is not None:
                message = (
                    f"The model predicts {quoted(names[only])} for all of "
                    f"{rows}. Use its probabilities, or train with "
                    'class_weight "balanced".'
                )
                yield {"code": "constant_output", "message": message}
        gains = baseline.measures[:2] - scores.measures[:2]
        # Among a few rows nothing is significant, so there any gain counts.
        doubt = 2 * gains.std(axis=1) / math.sqrt(count) if count >= 30 else 0
        is_better = gains.mean(axis=1) > np.maximum(
            doubt, 0.01 * baseline.measures[:2].mean(axis=1)
        )
        if not (is_better.any() if names else is_better[0]):
            guess = "the classes' shares" if names else "the mean"
            message = (
                f"On {rows}, the model is no better than always predicting {guess}. The features "
                "may say little about the target, or the network may need more training."
            )
            yield {"code": "no_better_than_baseline", "message": message}
