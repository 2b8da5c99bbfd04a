"""Processor instructions that kernels need and Numba has no name for."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba.extending import intrinsic

# A word is a 64-bit integer. Addresses and sizes are passed as words.
WORD, INDEX = ir.IntType(64), ir.IntType(32)


def _features() -> set[str]:
    """The CPU features that Numba compiles for.

    If Numba is configured with a CPU name but no list of features, none can be relied on.
    """
    config: Any = numba.config
    if config.CPU_FEATURES is None and config.CPU_NAME is None:
        return {name for name, is_on in binding.get_host_cpu_features().items() if is_on}
    return {each[1:] for each in (config.CPU_FEATURES or "").split(",") if each.startswith("+")}


FEATURES = _features()


def call(builder: Any, name: str, result: Any, arguments: list[Any], **flags: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(builder.module.declare_intrinsic(name, fnty=kind), arguments, **flags)


def pointer(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.PointerType())


def integer_intrinsic(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *values)`, which emits LLVM IR, into an intrinsic on int64 arguments."""

    def define(emit: Callable[..., Any]) -> Any:
        def typed(_: Any, *words: Any) -> Any:
            def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
                return emit(builder, *numba.core.cgutils.unpack_tuple(builder, arguments[0]))

            return result(numba.types.StarArgTuple([numba.int64] * len(words))), lower

        typed.__name__ = emit.__name__
        return intrinsic(typed)

    return define


@integer_intrinsic(numba.void)
def prefetch(builder: Any, address: Any) -> None:
    """Start loading an address, and carry on without waiting."""
    # For reading, into the second-level cache, as data.
    hints = [INDEX(hint) for hint in (0, 2, 1)]
    call(builder, "llvm.prefetch", ir.VoidType(), [pointer(builder, address), *hints])


@integer_intrinsic(numba.void)
def call_kernel(builder: Any, address: Any, *arguments: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [WORD] * len(arguments))
    builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


@integer_intrinsic(numba.void)
def call_routine(builder: Any, address: Any, *words: Any) -> None:
    """Call one kernel from another, by address.

    Inlining a large kernel would compile it again for each caller.
    """
    table = numba.core.cgutils.alloca_once(builder, WORD, len(words))
    for position, word in enumerate(words):
        builder.store(word, builder.gep(table, [WORD(position)]))
    # This is the signature of `compiler._entry`. A routine uses only the first argument.
    kind = ir.FunctionType(ir.VoidType(), [WORD] * 5)
    arguments = [builder.ptrtoint(table, WORD), *[WORD(0)] * 4]
    builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


@integer_intrinsic(numba.void)
def store_release(builder: Any, address: Any, value: Any) -> None:
    """Store a word. A thread that loads it also sees everything that this thread wrote before."""
    builder.store_atomic(value, builder.inttoptr(address, WORD.as_pointer()), "release", 8)


@integer_intrinsic(numba.int64)
def load_acquire(builder: Any, address: Any) -> Any:
    return builder.load_atomic(builder.inttoptr(address, WORD.as_pointer()), "acquire", 8)


@integer_intrinsic(numba.boolean)
def compare_and_swap(builder: Any, address: Any, old: Any, new: Any) -> Any:
    """Atomically replace `old` by `new`. Of several threads that try, only one gets True."""
    swap = builder.cmpxchg(builder.inttoptr(address, WORD.as_pointer()), old, new, "monotonic")
    return builder.extract_value(swap, 1)


def _larger(typing_context: Any, first: Any, second: Any) -> Any:
    """The larger of two floats. Unlike `max`, it lets a loop vectorise, but it may ignore a NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.maxnum.f{first.bitwidth}"
        return call(builder, name, arguments[0].type, arguments, fastmath=("nnan", "nsz"))

    return first(first, first), emit


larger: Any = intrinsic(_larger)
