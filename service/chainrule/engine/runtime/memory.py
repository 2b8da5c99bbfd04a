"""Assigning memory to buffers. Two buffers overlap only if they are never in use together."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from chainrule.engine.runtime.arrays import Buffer, round_up_to_cache_line
from chainrule.engine.runtime.schedule import Loop

# A piece should touch about this many bytes, so that it fits the L2 cache with room to spare.
_PIECE_BYTES = 128 << 10
# Piece sizes are rounded to a multiple of this. Every tile height of the matrix product divides it,
# and so does the side of a transposed block.
_ROW_MULTIPLE = 48


class Lifetime(NamedTuple):
    buffer: Buffer
    first: int
    last: int
    size: int


@dataclass(frozen=True)
class MemoryPlan:
    # How many rows each loop takes at a time.
    piece_rows: list[int]
    # Offsets into memory that all parts share, for buffers that pass from one loop to another.
    shared: dict[Buffer, int]
    shared_bytes: int
    # Offsets into each part's private memory, for buffers that only one loop uses. Such a buffer
    # holds just the rows of the current piece.
    local: dict[Buffer, int]
    local_bytes: int


def plan_memory(loops: list[Loop], parts: int) -> MemoryPlan:
    stages: dict[Buffer, list[int]] = {}
    # A loop owns a buffer if no other loop uses it and it is split by rows. None means shared.
    owning_loops: dict[Buffer, Loop | None] = {}
    for loop in loops:
        for access in (access for call in loop.calls for access in call.accesses):
            if (buffer := access.view.buffer).array is None:
                stages.setdefault(buffer, []).append(loop.stage)
                is_split_by_rows = access.row_step * loop.rows.count == buffer.bytes
                is_only_loop = owning_loops.get(buffer, loop) is loop
                owning_loops[buffer] = loop if is_only_loop and is_split_by_rows else None
    shared, shared_bytes = place(
        Lifetime(buffer, used[0], used[-1], buffer.bytes)
        for buffer, used in stages.items()
        if owning_loops[buffer] is None
    )
    local: dict[Buffer, int] = {}
    piece_rows, local_bytes = [], 0
    for loop in loops:
        per_row = _lifetimes(loop, owning_loops)
        piece_rows.append(rows_per_piece := _piece_rows(loop, per_row, parts))
        offsets, size = place(each._replace(size=each.size * rows_per_piece) for each in per_row)
        local, local_bytes = local | offsets, max(local_bytes, size)
    return MemoryPlan(piece_rows, shared, shared_bytes, local, local_bytes)


def _lifetimes(loop: Loop, owning_loops: dict[Buffer, Loop | None]) -> list[Lifetime]:
    """The lifetimes of the buffers that the loop owns, as call positions, with one row's size."""
    found: dict[Buffer, Lifetime] = {}
    for position, call in enumerate(loop.calls):
        for access in call.accesses:
            if owning_loops.get(buffer := access.view.buffer) is loop:
                first = found[buffer].first if buffer in found else position
                found[buffer] = Lifetime(buffer, first, position, access.row_step)
    return list(found.values())


def _piece_rows(loop: Loop, per_row: list[Lifetime], parts: int) -> int:
    """Choose how many rows the loop takes at a time.

    A piece should fit the cache, but have enough rows to amortise the bytes that every piece
    rereads, such as the weights in a matrix product.
    """
    own = {each.buffer for each in per_row}
    accesses = (access for call in loop.calls for access in call.accesses if access.row_step)
    others = {access.view.buffer for access in accesses} - own
    row_bytes = sum(each.size for each in per_row) / 3
    row_bytes += sum(buffer.bytes for buffer in others) / loop.rows.count
    wanted = max(_PIECE_BYTES, 2 * sum(call.reread for call in loop.calls)) / max(row_bytes, 1)
    part_rows = -(-loop.rows.count // parts)
    if wanted * 1.5 >= part_rows:
        return part_rows
    # Six rows are the height of a wide tile in the matrix product.
    unit = _ROW_MULTIPLE if wanted >= _ROW_MULTIPLE else 6 if wanted >= 6 else 1
    return min(part_rows, max(1, round(wanted / unit)) * unit)


def place(lifetimes: Iterable[Lifetime]) -> tuple[dict[Buffer, int], int]:
    """Allocate by first fit. Return each buffer's offset, and the total size."""
    offsets, total = {}, 0
    # The start offset, end offset and last use of each buffer that is still in use.
    alive: list[tuple[int, int, int]] = []
    for buffer, first, last, size in sorted(lifetimes, key=lambda each: each.first):
        alive, start, size = (
            sorted(each for each in alive if each[2] >= first),
            0,
            round_up_to_cache_line(size),
        )
        for taken, end, _ in alive:
            if taken - start >= size:
                break
            start = end
        offsets[buffer], total = start, max(total, start + size)
        alive.append((start, start + size, last))
    return offsets, total
