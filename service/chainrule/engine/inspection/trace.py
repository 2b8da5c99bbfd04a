"""One step of training in float64, shown layer by layer. The network itself does not change."""

from copy import copy
from typing import Any, NamedTuple

import numpy as np

from chainrule import limits
from chainrule.engine.fitting.batch import Batch
from chainrule.engine.fitting.losses import Loss
from chainrule.engine.fitting.objective import Objective
from chainrule.engine.fitting.optimizers import SGD, Optimizer, Updater
from chainrule.engine.fitting.rows import BatchData, Rows
from chainrule.engine.fitting.targets import check_targets, infer_loss
from chainrule.engine.graph.network import Network
from chainrule.engine.inspection.gradient_check import check_gradients
from chainrule.engine.operations import Recording, Tensor
from chainrule.engine.runtime.arrays import Array
from chainrule.errors import InvalidInput
from chainrule.records import fields_of

# A larger array is summarised.
_MAX_VALUES_SHOWN = 5_000
_MAX_VALUES_CHECKED = 500
# The gradient check is limited to about this many multiply-adds.
_CHECK_MULTIPLY_ADDS = 300_000_000


@np.errstate(all="ignore")
def trace(
    network: Network, x: Array, y: Array | None, loss: Loss | None, optimizer: Optimizer | None
) -> dict[str, Any]:
    """With no `y`, the sum of the outputs takes the place of the loss."""
    loss = _checked_loss(network, x, y, loss)
    network = Network(network.graph, network.get_weights(), np.float64)
    traced = _TracedStep(network, x, np.zeros(len(x)) if y is None else y, loss)
    shown = traced.inspect()
    result = {"loss": traced.loss(), **_describe(shown)}

    pairs = [
        (network.weights[name][key], gradient)
        for name, gradients in shown.weight_gradients.items()
        for key, gradient in gradients.items()
    ]
    forward_cost = len(x) * (
        network.graph.parameter_count + 20 * traced.objective.graph.values_per_row
    )
    # A central difference takes two forward passes.
    max_checked = min(_CHECK_MULTIPLY_ADDS // (2 * forward_cost), _MAX_VALUES_CHECKED)
    check = check_gradients(
        traced.loss,
        pairs or [*zip(traced.inputs, shown.input_gradients.values(), strict=True)],
        max_checked,
    )

    traced.update(optimizer or SGD())
    result["updated_weights"] = [_values_or_summary(weight) for weight in network.get_weights()]
    return result | {"loss_after": traced.loss(), "gradient_check": check._asdict()}


def _checked_loss(network: Network, x: Array, y: Array | None, loss: Loss | None) -> Loss | None:
    graph = network.graph
    graph.check_input(x)
    values = len(x) * graph.fitted_to(x).values_per_row
    fix = "Trace fewer rows, or a smaller network."
    limits.check_limit(values + graph.parameter_count, limits.TRACE_VALUES, "The trace's size", fix)
    if not len(x):
        raise InvalidInput("Give at least one row.", field="x")
    if y is None:
        if loss:
            raise InvalidInput("A loss needs targets. Give y, or leave the loss out.", field="y")
        return None
    if len(y) != len(x):
        raise InvalidInput(f"x has {len(x)} rows, and y has {len(y)}.", field="y")
    loss = loss or infer_loss(graph, y)
    check_targets(graph.fitted_to(x), loss, y)
    return loss


class _Values(NamedTuple):
    # For each node: its layer's name, its pre-activation, its output and that output's gradient.
    nodes: dict[str, tuple[str, Array, Array, Array]]
    weight_gradients: dict[str, dict[str, Array]]
    input_gradients: dict[str, Array]


class _TracedStep:
    """The first training step on these rows. Loss, gradients and update are recorded separately."""

    def __init__(self, network: Network, x: Array, y: Array, loss: Loss | None) -> None:
        self.objective = Objective(network, Rows(x, y), loss)
        self.inputs = [np.array(each, float, order="C") for each in network.graph.inputs_in(x)]
        self._targets = {
            name: np.array(each, float, order="C") for name, each in fields_of(y).items()
        }
        self._rows = len(x)
        self._forward = self._batch()[0].recording.compile()

    def _batch(
        self, objective: Objective | None = None, updates: bool = False
    ) -> tuple[Batch, list[Tensor]]:
        recording = Recording(self._rows, np.float64, step=np.ones(1, np.int64))
        recording.follows_statistics = updates
        inputs = [recording.tensor(each, has_batch=True) for each in self.inputs]
        targets = {name: recording.tensor(y, has_batch=True) for name, y in self._targets.items()}
        for x in inputs:
            x.needs_gradient = True
        return Batch(objective or self.objective, recording, BatchData(inputs, targets)), inputs

    def loss(self) -> float:
        self.objective.totals.fill(0)
        self._forward.run()
        return self.objective.scores(self._rows)["loss"]

    def inspect(self, objective: Objective | None = None) -> _Values:
        (batch, inputs), graph = self._batch(objective), self.objective.graph
        gradients, keep = batch.gradients(), batch.recording.keep

        def gradient(tensor: Tensor) -> Array:
            return keep(gradients[tensor]) if tensor in gradients else np.zeros(tensor.shape)

        nodes = {}
        for node in graph.steps:
            y = batch.tensors[node.name]
            nodes[node.name] = (
                node.layer.name,
                keep(batch.pre_activation(node)),
                keep(y),
                gradient(y),
            )
        by_weight = {
            name: {
                key: gradient(each) for key, each in vars(weights).items() if each.needs_gradient
            }
            for name, weights in batch.weights.items()
        }
        values = _Values(
            nodes, by_weight, dict(zip(graph.inputs, map(gradient, inputs), strict=True))
        )
        batch.recording.compile().run()
        if objective is None and (fused := [h for h in self.objective.heads if h.on_logits]):
            # A loss that is computed from logits skips the gradient of the output itself. Get that
            # gradient from a second pass that computes the loss from the probabilities.
            direct = copy(self.objective)
            direct.heads = list(map(copy, direct.heads))
            for head in direct.heads:
                head.on_logits = False
            found = self.inspect(direct).nodes
            nodes |= {head.graph.outputs[0]: found[head.graph.outputs[0]] for head in fused}
        return values

    def update(self, optimizer: Optimizer) -> None:
        (batch, _), updater = self._batch(updates=True), Updater(optimizer, self.objective.network)
        updater.record(batch.weights, batch.gradients())
        updater.prepare(0, 1)
        batch.recording.compile().run()


def _describe(values: _Values) -> dict[str, Any]:
    layers = [
        {
            "name": name,
            "pre_activation": _values_or_summary(pre_activation),
            "output": _values_or_summary(output),
            "output_gradient": _values_or_summary(gradient),
            "weight_gradients": list(
                map(_values_or_summary, values.weight_gradients[layer].values())
            ),
        }
        for name, (layer, pre_activation, output, gradient) in values.nodes.items()
    ]
    by_input = {
        name: _values_or_summary(gradient) for name, gradient in values.input_gradients.items()
    }
    return {
        "layers": layers,
        "input_gradient": by_input if len(by_input) > 1 else by_input.popitem()[1],
    }


def _values_or_summary(values: Array) -> Any:
    if values.size <= _MAX_VALUES_SHOWN:
        return values.tolist()
    return {
        "shape": list(values.shape),
        "min": float(values.min()),
        "max": float(values.max()),
        "mean": float(values.mean()),
        "std": float(values.std()),
    }
