"""Small disks and control groups of the tests' own. Making them takes root on Linux."""

import errno
import os
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.servers import wait_until

IS_ROOT = sys.platform == "linux" and os.geteuid() == 0
GROUPS = Path("/sys/fs/cgroup")


@contextmanager
def small_disk(megabytes):
    with tempfile.TemporaryDirectory(prefix="chainrule-disk-") as folder:
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "x", folder], check=True
        )
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk):
    """To the last byte, as another program might. Gives the file that does it."""
    with (filler := disk / "filler").open("ab", buffering=0) as file:
        try:
            while True:
                file.write(bytes(1 << 20))
        except OSError as error:
            assert error.errno == errno.ENOSPC
    return filler


@contextmanager
def control_group(megabytes, cores=None):
    """A prefix for a command, which runs it within these limits."""
    name, size = f"chainrule-{uuid.uuid4().hex}", megabytes << 20
    if (GROUPS / "cgroup.controllers").exists():
        limits = {GROUPS: {"memory.max": size, "cpu.max": cores and f"{cores * 100_000} 100000"}}
    else:
        limits = {
            _own_group("memory"): {"memory.limit_in_bytes": size},
            _own_group("cpu"): {"cpu.cfs_quota_us": cores and cores * 100_000},
        }
    with ExitStack() as stack:
        for parent, values in limits.items():
            (folder := parent / name).mkdir()
            stack.callback(_remove_when_empty, folder)
            for file, value in values.items():
                if value:
                    (folder / file).write_text(str(value))
        joining = "".join(f"echo $$ > {parent / name}/cgroup.procs; " for parent in limits)
        yield "sh", "-ec", joining + 'exec "$@"', "sh"


def _own_group(controller):
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    path = next(path for _, names, path in lines if controller in names.split(","))
    return GROUPS / controller / path.lstrip("/")


def _remove_when_empty(folder):
    wait_until(lambda: not (folder / "cgroup.procs").read_text(), "the group's processes to end")
    folder.rmdir()
