"""A program: plain data that lists kernels with their buffers and numbers."""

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
    """What a call's work can be cut along: the rows of the batch, or of a weight."""

    count: int  # type: ignore[assignment]
    is_batch: bool = False


WHOLE = Rows(1)


class Cut(NamedTuple):
    """An argument whose first axis goes with the call's rows. Each piece sees only its share."""

    view: View
    # The second axis goes with them instead. Only the address moves, and no size changes.
    by_columns: bool = False


class PerPart(NamedTuple):
    """An argument of which each part has a copy, that many values after the one before."""

    view: View
    stride: int


class Access(NamedTuple):
    """How a call uses one array."""

    view: View
    role: str
    # In bytes: from one of the call's rows to the next, which is 0 unless it is cut.
    row_step: int
    part_step: int
    # The length of the first axis for each row, or 0 if that is fixed.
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
    # An Access for each array, and a role with its value for each number.
    arguments: list[Any]
    accesses: list[Access]
    # The bytes that each piece reads again, which are worth spreading over many rows.
    reread: int


@dataclass
class Program:
    dtype: np.dtype
    # How many parts its loops are cut into. That decides the rounding; the threads do not.
    parts: int = 1
    calls: list[Call] = field(default_factory=list)
    _outside: dict[tuple[int, int, np.dtype], Buffer] = field(default_factory=dict)

    def view_of(self, array: Array) -> View:
        """For memory from outside. Where a kernel writes, two such arrays are the same or apart."""
        if not array.flags.c_contiguous:
            raise ValueError("Kernels take contiguous arrays")
        fresh = Buffer(array.dtype, array.size, array, is_visible=True)
        key = address_of(array), array.size, array.dtype
        return View(self._outside.setdefault(key, fresh), array.shape)

    def keep(self, view: View) -> Array:
        """The array in which these values will be after each step."""
        buffer = view.buffer
        if buffer.array is None:
            buffer.array = aligned_zeros((buffer.size,), buffer.dtype)
        buffer.is_visible = True
        return buffer.array.reshape(view.shape)

    def add(self, kernel: Kernel, rows: Rows, values: Sequence[Any], reread: int = 0) -> None:
        """`values` are the kernel's arguments, but for those that the runtime supplies."""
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
