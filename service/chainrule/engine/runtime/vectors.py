"""Inner loops that must fill the processor's vector registers, which Numba's own code would not.

They are written with LLVM's vector types, which LLVM maps to the registers that the processor has.
Only the sizes depend on the machine. All addresses and strides are in bytes, and `width` is the
size of one value in bytes.

A *tile* is a block of a matrix product's result that is summed in registers. A *panel* is a strip
of the right factor's columns, as wide as the widest tile. A *run* is a short contiguous array, such
as a pixel's channels.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from chainrule.engine.runtime.instructions import (
    FEATURES,
    INDEX,
    WORD,
    call,
    integer_intrinsic,
    pointer,
)

_HAS_AVX512 = "avx512f" in FEATURES
HAS_BFLOAT16 = _HAS_AVX512 and "avx512bf16" in FEATURES
# The bytes in one vector, and the vectors across the widest tile. Its six rows of sums, and one
# row of the right factor, then take nearly all the registers.
VECTOR_BYTES, TILE_VECTORS = (64, 4) if _HAS_AVX512 else (32, 2)
PANEL_BYTES = VECTOR_BYTES * TILE_VECTORS


class _BFloat16(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat16)

    def __hash__(self) -> int:
        return hash("bfloat")


class _Vectors:
    """Emits vector instructions for values of one size."""

    def __init__(self, builder: Any, width: int) -> None:
        self.builder, self.lanes = builder, VECTOR_BYTES // width
        self.value = ir.FloatType() if width == 4 else ir.DoubleType()
        self.type = ir.VectorType(self.value, self.lanes)
        self.zero = ir.Constant(self.type, None)
        self._suffix, self._alignment = f"v{self.lanes}f{8 * width}", INDEX(width)

    def at(self, address: Any, stride: Any, count: Any) -> Any:
        """The address `address + stride * count`."""
        stride, count = (WORD(n) if isinstance(n, int) else n for n in (stride, count))
        return self.builder.add(address, self.builder.mul(stride, count))

    def shuffled(self, first: Any, second: Any, order: list[int]) -> Any:
        indices = ir.Constant(ir.VectorType(INDEX, len(order)), order)
        return self.builder.shuffle_vector(first, second, indices)

    def broadcast(self, value: Any) -> Any:
        empty = ir.Constant(ir.VectorType(value.type, self.lanes), ir.Undefined)
        first = self.builder.insert_element(empty, value, INDEX(0))
        return self.shuffled(first, empty, [0] * self.lanes)

    def first_lanes(self, count: Any) -> Any:
        """A mask that selects the first `count` lanes."""
        lanes = ir.Constant(ir.VectorType(INDEX, self.lanes), list(range(self.lanes)))
        return self.builder.icmp_signed(
            "<", lanes, self.broadcast(self.builder.trunc(count, INDEX))
        )

    def load(self, address: Any, mask: Any = None) -> Any:
        place = pointer(self.builder, address)
        if mask is None:
            return self.builder.load(place, typ=self.type, align=4)
        arguments = [place, self._alignment, mask, self.zero]
        return call(self.builder, f"llvm.masked.load.{self._suffix}.p0", self.type, arguments)

    def store(self, vector: Any, address: Any, mask: Any = None) -> None:
        place = pointer(self.builder, address)
        if mask is None:
            self.builder.store(vector, place, align=4)
        else:
            arguments = [vector, place, self._alignment, mask]
            call(self.builder, f"llvm.masked.store.{self._suffix}.p0", ir.VoidType(), arguments)

    def multiply_add(self, left: Any, right: Any, total: Any, are_pairs: bool) -> Any:
        if not are_pairs:
            return call(
                self.builder, f"llvm.fmuladd.{self._suffix}", self.type, [left, right, total]
            )
        halves = ir.VectorType(_BFloat16(), 2 * self.lanes)
        factors = [self.builder.bitcast(each, halves) for each in (right, left)]
        return call(self.builder, "llvm.x86.avx512bf16.dpbf16ps.512", self.type, [total, *factors])


@cache
def tile(width: int, height: int, vectors: int, is_ragged: bool, are_pairs: bool) -> Any:
    """An intrinsic that computes a tile of up to `height` rows by `vectors` vectors of columns.

    The sums stay in registers. With `is_ragged`, the last vector may be only partly filled. With
    `are_pairs`, each value of the factors holds two bfloat16s. If the argument `adds` is not 0, the
    product is added to the output.
    """

    def multiply_tile(builder: Any, *words: Any) -> None:
        left, left_row, left_inner, right, right_row, out, out_row = words[:7]
        rows, columns, depth, adds = words[7:]
        emit, last_row = _Vectors(builder, width), builder.sub(rows, WORD(1))
        edge = emit.first_lanes(builder.sub(columns, WORD((vectors - 1) * emit.lanes)))
        masks = [None] * (vectors - 1) + [edge if is_ragged else None]
        # Rows past the end repeat the last one, and so store the same values again.
        numbers = [
            builder.select(builder.icmp_signed("<", WORD(i), rows), WORD(i), last_row)
            for i in range(height)
        ]
        cells = [
            (i, j, emit.at(emit.at(out, out_row, numbers[i]), VECTOR_BYTES, j))
            for i in range(height)
            for j in range(vectors)
        ]
        sums = {(i, j): cgutils.alloca_once_value(builder, emit.zero) for i, j, _ in cells}
        with builder.if_then(builder.icmp_signed("!=", adds, WORD(0))):
            for i, j, place in cells:
                builder.store(emit.load(place, masks[j]), sums[i, j])
        starts = [emit.at(left, left_row, number) for number in numbers]
        with cgutils.for_range(builder, depth) as loop:
            row = emit.at(right, right_row, loop.index)
            factors = [emit.load(emit.at(row, VECTOR_BYTES, j), masks[j]) for j in range(vectors)]
            for i, start in enumerate(starts):
                place = pointer(builder, emit.at(start, left_inner, loop.index))
                value = emit.broadcast(builder.load(place, typ=emit.value))
                for j, factor in enumerate(factors):
                    total = emit.multiply_add(value, factor, builder.load(sums[i, j]), are_pairs)
                    builder.store(total, sums[i, j])
        for i, j, place in cells:
            emit.store(builder.load(sums[i, j]), place, masks[j])

    return integer_intrinsic(numba.void)(multiply_tile)


@cache
def weighted_sum(width: int, vectors: int, are_scalars: bool) -> Any:
    """An intrinsic for a weighted sum of the rows whose indices an int32 table lists.

    Each term's weight is a row of factors, or with `are_scalars` a single number. Negative indices
    are skipped.
    """

    def add_listed_rows(builder: Any, *words: Any) -> None:
        rows, row_step, table, terms, factors, factor_step, out, columns, adds = words
        emit = _Vectors(builder, width)
        edge = emit.first_lanes(builder.sub(columns, WORD((vectors - 1) * emit.lanes)))
        masks = [None] * (vectors - 1) + [edge]

        def row_at(address: Any) -> list[Any]:
            return [emit.load(emit.at(address, VECTOR_BYTES, j), m) for j, m in enumerate(masks)]

        sums = [cgutils.alloca_once_value(builder, emit.zero) for _ in masks]
        with builder.if_then(builder.icmp_signed("!=", adds, WORD(0))):
            for total, value in zip(sums, row_at(out), strict=True):
                builder.store(value, total)
        with cgutils.for_range(builder, terms) as loop:
            entry = builder.load(pointer(builder, emit.at(table, 4, loop.index)), typ=INDEX)
            with builder.if_then(builder.icmp_signed(">=", entry, INDEX(0)), likely=True):
                values = row_at(emit.at(rows, row_step, builder.sext(entry, WORD)))
                place = emit.at(factors, factor_step, loop.index)
                if are_scalars:
                    scalar = builder.load(pointer(builder, place), typ=emit.value)
                weights = [emit.broadcast(scalar)] * vectors if are_scalars else row_at(place)
                for total, value, weight in zip(sums, values, weights, strict=True):
                    builder.store(
                        emit.multiply_add(value, weight, builder.load(total), False), total
                    )
        for j, (total, mask) in enumerate(zip(sums, masks, strict=True)):
            emit.store(builder.load(total), emit.at(out, VECTOR_BYTES, j), mask)

    return integer_intrinsic(numba.void)(add_listed_rows)


@cache
def block_copiers(width: int) -> tuple[Any, Any]:
    """Two intrinsics: one copies up to one vector, and one transposes a square block."""

    def copy_vector(builder: Any, source: Any, target: Any, count: Any) -> None:
        emit = _Vectors(builder, width)
        mask = emit.first_lanes(count)
        emit.store(emit.load(source, mask), target, mask)

    def transpose_block(builder: Any, *words: Any) -> None:
        source, source_row, rows, columns, target, target_row = words
        emit = _Vectors(builder, width)
        size, half = emit.lanes, emit.lanes // 2

        def mask(line: int, lines: Any, length: Any) -> Any:
            is_inside = builder.icmp_signed("<", WORD(line), lines)
            return emit.first_lanes(builder.select(is_inside, length, WORD(0)))

        def transpose(is_whole: bool) -> None:
            masks = [None if is_whole else mask(i, rows, columns) for i in range(size)]
            lines = [emit.load(emit.at(source, source_row, i), masks[i]) for i in range(size)]
            # Interleaving the two halves, once for each bit of an index, swaps rows and columns.
            orders = [[n for i in range(at, at + half) for n in (i, size + i)] for at in (0, half)]
            for _ in range(size.bit_length() - 1):
                lines = [
                    emit.shuffled(lines[i], lines[i + half], each)
                    for i in range(half)
                    for each in orders
                ]
            for i, line in enumerate(lines):
                kept = None if is_whole else mask(i, columns, rows)
                emit.store(line, emit.at(target, target_row, i), kept)

        are_enough = (builder.icmp_signed(">=", count, WORD(size)) for count in (rows, columns))
        with builder.if_else(builder.and_(*are_enough)) as branches:
            for branch, is_whole in zip(branches, (True, False), strict=True):
                with branch:
                    transpose(is_whole)

    return integer_intrinsic(numba.void)(copy_vector), integer_intrinsic(numba.void)(
        transpose_block
    )


def _run_intrinsic(emit_vector: Callable[..., None]) -> Any:
    """Make an intrinsic that applies `emit_vector` along runs of equal length, vector by vector.

    The loops that LLVM vectorises itself repay their set-up only on longer arrays, and they handle
    the remainder one value at a time.
    """

    def typed(_: Any, *kinds: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            values = cgutils.unpack_tuple(builder, arguments[0])
            arrays = [
                context.make_array(kind)(context, builder, value)
                for kind, value in zip(kinds, values, strict=True)
                if isinstance(kind, numba.types.Array)
            ]
            emit, size = _Vectors(builder, kinds[0].dtype.bitwidth // 8), arrays[0].nitems
            starts = [builder.ptrtoint(array.data, WORD) for array in arrays]

            def emit_at(done: Any, mask: Any) -> None:
                places = [emit.at(start, VECTOR_BYTES // emit.lanes, done) for start in starts]
                emit_vector(emit, mask, *places, *values[len(arrays) :])

            # Without AVX-512 a masked store is slow, so only the last vector has a mask.
            whole = builder.and_(size, WORD(-emit.lanes))
            with cgutils.for_range_slice(builder, WORD(0), whole, WORD(emit.lanes)) as (done, _):
                emit_at(done, None)
            with builder.if_then(builder.icmp_signed("<", whole, size)):
                emit_at(whole, emit.first_lanes(builder.sub(size, whole)))

        plain = [numba.types.unliteral(kind) for kind in kinds]
        return numba.void(numba.types.StarArgTuple(plain)), lower

    typed.__name__ = emit_vector.__name__
    return intrinsic(typed)


@_run_intrinsic
def copy_run(emit: _Vectors, mask: Any, source: Any, target: Any, is_wanted: Any) -> None:
    """target = source if is_wanted else 0"""
    emit.store(emit.builder.select(is_wanted, emit.load(source, mask), emit.zero), target, mask)


@_run_intrinsic
def add_run(emit: _Vectors, mask: Any, source: Any, target: Any) -> None:
    """target += source"""
    emit.store(emit.builder.fadd(emit.load(target, mask), emit.load(source, mask)), target, mask)


@_run_intrinsic
def add_scaled_run(emit: _Vectors, mask: Any, source: Any, target: Any, factor: Any) -> None:
    """target += factor * source"""
    total = emit.multiply_add(
        emit.load(source, mask), emit.broadcast(factor), emit.load(target, mask), False
    )
    emit.store(total, target, mask)


@_run_intrinsic
def maximum_run(emit: _Vectors, mask: Any, source: Any, target: Any) -> None:
    """target = max(source, target). A NaN in the source is copied to the target."""
    value, best = emit.load(source, mask), emit.load(target, mask)
    stays = emit.builder.fcmp_ordered("<=", value, best)
    emit.store(emit.builder.select(stays, best, value), target, mask)


@_run_intrinsic
def move_run_where_equal(
    emit: _Vectors, mask: Any, first: Any, second: Any, source: Any, target: Any
) -> None:
    """Wherever first == second, add the source's value to the target and zero the source."""
    builder, amount = emit.builder, emit.load(source, mask)
    are_equal = builder.fcmp_ordered("==", emit.load(first, mask), emit.load(second, mask))
    moved = builder.select(are_equal, amount, emit.zero)
    emit.store(builder.fadd(emit.load(target, mask), moved), target, mask)
    emit.store(builder.select(are_equal, emit.zero, amount), source, mask)
