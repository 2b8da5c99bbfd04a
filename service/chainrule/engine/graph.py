"""An architecture: layers, how they connect, and the shapes that follow. It holds no weights."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple, Self

from chainrule import limits
from chainrule.engine.kernels import Array
from chainrule.engine.layers import Embedding, InputLayer, Layer, Shape, WeightSpec
from chainrule.errors import InvalidInput, quoted, within


class Node(NamedTuple):
    layer: Layer
    # The names of the layers that feed it.
    inputs: tuple[str, ...] = ()


def snake_case(class_name: str) -> str:
    """Keras's default name for a layer: `MaxPooling2D` gives `max_pooling2d`."""
    words = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", class_name)
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", words).lower()


def _subject(layer: Layer) -> str:
    return f"Layer {layer.name!r} ({type(layer).__name__})"


class Graph:
    """One input, one output, and the nodes between them in evaluation order."""

    def __init__(self, name: str, nodes: Iterable[Node], *, is_sequential: bool = False) -> None:
        self.name = name
        self.nodes = _in_keras_order(list(nodes))
        self.is_sequential = is_sequential
        self._input_shape: Shape | None = getattr(self.nodes[0].layer, "shape", None)
        if self.has_input_shape:
            self._check_sizes()

    @classmethod
    def sequential(cls, layers: Sequence[Layer], name: str = "sequential") -> Self:
        if not layers or not isinstance(layers[0], InputLayer):
            layers = [InputLayer(), *layers]
        named = _with_names(layers)
        chain = (Node(layer, (previous.name,)) for previous, layer in pairwise(named))
        return cls(name, [Node(named[0]), *chain], is_sequential=True)

    def with_input_shape(self, shape: Shape) -> Self:
        source = InputLayer.parse(self.nodes[0].layer.config() | {"shape": shape})
        nodes = [Node(source), *self.nodes[1:]]
        return type(self)(self.name, nodes, is_sequential=self.is_sequential)

    @property
    def has_input_shape(self) -> bool:
        return self._input_shape is not None

    @property
    def input_shape(self) -> Shape:
        if self._input_shape is None:
            raise InvalidInput(
                "The architecture has no input shape. Give its first layer an input_shape, "
                "or train it, so that the dataset sets one.",
                code="missing_input_shape",
            )
        return self._input_shape

    @property
    def output_shape(self) -> Shape:
        return self.shapes[self.nodes[-1].layer.name]

    @property
    def output_activation(self) -> str:
        function = self.nodes[-1].layer.activation_function()
        return function.name if function else "linear"

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """The shape of one row of each layer's output."""
        shapes = {self.nodes[0].layer.name: self.input_shape}
        for layer, inputs in self.nodes[1:]:
            with within(layer.name, _subject(layer)):
                shapes[layer.name] = _output_shape(layer, [shapes[name] for name in inputs])
        return shapes

    @cached_property
    def weight_specs(self) -> dict[str, list[WeightSpec]]:
        specs: dict[str, list[WeightSpec]] = {self.nodes[0].layer.name: []}
        shapes = self.shapes
        for layer, inputs in self.nodes[1:]:
            with within(layer.name, _subject(layer)):
                specs[layer.name] = [
                    _checked(spec, layer) for spec in layer.weight_specs(shapes[inputs[0]])
                ]
        return specs

    @cached_property
    def parameter_count(self) -> int:
        return sum(_count(specs) for specs in self.weight_specs.values())

    @cached_property
    def trainable_count(self) -> int:
        return sum(
            _count(spec for spec in specs if spec.trainable) for specs in self.weight_specs.values()
        )

    @cached_property
    def values_per_row(self) -> int:
        """How many values one row's forward pass makes. Sizes left open count as none."""
        fixed = {name: shape for name, shape in self.shapes.items() if None not in shape}
        scratch = sum(
            layer.scratch_size(fixed[inputs[0]])
            for layer, inputs in self.nodes[1:]
            if inputs[0] in fixed
        )
        return scratch + sum(map(math.prod, fixed.values()))

    @cached_property
    def multiply_adds(self) -> int:
        """The size of the matrix products in one row's forward pass."""
        return sum(
            math.prod(spec.shape) * math.prod(size or 1 for size in self.shapes[name][:-1])
            for name, specs in self.weight_specs.items()
            for spec in specs
            if spec.name == "kernel"
        )

    def step_work(self, batch_size: int) -> int:
        """A training step in multiply-adds. Updating a weight takes as long as about twenty."""
        return 3 * self.multiply_adds * batch_size + 20 * self.trainable_count

    def _check_sizes(self) -> None:
        fix = "Use fewer or smaller layers."
        limits.check_limit(self.parameter_count, limits.PARAMETERS, "The parameter count", fix)
        what = "The number of values that the layers make for one row"
        limits.check_limit(self.values_per_row, limits.VALUES_PER_ROW, what, fix)

    def sized_for(self, shape: tuple[int, ...]) -> Self:
        """This graph with every size fixed, for rows of that shape. Refuses rows that misfit."""
        expected = self.input_shape
        if shape == expected:
            return self
        if len(shape) != len(expected) or any(
            size not in (None, given) for size, given in zip(expected, shape, strict=True)
        ):
            raise InvalidInput(
                f"The network takes rows shaped {list(expected)}, but got rows shaped "
                f"{list(shape)}. Change the data or the input shape, or start the network with "
                "a Flatten or Reshape layer.",
                code="shape_mismatch",
            )
        return self.with_input_shape(shape)

    def shaped(self, x: Array) -> Array:
        """As Keras does, add or drop a last axis of size 1 where that makes `x` fit."""
        expected = self.input_shape
        if x.ndim == len(expected) and expected[-1:] == (1,):
            return x[..., None]
        if x.ndim == len(expected) + 2 and x.shape[-1] == 1:
            return x[..., 0]
        return x

    def check_input(self, x: Array) -> None:
        self.sized_for(self.shaped(x).shape[1:])
        for layer, inputs in self.nodes[1:]:
            if isinstance(layer, Embedding) and inputs == (self.nodes[0].layer.name,):
                layer.check_indices(x)

    def summary(self) -> str:
        rows = [("Layer (type)", "Output shape", "Param #", "Connected to")]
        for layer, inputs in self.nodes[self.is_sequential :]:
            shape = str((None, *self.shapes[layer.name]))
            count = f"{_count(self.weight_specs[layer.name]):,}"
            rows.append((f"{layer.name} ({type(layer).__name__})", shape, count, ", ".join(inputs)))
        widths = [max(len(row[column]) for row in rows) for column in range(3)]
        table = [
            f"{name:<{widths[0]}}   {shape:<{widths[1]}}   {count:>{widths[2]}}"
            + ("" if self.is_sequential else f"   {sources}".rstrip())
            for name, shape, count, sources in rows
        ]
        rule = "-" * max(map(len, table))
        totals = [
            f"Total params: {self.parameter_count:,}",
            f"Trainable params: {self.trainable_count:,}",
            f"Non-trainable params: {self.parameter_count - self.trainable_count:,}",
        ]
        return "\n".join([f'Model: "{self.name}"', table[0], rule, *table[1:], rule, *totals, ""])


def _count(specs: Iterable[WeightSpec]) -> int:
    return sum(math.prod(spec.shape) for spec in specs)


def _checked(spec: WeightSpec, layer: Layer) -> WeightSpec:
    limits.check_limit(_count([spec]), limits.PARAMETERS, "Its size", "Use a smaller layer.")
    spec.initializer.check(spec.shape)
    if spec.constraint:
        spec.constraint.check(spec.shape)
    return spec._replace(trainable=spec.trainable and layer.trainable)


def _output_shape(layer: Layer, shapes: list[Shape]) -> Shape:
    if len(shapes) > 1 and not layer.takes_several_inputs:
        raise InvalidInput(f"It takes one input, not {len(shapes)}. Join them with Concatenate.")
    fewest, most = layer.input_ranks
    for shape in shapes:
        if not fewest <= len(shape) <= most:
            needed = fewest if fewest == most else f"{fewest} to {most}"
            raise InvalidInput(
                f"It takes rows with {needed} axes, but gets rows shaped {list(shape)}. "
                "Change the input shape, or put a Reshape layer before it.",
                code="shape_mismatch",
            )
    return layer.output_shape(*shapes)


def _with_names(layers: Sequence[Layer]) -> list[Layer]:
    taken = {layer.name for layer in layers}
    counts: Counter[str] = Counter()
    named = []
    for layer in layers:
        name, stem = layer.name, snake_case(type(layer).__name__)
        while not name or (not layer.name and name in taken):
            name = f"{stem}_{counts[stem]}" if counts[stem] else stem
            counts[stem] += 1
        taken.add(name)
        named.append(layer.model_copy(update={"name": name}))
    return named


def _in_keras_order(nodes: list[Node]) -> list[Node]:
    """Farthest from the output first, with ties in the order that a walk back meets them.

    Keras assigns weights by position in this order, so no other will do.
    """
    limits.check_limit(len(nodes), limits.LAYERS, "The number of layers", "Use fewer layers.")
    by_name = {node.layer.name: node for node in nodes}
    output = _checked_output(nodes, by_name)
    try:
        forwards = [
            *TopologicalSorter({name: n.inputs for name, n in by_name.items()}).static_order()
        ]
    except CycleError as error:
        raise InvalidInput(f"The layers {quoted(error.args[1])} form a loop.") from None
    distance = dict.fromkeys(by_name, 0)
    for name in reversed(forwards):
        for source in by_name[name].inputs:
            distance[source] = max(distance[source], distance[name] + 1)
    met: dict[str, int] = {}
    pending = [output]
    while pending:
        if (name := pending.pop()) not in met:
            met[name] = len(met)
            pending.extend(reversed(by_name[name].inputs))
    return [by_name[name] for name in sorted(met, key=lambda name: (-distance[name], met[name]))]


def _checked_output(nodes: list[Node], by_name: dict[str, Node]) -> str:
    for name, count in Counter(node.layer.name for node in nodes).items():
        if count > 1 or not name:
            raise InvalidInput(f"{count} layers are named {name!r}. Give each its own name.")
    for layer, inputs in nodes:
        if isinstance(layer, InputLayer) == bool(inputs):
            raise InvalidInput(f"{_subject(layer)}: an InputLayer, and no other, comes first.")
        for source in set(inputs) - by_name.keys():
            raise InvalidInput(f"{_subject(layer)}: its input {quoted(source)} is no layer.")
    starts = [layer.name for layer, inputs in nodes if not inputs]
    ends = sorted(by_name.keys() - {source for node in nodes for source in node.inputs})
    if len(nodes) < 2:
        raise InvalidInput("The architecture needs at least one layer besides its input.")
    if len(starts) != 1 or len(ends) != 1:
        raise InvalidInput(
            "A network needs one input and one output, but this one starts at "
            f"{quoted(starts)} and ends at {quoted(ends)}.",
            code="unsupported_graph",
        )
    return ends[0]
