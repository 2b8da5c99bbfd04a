"""A program: plain data that lists kernel calls with their buffers and scalar arguments.

The runtime uses these terms:

- A *step* is one run of the whole program, such as training on one batch.
- A *loop* is a group of calls that go over the same rows. See `schedule`.
- A *part* is one thread's share of a loop's rows. Any thread may compute any part.
- A *piece* is the few rows of a part that go through all of a loop's calls together.
- A *role* says how a kernel uses an argument, such as "in" or "out". See `compiler`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from chainrule.engine.runtime.arrays import Array, Buffer, View, address_of, aligned_zeros
from chainrule.engine.runtime.compiler import Kernel

_WRITING_ROLES = frozenset(("out", "inout", "total", "strided out", "strided total"))
_ARRAY_ROLES = _WRITING_ROLES | {"in", "strided"}


class Rows(NamedTuple):
    """The axis along which a call's work can be split: the rows of the batch, or of a weight."""

    count: int  # type: ignore[assignment]
    is_batch: bool = False


# For a call that must not be split.
WHOLE = Rows(1)


class Cut(NamedTuple):
    """An argument that is split along its first axis, so that each piece sees only its own rows."""

    view: View
    # Split along the second axis instead. A piece then gets an offset address but the full shape.
    by_columns: bool = False


class PerPart(NamedTuple):
    """An argument of which each part has its own copy. The copies are `stride` values apart."""

    view: View
    stride: int


class Access(NamedTuple):
    """How a call uses one array."""

    view: View
    role: str
    # The bytes from one of the call's rows to the next. It is 0 unless the argument is `Cut`.
    row_step: int
    # The bytes from one part's copy to the next. It is 0 unless the argument is `PerPart`.
    part_step: int
    # How many entries of the first axis belong to each row, or 0 if that axis is not split.
    length_per_row: int

    @property
    def writes(self) -> bool:
        return self.role in _WRITING_ROLES

    @property
    def adds(self) -> bool:
        return self.role.endswith("total")


@dataclass(eq=False, slots=True)
class Call:
    kernel: Kernel
    rows: Rows
    # An Access for each array, and a (role, value) pair for each scalar.
    arguments: list[Any]
    accesses: list[Access]
    # The bytes that every piece reads in full, such as a weight matrix. The more there are, the
    # more rows a piece is given.
    reread: int


@dataclass
class Program:
    dtype: np.dtype
    # How many parts each loop is split into. Rounding depends on this number, but not on which
    # threads compute the parts.
    parts: int = 1
    calls: list[Call] = field(default_factory=list)
    _external_buffers: dict[tuple[int, int, np.dtype], Buffer] = field(default_factory=dict)

    def view_of(self, array: Array) -> View:
        """A view of an existing array, such as a weight.

        If a kernel writes to one of two such arrays, they must be identical or not overlap at all.
        """
        if not array.flags.c_contiguous:
            raise ValueError("Kernels take contiguous arrays")
        fresh = Buffer(array.dtype, array.size, array, is_visible=True)
        key = address_of(array), array.size, array.dtype
        return View(self._external_buffers.setdefault(key, fresh), array.shape)

    def keep(self, view: View) -> Array:
        """Return the array that will hold the view's values after each step."""
        buffer = view.buffer
        if buffer.array is None:
            buffer.array = aligned_zeros((buffer.size,), buffer.dtype)
        buffer.is_visible = True
        return buffer.array.reshape(view.shape)

    def add(self, kernel: Kernel, rows: Rows, values: Sequence[Any], reread: int = 0) -> None:
        """Append a call. `values` are its arguments, except those that the runtime supplies."""
        arguments: list[Any] = []
        accesses, given = [], list(reversed(values))
        roles = kernel.roles
        for position, role in enumerate(chain(roles, repeat(roles[-1]))):
            if role in ("first", "repeat") and position < len(roles):
                arguments.append((role, None))
            elif not given:
                break
            elif role in _ARRAY_ROLES:
                accesses.append(_access(given.pop(), role, rows))
                arguments.append(accesses[-1])
            else:
                arguments.append((role, given.pop()))
        self.calls.append(Call(kernel, rows, arguments, accesses, reread))


def _access(value: View | Cut | PerPart, role: str, rows: Rows) -> Access:
    view = value if type(value) is View else value[0]
    assert isinstance(view, View)
    if view.strides is not None and not role.startswith("strided"):
        raise ValueError("This argument must be contiguous")
    width = view.buffer.dtype.itemsize
    if isinstance(value, Cut):
        axis = int(value.by_columns)
        share, rest = divmod(view.shape[axis], rows.count)
        if rest:
            raise ValueError(f"{view.shape} cannot be cut into {rows.count} rows")
        return Access(view, role, share * view.steps[axis] * width, 0, 0 if axis else share)
    return Access(view, role, 0, value.stride * width if isinstance(value, PerPart) else 0, 0)
