"""Snapshots of what goes on inside a network as it trains, taken on a fixed sample of rows."""

import math
from typing import Any

import numpy as np

from chainrule.engine.batch import Batch, Objective
from chainrule.engine.kernels import Array, kernel
from chainrule.engine.layers import BatchNormalization, Embedding, LayerNormalization
from chainrule.engine.losses import BinaryCrossentropy, is_crossentropy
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

    def __init__(self, network: Network, rows: Rows, recipe: Recipe, gradients: Array) -> None:
        self.snapshots: list[dict[str, Any]] = []
        self._network, self._rows, self._loss = network, rows, recipe.loss
        self._objective = Objective(network, rows, recipe.loss, (), recipe.class_weight)
        size = min(len(rows), _SAMPLE_ROWS, max(chunk_rows(self._objective.graph), 2))
        self._sample = rows.index[np.arange(size) * len(rows) // size]
        self._batch = Batch(self._objective, size, step=np.zeros(1, np.int64), seed=recipe.seed)
        self._batch.learn_into(gradients)
        self._gradients = network.views(gradients)
        batch_size = min(recipe.batch_size, len(rows))
        self._gap = max(_SPACING * size // batch_size, 1)
        steps = recipe.epochs * math.ceil(len(rows) / batch_size)
        if steps * batch_size * network.graph.parameter_count < _BRIEF_WORK:
            self._gap = min(self._gap, max(steps // _BRIEF_SNAPSHOTS, 1))
        self._first_weights = self._weight_sample()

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
        snapshot = {
            "epoch": epoch,
            "step": step,
            "loss": _finite(self._objective.totals[0] / len(self._sample)),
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
        scale = 1.0
        if not isinstance(layer, Embedding | BatchNormalization | LayerNormalization):
            values = batch.passes[inputs[0]].output if inputs[0] in batch.passes else batch.x
            scale = np.abs(values).mean(axis=0).max()
        return {
            "input_scale": _finite(scale),
            "target_scale": float(np.abs(batch.targets).max()),
            "constant_loss": _finite(self._constant_loss()),
        }

    def _constant_loss(self) -> float:
        """The loss of always predicting the mean target."""
        loss, targets = self._loss, self._batch.targets
        mean, total = targets.mean(axis=0), np.zeros(1)
        if on_logits := is_crossentropy(loss):
            mean = mean.clip(1e-6, 1 - 1e-6)
            mean = np.log(mean / (1 - mean) if isinstance(loss, BinaryCrossentropy) else mean)
        outputs, ones = np.tile(mean, (len(targets), 1)), np.ones(len(targets), targets.dtype)
        loss.measure(Tape(targets.dtype), outputs, targets, ones, 1.0, total, on_logits=on_logits)
        return total[0] / len(targets)

    def saw_overflow(self, epoch: int) -> bool:
        """Whether the weights of that epoch are known to give no finite loss."""
        return self.snapshots[-1]["epoch"] == epoch and self.snapshots[-1]["loss"] is None

    def state(self) -> list[Any]:
        return [self.snapshots, self._gap, self._first_weights.tolist()]

    def restore(self, state: list[Any]) -> None:
        self.snapshots, self._gap, first_weights = state
        self._first_weights = np.array(first_weights)
