"""What a run starts from: the settings, weights and targets that can explain how it goes."""

import math
from typing import Any

import numpy as np

from chainrule.engine.fitting.losses import BinaryCrossentropy, is_crossentropy
from chainrule.engine.fitting.objective import Head
from chainrule.engine.fitting.recipe import Recipe
from chainrule.engine.fitting.schedules import Schedule
from chainrule.engine.graph.network import Network
from chainrule.engine.layers.initializers import Zeros
from chainrule.engine.runtime.arrays import Array, matrix

# The approximate range of each activation that cannot give every number.
_OUTPUT_RANGES = {
    **dict.fromkeys(("sigmoid", "hard_sigmoid", "softmax"), (0, 1)),
    **dict.fromkeys(("tanh", "hard_tanh", "softsign"), (-1, 1)),
    **dict.fromkeys(("relu", "softplus", "exponential", "squareplus"), (0, math.inf)),
    **dict.fromkeys(("gelu", "silu", "mish"), (-0.3, math.inf)),
    "relu6": (0, 6),
    "elu": (-1, math.inf),
    "selu": (-1.76, math.inf),
}
# The output activations that suit a cross-entropy. They give logits, probabilities, or positive
# numbers that the loss normalizes.
_CROSSENTROPY_OUTPUTS = {"linear", "log_softmax", "softmax", "sparsemax", "softplus", "exponential"}


def rates_until(recipe: Recipe, steps: int) -> list[float]:
    """Return the learning rates at evenly spaced points of the first `steps` steps."""
    rate = recipe.optimizer.learning_rate
    if not isinstance(rate, Schedule):
        return [rate]
    return [rate.rate(steps * part // 32) for part in range(32)]


def describe_recipe(recipe: Recipe, steps_per_epoch: int) -> dict[str, Any]:
    optimizer, stopping = recipe.optimizer, recipe.early_stopping
    return {
        "optimizer": type(optimizer).__name__,
        "peak_rate": max(rates_until(recipe, recipe.epochs * steps_per_epoch)),
        "has_schedule": isinstance(optimizer.learning_rate, Schedule),
        "momentum": getattr(optimizer, "momentum", 0.0),
        "weight_decay": optimizer.weight_decay or 0.0,
        "epochs": recipe.epochs,
        "steps_per_epoch": steps_per_epoch,
        "restores_best": bool(stopping and stopping.restore_best_weights),
        "has_class_weight": bool(recipe.class_weight),
    }


def describe_network(network: Network) -> dict[str, Any]:
    kernels, dropout, noise = [], {}, {}
    for layer in network.graph.layers.values():
        weights = network.weights[layer.name]
        if "kernel" in weights and layer.trainable:
            kernels.append({"name": layer.name, **_describe_kernel(matrix(weights["kernel"]))})
        if rate := getattr(layer, "rate", 0):
            dropout[layer.name] = rate
        if deviation := getattr(layer, "stddev", 0):
            noise[layer.name] = deviation
    specs = [(network.weights[name][s.name], s) for name, s in network.specs() if s.trainable]
    zero_initialized = [weight for weight, spec in specs if isinstance(spec.initializer, Zeros)]
    factors = [getattr(spec.regularizer, kind, 0.0) for _, spec in specs for kind in ("l1", "l2")]
    return {
        "kernels": kernels,
        "dropout": dropout,
        "noise": noise,
        "penalty_factor": max(factors),
        # Any training moves the biases off zero.
        "is_new": bool(zero_initialized) and not any(weight.any() for weight in zero_initialized),
    }


def _describe_kernel(kernel: Array) -> dict[str, Any]:
    """Describe a weight matrix from a sample. `gain` is about how much it scales its inputs."""
    inputs, units = kernel.shape
    sample = kernel[:: inputs // 64 + 1, :64].astype(np.float64)
    return {
        "inputs": inputs,
        "gain": math.sqrt(inputs * np.square(sample).mean()),
        "identical": bool((sample == (sample[:, :1] if units > 1 else sample[0])).all()),
        "units": units,
    }


def describe_targets(head: Head, recipe: Recipe, targets: Array) -> dict[str, Any]:
    activation, loss = head.graph.output_activation, head.loss
    values = targets[:: len(targets) // 512 + 1].astype(np.float64)
    centred = values - values.mean(axis=0)
    variance = float(np.square(centred).mean())
    needed = None
    if is_crossentropy(loss):
        if activation not in _CROSSENTROPY_OUTPUTS and "sigmoid" not in activation:
            needed = "sigmoid" if isinstance(loss, BinaryCrossentropy) else "softmax"
    elif bounds := _OUTPUT_RANGES.get(activation):
        out_of_reach = np.square(values - values.clip(*bounds)).mean()
        needed = "linear" if out_of_reach > 0.1 * variance else None
    # This tests whether the targets' lag-1 autocorrelation is above 0.5.
    are_neighbours_alike = (centred[1:] * centred[:-1]).sum() > 0.5 * variance * values.size
    return {
        "output_activation": activation,
        "needed_activation": needed,
        "is_crossentropy": is_crossentropy(loss),
        "target_size": math.sqrt(np.square(values).mean()),
        "has_one_target": bool((targets == targets[0]).all()),
        "is_sorted": not recipe.shuffle and bool(are_neighbours_alike),
    }
