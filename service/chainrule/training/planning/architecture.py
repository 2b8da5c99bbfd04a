"""The graph that a job trains: the user's, fitted to the data, or else a designed one."""

import math
from contextlib import suppress

import numpy as np

from chainrule.data import sample_of
from chainrule.engine.fitting.losses import BinaryCrossentropy, Loss, is_crossentropy
from chainrule.engine.fitting.targets import probability_source
from chainrule.engine.graph import Graph
from chainrule.engine.layers import Embedding, Layer, Normalization, Rescaling, Reshape, WeightSpec
from chainrule.errors import InvalidInput, quoted, within
from chainrule.inputs import Number, Preprocessing
from chainrule.model.graph_edits import with_first_layers, with_last_layer
from chainrule.records import fields_of
from chainrule.training.planning import default_network
from chainrule.training.planning.columns import graph_for_columns
from chainrule.training.planning.problem import Problem
from chainrule.training.units import units_layer


def fixed_width(graph: Graph | None) -> int | None:
    """How many values a row must have, if the architecture says."""
    if not graph or not graph.has_input_shape or graph.inputs[1:] or None in graph.input_shape:
        return None
    return math.prod(size or 0 for size in graph.input_shape)


def scales_itself(graph: Graph) -> bool:
    takes_indices = any(isinstance(node.layer, Embedding) for node in graph.nodes)
    return (
        takes_indices
        or len(graph.inputs) > 1
        or isinstance(graph.nodes[1].layer, Normalization | Rescaling)
    )


def takes_any_origin(graph: Graph) -> bool:
    """Whether inputs get centred on the training mean, which makes an origin harmless."""
    first = graph.nodes[1].layer
    return not scales_itself(graph) or (isinstance(first, Normalization) and first.mean is None)


def frozen_at_random(graph: Graph) -> list[str]:
    """The layers that would keep the random weights that they start with."""
    random = np.random.default_rng(0)

    def is_random(spec: WeightSpec) -> bool:
        shape, initializer = tuple(min(size, 2) for size in spec.shape), spec.initializer
        initializer = getattr(initializer, "inner", initializer)
        first, second = (initializer.values(shape, random) for _ in range(2))
        return not np.array_equal(first, second)

    frozen = (name for name, layer in graph.layers.items() if not layer.trainable)
    return [name for name in frozen if any(map(is_random, graph.weight_specs[name]))]


def graph_for_table(graph: Graph, preprocessing: Preprocessing, *, is_trained: bool) -> Graph:
    """Adapt the user's graph to the table's encoded rows.

    Scaling goes inside the network, so that in Keras too it takes a table's raw numbers.
    """
    if photo := preprocessing.photo:
        with within("architecture"):
            return (
                graph
                if graph.has_input_shape and graph.input_shape == photo.shape
                else graph.with_input_shape(photo.shape)
            )
    if preprocessing.network_inputs:
        return graph_for_columns(graph, preprocessing, is_trained=is_trained)
    encoder, width = preprocessing.encoder, fixed_width(graph)
    if width not in (None, encoder.width):
        left_out = f" Left out: {quoted(preprocessing.left_out)}." if preprocessing.left_out else ""
        raise InvalidInput(
            f"The network takes {width} values a row, and the table's features make "
            f"{encoder.width}: {quoted(encoder.names)}.{left_out} Leave out the input shape, or "
            "change it or the features.",
            code="shape_mismatch",
            field="from_version" if is_trained else "architecture",
        )
    if graph.vectorizers:
        return graph
    layers: list[Layer] = []
    if encoder.plain_width and not (is_trained or preprocessing.scaled or scales_itself(graph)):
        mean, deviation = np.zeros(encoder.width), np.ones(encoder.width)
        values = [feature for feature in preprocessing.features if isinstance(feature, Number)]
        mean[: len(values)] = [feature.center - feature.origin for feature in values]
        deviation[: len(values)] = [feature.scale for feature in values]
        layers.append(default_network.normalization(mean, deviation**2))
    if graph.has_input_shape and len(graph.input_shape) > 1:
        shape = [size or -1 for size in graph.input_shape]
        layers.append(Reshape.parse({"name": "input_reshape", "target_shape": shape}))
    return with_first_layers(graph, (encoder.width,), layers)


def check_outputs(graph: Graph, problem: Problem) -> None:
    """A table's classes are matched to outputs by position, so their numbers must agree."""
    assert problem.target
    units = {1} if not problem.classes else {1, 2} if problem.classes == 2 else {problem.classes}
    if graph.output_shape not in [(count,) for count in units]:
        name = quoted(problem.target.column.name)
        holds = f"the classes {quoted(problem.target.classes)}" if problem.classes else "quantities"
        raise InvalidInput(
            f"The network gives rows shaped {list(graph.output_shape)}, and {name} holds {holds}. "
            f"Give the last layer {' or '.join(map(str, sorted(units)))} unit(s), or set task.",
            code="shape_mismatch",
            field="architecture",
        )


def check_output_range(graph: Graph, y: np.ndarray) -> None:
    """Refuse targets outside 0 to 1 for a network that ends in a sigmoid or a softmax."""
    if (source := probability_source(graph)) and not 0 <= y.min() <= y.max() <= 1:
        raise InvalidInput(
            f"The network ends in a {source}, which gives values from 0 to 1, and the targets run "
            f"from {y.min():g} to {y.max():g}. For quantities, remove that activation. For "
            "classes, give it a unit for each.",
            code="label_out_of_range",
            field="architecture",
        )


def designed_output(problem: Problem, loss: Loss | None) -> tuple[tuple[int, ...], str]:
    """The output shape and the output activation of a designed network."""
    outputs, activation = problem.y.shape[1:] or (1,), "linear"
    if problem.classes:
        wants_units = loss and is_crossentropy(loss) and not isinstance(loss, BinaryCrossentropy)
        is_binary = problem.classes == 2 and outputs == (1,) and not wants_units
        outputs, activation = ((1,), "sigmoid") if is_binary else ((problem.classes,), "softmax")
    elif loss and is_crossentropy(loss):
        activation = "sigmoid" if isinstance(loss, BinaryCrossentropy) else "softmax"
    elif problem.task == "multilabel" or (not loss and _are_masks(problem.y)):
        activation = "sigmoid"
    elif not loss and default_network.is_skewed(problem.y, problem.rows):
        activation = "exponential"
    if getattr(loss, "from_logits", False):
        activation = "linear"
    return outputs, activation


def _are_masks(y: np.ndarray) -> bool:
    """Whether `y` holds several 0 or 1 labels for each row, in any shape."""
    return y[0].size > 1 and y.dtype.kind == "i" and 0 <= y.min() < y.max() == 1


def with_target_units(graph: Graph, y: np.ndarray, rows: np.ndarray) -> Graph:
    """Append the layer that restores the target's units, so that training can standardise it.

    A graph with a bounded output, or one that already ends in a Rescaling, is left as it is.
    """
    last = graph.nodes[-1].layer
    gives_ratios = default_network.gives_ratios(graph)
    if (
        (graph.output_activation != "linear" and not gives_ratios)
        or isinstance(last, Rescaling)
        or probability_source(graph)
    ):
        return graph
    sample = y[sample_of(rows, max(16, 1_000_000 // y[0].size))]
    return with_last_layer(graph, units_layer(sample, gives_ratios))


def fitted_to_arrays(graph: Graph, x: np.ndarray) -> Graph:
    with within("architecture"):
        graph = graph if graph.has_input_shape else _with_row_shape(graph, _only_field(x).shape[1:])
        graph.check_input(x)
    return graph


def _with_row_shape(graph: Graph, shape: tuple[int, ...]) -> Graph:
    """Grey images and plain series come without the channel axis that a convolution needs."""
    try:
        return graph.with_input_shape(shape)
    except InvalidInput:
        with suppress(InvalidInput):
            return graph.with_input_shape((*shape, 1))
        raise


def _only_field(x: np.ndarray) -> np.ndarray:
    return next(iter(fields_of(x).values()))
