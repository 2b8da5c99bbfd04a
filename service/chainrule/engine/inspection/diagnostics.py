"""Snapshots of what goes on inside a network as it trains, taken on a fixed sample of rows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from chainrule.engine.fitting.batch import Batch
from chainrule.engine.fitting.objective import Objective
from chainrule.engine.fitting.optimizers import sum_of_squares
from chainrule.engine.fitting.recipe import Recipe
from chainrule.engine.fitting.rows import Feed, Rows
from chainrule.engine.graph import Node
from chainrule.engine.graph.network import Network, chunk_rows
from chainrule.engine.inspection import conditions
from chainrule.engine.inspection.baseline import Baseline, evenly_spaced_rows
from chainrule.engine.layers import BatchNormalization, Embedding, LayerNormalization
from chainrule.engine.operations import Recording
from chainrule.engine.runtime.arrays import Array, matrix
from chainrule.engine.runtime.compiler import compiled

BINS = 30
_SAMPLE_ROWS = 128
_SAMPLE_VALUES = 16_384
_SAMPLE_WEIGHTS = 256
_MAX_SNAPSHOTS = 24
# Between snapshots, training sees at least this many times the rows of the sample.
_SPACING = 150
# A job with fewer multiply-adds than this ends quickly, so it gets about this many snapshots
# whatever they cost.
_SHORT_JOB_MULTIPLY_ADDS, _SHORT_JOB_SNAPSHOTS = 1e8, 6
_BOUNDS = {"sigmoid": (0.0, 1.0), "tanh": (-1.0, 1.0), "softmax": (0.0, 1.0)}
_SATURATION_MARGIN = 0.05
# An epoch's loss below this fraction of the constant prediction's is trusted without rescoring.
_CLEAR_GAIN = 0.95


@compiled
def _histogram(values: Array, stride: int, low: float, high: float, counts: Array) -> None:
    scale = counts.size / (high - low)
    for i in range(0, values.size, stride):
        position = (values[i] - low) * scale
        if 0 <= position <= counts.size + 1:
            counts[min(int(position), counts.size - 1)] += 1


def _finite(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None


def _describe_output(output: Array, activation: str | None) -> dict[str, Any]:
    values = output.reshape(-1)
    low, high = _BOUNDS.get(activation or "") or (_finite(values.min()), _finite(values.max()))
    if low is None or high is None:
        low, high = -1e38, 1e38
    elif low == high:
        high = low + max(abs(low), 1)
    counts = np.zeros(BINS, np.int64)
    # An odd stride does not keep landing on the same few units.
    _histogram(values, values.size // _SAMPLE_VALUES | 1, low, high, counts)
    dead = saturated = None
    if activation in ("relu", "relu6"):
        dead = float((matrix(output).max(axis=0) == 0).mean())
    if activation in ("sigmoid", "tanh"):
        margin = (high - low) * _SATURATION_MARGIN
        saturated = float(((values < low + margin) | (values > high - margin)).mean())
    histogram = {"low": low, "high": high, "counts": counts.tolist()}
    return {"histogram": histogram, "dead": dead, "saturated": saturated}


class Probe:
    """Takes snapshots by running forward and backward on a sample, without changing the network."""

    @np.errstate(all="ignore")
    def __init__(
        self,
        network: Network,
        rows: Rows,
        validation: Rows | None,
        recipe: Recipe,
    ) -> None:
        self.snapshots: list[dict[str, Any]] = []
        self._network, self._recipe = network, recipe
        self._rows, self._validation = rows, validation
        self._objective = Objective(network, rows, recipe.loss, (), recipe.class_weight)
        size = min(len(rows), _SAMPLE_ROWS, max(chunk_rows(self._objective.graph), 2))
        self._sample = evenly_spaced_rows(rows, size)
        self._record()
        batch_size = min(recipe.batch_size, len(rows))
        self._interval_steps = max(_SPACING * size // batch_size, 1)
        steps_per_epoch = math.ceil(len(rows) / batch_size)
        steps = recipe.epochs * steps_per_epoch
        if steps * batch_size * network.graph.parameter_count < _SHORT_JOB_MULTIPLY_ADDS:
            self._interval_steps = min(self._interval_steps, max(steps // _SHORT_JOB_SNAPSHOTS, 1))
        self._first_weights = self._weight_sample()
        heads = self._objective.heads
        self._baselines = [Baseline(self._objective, head, rows) for head in heads]
        by_head = [
            conditions.describe_targets(head, recipe, baseline.targets)
            for head, baseline in zip(heads, self._baselines, strict=True)
        ]
        self._conditions = {
            **conditions.describe_recipe(recipe, steps_per_epoch),
            **conditions.describe_network(network),
            **max(by_head, key=lambda facts: bool(facts["needed_activation"])),
            "constant_loss": _finite(self._sum_over_outputs(Baseline.loss)),
            "val_constant_loss": validation
            and _finite(
                self._sum_over_outputs(
                    Baseline.validation_loss, validation, recipe.weigh_validation
                )
            ),
        }

    def _sum_over_outputs(self, losses: Callable[..., Any], *arguments: Any) -> Any:
        """Call `losses` on each output's baseline, and sum the results with the loss weights."""
        pairs = zip(self._objective.heads, self._baselines, strict=True)
        return sum(head.weight * np.array(losses(each, *arguments)) for head, each in pairs)

    def _record(self) -> None:
        step, seed = np.zeros(1, np.int64), self._recipe.seed
        recording = Recording(len(self._sample), self._network.dtype, step=step, seed=seed)
        feed = Feed(self._rows, self._sample, len(self._sample))
        feed.seek(0, len(self._sample))
        given = feed.batch(recording, self._network)
        batch = Batch(self._objective, recording, given)
        self._penalty = np.zeros(1)
        batch.penalize(recording.tensor(self._penalty))
        gradients = batch.gradients()
        self._outputs = {name: recording.keep(tensor) for name, tensor in batch.tensors.items()}
        self._targets = list(map(recording.keep, batch.targets))
        # The sum of the gradients' squares, for each layer that learns.
        self._gradient_squares: dict[str, Array] = {}
        for name, weights in batch.weights.items():
            if learning := [weight for weight in vars(weights).values() if weight.needs_gradient]:
                found = [gradients[weight] for weight in learning if weight in gradients]
                self._gradient_squares[name] = (
                    recording.keep(sum_of_squares(found)) if found else np.zeros(1)
                )
        self._step = recording.compile()

    def _weight_sample(self) -> Array:
        weights = self._network.trainable_values
        return weights[:: weights.size // _SAMPLE_WEIGHTS | 1].astype(np.float64)

    def look_if_due(self, epoch: int, step: int) -> None:
        """Take a snapshot if one is due. At the limit, drop every other one and space them out."""
        if step - self.snapshots[-1]["step"] >= self._interval_steps:
            if len(self.snapshots) >= _MAX_SNAPSHOTS:
                self.snapshots, self._interval_steps = self.snapshots[::2], self._interval_steps * 2
            self.look(epoch, step)

    @np.errstate(all="ignore")
    def look(self, epoch: int, step: int) -> None:
        """Take a snapshot, unless this step already has one."""
        if self.snapshots and self.snapshots[-1]["step"] == step:
            return
        self._objective.totals[:] = self._penalty[:] = 0
        self._step.run()
        moved = np.linalg.norm(self._weight_sample() - self._first_weights)
        rates = conditions.rates_until(self._recipe, step)
        snapshot = {
            "epoch": epoch,
            "step": step,
            "loss": _finite(self._objective.loss_total / len(self._sample)),
            "penalty": _finite(self._penalty[0] / len(self._sample)),
            "mean_rate": sum(rates) / len(rates),
            "weight_change": _finite(moved / (np.linalg.norm(self._first_weights) + 1e-12)),
            "layers": [self._describe(node) for node in self._network.graph.steps],
        }
        self.snapshots.append(snapshot | ({} if self.snapshots else self._describe_data()))

    def _describe(self, node: Node) -> dict[str, Any]:
        activation = node.layer.activation_function()
        name = activation.name if activation else None
        norm = None
        if (squares := self._gradient_squares.get(node.layer.name)) is not None:
            norm = math.sqrt(squares[0]) if squares[0] < 1e76 else 1e38
        described = _describe_output(self._outputs[node.name], name)
        return {"name": node.name, "activation": name, "gradient_norm": norm, **described}

    def _describe_data(self) -> dict[str, Any]:
        """Measure the size of the targets, and of the inputs to the first trainable layer."""
        nodes = self._network.graph.nodes
        layer, inputs, _ = next(node for node in nodes if node.layer.name in self._gradient_squares)
        scale = spread = 1.0
        if not isinstance(layer, Embedding | BatchNormalization | LayerNormalization):
            values = self._outputs[inputs[0]]
            scale = np.abs(values).mean(axis=0).max()
            spread = float(values.max()) - float(values.min())
        return {
            "input_scale": _finite(scale),
            "target_scale": max(float(np.abs(each).max()) for each in self._targets),
            "input_range": _finite(spread),
            "constant_loss": _finite(self._sum_over_outputs(Baseline.loss, self._sample)),
            "conditions": self._conditions,
        }

    @np.errstate(all="ignore")
    def judge(self, history: dict[str, list[float]], kept_epoch: int) -> None:
        """Store the kept weights' losses in the last snapshot, relative to a constant prediction's.

        An epoch's loss is an average over changing weights, and includes dropout and penalties. So
        unless that loss is clearly better than the constant's, the kept weights are scored again.
        """
        first, last = self.snapshots[0], self.snapshots[-1]
        max_rows = max(1024, last["epoch"] * len(self._rows) // 40)

        def relative(key: str, constant: float | None, rows: Rows, trusted: bool) -> float | None:
            known = history.get(key, [])[kept_epoch - 1 : kept_epoch]
            if trusted and known and constant and known[0] < _CLEAR_GAIN * constant:
                return known[0] / constant
            loss, constant = self._sum_over_outputs(Baseline.losses, rows, max_rows)
            return _finite(loss / constant if constant > 0 else math.nan)

        known, result = self._conditions, {}
        if self._validation:
            constant = known["val_constant_loss"]
            result["val_loss"] = relative("val_loss", constant, self._validation, True)
            trusted = (result["val_loss"] or math.inf) < _CLEAR_GAIN
        else:
            # The last steps can undo an epoch's work, and moving statistics can lag behind it.
            layers = (node.layer for node in self._network.graph.nodes)
            has_statistics = any(isinstance(layer, BatchNormalization) for layer in layers)
            on_sample = math.inf if last["loss"] is None else last["loss"]
            trusted = on_sample < 0.7 * (first["constant_loss"] or 0) and not has_statistics
        result["loss"] = relative("loss", known["constant_loss"], self._rows, trusted)
        last["relative_to_constant"] = result

    def saw_overflow(self, epoch: int) -> bool:
        """Whether the last snapshot is of this epoch, and its loss was not finite."""
        return self.snapshots[-1]["epoch"] == epoch and self.snapshots[-1]["loss"] is None

    def state(self) -> list[Any]:
        return [self.snapshots, self._interval_steps, self._first_weights.tolist()]

    def restore(self, state: list[Any]) -> None:
        self.snapshots, self._interval_steps, first_weights = state
        self._first_weights = np.array(first_weights)
        if self.snapshots:
            # Checkpoints from earlier releases have no conditions.
            self.snapshots[0].setdefault("conditions", self._conditions)
