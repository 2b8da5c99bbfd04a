"""Snapshots of what goes on inside a network as it trains, taken on a fixed sample of rows."""

import math
from typing import Any

import numpy as np

from chainrule.engine import conditions
from chainrule.engine.backpropagation import add_penalties
from chainrule.engine.baseline import Baseline, spread_over
from chainrule.engine.batch import Batch, Objective
from chainrule.engine.kernels import Array, kernel
from chainrule.engine.layers import BatchNormalization, Embedding, LayerNormalization
from chainrule.engine.network import Network, chunk_rows
from chainrule.engine.recipe import Recipe
from chainrule.engine.rows import Rows
from chainrule.engine.tape import Tape, flat, matrix

BINS = 30
_SAMPLE_ROWS = 128
_SAMPLE_VALUES = 16_384
_SAMPLE_WEIGHTS = 256
_MOST_SNAPSHOTS = 24
# Between snapshots, training sees at least this many times the rows of the sample.
_SPACING = 150
# A job of so few multiply-adds is over in moments, and gets this many snapshots whatever they cost.
_BRIEF_WORK, _BRIEF_SNAPSHOTS = 1e8, 6
_BOUNDS = {"sigmoid": (0.0, 1.0), "tanh": (-1.0, 1.0), "softmax": (0.0, 1.0)}
_SATURATION_MARGIN = 0.05
# A loss under this share of a constant's needs no second look.
_CLEAR_GAIN = 0.95


@kernel
def _histogram(values: Array, stride: int, low: float, high: float, counts: Array) -> None:
    scale = counts.size / (high - low)
    for i in range(0, values.size, stride):
        position = (values[i] - low) * scale
        if 0 <= position <= counts.size + 1:
            counts[min(int(position), counts.size - 1)] += 1


def _finite(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None


def _describe_output(output: Array, activation: str | None) -> dict[str, Any]:
    values = flat(output)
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
    """Runs forward and backward on the sample, and leaves the network as it was."""

    @np.errstate(all="ignore")
    def __init__(
        self,
        network: Network,
        rows: Rows,
        validation: Rows | None,
        recipe: Recipe,
        gradients: Array,
    ) -> None:
        self.snapshots: list[dict[str, Any]] = []
        self._network, self._recipe = network, recipe
        self._rows, self._validation = rows, validation
        self._objective = Objective(network, rows, recipe.loss, (), recipe.class_weight)
        size = min(len(rows), _SAMPLE_ROWS, max(chunk_rows(self._objective.graph), 2))
        self._sample = spread_over(rows, size)
        self._batch = Batch(self._objective, size, step=np.zeros(1, np.int64), seed=recipe.seed)
        self._batch.learn_into(gradients)
        self._gradients = network.views(gradients)
        batch_size = min(recipe.batch_size, len(rows))
        self._gap = max(_SPACING * size // batch_size, 1)
        steps_per_epoch = math.ceil(len(rows) / batch_size)
        steps = recipe.epochs * steps_per_epoch
        if steps * batch_size * network.graph.parameter_count < _BRIEF_WORK:
            self._gap = min(self._gap, max(steps // _BRIEF_SNAPSHOTS, 1))
        self._first_weights = self._weight_sample()
        self._baseline = baseline = Baseline(self._objective, recipe.loss, rows)
        self._conditions = {
            **conditions.describe_recipe(recipe, steps_per_epoch),
            **conditions.describe_network(network),
            **conditions.describe_targets(network, recipe, baseline.targets),
            "constant_loss": _finite(baseline.loss(baseline.targets)),
            "val_constant_loss": validation
            and _finite(baseline.validation_loss(validation, recipe.weigh_validation)),
        }

    def _weight_sample(self) -> Array:
        weights = self._network.trainable_values
        return weights[:: weights.size // _SAMPLE_WEIGHTS | 1].astype(np.float64)

    def look_if_due(self, epoch: int, step: int) -> None:
        if step - self.snapshots[-1]["step"] >= self._gap:
            if len(self.snapshots) >= _MOST_SNAPSHOTS:
                self.snapshots, self._gap = self.snapshots[::2], self._gap * 2
            self.look(epoch, step)

    @np.errstate(all="ignore")
    def look(self, epoch: int, step: int) -> None:
        if self.snapshots and self.snapshots[-1]["step"] == step:
            return
        # A pass in training mode moves batch normalization's statistics.
        statistics = self._network.values[self._network.trainable_values.size :]
        saved = statistics.copy()
        self._objective.totals.fill(0)
        self._batch.run(self._rows, self._sample, 0)
        statistics[:] = saved
        moved = np.linalg.norm(self._weight_sample() - self._first_weights)
        penalty, tape = np.zeros(1), Tape(self._network.dtype)
        add_penalties(tape, self._network, self._batch.passes, penalty)
        rates = conditions.rates_until(self._recipe, step)
        snapshot = {
            "epoch": epoch,
            "step": step,
            "loss": _finite(self._objective.totals[0] / len(self._sample)),
            "penalty": _finite(penalty[0] / len(self._sample)),
            "mean_rate": sum(rates) / len(rates),
            "weight_change": _finite(moved / (np.linalg.norm(self._first_weights) + 1e-12)),
            "layers": [self._describe(node.layer) for node in self._network.graph.nodes[1:]],
        }
        self.snapshots.append(snapshot | ({} if self.snapshots else self._describe_data()))

    def _describe(self, layer: Any) -> dict[str, Any]:
        activation = layer.activation_function()
        name = activation.name if activation else None
        tensors = [flat(tensor) for tensor in self._gradients[layer.name].values()]
        norm = math.sqrt(sum(float(tensor @ tensor) for tensor in tensors))
        return {
            "name": layer.name,
            "activation": name,
            # Squares overflow float32 long before the gradients do.
            "gradient_norm": (norm if math.isfinite(norm) else 1e38) if tensors else None,
            **_describe_output(self._batch.passes[layer.name].output, name),
        }

    def _describe_data(self) -> dict[str, Any]:
        """The typical size of the largest input that reaches the first weights, and of a target."""
        batch, graph = self._batch, self._network.graph
        layer, inputs = next(node for node in graph.nodes if self._gradients[node.layer.name])
        scale = spread = 1.0
        if not isinstance(layer, Embedding | BatchNormalization | LayerNormalization):
            values = batch.passes[inputs[0]].output if inputs[0] in batch.passes else batch.x
            scale = np.abs(values).mean(axis=0).max()
            spread = float(values.max()) - float(values.min())
        return {
            "input_scale": _finite(scale),
            "target_scale": float(np.abs(batch.targets).max()),
            "input_range": _finite(spread),
            "constant_loss": _finite(self._baseline.loss(batch.targets)),
            "conditions": self._conditions,
        }

    @np.errstate(all="ignore")
    def judge(self, history: dict[str, list[float]], kept_epoch: int) -> None:
        """Note how the kept weights compare with a constant.

        An epoch's loss is an average over changing weights, and includes dropout and penalties.
        So unless it leaves no doubt, the kept weights are scored afresh.
        """
        first, last = self.snapshots[0], self.snapshots[-1]
        most = max(1024, last["epoch"] * len(self._rows) // 40)

        def relative(key: str, constant: float | None, rows: Rows, trusted: bool) -> float | None:
            known = history.get(key, [])[kept_epoch - 1 : kept_epoch]
            if trusted and known and constant and known[0] < _CLEAR_GAIN * constant:
                return known[0] / constant
            return _finite(self._baseline.relative_loss(rows, most))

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
        """Whether the weights of that epoch are known to give no finite loss."""
        return self.snapshots[-1]["epoch"] == epoch and self.snapshots[-1]["loss"] is None

    def state(self) -> list[Any]:
        return [self.snapshots, self._gap, self._first_weights.tolist()]

    def restore(self, state: list[Any]) -> None:
        self.snapshots, self._gap, first_weights = state
        self._first_weights = np.array(first_weights)
        if self.snapshots:
            # Checkpoints of earlier releases lack them.
            self.snapshots[0].setdefault("conditions", self._conditions)
