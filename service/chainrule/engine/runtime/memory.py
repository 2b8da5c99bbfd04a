"""Giving each buffer a place, such that two share memory only if they are never in use together."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from chainrule.engine.runtime.arrays import Buffer, whole_lines
from chainrule.engine.runtime.schedule import Loop

# What a piece of a loop should touch, to stay in the second-level cache with room to spare.
_PIECE_BYTES = 128 << 10
# The heights of the product's tiles, and the side of a transposed block, divide this.
_ROUND_ROWS = 48


class Lifetime(NamedTuple):
    buffer: Buffer
    first: int
    last: int
    size: int


@dataclass(frozen=True)
class MemoryPlan:
    # How many rows each loop takes at a time.
    pieces: list[int]
    # Offsets into memory that all parts share, for buffers that pass from one loop to another.
    shared: dict[Buffer, int]
    shared_bytes: int
    # Offsets into each part's own memory, for those that live within a piece and hold only that.
    local: dict[Buffer, int]
    local_bytes: int


def plan_memory(loops: list[Loop], parts: int) -> MemoryPlan:
    stages: dict[Buffer, list[int]] = {}
    homes: dict[Buffer, Loop | None] = {}
    for loop in loops:
        for access in (access for call in loop.calls for access in call.accesses):
            if (buffer := access.view.buffer).array is None:
                stages.setdefault(buffer, []).append(loop.stage)
                is_by_rows = access.row_step * loop.rows.count == buffer.bytes
                is_home = homes.get(buffer, loop) is loop
                homes[buffer] = loop if is_home and is_by_rows else None
    shared, shared_bytes = place(
        Lifetime(buffer, used[0], used[-1], buffer.bytes)
        for buffer, used in stages.items()
        if homes[buffer] is None
    )
    local: dict[Buffer, int] = {}
    pieces, local_bytes = [], 0
    for loop in loops:
        per_row = _lifetimes(loop, homes)
        pieces.append(piece := _piece_rows(loop, per_row, parts))
        offsets, size = place(each._replace(size=each.size * piece) for each in per_row)
        local, local_bytes = local | offsets, max(local_bytes, size)
    return MemoryPlan(pieces, shared, shared_bytes, local, local_bytes)


def _lifetimes(loop: Loop, homes: dict[Buffer, Loop | None]) -> list[Lifetime]:
    """Of the loop's own buffers, counted in calls, with the size of one row."""
    found: dict[Buffer, Lifetime] = {}
    for position, call in enumerate(loop.calls):
        for access in call.accesses:
            if homes.get(buffer := access.view.buffer) is loop:
                first = found[buffer].first if buffer in found else position
                found[buffer] = Lifetime(buffer, first, position, access.row_step)
    return list(found.values())


def _piece_rows(loop: Loop, per_row: list[Lifetime], parts: int) -> int:
    """As many as fit the cache, but enough to pay for reading the other factor of a product."""
    own = {each.buffer for each in per_row}
    accesses = (access for call in loop.calls for access in call.accesses if access.row_step)
    others = {access.view.buffer for access in accesses} - own
    row_bytes = sum(each.size for each in per_row) / 3
    row_bytes += sum(buffer.bytes for buffer in others) / loop.rows.count
    wanted = max(_PIECE_BYTES, 2 * sum(call.reread for call in loop.calls)) / max(row_bytes, 1)
    share = -(-loop.rows.count // parts)
    if wanted * 1.5 >= share:
        return share
    unit = _ROUND_ROWS if wanted >= _ROUND_ROWS else 6 if wanted >= 6 else 1
    return min(share, max(1, round(wanted / unit)) * unit)


def place(lifetimes: Iterable[Lifetime]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, and the size of all. Each takes the first gap that is wide enough."""
    offsets, total = {}, 0
    # The start, end and last use of those that are alive.
    alive: list[tuple[int, int, int]] = []
    for buffer, first, last, size in sorted(lifetimes, key=lambda each: each.first):
        alive, start, size = (
            sorted(each for each in alive if each[2] >= first),
            0,
            whole_lines(size),
        )
        for taken, end, _ in alive:
            if taken - start >= size:
                break
            start = end
        offsets[buffer], total = start, max(total, start + size)
        alive.append((start, start + size, last))
    return offsets, total
