"""Whether targets suit a network's output and a loss."""

import math

import numpy as np

from chainrule.engine.fitting.losses import (
    BinaryCrossentropy,
    CategoricalCrossentropy,
    CategoricalFocalCrossentropy,
    Loss,
    MeanSquaredError,
    PerOutput,
    SparseCategoricalCrossentropy,
    is_crossentropy,
)
from chainrule.engine.graph import Graph
from chainrule.engine.layers import Dense, Shape
from chainrule.engine.runtime.arrays import Array
from chainrule.errors import InvalidInput, quoted, within
from chainrule.records import fields_of


def _same_shape(output: Shape, target: Shape) -> bool:
    """Whether the shapes are equal, apart from a last axis of size 1 that either may leave out."""
    candidates = [target, (*target, 1), *([target[:-1]] if target[-1:] == (1,) else [])]
    return any(
        len(each) == len(output) and all(a in (None, b) for a, b in zip(output, each, strict=True))
        for each in candidates
    )


def _are_labels(graph: Graph, y: Array) -> bool:
    """Whether `y` is shaped like class numbers: it has the output's shape without the last axis."""
    output = graph.output_shape
    return bool(output) and output[-1] != 1 and _same_shape(output[:-1], y.shape[1:])


def _are_whole(y: Array) -> bool:
    return y.dtype.kind in "biu" or bool((y == np.floor(y)).all())


def targets_by_output(graph: Graph, y: Array) -> dict[str, Array]:
    """Return the targets keyed by output name. An output without targets is left out."""
    given, names = fields_of(y), graph.output_names
    if "" in given and len(names) == 1:
        return {names[0]: y}
    if not given.keys() <= set(names):
        held = "are one unnamed array" if "" in given else f"are named {quoted(list(given))}"
        raise InvalidInput(
            f"The network's outputs are {quoted(list(names))}, and the targets {held}. Give an "
            f"array for each output under its name, such as y.{names[0]}.",
            code="shape_mismatch",
        )
    return {name: given[name] for name in names if name in given}


def infer_loss(graph: Graph, y: Array) -> Loss:
    """The loss that follows from the output layer and the targets."""
    if len(graph.outputs) > 1:
        pairs = targets_by_output(graph, y).items()
        return PerOutput(
            losses={n: infer_loss(graph.heads[n], each) for n, each in pairs}, weights={}
        )
    activation = probability_source(graph)
    if _are_labels(graph, y) and (activation or _are_whole(y)):
        return SparseCategoricalCrossentropy(from_logits=not activation)
    if activation == "softmax":
        return CategoricalCrossentropy()
    if activation == "sigmoid" and y.min() >= 0 and y.max() <= 1:
        return BinaryCrossentropy()
    return MeanSquaredError()


def probability_source(graph: Graph) -> str | None:
    """The softmax or sigmoid that the output comes from, through layers that keep its range."""
    layer, inputs, _ = graph.nodes[-1]
    while type(layer).__name__ in ("Average", "Reshape", "Flatten", "Dropout"):
        layer, inputs, _ = graph.makers[inputs[0]]
    function = layer.activation_function()
    return function.name if function and function.name in ("softmax", "sigmoid") else None


def check_targets(graph: Graph, loss: Loss, y: Array) -> None:
    if isinstance(loss, PerOutput):
        given = targets_by_output(graph, y)
        for name, own in loss.losses.items():
            with within("", f"Output {quoted(name)}"):
                if name not in given:
                    raise _loss_error(f"It has a loss and no targets. Add y.{name}.", "no_targets")
                check_targets(graph.heads[name], own, given[name])
        return
    _check_output(graph, loss)
    if isinstance(loss, SparseCategoricalCrossentropy):
        _check_labels(graph, y)
        return
    if not _same_shape(graph.output_shape, y.shape[1:]):
        fix = "Change the last layer's units, or the targets."
        if _are_labels(graph, y) and _are_whole(y):
            fix = "For class numbers use sparse_categorical_crossentropy, or change the last layer."
        raise _shape_error(graph, y, fix)
    if is_crossentropy(loss) and y.size and (y.min() < 0 or y.max() > 1):
        raise _loss_error(
            f"{type(loss).__name__} needs targets from 0 to 1, but they run from {y.min():g} to "
            f"{y.max():g}. For more classes, use a softmax with a unit for each and "
            "sparse_categorical_crossentropy. For quantities, use mse.",
            "label_out_of_range",
        )


def check_weight_shape(output: Shape, weights: Shape) -> None:
    if math.prod(weights) not in (1, math.prod(output[:-1])):
        raise InvalidInput(
            f"sample_weight has rows shaped {list(weights)}, and the network gives rows shaped "
            f"{list(output)}. Give one weight for each row, or one for each step of its output.",
            code="shape_mismatch",
            field="sample_weight",
        )


def _shape_error(graph: Graph, y: Array, fix: str) -> InvalidInput:
    output = list(graph.output_shape)
    targets = f"shaped {list(y.shape[1:])}" if y.ndim > 1 else "single numbers"
    if len(output) > y.ndim:
        fix = "Put a Flatten or global pooling layer before the last Dense layer."
    message = f"The network gives rows shaped {output}, but the targets are {targets}. {fix}"
    return _loss_error(message, "shape_mismatch")


def _loss_error(message: str, code: str = "unsuitable_loss") -> InvalidInput:
    return InvalidInput(message, code=code, field="loss")


def _check_output(graph: Graph, loss: Loss) -> None:
    one_unit = math.prod(size or 2 for size in graph.output_shape[-1:]) == 1
    if one_unit and graph.output_activation == "softmax":
        raise InvalidInput(
            "A softmax over one unit always gives 1, so it cannot learn. Use a sigmoid, "
            "or a unit for each class.",
            code="softmax_over_one_unit",
            field="architecture",
        )
    if one_unit and isinstance(loss, CategoricalCrossentropy | SparseCategoricalCrossentropy):
        raise _loss_error(
            f"{type(loss).__name__} needs a unit for each class, and the network has one. "
            "Use binary_crossentropy, or more units."
        )
    if isinstance(loss, CategoricalFocalCrossentropy):
        loss.check(graph.output_shape[-1])
    last = graph.nodes[-1].layer
    is_unbounded = (
        isinstance(getattr(last, "layer", last), Dense) and graph.output_activation == "linear"
    )
    if is_unbounded and not getattr(loss, "from_logits", True):
        activation = "sigmoid" if isinstance(loss, BinaryCrossentropy) else "softmax"
        raise _loss_error(
            f"{type(loss).__name__} needs probabilities, but the last layer has no activation. "
            f"Give it a {activation}, or set the loss's from_logits to true."
        )


def _check_labels(graph: Graph, y: Array) -> None:
    classes = graph.output_shape[-1]
    if not _are_labels(graph, y):
        fix = "This loss needs class numbers. For one-hot rows use categorical_crossentropy."
        raise _shape_error(graph, y, fix)
    if not _are_whole(y):
        raise _loss_error(
            "sparse_categorical_crossentropy needs whole class numbers, but the targets have "
            "fractions. For quantities, use mse and a last layer with no activation."
        )
    if y.size and (y.min() < 0 or (classes and y.max() >= classes)):
        raise InvalidInput(
            f"The labels run from {y.min():g} to {y.max():g}, but {classes} output units take "
            f"labels from 0 to {(classes or 1) - 1}. Renumber them, or change the last layer.",
            code="label_out_of_range",
            field="dataset",
        )
