"""The native loops that execute ("walk") a program's table, alone or with other threads.

`words` holds the encoded calls, and `loops` has a header row for each loop. `replay` builds both.
"""

import numpy as np

from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.compiler import compiled, inlined
from chainrule.engine.runtime.instructions import (
    call_kernel,
    compare_and_swap,
    load_acquire,
    store_release,
)
from chainrule.engine.runtime.yielding import sleep_briefly, yield_if_due

# The owner of a loop that is split among all parts. Any other owner is the one part that runs it.
ALL_PARTS = -1
# The columns of a loop's header.
_STAGE, _START, _END, _ROWS, _IS_BATCH, _PIECE_ROWS, _OWNER = range(7)
# Each part has two counters in `progress`: the last stage claimed and the last stage finished. They
# are 16 words apart, so that they never share a cache line.
_CLAIMED, _FINISHED, PROGRESS_WORDS = 0, 16, 32
# A thread spins this many times, which takes a few microseconds, before it takes over another
# thread's part.
_SPINS_BEFORE_TAKING_OVER = 2_000
_SPINS_BEFORE_SLEEPING = 200_000


@inlined
def _run_loop(
    words: Array, loop: Array, part: int, parts: int, step: int, rows: int, timer: Array
) -> None:
    count = rows if rows and loop[_IS_BATCH] else loop[_ROWS]
    first, end = count * part // parts, count * (part + 1) // parts
    if loop[_OWNER] != ALL_PARTS:
        first, end = 0, count * (loop[_OWNER] == part)
    while first < end:
        piece_rows, at = min(loop[_PIECE_ROWS], end - first), loop[_START]
        while at < loop[_END]:
            # The arguments start 16 bytes in, after the kernel's address and the call's length.
            call_kernel(
                words[at], np.int64(words.ctypes.data) + 8 * at + 16, first, piece_rows, part, step
            )
            at += words[at + 1]
        first += piece_rows
        yield_if_due(timer)


@inlined
def _walk(words: Array, loops: Array, parts: int, steps: int, rows: int, timer: Array) -> None:
    for step in range(steps):
        start = 0
        while start < len(loops):
            end = _end_of_stage(loops, start)
            for part in range(parts):
                for number in range(start, end):
                    _run_loop(words, loops[number], part, parts, step, rows, timer)
            start = end


@inlined
def _end_of_stage(loops: Array, start: int) -> int:
    end = start + 1
    while end < len(loops) and loops[end, _STAGE] == loops[start, _STAGE]:
        end += 1
    return end


def _walk_alone(
    words: Array, loops: Array, parts: int, steps: int, rows: int, timer: Array
) -> None:
    _walk(words, loops, parts, steps, rows, timer)


def _walk_holding_gil(
    words: Array, loops: Array, parts: int, steps: int, rows: int, timer: Array
) -> None:
    _walk(words, loops, parts, steps, rows, timer)


def _walk_with_others(
    words: Array,
    loops: Array,
    parts: int,
    steps: int,
    rows: int,
    progress: Array,
    own_part: int,
    timer: Array,
) -> None:
    """In each stage, do this thread's own part, and then any part that no thread has claimed.

    A thread that starts late, or never, therefore delays no other. A late thread skips the stages
    that were finished without it.
    """
    stage = 0
    for step in range(steps):
        start = 0
        while start < len(loops):
            end, stage = _end_of_stage(loops, start), stage + 1
            for offset in range(parts):
                part, spins = (own_part + offset) % parts, 0
                counters = np.int64(progress.ctypes.data) + 8 * PROGRESS_WORDS * part
                while load_acquire(counters + 8 * _FINISHED) < stage:
                    should_claim = spins == (_SPINS_BEFORE_TAKING_OVER if offset else 0)
                    if should_claim and compare_and_swap(counters + 8 * _CLAIMED, stage - 1, stage):
                        for number in range(start, end):
                            _run_loop(words, loops[number], part, parts, step, rows, timer)
                        store_release(counters + 8 * _FINISHED, stage)
                    elif spins > _SPINS_BEFORE_SLEEPING:
                        sleep_briefly()
                    spins += 1
            start = end


walk_alone = compiled(_walk_alone, nogil=True)
# This variant holds the GIL, because on a busy server it would be slow to get the GIL back.
walk_holding_gil = compiled(_walk_holding_gil)
walk_with_others = compiled(_walk_with_others, nogil=True)
