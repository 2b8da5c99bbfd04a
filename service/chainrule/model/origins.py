"""Values that lie far from zero and close together, such as 1,700,000,000 ± 10.

float32 cannot tell them apart. So the service subtracts an origin in float64, the network works on
what is left, and a target's origin is added back in float64. An exported network has layers that do
the same, as well as float32 can.
"""

from typing import Any

import numpy as np

from chainrule.engine.fitting.recipe import Recipe
from chainrule.engine.graph import Graph
from chainrule.engine.layers import Rescaling
from chainrule.errors import InvalidInput
from chainrule.inputs.number import origin_for
from chainrule.model.graph_edits import (
    with_first_layers,
    with_last_layer,
    without_first_layer,
    without_last_layer,
)

# One number, or one for each value of a row.
Origin = float | list[Any] | None
# The losses and metrics that do not change when targets and predictions shift by the same amount.
SHIFT_INVARIANT_SCORES = (
    "MeanSquaredError",
    "RootMeanSquaredError",
    "MeanAbsoluteError",
    "Huber",
    "LogCosh",
    "LogCoshError",
    "R2Score",
)


def target_origin(y: np.ndarray) -> Origin:
    origin = origin_for(y.mean(axis=0, dtype=float), y.std(axis=0, dtype=float))
    return origin if np.any(origin) else None


def check_scores(recipe: Recipe, origin: Origin) -> None:
    """If the targets have an origin, refuse a loss or metric that subtracting it would change."""
    for score in (recipe.loss, *recipe.metrics) if origin is not None else ():
        if (kind := type(score).__name__) not in SHIFT_INVARIANT_SCORES:
            what = "a percentage error" if kind == "MeanAbsolutePercentageError" else kind
            raise InvalidInput(
                f"These targets differ by less than 0.01% of their size, so {what} says "
                "nothing about them. Use mae.",
                field="loss" if score is recipe.loss else "metrics",
            )


def with_origins(graph: Graph, inputs: Origin, target: Origin) -> Graph:
    if inputs is not None:
        layer = Rescaling(name="input_origin", scale=1.0, offset=np.negative(inputs).tolist())
        graph = with_first_layers(graph, graph.input_shape, [layer])
    if target is not None:
        graph = with_last_layer(graph, Rescaling(name="target_origin", scale=1.0, offset=target))
    return graph


def without_origin_layers(graph: Graph) -> Graph:
    """Remove the origin layers that a downloaded architecture may still have."""
    first, last = graph.nodes[1].name == "input_origin", graph.nodes[-1].name == "target_origin"
    return without_origins(graph, 0 if first else None, 0 if last else None)


def without_origins(graph: Graph, inputs: Origin, target: Origin) -> Graph:
    graph = graph if inputs is None else without_first_layer(graph)
    return graph if target is None else without_last_layer(graph)
