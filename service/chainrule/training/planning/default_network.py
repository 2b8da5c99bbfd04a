"""The network and training settings that a job gets when it brings no architecture.

One rule serves all tables. Its parts follow RealMLP (Holzmüller and others, 2024): a high learning
rate with weight decay, label smoothing and the best epoch, here with an average over folds. A class
is a noisy sign of its probability, so classifiers get dropout. A quantity may be nearly exact, so
it gets none, and more epochs.
"""

import math
from typing import Any

import numpy as np

from chainrule.data import sample_of
from chainrule.engine.graph import Graph
from chainrule.engine.graph.network import Network
from chainrule.engine.layers import Layer
from chainrule.model.graph_edits import rebuilt

_NAME = "designed"
LABEL_SMOOTHING = 0.04
_DROPOUT = 0.1
# The first layer's L1 penalty is this divided by the square root of the number of rows. It lets
# that layer drop inputs that are only noise.
_SPARSITY, _QUANTITY_SPARSITY = 2.5e-3, 2e-4
_PEAK_RATE, _WEIGHT_DECAY = 0.015, 0.5
# Many rows need less weight decay.
_ROWS_WITH_FULL_DECAY = 3_000
_IMAGE_PEAK_RATE, _IMAGE_WEIGHT_DECAY = 0.004, 0.05
# Training goes through about this many rows, within the bounds on its epochs.
_ROWS_TO_SEE = 700_000
_FEWEST_EPOCHS, _MOST_EPOCHS = 12, 60
_QUANTITY_ROWS_TO_SEE, _MOST_QUANTITY_EPOCHS = 250_000, 300
_FEWEST_STEPS = 400
_LEAST_SKEW = 1.2
_SAMPLE_VALUES = 4_000_000
# Each value's mean and variance are written into the architecture, whose size is limited.
_MOST_NORMALIZED_VALUES = 10_000


def is_image(shape: tuple[int, ...]) -> bool:
    is_grey = len(shape) == 2 and max(shape) <= 2 * min(shape)
    return (is_grey or (len(shape) == 3 and shape[2] <= 4)) and min(shape[:2]) >= 12


def folds_for(rows: int, values_per_row: int) -> tuple[int, int]:
    """How many folds, and how many of them get a network: fewer as each one costs more."""
    values = rows * values_per_row
    if rows <= 15_000:
        return 5, 5 if values <= 2_000_000 else 3 if values <= 5_000_000 else 1
    return 10, 3 if rows <= 200_000 and values <= 5_000_000 else 1


def batch_size_for(rows: int, shape: tuple[int, ...]) -> int:
    largest, steps = (128, 32) if is_image(shape) else (256 if rows < 500_000 else 1024, 8)
    return min(largest, max(16, 2 ** round(math.log2(rows / steps))))


def epochs_for(rows: int, batch_size: int, has_validation: bool, are_quantities: bool) -> int:
    fewest = _FEWEST_EPOCHS if rows < 1_000_000 else 4
    by_rows = min(_MOST_EPOCHS, max(fewest, _ROWS_TO_SEE // rows))
    if are_quantities:
        by_rows = max(by_rows, min(_MOST_QUANTITY_EPOCHS, _QUANTITY_ROWS_TO_SEE // rows))
    # With no rows to choose the best epoch by, only a short run keeps the network from memorising.
    by_rows = by_rows if has_validation else min(by_rows, _FEWEST_EPOCHS)
    return max(by_rows, _FEWEST_STEPS // math.ceil(rows / batch_size))


def is_skewed(y: np.ndarray, rows: np.ndarray) -> bool:
    """Whether the target is one non-negative quantity with a long tail, as costs and counts are."""
    if y.size != len(y):
        return False
    y = y[rows]
    if y.min() < 0 or y.min() == y.max():
        return False
    deviations = y / y.mean(dtype=float) - 1
    return bool(np.mean(deviations**3) > _LEAST_SKEW * deviations.std() ** 3)


def gives_ratios(graph: Graph) -> bool:
    """Whether the graph was designed for a skewed target, and so predicts multiples of its mean."""
    heads = (layer for name, layer in graph.layers.items() if name.endswith("output"))
    is_exponential = any(getattr(head, "activation", "") == "exponential" for head in heads)
    return graph.name.startswith(_NAME) and is_exponential


def optimizer_for(shape: tuple[int, ...], rows: int, steps: int | None) -> dict[str, Any]:
    peak, decay = _PEAK_RATE, _WEIGHT_DECAY * min(1, math.sqrt(_ROWS_WITH_FULL_DECAY / rows))
    if is_image(shape):
        peak, decay = _IMAGE_PEAK_RATE, _IMAGE_WEIGHT_DECAY
    # With more inputs, one update moves each unit's sum further, so the learning rate is lowered.
    peak *= 1 if is_image(shape) else min(1, math.sqrt(256 / math.prod(shape)))
    return scheduled(peak, decay, steps)


def scheduled(peak: float, decay: float, steps: int | None) -> dict[str, Any]:
    """A warm-up and a cosine over `steps`, or else a steady rate that a callback may lower."""
    rate: Any = peak / 4
    if steps:
        schedule = {
            "initial_learning_rate": peak / 20,
            "warmup_target": peak,
            "warmup_steps": steps // 10,
            "decay_steps": steps - steps // 10,
        }
        rate = {"class_name": "CosineDecay", "config": schedule}
    config = {"learning_rate": rate, "weight_decay": decay, "beta_2": 0.99}
    return {"class_name": "AdamW", "config": config}


def _layer(class_name: str, **config: Any) -> Layer:
    return Layer.member(class_name).parse(config)


def array_scaling(x: np.ndarray, rows: np.ndarray) -> list[Layer]:
    """Layers that take arrays as they are, and hand on values of about unit size."""
    shape = x.shape[1:]
    sample = x[sample_of(rows, max(16, min(20_000, _SAMPLE_VALUES // math.prod(shape))))]
    if is_image(shape) or math.prod(shape) > _MOST_NORMALIZED_VALUES:
        scale = 1 / max(float(sample.std(dtype=float)), 1e-30) if np.ptp(sample) else 1.0
        scaling = _layer("Rescaling", scale=scale, offset=-scale * float(sample.mean(dtype=float)))
        if not is_image(shape):
            return [_layer("Flatten"), scaling]
        return [scaling, *[_layer("Reshape", target_shape=(*shape, 1))] * (len(shape) == 2)]
    sample = sample.reshape(len(sample), -1)
    variance = sample.var(axis=0, dtype=float)
    if x.dtype == np.uint8:
        # Counts and pixels share a scale, and a rarely set one must not be blown up.
        variance = np.maximum(variance, 0.1 * np.median(variance))
    scaling = normalization(sample.mean(axis=0, dtype=float), np.where(variance, variance, 1))
    return [*[_layer("Flatten")] * (len(shape) > 1), scaling]


def normalization(mean: np.ndarray, variance: np.ndarray) -> Layer:
    # A square can leave float32's range although the values lie within it.
    variance = np.clip(variance, 1e-37, 1e38)
    return _layer(
        "Normalization", name="input_scaling", mean=mean.tolist(), variance=variance.tolist()
    )


def hidden_layers(shape: tuple[int, ...], activation: str, rows: int, sparse: bool) -> list[Layer]:
    """A designed network's hidden layers. `activation` is the output's, and `sparse` adds L1."""
    if is_image(shape):
        return _convolutions(shape)
    are_quantities = activation not in ("sigmoid", "softmax")
    sparsity = _QUANTITY_SPARSITY if are_quantities else _SPARSITY
    penalty = {"class_name": "L1", "config": {"l1": sparsity / math.sqrt(rows)}}
    units = 256 if rows > 100_000 or (rows > 10_000 and math.prod(shape) > 512) else 128
    dropout = [_layer("Dropout", rate=_DROPOUT)] * (not are_quantities)
    return [
        _layer(
            "Dense", units=units, activation="relu", kernel_regularizer=penalty if sparse else None
        ),
        *dropout,
        _layer("Dense", units=units // 2, activation="relu"),
        *dropout,
    ]


def output_layers(outputs: tuple[int, ...], activation: str) -> list[Layer]:
    dense = _layer("Dense", name="output", units=math.prod(outputs), activation=activation)
    return [dense, *[_layer("Reshape", target_shape=outputs)] * (len(outputs) > 1)]


def designed_graph(shape: tuple[int, ...], layers: list[Layer]) -> Graph:
    return Graph.sequential([_layer("InputLayer", name="input", shape=shape), *layers], _NAME)


def _convolutions(shape: tuple[int, ...]) -> list[Layer]:
    """Strides halve the image until it is small: much cheaper than pooling, and nearly as good."""
    layers: list[Layer] = []
    side = max(shape[:2])
    while side > 8:
        filters, size = min(16 << len(layers), 128), 3 if layers else 5
        config = {"kernel_size": size, "strides": 2, "padding": "same", "activation": "relu"}
        layers.append(_layer("Conv2D", filters=filters, **config))
        side = math.ceil(side / 2)
    dense = _layer("Dense", units=128, activation="relu")
    return [*layers, _layer("Flatten"), dense, _layer("Dropout", rate=0.25)]


def without_penalties(network: Network) -> Network:
    """Remove the kernel regularizers, so that the stored model's loss measures only its error."""
    nodes = [
        node._replace(layer=node.layer.model_copy(update={"kernel_regularizer": None}))
        if getattr(node.layer, "kernel_regularizer", None)
        else node
        for node in network.graph.nodes
    ]
    return rebuilt(network.graph.with_nodes(nodes), network)
