"""The few features that only one of Keras 3 and tf-keras has, or that they define differently."""

from typing import Any

from chainrule.engine.graph import Graph
from chainrule.engine.layers import Layer

KERAS_2_HARD_SIGMOID = "hard_sigmoid_keras2"

_ACTIVATIONS_OF_BOTH = {
    *("linear", "relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "tanh"),
    *("sigmoid", "softmax", "log_softmax", "softplus", "softsign", "exponential"),
}


def compatibility(graph: Graph) -> dict[str, Any]:
    """Which Keras reproduces the exported model, and why the other refuses to load it."""
    special = {
        layer.name: activation
        for layer in graph.layers.values()
        if (activation := activation_of(layer)) not in _ACTIVATIONS_OF_BOTH
    }
    return {
        "keras_3": KERAS_2_HARD_SIGMOID not in special.values(),
        "tf_keras": set(special.values()) <= {KERAS_2_HARD_SIGMOID},
        "notes": [f"Layer {name!r} {_why(activation)}." for name, activation in special.items()],
    }


def activation_of(layer: Layer) -> str:
    return getattr(layer, "activation", "linear")


def _why(activation: str) -> str:
    if activation == KERAS_2_HARD_SIGMOID:
        return "uses tf-keras's hard_sigmoid, with slope 0.2; Keras 3's has slope 1/6"
    if activation == "hard_sigmoid":
        return "uses Keras 3's hard_sigmoid, with slope 1/6; tf-keras's has slope 0.2"
    return f"uses the activation {activation}, which only Keras 3 has"
