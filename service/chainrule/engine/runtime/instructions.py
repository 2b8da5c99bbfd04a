"""Processor instructions that kernels need and Numba has no name for."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba.extending import intrinsic

WORD, INDEX = ir.IntType(64), ir.IntType(32)


def _features() -> set[str]:
    """Those that Numba compiles for. Of a processor that is only named, none can be relied on."""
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


def on_words(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make an instruction of `emit(builder, *values)`, whose values are all whole numbers."""

    def define(emit: Callable[..., Any]) -> Any:
        def typed(_: Any, *words: Any) -> Any:
            def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
                return emit(builder, *numba.core.cgutils.unpack_tuple(builder, arguments[0]))

            return result(numba.types.StarArgTuple([numba.int64] * len(words))), lower

        typed.__name__ = emit.__name__
        return intrinsic(typed)

    return define


@on_words(numba.void)
def prefetch(builder: Any, address: Any) -> None:
    """Start loading an address, and carry on without waiting."""
    # For reading, into the second-level cache, as data.
    hints = [INDEX(hint) for hint in (0, 2, 1)]
    call(builder, "llvm.prefetch", ir.VoidType(), [pointer(builder, address), *hints])


@on_words(numba.void)
def call_kernel(builder: Any, address: Any, *arguments: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [WORD] * len(arguments))
    builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


@on_words(numba.void)
def call_routine(builder: Any, address: Any, *words: Any) -> None:
    """Call a kernel from another. Inlining a large one would compile it again for each caller."""
    table = numba.core.cgutils.alloca_once(builder, WORD, len(words))
    for position, word in enumerate(words):
        builder.store(word, builder.gep(table, [WORD(position)]))
    kind = ir.FunctionType(ir.VoidType(), [WORD] * 5)
    arguments = [builder.ptrtoint(table, WORD), *[WORD(0)] * 4]
    builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


@on_words(numba.void)
def publish(builder: Any, address: Any, value: Any) -> None:
    """Store a number. A thread that sees it also sees all that this one wrote before."""
    builder.store_atomic(value, builder.inttoptr(address, WORD.as_pointer()), "release", 8)


@on_words(numba.int64)
def published(builder: Any, address: Any) -> Any:
    return builder.load_atomic(builder.inttoptr(address, WORD.as_pointer()), "acquire", 8)


@on_words(numba.boolean)
def claim(builder: Any, address: Any, old: Any, new: Any) -> Any:
    """Replace `old` by `new`. Of several threads that try, one succeeds."""
    swap = builder.cmpxchg(builder.inttoptr(address, WORD.as_pointer()), old, new, "monotonic")
    return builder.extract_value(swap, 1)


def _larger(typing_context: Any, first: Any, second: Any) -> Any:
    """Unlike `max`, this lets a search vectorise. The price is that it may pass over a NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.maxnum.f{first.bitwidth}"
        return call(builder, name, arguments[0].type, arguments, fastmath=("nnan", "nsz"))

    return first(first, first), emit


larger: Any = intrinsic(_larger)
