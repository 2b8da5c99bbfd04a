"""Processor instructions that kernels need and Numba has no name for."""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic


def _call(builder: Any, name: str, result: Any, arguments: list[Any], **flags: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(builder.module.declare_intrinsic(name, fnty=kind), arguments, **flags)


def _prefetch(typing_context: Any, address: Any) -> Any:
    """Start loading an address, and carry on without waiting."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], ir.PointerType())
        # For reading, into the second-level cache, as data.
        hints = [ir.IntType(32)(hint) for hint in (0, 2, 1)]
        _call(builder, "llvm.prefetch", ir.VoidType(), [pointer, *hints])

    return numba.void(numba.uintp), emit


def _larger(typing_context: Any, first: Any, second: Any) -> Any:
    """Unlike `max`, this lets a search vectorise. The price is that it may pass over a NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.maxnum.f{first.bitwidth}"
        return _call(builder, name, arguments[0].type, arguments, fastmath=("nnan", "nsz"))

    return first(first, first), emit


prefetch: Any = intrinsic(_prefetch)
larger: Any = intrinsic(_larger)
