"""Kernels: loops that are written for Numba, and called by their address from a program.

A kernel's annotations say how it uses each argument. It is compiled for the types that it meets,
such as float32, and float64 for a gradient check. It must not allocate or raise.
"""

import inspect
import types
import zlib
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, register_jitable
from numba.np.arrayobj import populate_array

from chainrule.engine.runtime.arrays import Array, Real

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

# A plain `Array` is only read. `Out` is written, `InOut` is read and written, and `Total` is only
# added to.
Out = Annotated[Array, "out"]
InOut = Annotated[Array, "inout"]
Total = Annotated[Array, "total"]
# A matrix with any strides: its address, rows and columns, and their strides in bytes.
Strided = Annotated[tuple[int, int, int, int, int], "strided"]
StridedOut = Annotated[tuple[int, int, int, int, int], "strided out"]
StridedTotal = Annotated[tuple[int, int, int, int, int], "strided total"]
# Another kernel, which takes only strided matrices and whole numbers, for `call_routine`.
Routine = Annotated[int, "routine"]
# The runtime supplies these two arguments. `First` is the index of the current piece's first row.
# `Repeat` is the index of the current step within one `Replay.run`, from 0.
First = Annotated[int, "first"]
Repeat = Annotated[int, "repeat"]

_PLAIN_ROLES = {Array: "in", Real: "real", float: "float", int: "int", bool: "int"}

# In a program's table, an array begins with five 64-bit words: its address, the bytes to add to
# that for each row and for each part, and the length of its first axis as a fixed term and a term
# for each row. The sizes of its other axes follow.

# Sums may be reordered, so they vectorise. NaN and infinity keep their meaning.
_REORDERING: Any = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}
# These options keep the order of operations, and allow only fused multiply-adds.
AS_WRITTEN: Any = {"error_model": "numpy", "fastmath": {"contract"}, "forceinline": True}


@cache
def source_digest() -> str:
    """A checksum of the kernels' source files, which goes into the names of cached functions.

    Numba's cache notices changes to a function's own file, but not to the files that it calls into.
    """
    runtime, digest = Path(__file__).parent, 0
    for path in sorted(runtime.parent.glob("*/*.py")):
        source = path.read_bytes()
        if path.parent == runtime or b"engine.runtime." in source:
            digest = zlib.crc32(source, digest)
    return f"{digest:08x}"


def inlined(function: FunctionT) -> FunctionT:
    """Let kernels call this function at no cost."""
    return register_jitable(**AS_WRITTEN)(function)


def compiled(function: FunctionT, nogil: bool = False) -> FunctionT:
    """Compile a function that Python calls directly, rather than through a program."""
    function.__qualname__ += f"_{source_digest()}"
    return numba.njit(cache=True, nogil=nogil, **_REORDERING)(function)


class Kernel:
    def __init__(self, function: Callable[..., None], name: str | None = None) -> None:
        """If one function is specialised for several formulas, each needs its own `name`."""
        self.name = function.__qualname__ = name or function.__name__
        self._function = register_jitable(forceinline=True, **_REORDERING)(function)
        self._entries: dict[str, Any] = {}

    @cached_property
    def roles(self) -> list[str]:
        """The role of each parameter. The last role also applies to any further arguments."""
        annotations = inspect.get_annotations(self._function).items()
        kinds = (kind for name, kind in annotations if name != "return")
        return [_PLAIN_ROLES.get(kind) or kind.__metadata__[0] for kind in kinds]

    def address(self, signature: str) -> int:
        """The address of the code for these argument types, which is compiled on first use."""
        if signature not in self._entries:
            scope = {**globals(), "_KERNEL": self._function, "_SIGNATURE": signature}
            entry = types.FunctionType(_entry.__code__, scope)
            entry.__qualname__ = f"{self.name}_{zlib.crc32(signature.encode()):x}_{source_digest()}"
            compile_entry = numba.cfunc(numba.void(*[numba.int64] * 5), cache=True, **_REORDERING)
            # Only `_entries` keeps the code alive. If two threads compile at once, both must use
            # the entry that was stored first.
            self._entries.setdefault(signature, compile_entry(entry))
        return self._entries[signature].address

    def routine_address(self) -> int:
        return self.address(" ".join("int64" if r == "int" else "strided" for r in self.roles))


@inlined
def as_argument(matrix: Strided) -> tuple[int, ...]:
    """A matrix's words for `call_routine`, laid out as in a program."""
    return matrix[0], 0, 0, matrix[1], 0, matrix[2], matrix[3], matrix[4]


kernel = Kernel
# These are placeholders. `Kernel.address` copies `_entry` with globals that hold real values.
_KERNEL: Any = None
_SIGNATURE = ""


def _entry(words: int, first: int, count: int, part: int, repeat: int) -> None:
    """Run a kernel on `count` rows from row `first`. Its arguments are at the address `words`."""
    _KERNEL(*_unpacked(_SIGNATURE, words, first, count, part, repeat))


def _type_of(code: str) -> Any:
    """A code is a role or a dtype, such as "first" or "float32", or "float32:2" for a matrix."""
    name, _, axes = code.partition(":")
    if name == "strided":
        return numba.types.UniTuple(numba.int64, 5)
    value = numba.int64 if name in ("first", "repeat") else numba.from_dtype(np.dtype(name))
    return numba.types.Array(value, int(axes), "C") if axes else value


def _unpack(
    _: Any, signature: Any, words: Any, first: Any, count: Any, part: Any, repeat: Any
) -> Any:
    """Emit the code that builds a kernel's arguments for one piece from the program's table."""
    codes = signature.literal_value.split()
    result = numba.types.Tuple([_type_of(code) for code in codes])

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        start, first, count, part, repeat = arguments[1:]
        position, word = 0, ir.IntType(64)

        def read(kind: Any = word) -> Any:
            nonlocal position
            place = builder.inttoptr(builder.add(start, word(8 * position)), kind.as_pointer())
            position += 1
            return builder.load(place, typ=kind)

        def argument(code: str, kind: Any) -> Any:
            if code in ("first", "repeat"):
                return first if code == "first" else repeat
            if ":" not in code and code != "strided":
                return read(context.get_value_type(kind))
            address = builder.add(read(), builder.mul(read(), first))
            address = builder.add(address, builder.mul(read(), part))
            length = builder.add(read(), builder.mul(read(), count))
            if code == "strided":
                return context.make_tuple(builder, kind, [address, length, read(), read(), read()])
            shape = [length, *(read() for _ in range(kind.ndim - 1))]
            strides = [word(kind.dtype.bitwidth // 8)]
            for size in shape[:0:-1]:
                strides.insert(0, builder.mul(strides[0], size))
            array = context.make_array(kind)(context, builder)
            data = builder.inttoptr(address, array.data.type)
            populate_array(array, data, shape, strides, strides[-1], meminfo=None)
            return array._getvalue()

        return context.make_tuple(builder, result, list(map(argument, codes, result)))

    return result(signature, words, first, count, part, repeat), emit


_unpacked: Any = intrinsic(prefer_literal=True)(_unpack)
