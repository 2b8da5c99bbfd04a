"""An architecture with its weights."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from chainrule.engine.graph import Graph
from chainrule.engine.kernels import Array
from chainrule.engine.layers import WeightSpec
from chainrule.engine.layers.base import Backward
from chainrule.engine.randomness import derive_key
from chainrule.engine.tape import Recording, Tape, aligned_zeros
from chainrule.errors import InvalidInput

# Each weight starts on a cache line of the flat buffer.
ALIGNMENT = 16
# Predictions go through in chunks that make about this many values.
_CHUNK_VALUES = 2_000_000
_CHUNK_ROWS = 1024
_RECORDED_VALUES = 10_000


class LayerPass(NamedTuple):
    """What one layer did on the way forward."""

    pre_activation: Array
    output: Array
    backward: Backward


def chunk_rows(graph: Graph) -> int:
    return max(1, min(_CHUNK_VALUES // graph.values_per_row, _CHUNK_ROWS))


class Network:
    """Threads can share it: each prediction has its buffers to itself.

    All weights are views of one flat buffer, the trainable ones first. An optimizer then updates
    them in a single loop, and a checkpoint copies one array.
    """

    def __init__(self, graph: Graph, weights: Sequence[Any], dtype: Any = np.float32) -> None:
        self.graph = graph
        self.dtype = np.dtype(dtype)
        self.starts: dict[tuple[str, str], int] = {}
        trainable_end = self._lay_out(0, trainable=True)
        self.values = aligned_zeros((self._lay_out(trainable_end, trainable=False),), dtype)
        self.trainable_values = self.values[:trainable_end]
        self.weights = self.views(self.values)
        self._activations = [node.layer.activation_function() for node in graph.nodes[1:]]
        self._idle_recordings: deque[tuple[Recording, Array, Array]] = deque(maxlen=4)
        self._assign(weights)

    @classmethod
    def initial(cls, graph: Graph, seed: int) -> Self:
        random = np.random.default_rng(derive_key(seed, "weights"))
        specs = (spec for specs in graph.weight_specs.values() for spec in specs)
        with np.errstate(over="ignore", invalid="ignore"):
            return cls(graph, [spec.initializer.values(spec.shape, random) for spec in specs])

    def specs(self) -> Iterator[tuple[str, WeightSpec]]:
        """Every weight with its layer's name, in the order of Keras's `get_weights()`."""
        for name, specs in self.graph.weight_specs.items():
            for spec in specs:
                yield name, spec

    def _lay_out(self, start: int, *, trainable: bool) -> int:
        for name, spec in self.specs():
            if spec.trainable == trainable:
                self.starts[name, spec.name] = start
                start += math.ceil(math.prod(spec.shape) / ALIGNMENT) * ALIGNMENT
        return start

    def views(self, buffer: Array) -> dict[str, dict[str, Array]]:
        """Cut up a buffer that is laid out like `values` or `trainable_values`."""
        views: dict[str, dict[str, Array]] = {name: {} for name in self.graph.weight_specs}
        for name, spec in self.specs():
            if (start := self.starts[name, spec.name]) < buffer.size:
                part = buffer[start : start + math.prod(spec.shape)]
                views[name][spec.name] = part.reshape(spec.shape)
        return views

    def _assign(self, weights: Sequence[Any]) -> None:
        specs = list(self.specs())
        if len(weights) != len(specs):
            expected = ", ".join(f"{name}/{s.name} {list(s.shape)}" for name, s in specs[:20])
            raise InvalidInput(
                f"The architecture has {len(specs)} weight arrays ({expected}), "
                f"but {len(weights)} were given.",
                code="shape_mismatch",
                field="weights",
            )
        for index, ((name, spec), given) in enumerate(zip(specs, weights, strict=True)):
            target = self.weights[name][spec.name]
            if problem := _copy_weight(given, target):
                raise InvalidInput(
                    f"The {spec.name} of the layer {name!r} {problem}.",
                    code="invalid_weights",
                    field=f"weights.{index}",
                )

    def get_weights(self) -> list[Array]:
        return [self.weights[name][spec.name].copy() for name, spec in self.specs()]

    def forward(self, tape: Tape, x: Array) -> dict[str, LayerPass]:
        nodes = self.graph.nodes
        outputs = {nodes[0].layer.name: nodes[0].layer.forward(tape, {}, x)[0]}
        passes = {}
        for (layer, inputs), activation in zip(nodes[1:], self._activations, strict=True):
            name = layer.name
            z, backward = layer.forward(tape, self.weights[name], *[outputs[i] for i in inputs])
            outputs[name] = y = activation.forward(tape, z) if activation else z
            passes[name] = LayerPass(z, y, backward)
        return passes

    @np.errstate(all="ignore")
    def predict(self, x: Array) -> Array:
        x = self.graph.shaped(x)
        if (
            x.shape == (1, *self.graph.input_shape)
            and self.graph.values_per_row <= _RECORDED_VALUES
        ):
            return self._predict_one(x)
        sized = self.graph.sized_for(x.shape[1:])
        result = np.empty((len(x), *sized.output_shape), self.dtype)
        tape, last, rows = Tape(self.dtype), sized.nodes[-1].layer.name, chunk_rows(sized)
        for start in range(0, len(x), rows):
            # Always a copy: kernels are compiled for contiguous arrays that can be written.
            chunk = np.array(x[start : start + rows], self.dtype, order="C")
            result[start : start + rows] = self.forward(tape, chunk)[last].output
        return result

    def _predict_one(self, x: Array) -> Array:
        """For one row, walking the graph costs more than the arithmetic, so replay a recording."""
        try:
            tape, row, output = self._idle_recordings.pop()
        except IndexError:
            tape = Recording(self.dtype)
            row = tape.buffer(x.shape)
            output = self.forward(tape, row)[self.graph.nodes[-1].layer.name].output
        row[...] = x
        tape.replay()
        result = output.copy()
        self._idle_recordings.append((tape, row, output))
        return result


def _copy_weight(given: Any, target: Array) -> str | None:
    """Copy a weight into place, or say what is wrong with it."""
    try:
        array = np.asarray(given)
    except ValueError:
        return f"has rows of different lengths, and needs the shape {list(target.shape)}"
    if array.dtype.kind not in "fiu":
        return "must hold only numbers"
    if array.shape != target.shape:
        return f"needs the shape {list(target.shape)}, not {list(array.shape)}"
    with np.errstate(over="ignore"):
        target[...] = array
    return None if np.isfinite(target).all() else "holds NaN, or a number too large for float32"
