"""How many threads a job gets, and whether they fit beside the jobs already running."""

import math
import os
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from chainrule.settings import Settings, usable_cores

# Multiply-adds in a step. Up to here, the matrix products are too small for a second thread.
ONE_THREAD_WORK = 9e6
_WORK_PER_SQUARED_THREAD = 12e6


@dataclass(frozen=True)
class Machine:
    """A set of cores. Workers that share it have the same name, and count each other's jobs."""

    name: str
    cores: int

    @classmethod
    def detect(cls, settings: Settings) -> Self:
        if allowance := settings.worker_cores or _container_quota():
            return cls(f"{socket.gethostname()}/{os.getpid()}", allowance)
        # Containers on one host have different host names, but the same boot id.
        host = _read("/proc/sys/kernel/random/boot_id") or socket.gethostname()
        pinned = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        return cls(f"{host}/{','.join(map(str, pinned))}", usable_cores())

    def threads_for(self, work_per_step: float) -> int:
        """The count changes rounding, so it depends on the job and the cores, never on the load."""
        if work_per_step <= ONE_THREAD_WORK:
            return 1
        wanted = math.ceil(math.sqrt(work_per_step / _WORK_PER_SQUARED_THREAD))
        return min(self.cores, max(2, wanted))

    def has_room(self, threads: int, running: list[int]) -> bool:
        """One or two threads share cores well. A larger team gets a core for each thread."""
        wanted = [*running, threads]
        return not running or sum(wanted) <= self.cores or max(wanted) <= 2


def _container_quota() -> int | None:
    quota, _, period = _read("/sys/fs/cgroup/cpu.max").partition(" ")
    if quota.isdigit() and (cores := max(1, int(quota) // int(period))) < usable_cores():
        return cores
    return None


def _read(path: str) -> str:
    return Path(path).read_text().strip() if Path(path).exists() else ""
