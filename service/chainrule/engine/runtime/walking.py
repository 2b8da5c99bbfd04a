"""The native loops that walk a program's table, alone or with other threads."""

import numpy as np

from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.compiler import compiled, inlined
from chainrule.engine.runtime.instructions import call_kernel, claim, publish, published
from chainrule.engine.runtime.yielding import nap, yield_if_due

ALL_PARTS = -1
# The columns of a loop's header.
_STAGE, _START, _END, _ROWS, _IS_BATCH, _PIECE, _OWNER = range(7)
# For each part, the stages that have been claimed and finished, each on cache lines of its own.
_CLAIMED, _FINISHED, PROGRESS_WORDS = 0, 16, 32
# A thread looks this often, which takes a few microseconds, before it does another's part.
_LOOKS_BEFORE_TAKING_OVER = 2_000
_LOOKS_BEFORE_SLEEPING = 200_000


@inlined
def _run_loop(
    words: Array, loop: Array, part: int, parts: int, step: int, rows: int, timer: Array
) -> None:
    count = rows if rows and loop[_IS_BATCH] else loop[_ROWS]
    first, end = count * part // parts, count * (part + 1) // parts
    if loop[_OWNER] != ALL_PARTS:
        first, end = 0, count * (loop[_OWNER] == part)
    while first < end:
        piece, at = min(loop[_PIECE], end - first), loop[_START]
        while at < loop[_END]:
            call_kernel(
                words[at], np.int64(words.ctypes.data) + 8 * at + 16, first, piece, part, step
            )
            at += words[at + 1]
        first += piece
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


def _walk_briefly(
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
    own: int,
    timer: Array,
) -> None:
    """A thread does its own part, and then any that no other has started.

    So one that is late or never comes holds nobody up, and it skips what has been done without it.
    """
    stage = 0
    for step in range(steps):
        start = 0
        while start < len(loops):
            end, stage = _end_of_stage(loops, start), stage + 1
            for turn in range(parts):
                part, looks = (own + turn) % parts, 0
                place = np.int64(progress.ctypes.data) + 8 * PROGRESS_WORDS * part
                while published(place + 8 * _FINISHED) < stage:
                    is_due = looks == (_LOOKS_BEFORE_TAKING_OVER if turn else 0)
                    if is_due and claim(place + 8 * _CLAIMED, stage - 1, stage):
                        for number in range(start, end):
                            _run_loop(words, loops[number], part, parts, step, rows, timer)
                        publish(place + 8 * _FINISHED, stage)
                    elif looks > _LOOKS_BEFORE_SLEEPING:
                        nap()
                    looks += 1
            start = end


walk_alone = compiled(_walk_alone, nogil=True)
# This one keeps Python's lock, which a busy server would be slow to hand back.
walk_briefly = compiled(_walk_briefly)
walk_with_others = compiled(_walk_with_others, nogil=True)
