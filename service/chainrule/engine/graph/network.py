"""An architecture with its weights."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np

from chainrule.engine.graph.graph import Graph
from chainrule.engine.layers.base import Weights, WeightSpec
from chainrule.engine.operations import Recording, Tensor
from chainrule.engine.operations.randomness import derive_key
from chainrule.engine.operations.tensor import Step
from chainrule.engine.runtime.arrays import Array, aligned_zeros
from chainrule.engine.runtime.threads import thread_count
from chainrule.errors import InvalidInput
from chainrule.records import as_records

# Each weight starts on a cache line of the flat buffer. A line holds 16 float32 values.
ALIGNMENT = 16
# Rows are processed in chunks whose forward pass computes about this many values.
_CHUNK_VALUES = 2_000_000
_CHUNK_ROWS = 1024
# Predictions have one program for a few rows, and another for more.
_FEW_ROWS, _MANY_ROWS = 32, 384
# Recording takes longer than a prediction, so idle programs are pooled for reuse. The pool's memory
# budget is the largest of `_IDLE_BYTES`, the size of the weights, and the size of all the pooled
# copies of the program that was used last.
_MOST_IDLE_PROGRAMS, _IDLE_BYTES = 8, 24 << 20


class Forward(NamedTuple):
    """A recorded forward pass."""

    tensors: dict[str, Tensor]
    # By the name of the layer.
    weights: dict[str, Weights]


class _Predictor(NamedTuple):
    """A program for up to as many rows as its arrays hold."""

    key: tuple
    step: Step
    inputs: list[Array]
    outputs: list[Array]
    bytes: int


def chunk_rows(graph: Graph) -> int:
    return max(1, min(_CHUNK_VALUES // graph.values_per_row, _CHUNK_ROWS))


class Network:
    """A graph with its weights. Threads can share it, as each prediction has its own buffers.

    All weights are views of one flat buffer, the trainable ones first. An optimizer then updates
    them in a single loop, and a checkpoint copies one array.
    """

    def __init__(self, graph: Graph, weights: Sequence[Any], dtype: Any = np.float32) -> None:
        self.graph = graph
        self.dtype = np.dtype(dtype)
        self.input_dtypes = [
            np.dtype(float if name in graph.wide_inputs else dtype) for name in graph.inputs
        ]
        self.starts: dict[tuple[str, str], int] = {}
        trainable_end = self._lay_out(0, trainable=True)
        self.values = aligned_zeros((self._lay_out(trainable_end, trainable=False),), dtype)
        self.trainable_values = self.values[:trainable_end]
        self.weights = self.views(self.values)
        self._idle: deque[_Predictor] = deque(maxlen=_MOST_IDLE_PROGRAMS)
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
        """Assign offsets to the trainable weights, or to the others, and return the end offset."""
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

    def forward(self, recording: Recording, inputs: Sequence[Tensor]) -> Forward:
        """Record the forward pass. In a training recording, trainable weights get gradients."""
        weights = {name: Weights() for name in self.weights}
        for name, spec in self.specs():
            weight = recording.tensor(self.weights[name][spec.name])
            weight.needs_gradient = spec.trainable and recording.is_training
            setattr(weights[name], spec.name, weight)
        tensors = dict(zip(self.graph.inputs, inputs, strict=True))
        for node in self.graph.nodes:
            given = [tensors[name] for name in node.inputs or [node.name]]
            outputs = node.layer.outputs(given, weights[node.layer.name])
            tensors |= zip(node.outputs, outputs, strict=True)
        return Forward(tensors, weights)

    def predict(self, x: Array) -> Array:
        """Several inputs, or several outputs, are the fields of an array of records."""
        outputs = self.predict_all(self.graph.inputs_in(x))
        if len(outputs) == 1:
            return outputs[0]
        return as_records(dict(zip(self.graph.output_names, outputs, strict=True)))

    def real_steps(self, x: Array, tensor: str = "") -> Array | None:
        """Which time steps are not padding in the named tensor, by default the only output.

        The result is None if no mask reaches that tensor.
        """
        if not self.graph.has_masks:
            return None
        names = (tensor,) if tensor else self.graph.outputs
        masks = self.predict_all(self.graph.inputs_in(x), names, of_masks=True)
        return masks[0] != 0 if masks else None

    def predict_all(
        self, inputs: Sequence[Array], names: Sequence[str] = (), of_masks: bool = False
    ) -> list[Array]:
        """Given one array for each input, compute the named tensors, by default the outputs.

        With `of_masks`, return the masks of those tensors that have one instead.
        """
        count = len(inputs[0])
        key = count <= _FEW_ROWS, thread_count(), names, of_masks, *[x.shape[1:] for x in inputs]
        predictor = self._take_idle(key) or self._record(key)
        _, step, input_arrays, outputs, _ = predictor
        results = [np.empty((count, *y.shape[1:]), self.dtype) for y in outputs]
        for start in range(0, count, len(input_arrays[0])):
            rows = min(len(input_arrays[0]), count - start)
            for input_array, x in zip(input_arrays, inputs, strict=True):
                input_array[:rows] = x[start : start + rows]
            step.run(1, rows)
            for result, y in zip(results, outputs, strict=True):
                result[start : start + rows] = y[:rows]
        self._return_to_pool(predictor)
        return results

    def _return_to_pool(self, predictor: _Predictor) -> None:
        self._idle.append(predictor)
        if predictor.bytes * _MOST_IDLE_PROGRAMS <= _IDLE_BYTES:
            return
        same_key_bytes = sum(each.bytes for each in self._idle.copy() if each.key == predictor.key)
        budget = max(_IDLE_BYTES, self.values.nbytes, same_key_bytes)
        if predictor.bytes * _MOST_IDLE_PROGRAMS > budget:
            with suppress(IndexError):
                while sum(each.bytes for each in self._idle.copy()) > budget:
                    self._idle.popleft()

    def _take_idle(self, key: tuple) -> _Predictor | None:
        with suppress(IndexError):
            for _ in range(len(self._idle)):
                if (predictor := self._idle.pop()).key == key:
                    return predictor
                self._idle.appendleft(predictor)
        return None

    def _record(self, key: tuple) -> _Predictor:
        is_few, _, names, of_masks, *shapes = key
        rows = min(_FEW_ROWS if is_few else _MANY_ROWS, chunk_rows(self.graph.sized_for(*shapes)))
        recording = Recording(rows, self.dtype)
        input_arrays = [
            aligned_zeros((rows, *shape), dtype)
            for shape, dtype in zip(shapes, self.input_dtypes, strict=True)
        ]
        inputs = [recording.tensor(input_array, has_batch=True) for input_array in input_arrays]
        tensors = self.forward(recording, inputs).tensors
        wanted = [tensors[name] for name in names or self.graph.outputs]
        wanted = [each.mask for each in wanted if each.mask] if of_masks else wanted
        outputs = list(map(recording.keep, wanted))
        step = recording.compile()
        size = step.bytes + sum(array.nbytes for array in (*input_arrays, *outputs))
        return _Predictor(key, step, input_arrays, outputs, size)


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
