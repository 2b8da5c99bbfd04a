"""An architecture: layers, how they connect, and the shapes that follow. It holds no weights."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Self

from chainrule import limits
from chainrule.engine.graph.nodes import Node, in_keras_order, subject, unused, with_names
from chainrule.engine.layers import Embedding, InputLayer, Layer, Shape, WeightSpec
from chainrule.engine.runtime.arrays import Array
from chainrule.errors import InvalidInput, quoted, within


class Graph:
    """Named tensors: the inputs first, and then the others in the order of their computation."""

    def __init__(
        self,
        name: str,
        nodes: Iterable[Node],
        outputs: Sequence[str] | None = None,
        *,
        is_sequential: bool = False,
    ) -> None:
        """The outputs are by default the tensors that feed no other."""
        nodes = list(nodes)
        self.name, self.is_sequential = name, is_sequential
        self.outputs = tuple(outputs or unused(nodes))
        self.nodes = in_keras_order(nodes, self.outputs)
        self.inputs = tuple(node.name for node in self.nodes if not node.inputs)
        # By name, each once however often it is used.
        self.layers = {node.layer.name: node.layer for node in self.nodes}
        self._input_shapes: list[Shape | None] = [
            getattr(self.layers[name], "shape", None) for name in self.inputs
        ]
        if self.has_input_shape:
            self._check_sizes()

    def require_one_input_and_output(self) -> None:
        if len(self.inputs) != 1 or len(self.outputs) != 1:
            raise InvalidInput(
                "A network needs one input and one output, but this one starts at "
                f"{quoted(list(self.inputs))} and ends at {quoted(sorted(self.outputs))}.",
                code="unsupported_graph",
            )

    @classmethod
    def sequential(cls, layers: Sequence[Layer], name: str = "sequential") -> Self:
        if not layers or not isinstance(layers[0], InputLayer):
            layers = [InputLayer(), *layers]
        named = with_names(layers)
        chain = (Node(layer, (previous.name,)) for previous, layer in pairwise(named))
        return cls(name, [Node(named[0]), *chain], is_sequential=True)

    def with_input_shape(self, *shapes: Shape) -> Self:
        """A shape for each input."""
        pairs = zip(self.inputs, shapes, strict=True)
        configs = (self.layers[name].config() | {"shape": shape} for name, shape in pairs)
        nodes = [*(Node(InputLayer.parse(each)) for each in configs), *self.nodes[len(shapes) :]]
        return type(self)(self.name, nodes, self.outputs, is_sequential=self.is_sequential)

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
    def input_shape(self) -> Shape:
        """This and the next two are for a graph with one input and one output."""
        self.require_one_input_and_output()
        return self.input_shapes[0]

    @cached_property
    def output_shape(self) -> Shape:
        self.require_one_input_and_output()
        return self.shapes[self.outputs[0]]

    @property
    def output_activation(self) -> str:
        self.require_one_input_and_output()
        function = self.nodes[-1].layer.activation_function()
        return function.name if function else "linear"

    @cached_property
    def steps(self) -> list[Node]:
        """The nodes that are no inputs."""
        return self.nodes[len(self.inputs) :]

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """The shape of one row of each tensor."""
        shapes = dict(zip(self.inputs, self.input_shapes, strict=True))
        for node in self.steps:
            with within(node.layer.name, subject(node.layer)):
                shapes[node.name] = _output_shape(node.layer, [shapes[n] for n in node.inputs])
        return shapes

    @cached_property
    def weight_specs(self) -> dict[str, list[WeightSpec]]:
        """By the name of the layer."""
        specs: dict[str, list[WeightSpec]] = {name: [] for name in self.inputs}
        shapes = self.shapes
        for layer, inputs, _ in self.steps:
            with within(layer.name, subject(layer)):
                own = [_checked(spec, layer) for spec in layer.weight_specs(shapes[inputs[0]])]
                if specs.setdefault(layer.name, own) != own:
                    message = "It is used on inputs that need weights of different shapes."
                    raise InvalidInput(message, code="shape_mismatch")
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
            for layer, inputs, _ in self.steps
            if inputs[0] in fixed
        )
        return scratch + sum(map(math.prod, fixed.values()))

    @cached_property
    def multiply_adds(self) -> int:
        """The size of the matrix products in one row's forward pass."""
        return sum(
            math.prod(spec.shape) * math.prod(size or 1 for size in self.shapes[node.name][:-1])
            for node in self.steps
            for spec in self.weight_specs[node.layer.name]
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

    def sized_for(self, *shapes: tuple[int, ...]) -> Self:
        """This graph with every size fixed, for rows of those shapes. Refuses rows that misfit."""
        if shapes == self.input_shapes:
            return self
        for shape, expected in zip(shapes, self.input_shapes, strict=True):
            if len(shape) != len(expected) or any(
                size not in (None, given) for size, given in zip(expected, shape, strict=True)
            ):
                raise InvalidInput(
                    f"The network takes rows shaped {list(expected)}, but got rows shaped "
                    f"{list(shape)}. Change the data or the input shape, or start the network "
                    "with a Flatten or Reshape layer.",
                    code="shape_mismatch",
                )
        return self.with_input_shape(*shapes)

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
        for layer, inputs, _ in self.steps:
            if isinstance(layer, Embedding) and inputs == self.inputs:
                layer.check_indices(x)

    def summary(self) -> str:
        rows = [("Layer (type)", "Output shape", "Param #", "Connected to")]
        for node in self.nodes[self.is_sequential :]:
            layer, inputs, shape = node.layer, node.inputs, str((None, *self.shapes[node.name]))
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
