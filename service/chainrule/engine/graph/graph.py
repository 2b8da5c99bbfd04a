"""An architecture: layers, how they connect, and the shapes that follow. It holds no weights."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Self

from chainrule import limits
from chainrule.engine.graph.nodes import Node, in_keras_order, subject, unused, with_names
from chainrule.engine.layers import (
    Embedding,
    InputLayer,
    Layer,
    Shape,
    TextVectorization,
    WeightSpec,
)
from chainrule.engine.layers.base import MaskRelease
from chainrule.engine.runtime.arrays import Array
from chainrule.errors import InvalidInput, quoted, within
from chainrule.records import fields_of

# float32 holds every whole number up to this one.
MOST_EXACT_INDEX = 2**24
_MOST_SIZED_GRAPHS = 64


class Graph:
    """Named tensors: the inputs first, and then the others in the order of their computation."""

    def __init__(
        self,
        name: str,
        nodes: Iterable[Node],
        outputs: Sequence[str] | None = None,
        *,
        is_sequential: bool = False,
        output_keys: Sequence[str] = (),
        masks_like: MaskRelease = "3.16",
    ) -> None:
        """By default, the outputs are the tensors that feed no layer.

        Outputs are named after their layers, unless the model returns a dict, whose keys are then
        `output_keys`. `masks_like` is the Keras release whose masking rules apply.
        """
        nodes = list(nodes)
        self.masks_like = masks_like
        self.has_masks = any(node.layer.brings_mask for node in nodes)
        if self.has_masks:
            nodes = [n._replace(layer=n.layer.called(masks_like=masks_like)) for n in nodes]
        self.name, self.is_sequential, self.output_keys = name, is_sequential, tuple(output_keys)
        self.outputs = tuple(outputs or unused(nodes))
        self.nodes, layer_names = in_keras_order(nodes, self.outputs)
        self.inputs = tuple(node.name for node in self.nodes if not node.inputs)
        # The node that produces each tensor, by the tensor's name.
        self.makers = {name: node for node in self.nodes for name in node.outputs}
        # The layers by name, in the order of their weights. A shared layer appears once.
        by_name = {node.layer.name: node.layer for node in self.nodes}
        self.layers = {name: by_name[name] for name in layer_names}
        self._input_shapes: list[Shape | None] = [
            getattr(self.layers[name], "shape", None) for name in self.inputs
        ]
        self._sized: dict[tuple[Shape, ...], Self] = {}
        ends = max(len(self.inputs), len(self.outputs))
        limits.check_limit(
            ends, limits.NAMED_ARRAYS, "The number of inputs or outputs", "Join some."
        )
        if self.has_input_shape:
            self._check_sizes()

    @classmethod
    def sequential(cls, layers: Sequence[Layer], name: str = "sequential") -> Self:
        if not layers or not isinstance(layers[0], InputLayer):
            layers = [InputLayer(), *layers]
        named = with_names(layers)
        chain = (Node(layer, (previous.name,)) for previous, layer in pairwise(named))
        return cls(name, [Node(named[0]), *chain], is_sequential=True)

    def with_nodes(self, nodes: Iterable[Node], outputs: Sequence[str] = ()) -> Self:
        return type(self)(
            self.name,
            nodes,
            outputs or self.outputs,
            is_sequential=self.is_sequential,
            output_keys=self.output_keys,
            masks_like=self.masks_like,
        )

    def with_input_shape(self, *shapes: Shape) -> Self:
        """A copy of the graph with new input shapes, one for each input."""
        pairs = zip(self.inputs, shapes, strict=True)
        configs = (self.layers[name].config() | {"shape": shape} for name, shape in pairs)
        return self.with_nodes([*(Node(InputLayer.parse(each)) for each in configs), *self.steps])

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        """The outputs' names as users see them. A layer's further outputs get `_1`, `_2`, etc."""
        counts: Counter[str] = Counter()
        names: list[str] = []
        for stem in (self.makers[tensor].layer.name for tensor in self.outputs):
            name = stem
            while name in names:
                counts[stem] += 1
                name = f"{stem}_{counts[stem]}"
            names.append(name)
        return self.output_keys or tuple(names)

    @cached_property
    def heads(self) -> dict[str, "Graph"]:
        """For each output, by name, the part of the graph that leads to it."""
        if len(self.outputs) == 1:
            return {self.output_names[0]: self}
        pairs = zip(self.output_names, self.outputs, strict=True)
        return {
            name: Graph(self.name, self.nodes, [tensor], masks_like=self.masks_like)
            for name, tensor in pairs
        }

    @property
    def has_input_shape(self) -> bool:
        return None not in self._input_shapes

    @cached_property
    def input_shapes(self) -> tuple[Shape, ...]:
        if not self.has_input_shape:
            raise InvalidInput(
                "The architecture has no input shape. Give its first layer an input_shape, "
                "or train it, so that the dataset sets one.",
                code="missing_input_shape",
            )
        return tuple(shape or () for shape in self._input_shapes)

    @cached_property
    def has_open_sizes(self) -> bool:
        return any(None in shape for shape in self.input_shapes)

    @property
    def input_shape(self) -> Shape:
        """For a graph with one input."""
        (shape,) = self.input_shapes
        return shape

    @cached_property
    def output_shapes(self) -> tuple[Shape, ...]:
        return tuple(self.shapes[name] for name in self.outputs)

    @property
    def output_shape(self) -> Shape:
        """The shape of the output, for a graph that has only one."""
        (shape,) = self.output_shapes
        return shape

    @property
    def output_activation(self) -> str:
        """The name of the output's activation, for a graph with one output."""
        (name,) = self.outputs
        function = self.makers[name].layer.activation_function()
        return function.name if function else "linear"

    def readers(self, tensor: str) -> list[Layer]:
        return [node.layer for node in self.steps if tensor in node.inputs]

    @cached_property
    def vectorizers(self) -> dict[str, TextVectorization]:
        """For each input of strings, by name, the layer that reads it."""
        pairs = ((node.inputs[0], node.layer) for node in self.steps)
        found = {name: layer for name, layer in pairs if isinstance(layer, TextVectorization)}
        strings = {
            name for name in self.inputs if getattr(self.layers[name], "dtype", "") == "string"
        }
        if strings != found.keys() or any(self.readers(name)[1:] for name in strings):
            raise InvalidInput(
                "An input whose dtype is string must feed one TextVectorization and no other "
                "layer, and a TextVectorization must come straight after its input.",
                code="unsupported_setting",
            )
        return found

    @cached_property
    def wide_inputs(self) -> frozenset[str]:
        """The inputs that hold indices too large for float32, and so go through float64."""
        names = set()
        for layer, (source, *_), _ in self.steps:
            if isinstance(layer, Embedding) and layer.input_dim > MOST_EXACT_INDEX + 1:
                is_direct = all(isinstance(each, Embedding) for each in self.readers(source))
                if source not in self.inputs or not is_direct:
                    raise InvalidInput(
                        f"{subject(layer)}: indices above {MOST_EXACT_INDEX:,} do not survive "
                        "other layers. Give it an input that feeds only Embedding layers.",
                        code="unsupported_setting",
                    )
                names.add(source)
        return frozenset(names)

    @cached_property
    def steps(self) -> list[Node]:
        """All nodes except the inputs, in the order of their computation."""
        return self.nodes[len(self.inputs) :]

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """The shape of one row of each tensor."""
        shapes = dict(zip(self.inputs, self.input_shapes, strict=True))
        for node in self.steps:
            with within(node.layer.name, subject(node.layer)):
                found = node.layer.checked_output_shapes([shapes[name] for name in node.inputs])
            shapes |= zip(node.outputs, found, strict=True)
        return shapes

    def _operand_shapes(self, node: Node) -> list[Shape]:
        return [self.shapes[name] for name in node.layer.operands(node.inputs)]

    @cached_property
    def weight_specs(self) -> dict[str, list[WeightSpec]]:
        """By the name of the layer."""
        specs: dict[str, list[WeightSpec]] = {name: [] for name in self.inputs}
        for node in self.steps:
            layer, shapes = node.layer, self._operand_shapes(node)
            with within(layer.name, subject(layer)):
                own = [_checked(spec, layer) for spec in layer.weight_specs(*shapes)]
                if specs.setdefault(layer.name, own) != own:
                    message = "It is used on inputs that need weights of different shapes."
                    raise InvalidInput(message, code="shape_mismatch")
        return {name: specs[name] for name in self.layers}

    @cached_property
    def parameter_count(self) -> int:
        return sum(_count(specs) for specs in self.weight_specs.values())

    @cached_property
    def trainable_count(self) -> int:
        return sum(
            _count(spec for spec in specs if spec.trainable) for specs in self.weight_specs.values()
        )

    @cached_property
    def _values_per_node(self) -> list[int]:
        """How many values each node computes for one row. Shapes with an open size count as 0."""
        counts = []
        for node in self.nodes:
            given, made = self._operand_shapes(node), [self.shapes[name] for name in node.outputs]
            is_fixed = given and not any(None in shape for shape in given)
            scratch = node.layer.scratch_size(*given) if is_fixed else 0
            counts.append(scratch + sum(math.prod(shape) for shape in made if None not in shape))
        return counts

    @cached_property
    def values_per_row(self) -> int:
        """How many values one row's forward pass makes."""
        return sum(self._values_per_node)

    @property
    def training_values_per_row(self) -> int:
        """Estimate how many values, gradients included, training holds in memory for one row.

        Values are kept only from the first trainable weights on. Of the other nodes, only the
        largest is counted.
        """
        needing_gradient: set[str] = set()
        kept, largest_transient = 0, 0
        for node, count in zip(self.nodes, self._values_per_node, strict=True):
            specs = self.weight_specs[node.layer.name]
            if any(spec.trainable for spec in specs) or not needing_gradient.isdisjoint(
                node.inputs
            ):
                needing_gradient.update(node.outputs)
                kept += count
            else:
                largest_transient = max(largest_transient, count)
        return 2 * (kept + largest_transient)

    @cached_property
    def multiply_adds(self) -> int:
        """The size of the matrix products in one row's forward pass."""
        return sum(node.layer.multiply_adds(*self._operand_shapes(node)) for node in self.steps)

    def step_work(self, batch_size: int) -> int:
        """Estimate the cost of a training step in multiply-adds.

        Each forward product has two more in the backward pass. Updating one weight takes about as
        long as twenty multiply-adds.
        """
        return 3 * self.multiply_adds * batch_size + 20 * self.trainable_count

    def _check_sizes(self) -> None:
        fix = "Use fewer or smaller layers."
        limits.check_limit(self.parameter_count, limits.PARAMETERS, "The parameter count", fix)
        what = "The number of values that one layer makes for one row"
        limits.check_limit(max(self._values_per_node), limits.VALUES_PER_LAYER, what, fix)
        what = "The number of values that the layers make for one row"
        limits.check_limit(self.values_per_row, limits.VALUES_PER_ROW, what, fix)
        # Reading these properties runs their checks.
        self.wide_inputs, self.vectorizers  # noqa: B018

    def sized_for(self, *shapes: tuple[int, ...]) -> Self:
        """This graph with every size fixed for rows of these shapes. Raises if they do not fit."""
        if shapes == self.input_shapes:
            return self
        if sized := self._sized.get(shapes):
            return sized
        for name, shape, expected in zip(self.inputs, shapes, self.input_shapes, strict=True):
            if len(shape) != len(expected) or any(
                size not in (None, given) for size, given in zip(expected, shape, strict=True)
            ):
                taker = "The network" if len(shapes) == 1 else f"The input {quoted(name)}"
                raise InvalidInput(
                    f"{taker} takes rows shaped {list(expected)}, but got rows shaped "
                    f"{list(shape)}. Reshape the data, or change the input shape. A size of null "
                    "there takes any length.",
                    code="shape_mismatch",
                )
        if len(self._sized) >= _MOST_SIZED_GRAPHS:
            self._sized = {}
        sized = self._sized[shapes] = self.with_input_shape(*shapes)
        return sized

    def inputs_in(self, x: Array) -> list[Array]:
        """An array for each input. As in Keras, a last axis of size 1 is added or dropped."""
        if x.dtype.names is None and len(self.inputs) == 1:
            return [_with_rank(x, self.input_shapes[0])]
        given = fields_of(x)
        if given.keys() != set(self.inputs):
            names = "one unnamed array" if "" in given else quoted(list(given))
            raise InvalidInput(
                f"The network's inputs are {quoted(list(self.inputs))}, and the data has {names}. "
                f"Give an array for each input under its name, such as x.{self.inputs[0]}.",
                code="shape_mismatch",
            )
        return list(map(_with_rank, map(given.__getitem__, self.inputs), self.input_shapes))

    def fitted_to(self, x: Array) -> Self:
        return self.sized_for(*[each.shape[1:] for each in self.inputs_in(x)])

    @cached_property
    def _embeddings(self) -> list[tuple[int, Embedding]]:
        """The Embedding layers that read an input directly, each with that input's position."""
        pairs = ((i, layer) for i, name in enumerate(self.inputs) for layer in self.readers(name))
        return [(position, layer) for position, layer in pairs if isinstance(layer, Embedding)]

    def check_input(self, x: Array) -> None:
        inputs = self.inputs_in(x)
        self.sized_for(*[each.shape[1:] for each in inputs])
        for position, layer in self._embeddings:
            layer.check_indices(inputs[position])


def _count(specs: Iterable[WeightSpec]) -> int:
    return sum(math.prod(spec.shape) for spec in specs)


def _checked(spec: WeightSpec, layer: Layer) -> WeightSpec:
    limits.check_limit(_count([spec]), limits.PARAMETERS, "Its size", "Use a smaller layer.")
    spec.initializer.check(spec.shape)
    if spec.constraint:
        spec.constraint.check(spec.shape)
    return spec._replace(trainable=spec.trainable and layer.trainable)


def _with_rank(x: Array, expected: Shape) -> Array:
    if x.ndim == len(expected) and expected[-1:] == (1,):
        return x[..., None]
    if x.ndim == len(expected) + 2 and x.shape[-1] == 1:
        return x[..., 0]
    return x
