"""Compiles the common kernels, or loads them from disk, by running a few tiny training jobs.

Any other kernel compiles once, when a job first needs it, in a fraction of a second.
"""

from functools import cache
from itertools import product
from typing import Any

import numpy as np

from chainrule.engine import layers as L  # noqa: N812
from chainrule.engine.fitting.recipe import Recipe
from chainrule.engine.fitting.rows import Rows
from chainrule.engine.graph import Graph
from chainrule.engine.graph.network import Network
from chainrule.engine.runtime.threads import using_threads
from chainrule.engine.training import Trainer

_DENSE = [
    L.InputLayer(shape=(2,)),
    L.Normalization.parse({"mean": 0.5, "variance": 1}),
    L.Dense.parse({"units": 2, "activation": "relu", "kernel_regularizer": "l1_l2"}),
    L.Dense(units=64, activation="tanh"),
    L.Dropout(rate=0.5),
]
_CONVOLUTIONAL = [
    L.InputLayer(shape=(2, 2, 1)),
    L.Rescaling(scale=0.5),
    L.Conv2D.parse({"filters": 2, "kernel_size": 2, "padding": "same"}),
    L.Conv2D.parse({"filters": 2, "kernel_size": 2, "padding": "same"}),
    L.BatchNormalization(),
    L.MaxPooling2D.parse({}),
    L.Flatten(),
]
_SOFTMAX, _SIGMOID = L.Dense(units=2, activation="softmax"), L.Dense(units=1, activation="sigmoid")
_WIDE = [L.InputLayer(shape=(1024,)), L.Dense(units=64, activation="silu"), _SOFTMAX]
_SPARSE = {"loss": "sparse_categorical_crossentropy", "class_weight": {0: 2}}
_MOMENTUM = {"class_name": "SGD", "config": {"momentum": 0.9}}
# Each job has its layers, its recipe, and the dtypes of its stored inputs and targets.
_COMMON_JOBS: list[tuple[list[L.Layer], dict[str, Any], Any, Any]] = [
    ([*_CONVOLUTIONAL, _SOFTMAX], _SPARSE, np.uint8, np.int64),
    (
        [*_DENSE, _SIGMOID],
        {"loss": "binary_crossentropy", "optimizer": "sgd"},
        np.float32,
        np.int32,
    ),
    ([*_DENSE, L.Dense(units=1)], {"loss": "mse", "optimizer": "rmsprop"}, np.float32, np.float32),
    (
        _WIDE,
        _SPARSE | {"optimizer": _MOMENTUM, "dtype_policy": "mixed_bfloat16"},
        np.uint8,
        np.uint8,
    ),
]
# These give one full batch, large enough for the bfloat16 matrix product, and one of two rows.
_BATCH_SIZE, _ROWS = 64, 66


@cache
def warm_up() -> None:
    metrics = ["accuracy", "auc", "precision", "mae", "rmse", "r2"]
    for (layers, settings, x_type, y_type), threads in product(_COMMON_JOBS, (1, 2)):
        network = Network.initial(Graph.sequential(layers), 0)
        x = np.ones((_ROWS, *(size or 1 for size in network.graph.input_shape)), x_type)
        rows = Rows(x, np.arange(_ROWS, dtype=y_type) % 2)
        recipe = Recipe.parse(settings | {"metrics": metrics, "batch_size": _BATCH_SIZE})
        with using_threads(threads):
            for _ in Trainer(network, recipe, rows).run():
                pass
        network.predict(x)
