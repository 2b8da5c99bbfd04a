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

# From the gradient of an operation's result, the gradient of each of its inputs.
GradientRule = Callable[["Tensor"], Sequence["Tensor"]]
OperationT = TypeVar("OperationT", bound=Callable[..., "Tensor"])


class Call(NamedTuple):
    name: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]


def traced(operation: OperationT) -> OperationT:
    """Let a result tell how it was made, so that it can be written in another format."""

    @wraps(operation)
    def call(*arguments: Any, **options: Any) -> "Tensor":
        y = operation(*arguments, **options)
        if y is not arguments[0]:
            y.calls += (Call(operation.__name__, arguments, options),)
        return y

    return call  # type: ignore[return-value]


class Tensor:
    # The operations define these: see `operator`.
    __add__: ClassVar[Callable[["Tensor", "Tensor | float"], "Tensor"]]
    __sub__: ClassVar[Callable[["Tensor", "Tensor | float"], "Tensor"]]
    __mul__: ClassVar[Callable[["Tensor", "Tensor | float"], "Tensor"]]
    __truediv__: ClassVar[Callable[["Tensor", "Tensor | float"], "Tensor"]]
    __matmul__: ClassVar[Callable[["Tensor", "Tensor"], "Tensor"]]

    def __init__(self, recording: "Recording", view: View, rows: Rows) -> None:
        self.recording, self.view, self.rows, self.shape = recording, view, rows, view.shape
        # What it was computed from, and how a gradient goes back to that.
        self.inputs: tuple[Tensor, ...] = ()
        self.gradient_rule: GradientRule | None = None
        # Whether it depends on anything whose gradient is wanted.
        self.needs_gradient = False
        # For a padded sequence: 1 at each real step, and 0 at the others. It lacks the last axis.
        self.mask: Tensor | None = None
        # Computes it again with a formula applied in the same pass, which may leave it unread.
        self.followed_by: Callable[..., None] | None = None
        # What it is made of, where an operation can use that and leave it unread. Looked-up rows
        # have their table and indices. A table's gradient has the indices, their weights and dy.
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
        self.inputs, self.gradient_rule = inputs, gradient
        if any(each.needs_gradient for each in inputs):
            self.needs_gradient = True
            self.recording.tape.append(self)
        return self

    def reshape(self, *shape: int) -> "Tensor":
        known = abs(math.prod(shape))
        shape = tuple(self.size // known if size == -1 else size for size in shape)
        return self.seen_as(*shape).computed_from(
            self, gradient=lambda dy: [dy.reshape(*self.shape)]
        )

    def with_mask(self, mask: "Tensor | None") -> "Tensor":
        same = self.reshape(*self.shape)
        same.mask = mask
        return same

    def detached(self) -> "Tensor":
        """The same values, through which no gradient flows."""
        return self.seen_as(*self.shape)

    def _rows_for(self, shape: tuple[int, ...]) -> Rows:
        return self.rows if self.has_batch else Rows(math.prod(shape[:-1]))

    @traced
    def seen_as(self, *shape: int) -> "Tensor":
        """For a kernel: the same values in another shape, with no gradient."""
        return Tensor(self.recording, self.view.reshape(shape), self._rows_for(shape))

    @property
    def flat(self) -> "Tensor":
        """In one long row, which is still cut where the matrix would be."""
        return Tensor(self.recording, self.view.reshape((self.size,)), self.rows)

    @property
    def matrix(self) -> "Tensor":
        """With the last axis as columns, and all other axes as rows."""
        if len(self.shape) == 2:
            return self
        return self.seen_as(math.prod(self.shape[:-1]), math.prod(self.shape[-1:]))

    @property
    def T(self) -> "Tensor":  # noqa: N802
        """The transposed matrix, for a product."""
        return Tensor(self.recording, self.matrix.view.transposed(), self.rows)

    def empty(self, *shape: int, dtype: Any = None) -> "Tensor":
        """For an operation's result, by default of this shape. It has the batch if this has."""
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
def _move(part: InOut, total: Out) -> None:
    for i in range(total.size):
        total[i], part[i] = part[i], 0


@kernel
def _move_onto(part: InOut, total: InOut) -> None:
    for i in range(total.size):
        total[i], part[i] = total[i] + part[i], 0


class Recording:
    """The work on one batch of `rows` rows."""

    def __init__(
        self,
        rows: int,
        dtype: Any,
        *,
        step: Array | None = None,
        seed: int = 0,
        is_mixed: bool = False,
    ) -> None:
        """`step` holds the number of a replay's first training step. Without it, layers predict.

        With `is_mixed`, products multiply in bfloat16.
        """
        self.batch, self.dtype = Rows(rows, is_batch=True), np.dtype(dtype)
        self.step, self.seed, self.is_mixed = step, seed, is_mixed
        self.is_training = step is not None
        # Whether layers that follow the batches' statistics may change theirs.
        self.follows_statistics = False
        self.program = Program(self.dtype, thread_count())
        # The results that need a gradient, in the order in which they were computed.
        self.tape: list[Tensor] = []
        # What operations have made once and may use again, and what they check after a replay.
        self.memo: dict[Any, Any] = {}
        self.checks: list[Callable[[], None]] = []
        self._shares: dict[Buffer, tuple[Tensor, PerPart]] = {}

    def tensor(self, array: Array, *, has_batch: bool = False) -> Tensor:
        """For memory from outside, such as a weight. It is read anew in every step."""
        rows = self.batch if has_batch else Rows(math.prod(array.shape[:-1]))
        return Tensor(self, self.program.view_of(array), rows)

    def constant(self, values: Any) -> Tensor:
        return self.tensor(np.array(values, self.dtype, order="C"))

    def empty(self, *shape: int, has_batch: bool = False, dtype: Any = None) -> Tensor:
        rows = self.batch if has_batch else Rows(math.prod(shape[:-1]))
        return Tensor(self, View.new(shape, np.dtype(dtype or self.dtype)), rows)

    def keep(self, tensor: Tensor) -> Array:
        """The array that will hold its values after each step."""
        return self.program.keep(tensor.view)

    def run(self, loop: Kernel, *values: Any, rows: Rows | None = None, reread: int = 0) -> None:
        """Add a call. It may be cut along `rows`, which by default are the first tensor's.

        Each piece gets its share of the tensors that have those rows, and all of any other.
        """
        rows = rows or next(value.rows for value in values if type(value) is Tensor)
        arguments = [self._argument(value, rows) for value in values]
        self.program.add(loop, rows, arguments, reread)

    def _argument(self, value: Any, rows: Rows) -> Any:
        if type(value) is Tensor:
            return Cut(value.view) if value.rows == rows and value.shape else value.view
        return self.program.view_of(value) if isinstance(value, np.ndarray) else value

    def adding_to(self, total: Tensor) -> View | PerPart:
        """An argument through which every piece of a call adds to `total`.

        An array from outside keeps a running total. Any other starts from zero in each step, and
        is complete after `collect`. Each part adds up a share of its own, so no order is left open.
        """
        buffer, parts = total.view.buffer, self.program.parts
        if buffer.array is not None and parts == 1:
            return total.view
        if buffer not in self._shares:
            stride = -(-total.size // CACHE_LINE) * CACHE_LINE
            memory = aligned_zeros((parts * stride,), buffer.dtype)
            view = View(Buffer(buffer.dtype, memory.size, memory), total.shape)
            self._shares[buffer] = total, PerPart(view, stride)
        return self._shares[buffer][1]

    def collect(self, total: Tensor) -> Tensor:
        is_running = total.view.buffer.array is not None
        if shares := self._shares.pop(total.view.buffer, None):
            memory, stride = shares[1].view.buffer, shares[1].stride
            for part in range(self.program.parts):
                share = Tensor(self, View(memory, (total.size,), None, part * stride), total.rows)
                self.run(_move_onto if part or is_running else _move, share, total.flat)
        return total

    def compile(self) -> "Step":
        for total, _ in list(self._shares.values()):
            self.collect(total)
        # Tensors form reference cycles, which would hold a dataset until the next collection.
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
