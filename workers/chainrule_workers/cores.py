"""How many threads a job gets, and whether they fit beside the jobs already running."""

import math
import os
import socket
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from chainrule.machine import job_memory, usable_cores, visible_cores
from chainrule.settings import Settings

# Multiply-adds in a step. Up to here, the matrix products are too small for a second thread.
ONE_THREAD_WORK = 9e6
_WORK_PER_SQUARED_THREAD = 12e6


@dataclass(frozen=True)
class Machine:
    """A set of cores. Workers that share it have the same name, and count each other's jobs."""

    name: str
    cores: int
    memory_bytes: int = field(default_factory=job_memory)

    @classmethod
    def detect(cls, settings: Settings) -> Self:
        own = settings.worker_cores or usable_cores()
        if settings.worker_cores or own < visible_cores():
            return cls(f"{socket.gethostname()}/{os.getpid()}", own)
        # Containers on one host have different host names, but the same boot id.
        host = _read("/proc/sys/kernel/random/boot_id") or socket.gethostname()
        pinned = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        return cls(f"{host}/{','.join(map(str, pinned))}", own)

    def threads_for(self, work_per_step: float) -> int:
        """The thread count changes rounding, so it must not depend on the machine's load."""
        if work_per_step <= ONE_THREAD_WORK:
            return 1
        wanted = math.ceil(math.sqrt(work_per_step / _WORK_PER_SQUARED_THREAD))
        return min(self.cores, max(2, wanted))

    def has_room(self, threads: int, running: list[int]) -> bool:
        """Jobs of one or two threads share cores well. Larger ones need a core for each thread."""
        wanted = [*running, threads]
        return not running or sum(wanted) <= self.cores or max(wanted) <= 2


def _read(path: str) -> str:
    return Path(path).read_text().strip() if Path(path).exists() else ""
