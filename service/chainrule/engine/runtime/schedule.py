"""Ordering a program's calls into loops over rows, and the loops into stages.

A loop takes a few rows through all of its calls before it starts on the next few, so their values
stay in the cache, and threads can take different rows. A stage ends where a call needs rows other
than its own, as a weight's gradient needs the whole batch. Only there do threads wait.
"""

from collections import defaultdict
from typing import NamedTuple

from chainrule.engine.runtime.arrays import Buffer
from chainrule.engine.runtime.program import Access, Call, Rows


class Loop(NamedTuple):
    stage: int
    rows: Rows
    calls: list[Call]


def schedule(calls: list[Call]) -> list[Loop]:
    """Return the loops, sorted by stage. The loops of one stage do not depend on each other."""
    calls = _without_dead_calls(calls)
    dependencies = _dependencies(calls)
    earliest: dict[Call, int] = {}
    for call in calls:
        earliest[call] = max(
            (earliest[before] + gap for before, gap in dependencies[call]), default=0
        )
    # Each call goes as late as it can, which puts it beside the calls that use its result.
    last = max(earliest.values(), default=0)
    last_of_batch = max((earliest[call] for call in calls if call.rows.is_batch), default=0)
    stages = {call: last_of_batch if call.rows.is_batch else last for call in calls}
    for call in reversed(calls):
        for before, gap in dependencies[call]:
            stages[before] = min(stages[before], stages[call] - gap)
    loops: dict[tuple[int, Rows], list[Call]] = defaultdict(list)
    for call in calls:
        loops[stages[call], call.rows].append(call)
    return [Loop(stage, rows, loops[stage, rows]) for stage, rows in sorted(loops)]


def _without_dead_calls(calls: list[Call]) -> list[Call]:
    """Drop the calls whose results are never read, such as the gradient of the network's input."""
    read: set[Buffer] = set()
    kept = []
    for call in reversed(calls):
        results = (each.view.buffer for each in call.accesses if each.writes)
        if any(buffer.is_visible or buffer in read for buffer in results):
            read.update(each.view.buffer for each in call.accesses)
            kept.append(call)
    return kept[::-1]


def _dependencies(calls: list[Call]) -> dict[Call, list[tuple[Call, int]]]:
    """For each call, the earlier calls that it must follow, each with the least gap in stages."""
    history: dict[Buffer, list[tuple[Call, Access]]] = defaultdict(list)
    dependencies = {}
    for call in calls:
        dependencies[call] = [
            (before, 0 if _touch_same_rows(before, earlier, call, access) else 1)
            for access in call.accesses
            for before, earlier in history[access.view.buffer]
            if (access.writes or earlier.writes) and not (access.adds and earlier.adds)
        ]
        for access in call.accesses:
            history[access.view.buffer].append((call, access))
    return dependencies


def _touch_same_rows(
    first: Call, first_access: Access, second: Call, second_access: Access
) -> bool:
    """Whether each piece of the second call touches only what the same piece of the first did."""
    if first.rows != second.rows or first_access.part_step or second_access.part_step:
        return False
    return first.rows.count == 1 or 0 < first_access.row_step == second_access.row_step
