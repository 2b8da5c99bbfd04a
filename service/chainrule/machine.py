"""The cores and the memory that this process may use, within a container's limits."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_OWN_BYTES = 600 << 20
_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cores() -> int:
    return min(visible_cores(), cpu_quota() or visible_cores())


def cpu_quota() -> int | None:
    """The cgroup's CPU limit in whole cores, or None if there is no limit."""
    shares = []
    for folder in _own_groups("cpu"):
        words = _words(folder, "cpu.max") or (
            _words(folder, "cpu.cfs_quota_us") + _words(folder, "cpu.cfs_period_us")
        )
        if len(words) == 2 and words[0].isdigit():
            shares.append(int(words[0]) // int(words[1]))
    return max(1, min(shares)) if shares else None


def usable_memory() -> int:
    """The bytes of physical memory, or the cgroup's limit if that is lower."""
    limits = [
        int(word)
        for folder in _own_groups("memory")
        for word in _words(folder, "memory.max") + _words(folder, "memory.limit_in_bytes")
        if word.isdigit()
    ]
    return min([*limits, math.prod(map(os.sysconf, ("SC_PAGE_SIZE", "SC_PHYS_PAGES")))])


def _own_groups(controller: str) -> Iterator[Path]:
    """This process's control group and those above it, in versions 1 and 2.

    Inside a container some do not exist, since the top folder is its own group.
    """
    with suppress(FileNotFoundError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                top, own = _GROUPS / controller if controllers else _GROUPS, Path(path.lstrip("/"))
                yield from (top / each for each in (own, *own.parents))


def _words(folder: Path, name: str) -> list[str]:
    with suppress(OSError):
        return (folder / name).read_text().split()
    return []


def job_memory() -> int:
    """In bytes: what is left for jobs beside the service's own processes."""
    return max(usable_memory() - _OWN_BYTES, usable_memory() // 4)
