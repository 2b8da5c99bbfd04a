"""The engine's operations in ONNX. Each method has the name and the arguments of its operation.

The first argument after `self` is the operation's result. The network is recorded for a batch of
one row, and the batch axis becomes dynamic in ONNX.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chainrule.engine.operations import Tensor
from chainrule.engine.operations.cells import Cell
from chainrule.engine.operations.gather import PADDING
from chainrule.engine.operations.patches import Window, covered_pixels
from chainrule.engine.operations.scan import Walk
from chainrule.engine.operations.tensor import Call
from chainrule.engine.runtime.arrays import Array
from chainrule.formats.onnx.builder import Builder, Value, joined
from chainrule.formats.onnx.formulas import FORMULAS
from chainrule.formats.onnx.recurrence import scanned


class Translation:
    def __init__(self, builder: Builder, inputs: dict[Tensor, Value]) -> None:
        self._builder, self._values = builder, dict(inputs)
        self._an_input = next(iter(inputs.values()))

    def value(self, tensor: Tensor) -> Value:
        """Translate a tensor, after the tensors that it is computed from.

        This uses an explicit stack, because a deep network would exceed Python's recursion limit.
        """
        stack = [tensor]
        while stack:
            if (y := stack[-1]) in self._values:
                stack.pop()
                continue
            name, arguments, options = self._call_for(y)
            given = (*arguments, *options.values())
            operands = (
                t for each in given for t in (each if type(each) in (list, tuple) else [each])
            )
            if untranslated := [t for t in operands if type(t) is Tensor and t not in self._values]:
                stack += untranslated
            else:
                self._values[y] = getattr(self, name)(y, *arguments, **options)
        return self._values[tensor]

    def _call_for(self, y: Tensor) -> Call:
        """The outermost of the calls that produced `y` that has a translation.

        A matrix product of image patches is translated as one convolution.
        """
        known = (call for call in reversed(y.calls) if hasattr(self, call.name))
        call = next(known, Call("_constant", (), {}))
        for inner in call.arguments[0].calls if call.name == "product" else ():
            if inner.name == "patches":
                return Call("_convolution", (*inner.arguments, call.arguments[1]), {})
        return call

    def _constant(self, y: Tensor) -> Value:
        array = y.view.buffer.array
        assert array is not None, "This operation has no translation"
        value = self._builder.value(array.reshape(y.shape), array.dtype)
        if not y.has_batch:
            return value
        rows = self._builder.node("Shape", [self._an_input], np.int64, end=1)
        return value.along("Tile", joined([rows, rows.like([1] * (len(y.shape) - 1))], 0))

    def _operand(self, x: Tensor | float) -> Any:
        """A tensor's ONNX value in float32, or a number unchanged. Only indices skip this cast."""
        return self._values[x].cast(np.float32) if isinstance(x, Tensor) else x

    def detached_reshape(self, y: Tensor, x: Tensor, *_: int) -> Value:
        return self._values[x] if x.shape == y.shape else _shaped(self._values[x], y)

    def apply(self, _: Tensor, formula: Callable[..., Any], x: Tensor, *settings: float) -> Value:
        return FORMULAS[formula.__name__](self._operand(x), *settings)

    def add(self, _: Tensor, a: Tensor, b: Tensor | float) -> Value:
        return self._operand(a) + self._operand(b)

    def subtract(self, _: Tensor, a: Tensor, b: Tensor | float) -> Value:
        return self._operand(a) - self._operand(b)

    def times(self, _: Tensor, a: Tensor, b: Tensor | float) -> Value:
        return self._operand(a) * self._operand(b)

    def divide(self, _: Tensor, a: Tensor, b: Tensor | float) -> Value:
        return self._operand(a) / self._operand(b)

    def maximum(self, _: Tensor, a: Tensor, b: Tensor) -> Value:
        return self._operand(a).to("Max", self._operand(b))

    def leaky_relu(self, _: Tensor, x: Tensor, slopes: Tensor) -> Value:
        return self._operand(x).to("PRelu", self._operand(slopes))

    def scale_and_shift(self, _: Tensor, x: Tensor, factors: Tensor, shifts: Tensor) -> Value:
        return self._operand(x) * self._operand(factors) + self._operand(shifts)

    def product(self, _: Tensor, x: Tensor, kernel: Tensor) -> Value:
        factor = self._operand(kernel)
        return self._operand(x) @ (
            factor if len(kernel.shape) == 2 else factor.reshape(-1, kernel.shape[-1])
        )

    def transposed(self, _: Tensor, weight: Tensor) -> Value:
        return self._operand(weight).reshape(-1, weight.shape[-1]).transpose(1, 0)

    def head_products(
        self,
        y: Tensor,
        a: Tensor,
        b: Tensor,
        heads: int = 1,
        *,
        flips_a: bool = False,
        flips_b: bool = False,
    ) -> Value:
        left, right = (
            self._operand(x)
            .reshape(-1, x.shape[1], heads, x.shape[2] // heads)
            .transpose(0, 2, *((3, 1) if flips else (1, 3)))
            for x, flips in ((a, flips_a), (b, flips_b))
        )
        return _shaped((left @ right).transpose(0, 2, 1, 3), y)

    def _convolution(
        self, _: Tensor, x: Tensor, window: Window, kernel: Tensor, groups: int = 1
    ) -> Value:
        """ONNX has channels before the spatial axes, and a kernel's filters on its first axis."""
        sizes, rank = x.shape[1:-1], len(window.size)
        steps = window.output_sizes(sizes)
        cells = [window.coordinates(axis, sizes[axis], steps[axis]) for axis in range(rank)]
        before = [-int(each[0, 0]) for each in cells]
        after = [
            max(0, int(each[-1, -1]) + 1 - size) for each, size in zip(cells, sizes, strict=True)
        ]
        filters = self._operand(kernel).reshape(*window.size, -1, kernel.shape[-1])
        y = (
            self._operand(x)
            .transpose(0, rank + 1, *range(1, rank + 1))
            .to(
                "Conv",
                filters.transpose(rank + 1, rank, *range(rank)),
                kernel_shape=window.size,
                strides=window.strides,
                dilations=window.dilation,
                pads=before + after,
                group=groups,
            )
        )
        return y.transpose(0, *range(2, rank + 2), 1)

    def depthwise(self, y: Tensor, x: Tensor, weights: Tensor, window: Window) -> Value:
        return self._convolution(y, x, window, weights, groups=x.shape[-1])

    def _gather_runs(self, x: Tensor, run: int, positions: Array) -> Value:
        """Split each row into runs of `run` consecutive values, and gather those at `positions`."""
        runs = self._operand(x).reshape(-1, _row_size(x) // run, run)
        if (positions == PADDING).any():
            # PADDING is -1, which ONNX reads as the last run, so append a run of zeros.
            runs = runs.along("Pad", [0, 0, 0, 0, 1, 0])
        return runs.take(self._builder.value(positions, np.int32), 1)

    def take(self, y: Tensor, x: Tensor, positions: Array, _: tuple[int, ...]) -> Value:
        return _shaped(self._gather_runs(x, _row_size(y) // positions.size, positions.ravel()), y)

    def add_back(self, y: Tensor, x: Tensor, positions: Array, _: tuple[int, ...]) -> Value:
        run, targets = _row_size(x) // positions.size, positions.ravel()
        order = np.argsort(targets, kind="stable")[np.count_nonzero(targets == PADDING) :]
        places = np.arange(len(order)) - np.searchsorted(targets[order], targets[order])
        sources = np.full((_row_size(y) // run, places.max() + 1), PADDING)
        sources[targets[order], places] = order
        return _shaped(self._gather_runs(x, run, sources).along("ReduceSum", [2]), y)

    def blend(
        self, y: Tensor, x: Tensor, pixels: Array, shares: Array, _: tuple[int, ...]
    ) -> Value:
        weighted = self._gather_runs(x, x.shape[-1], pixels) * shares[..., None]
        return _shaped(weighted.along("ReduceSum", [2]), y)

    def maximum_pool(self, y: Tensor, x: Tensor, window: Window, **_: bool) -> Value:
        pixels = covered_pixels(window, x.shape[1:-1])
        inside = np.where(pixels == PADDING, pixels.max(axis=1, keepdims=True), pixels)
        return _shaped(self._gather_runs(x, x.shape[-1], inside).along("ReduceMax", [2]), y)

    def concatenate(self, _: Tensor, parts: Sequence[Tensor], axis: int) -> Value:
        return joined([self._operand(part) for part in parts], axis)

    def look_up(self, _: Tensor, table: Tensor, indices: Tensor, *__: Any) -> Value:
        return self._operand(table).take(self._values[indices], 0)

    def weighted_sum(self, _: Tensor, rows: Tensor, weights: Tensor) -> Value:
        summed = self._operand(weights).reshape(-1, 1, weights.shape[1]) @ self._operand(rows)
        return summed.reshape(-1, rows.shape[-1])

    def sum_along(self, _: Tensor, x: Tensor, axis: int) -> Value:
        return self._operand(x).along("ReduceSum", [axis])

    def repeat_along(self, _: Tensor, x: Tensor, axis: int, length: int) -> Value:
        return self._operand(x).along("Tile", np.where(np.arange(len(x.shape)) == axis, length, 1))

    def standardize(self, y: Tensor, x: Tensor, width: int, epsilon: float) -> Value:
        runs = self._operand(x).reshape(-1, width)
        return _shaped(runs.to("LayerNormalization", np.ones(width), epsilon=float(epsilon)), y)

    def softmax(self, _: Tensor, x: Tensor) -> Value:
        return self._operand(x).to("Softmax")

    def log_softmax(self, _: Tensor, x: Tensor) -> Value:
        return self._operand(x).to("LogSoftmax")

    def sparsemax(self, _: Tensor, x: Tensor) -> Value:
        """The threshold is the maximum over k of (the sum of the k largest values − 1) / k."""
        values, width = self._operand(x), x.shape[-1]
        count = self._builder.value([width], np.int64)
        ranked, _indices = self._builder.nodes("TopK", [values, count], [values.dtype, np.int64])
        thresholds = (ranked.along("CumSum", -1) - 1) / np.arange(1, width + 1)
        return (values - thresholds.along("ReduceMax", [-1])).to("Relu")

    def scan(
        self,
        _: Tensor,
        cell: Cell,
        formulas: tuple[tuple, tuple],
        x: Tensor,
        weights: tuple[Tensor, Tensor, Tensor],
        walk: Walk,
        *,
        initial: Tensor | None,
        mask: Tensor | None,
        dropout: None,
        gives_states: bool,
    ) -> Value:
        sequence, units = self._operand(x).reshape(-1, x.shape[1], x.shape[3]), weights[1].shape[0]
        first, real = (self._operand(each) if each else None for each in (initial, mask))
        values = list(map(self._operand, weights))
        return scanned(cell, formulas, sequence, values, units, walk, first, real, gives_states)


def _row_size(x: Tensor) -> int:
    return math.prod(x.shape[x.has_batch :])


def _shaped(value: Value, like: Tensor) -> Value:
    return value.reshape(*((-1, *like.shape[1:]) if like.has_batch else like.shape))
