"""Compiling the common kernels, or loading them from disk, before anyone waits for them.

The others compile when a job first needs them, which takes a fraction of a second, once.
"""

from functools import cache

import numpy as np

from chainrule.engine.graph import Graph
from chainrule.engine.layers import Dense, Dropout, InputLayer
from chainrule.engine.network import Network
from chainrule.engine.recipe import Recipe
from chainrule.engine.rows import Rows
from chainrule.engine.training import Trainer

# The output layer, the loss, the optimizer and the type of the stored rows.
_COMMON_JOBS = (
    (Dense(units=2, activation="softmax"), "sparse_categorical_crossentropy", "adam", np.uint8),
    (Dense(units=1, activation="sigmoid"), "binary_crossentropy", "sgd", np.float32),
    (Dense(units=1), "mse", "adamw", np.float32),
)


@cache
def warm_up() -> None:
    hidden = [Dense(units=2, activation=name) for name in ("relu", "tanh", "silu")]
    for output, loss, optimizer, dtype in _COMMON_JOBS:
        graph = Graph.sequential([InputLayer(shape=(2,)), *hidden, Dropout(rate=0.5), output])
        rows = Rows(np.eye(2, dtype=dtype), np.arange(2, dtype=dtype))
        metrics = ["accuracy", "auc", "precision", "mae", "r2"]
        recipe = Recipe.parse({"loss": loss, "optimizer": optimizer, "metrics": metrics})
        for _ in Trainer(Network.initial(graph, 0), recipe, rows).run():
            pass
