"""Tensors, and the recording that their operations are written into.

An operation computes nothing when it is called. It adds kernels to a program, and returns a tensor
that stands for values which every replay of that program will compute.
"""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from chainrule.engine.runtime.arrays import CACHE_LINE, Array, Buffer, View, aligned_zeros
from chainrule.engine.runtime.compiler import InOut, Kernel, Out, kernel
from chainrule.engine.runtime.program import Cut, PerPart, Program, Rows
from chainrule.engine.runtime.replay import Replay
from chainrule.engine.runtime.threads import thread_count

# Given the gradient of an operation's result, it returns the gradient of each input.
GradientRule = Callable[["Tensor"], Sequence["Tensor"]]
OperationT = TypeVar("OperationT", bound=Callable[..., "Tensor"])


class Call(NamedTuple):
    name: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]


def traced(operation: OperationT) -> OperationT:
    """Record each call in its result's `calls`, so that the network can be exported to ONNX."""

    @wraps(operation)
    def call(*arguments: Any, **options: Any) -> "Tensor":
        y = operation(*arguments, **options)
        if y is not arguments[0]:
            y.calls += (Call(operation.__name__, arguments, options),)
        return y

    return call  # type: ignore[return-value]


class Tensor:
    # Other modules attach these methods with the `operator` decorator.
    __add__: ClassVar[Callable[["Tensor", "Tensor | float"], "Tensor"]]
    __sub__: ClassVar[Callable[["Tensor", "Tensor | float"], "Tensor"]]
    __mul__: ClassVar[Callable[["Tensor", "Tensor | float"], "Tensor"]]
    __truediv__: ClassVar[Callable[["Tensor", "Tensor | float"], "Tensor"]]
    __matmul__: ClassVar[Callable[["Tensor", "Tensor"], "Tensor"]]

    def __init__(self, recording: "Recording", view: View, rows: Rows) -> None:
        self.recording, self.view, self.rows, self.shape = recording, view, rows, view.shape
        # The tensors that this one was computed from, and the rule that gives their gradients.
        self.inputs: tuple[Tensor, ...] = ()
        self.gradient_rule: GradientRule | None = None
        # Whether it depends on anything whose gradient is wanted.
        self.needs_gradient = False
        # For a padded sequence: 1 at each real step, and 0 at the others. It lacks the last axis.
        self.mask: Tensor | None = None
        # If set, `run_fused(formula, out, *settings)` recomputes this tensor and applies an
        # elementwise formula in the same kernel. The original call is then dropped if nothing else
        # reads its result.
        self.run_fused: Callable[..., None] | None = None
        # The operands that this tensor was built from, for operations that can use them directly
        # and so avoid computing it. Looked-up rows have (table, indices). A table's gradient from
        # `weighted_sum` has (indices, weights, dy).
        self.parts: tuple[Tensor, ...] = ()
        # The operations that returned it, innermost first.
        self.calls: tuple[Call, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_batch(self) -> bool:
        return self.rows.is_batch

    def computed_from(self, *inputs: "Tensor", gradient: GradientRule) -> "Tensor":
        """Record the inputs and the gradient rule, and join the tape if a gradient is needed."""
        self.inputs, self.gradient_rule = inputs, gradient
        if any(each.needs_gradient for each in inputs):
            self.needs_gradient = True
            self.recording.tape.append(self)
        return self

    def reshape(self, *shape: int) -> "Tensor":
        known = abs(math.prod(shape))
        shape = tuple(self.size // known if size == -1 else size for size in shape)
        return self.detached_reshape(*shape).computed_from(
            self, gradient=lambda dy: [dy.reshape(*self.shape)]
        )

    def with_mask(self, mask: "Tensor | None") -> "Tensor":
        same = self.reshape(*self.shape)
        same.mask = mask
        return same

    def detached(self) -> "Tensor":
        """The same values, through which no gradient flows."""
        return self.detached_reshape(*self.shape)

    def _rows_for(self, shape: tuple[int, ...]) -> Rows:
        return self.rows if self.has_batch else Rows(math.prod(shape[:-1]))

    @traced
    def detached_reshape(self, *shape: int) -> "Tensor":
        """The same values in another shape. Unlike `reshape`, it passes no gradient back."""
        return Tensor(self.recording, self.view.reshape(shape), self._rows_for(shape))

    @property
    def flat(self) -> "Tensor":
        """A one-dimensional view. Calls still split it at the boundaries of the original rows."""
        return Tensor(self.recording, self.view.reshape((self.size,)), self.rows)

    @property
    def matrix(self) -> "Tensor":
        """A view with the last axis as columns, and all other axes as rows."""
        if len(self.shape) == 2:
            return self
        return self.detached_reshape(math.prod(self.shape[:-1]), math.prod(self.shape[-1:]))

    @property
    def T(self) -> "Tensor":  # noqa: N802
        """The transposed matrix, for a product."""
        return Tensor(self.recording, self.matrix.view.transposed(), self.rows)

    def empty(self, *shape: int, dtype: Any = None) -> "Tensor":
        """A new tensor for a result, by default of this shape. It is batched if this one is."""
        shape = shape or self.shape
        view = View.new(shape, np.dtype(dtype or self.recording.dtype))
        return Tensor(self.recording, view, self._rows_for(shape))


def operator(name: str) -> Callable[[OperationT], OperationT]:
    """Let an operation be written with one of Python's operators."""

    def define(operation: OperationT) -> OperationT:
        setattr(Tensor, name, operation)
        return operation

    return define


@kernel
def _move_partial_sum(part: InOut, total: Out) -> None:
    """Copy a part's sum to the total, and clear it for the next step."""
    for i in range(total.size):
        total[i], part[i] = part[i], 0


@kernel
def _add_partial_sum(part: InOut, total: InOut) -> None:
    """Add a part's sum to the total, and clear it for the next step."""
    for i in range(total.size):
        total[i], part[i] = total[i] + part[i], 0


class Recording:
    """Collects the operations on one batch of `rows` rows into a program."""

    def __init__(
        self,
        rows: int,
        dtype: Any,
        *,
        step: Array | None = None,
        seed: int = 0,
        is_mixed: bool = False,
    ) -> None:
        """`step` holds the number of the first training step of each replay.

        Without `step`, layers run in inference mode. With `is_mixed`, matrix products multiply in
        bfloat16.
        """
        self.batch, self.dtype = Rows(rows, is_batch=True), np.dtype(dtype)
        self.step, self.seed, self.is_mixed = step, seed, is_mixed
        self.is_training = step is not None
        # Whether BatchNormalization layers update their moving statistics.
        self.follows_statistics = False
        self.program = Program(self.dtype, thread_count())
        # The results that need a gradient, in the order in which they were computed.
        self.tape: list[Tensor] = []
        # Values that operations cache, to use again later in the same recording.
        self.memo: dict[Any, Any] = {}
        # These run after each replay, and raise if a kernel met bad data.
        self.checks: list[Callable[[], None]] = []
        self._partial_sums: dict[Buffer, tuple[Tensor, PerPart]] = {}

    def tensor(self, array: Array, *, has_batch: bool = False) -> Tensor:
        """Wrap an existing array, such as a weight. Every step reads its current values."""
        rows = self.batch if has_batch else Rows(math.prod(array.shape[:-1]))
        return Tensor(self, self.program.view_of(array), rows)

    def constant(self, values: Any) -> Tensor:
        return self.tensor(np.array(values, self.dtype, order="C"))

    def empty(self, *shape: int, has_batch: bool = False, dtype: Any = None) -> Tensor:
        rows = self.batch if has_batch else Rows(math.prod(shape[:-1]))
        return Tensor(self, View.new(shape, np.dtype(dtype or self.dtype)), rows)

    def keep(self, tensor: Tensor) -> Array:
        """Return the array that will hold the tensor's values after each step."""
        return self.program.keep(tensor.view)

    def run(self, loop: Kernel, *values: Any, rows: Rows | None = None, reread: int = 0) -> None:
        """Record a kernel call that may be split along `rows`, by default the first tensor's.

        Tensors that have those rows are split with the call. Every piece sees the whole of any
        other argument. For `reread`, see `program.Call`.
        """
        rows = rows or next(value.rows for value in values if type(value) is Tensor)
        arguments = [self._argument(value, rows) for value in values]
        self.program.add(loop, rows, arguments, reread)

    def _argument(self, value: Any, rows: Rows) -> Any:
        if type(value) is Tensor:
            return Cut(value.view) if value.rows == rows and value.shape else value.view
        return self.program.view_of(value) if isinstance(value, np.ndarray) else value

    def adding_to(self, total: Tensor) -> View | PerPart:
        """Return a kernel argument through which every piece of a call adds to `total`.

        If `total` wraps an existing array, it accumulates across steps. Otherwise it starts from
        zero in each step, and is complete after `collect`. Each part keeps its own partial sum, so
        the order of the additions does not depend on the threads.
        """
        buffer, parts = total.view.buffer, self.program.parts
        if buffer.array is not None and parts == 1:
            return total.view
        if buffer not in self._partial_sums:
            stride = -(-total.size // CACHE_LINE) * CACHE_LINE
            memory = aligned_zeros((parts * stride,), buffer.dtype)
            view = View(Buffer(buffer.dtype, memory.size, memory), total.shape)
            self._partial_sums[buffer] = total, PerPart(view, stride)
        return self._partial_sums[buffer][1]

    def collect(self, total: Tensor) -> Tensor:
        """Record the calls that add the parts' partial sums into `total`, and return it."""
        is_running = total.view.buffer.array is not None
        if partial_sums := self._partial_sums.pop(total.view.buffer, None):
            memory, stride = partial_sums[1].view.buffer, partial_sums[1].stride
            for part in range(self.program.parts):
                partial_sum = Tensor(
                    self, View(memory, (total.size,), None, part * stride), total.rows
                )
                self.run(
                    _add_partial_sum if part or is_running else _move_partial_sum,
                    partial_sum,
                    total.flat,
                )
        return total

    def compile(self) -> "Step":
        for total, _ in list(self._partial_sums.values()):
            self.collect(total)
        # Let go of the program. Tensors form reference cycles, which would otherwise keep a dataset
        # alive until the next garbage collection.
        program, self.program = self.program, Program(self.dtype)
        return Step(Replay(program), self.checks)


class Step:
    """A recording that is ready to run."""

    def __init__(self, replay: Replay, checks: list[Callable[[], None]]) -> None:
        self._replay, self._checks, self.bytes = replay, checks, replay.bytes

    def run(self, steps: int = 1, rows: int = 0) -> None:
        self._replay.run(steps, rows)
        for check in self._checks:
            check()
