"""One step of training in float64, shown layer by layer. The network itself does not change."""

from typing import Any

import numpy as np

from chainrule import limits
from chainrule.engine.batch import Batch, Objective
from chainrule.engine.gradient_check import check_gradients
from chainrule.engine.kernels import Array
from chainrule.engine.losses import Loss
from chainrule.engine.network import Network
from chainrule.engine.optimizers import SGD, Optimizer, Updater
from chainrule.engine.rows import Rows
from chainrule.engine.targets import check_targets, infer_loss
from chainrule.errors import InvalidInput

# A larger array is summarised.
_MOST_SHOWN = 5_000
_MOST_CHECKED = 500
# The check stops at about this many multiply-adds.
_CHECK_WORK = 300_000_000


@np.errstate(all="ignore")
def trace(
    network: Network, x: Array, y: Array | None, loss: Loss | None, optimizer: Optimizer | None
) -> dict[str, Any]:
    """With no `y`, the sum of the outputs takes the place of the loss."""
    loss = _checked_loss(network, x, y, loss)
    network = Network(network.graph, network.get_weights(), np.float64)
    updater = Updater(optimizer or SGD(), network)
    step = _Step(network, x, y, loss, updater.gradients)
    result = {"loss": step.loss(), **step.describe()}

    weights, gradients = network.weights, network.views(updater.gradients.copy())
    pairs = [
        (weights[n][key], part) for n, parts in gradients.items() for key, part in parts.items()
    ]
    work = len(x) * (network.graph.parameter_count + 20 * step.objective.graph.values_per_row)
    most = min(_CHECK_WORK // (2 * work), _MOST_CHECKED)
    check = check_gradients(step.loss, pairs or [(step.batch.x, step.input_gradient)], most)

    # Those passes moved batch normalization's statistics many times, and a step moves them once.
    network.values[:] = step.first_values
    step.batch.tape.replay()
    updater.update(1)
    result["updated_weights"] = [_shown(weight) for weight in network.get_weights()]
    return result | {"loss_after": step.loss(), "gradient_check": check._asdict()}


def _checked_loss(network: Network, x: Array, y: Array | None, loss: Loss | None) -> Loss | None:
    graph = network.graph
    graph.check_input(x)
    values = len(x) * graph.sized_for(graph.shaped(x).shape[1:]).values_per_row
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
    check_targets(graph, loss, y)
    return loss


class _Step:
    def __init__(
        self, network: Network, x: Array, y: Array | None, loss: Loss | None, gradients: Array
    ) -> None:
        y = np.zeros(len(x)) if y is None else y
        self.first_values = network.values.copy()
        self.objective = Objective(network, Rows(x, y), loss)
        self.batch, self._output_gradients = self._record(self.objective, x, y, gradients)
        self._forward_only = Batch(self.objective, len(x), step=self.batch.tape.step)
        self._forward_only.y[:] = self.batch.y
        self._gradients = network.views(gradients)
        self.input_gradient = self._output_gradients[network.graph.nodes[0].layer.name]
        if self.objective.on_logits:
            # Training skips the last output's gradient, so find it the long way round.
            direct = Objective(network, Rows(x, y), loss)
            direct.on_logits = False
            last = network.graph.nodes[-1].layer.name
            self._output_gradients[last] = self._record(direct, x, y, gradients.copy())[1][last]

    @staticmethod
    def _record(
        objective: Objective, x: Array, y: Array, gradients: Array
    ) -> tuple[Batch, dict[str, Array]]:
        batch = Batch(objective, len(x), step=np.ones(1, np.int64))
        output_gradients: dict[str, Array] = {}
        batch.learn_into(gradients, output_gradients)
        batch.x[:], batch.y[:] = x.reshape(len(x), -1), y.reshape(len(y), -1)
        batch.tape.replay()
        return batch, output_gradients

    def loss(self) -> float:
        self.objective.totals.fill(0)
        self._forward_only.x[:] = self.batch.x
        self._forward_only.tape.replay()
        return self.objective.scores(len(self.batch.x))["loss"]

    def describe(self) -> dict[str, Any]:
        layers = [
            {
                "name": name,
                "pre_activation": _shown(pre_activation),
                "output": _shown(output),
                "output_gradient": _shown(self._output_gradients[name]),
                "weight_gradients": [_shown(part) for part in self._gradients[name].values()],
            }
            for name, (pre_activation, output, _) in self.batch.passes.items()
        ]
        return {"layers": layers, "input_gradient": _shown(self.input_gradient)}


def _shown(values: Array) -> Any:
    if values.size <= _MOST_SHOWN:
        return values.tolist()
    return {
        "shape": list(values.shape),
        "min": float(values.min()),
        "max": float(values.max()),
        "mean": float(values.mean()),
        "std": float(values.std()),
    }
