"""The chain rule, applied from a network's output back to its input."""

import numpy as np

from chainrule.engine.graph import Graph
from chainrule.engine.kernels import Array
from chainrule.engine.layers.base import Wanted
from chainrule.engine.network import LayerPass, Network
from chainrule.engine.tape import Tape


def add_penalties(tape: Tape, network: Network, passes: dict[str, LayerPass], total: Array) -> None:
    """Add the regularizers' part of the loss to `total`, which sums over the rows."""
    for layer, _ in network.graph.nodes[1:]:
        output = passes[layer.name].output
        if layer.activity_regularizer:
            layer.activity_regularizer.forward(tape, output, 1, total)
        for spec in network.graph.weight_specs[layer.name]:
            if spec.regularizer and spec.trainable:
                weight = network.weights[layer.name][spec.name]
                spec.regularizer.forward(tape, weight, len(output), total)


def _learning_layers(graph: Graph) -> set[str]:
    """The layers whose output depends on some trainable weight."""
    learning: set[str] = set()
    for layer, inputs in graph.nodes:
        has_weights = any(spec.trainable for spec in graph.weight_specs[layer.name])
        if has_weights or not learning.isdisjoint(inputs):
            learning.add(layer.name)
    return learning


def backpropagate(
    tape: Tape,
    network: Network,
    passes: dict[str, LayerPass],
    loss_gradient: Array,
    gradients: Array,
    *,
    on_logits: bool,
    output_gradients: dict[str, Array] | None = None,
) -> None:
    """Fill `gradients`, which is laid out like the network's trainable weights.

    With `on_logits`, `loss_gradient` has already passed through the last activation.
    `output_gradients`, if given, receives the gradient of every layer's output, the input's too.
    """
    graph, last = network.graph, network.graph.nodes[-1].layer
    needed = _learning_layers(graph) if output_gradients is None else set(graph.shapes)
    weight_gradients = network.views(gradients)
    arriving = {last.name: loss_gradient}
    for layer, inputs in reversed(graph.nodes[1:]):
        if layer.name not in needed:
            continue
        z, y, backward = passes[layer.name]
        gradient, activation = arriving.pop(layer.name), layer.activation_function()
        past_activation = on_logits and layer is last
        if layer.activity_regularizer:
            pull = tape.copy(np.zeros(y.shape)) if past_activation else gradient
            layer.activity_regularizer.backward(tape, y, 1 / len(y), pull)
            if past_activation and activation:
                activation.backward(tape, z, y, pull)
                tape.run(np.add, gradient, pull, gradient)
        if output_gradients is not None:
            output_gradients[layer.name] = tape.copy(gradient)
        if activation and not past_activation:
            activation.backward(tape, z, y, gradient)

        wanted = Wanted(weight_gradients[layer.name], inputs=not needed.isdisjoint(inputs))
        for source, share in zip(inputs, backward(gradient, wanted), strict=False):
            # A layer that feeds several others gets the sum of their gradients.
            if source in arriving:
                tape.run(np.add, arriving[source], share, arriving[source])
            else:
                arriving[source] = share
        for spec in graph.weight_specs[layer.name]:
            if spec.regularizer and spec.trainable:
                weight = network.weights[layer.name][spec.name]
                spec.regularizer.backward(tape, weight, 1, wanted.weights[spec.name])
    if output_gradients is not None:
        output_gradients.update(arriving)
