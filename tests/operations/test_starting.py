"""Machines that differ from a developer's."""

import os
import shutil
from pathlib import Path

import pytest

from benchmarks.faults.deployments import job_processes
from chainrule import machine
from tests.operations.support import ROWS, ended, error_code, xor_job
from tests.support import uploads
from tests.support.machines import control_group, small_disk
from tests.support.service import XOR, Process, Service, checked, dense_architecture

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def assert_works(service):
    """Parquet is read by a process of its own, which has to start too."""
    service.upload("xor", XOR)
    service.upload("table", uploads.parquet({"a": [1.0, 2.0], "b": [3.0, 4.0]}))
    service.train(**xor_job())
    assert len(checked(service.post("models/xor/predict", ROWS))["predictions"]) == 4
    assert service.get("/metrics").ok
    assert '"level":"error"' not in service.log


def test_it_works_with_spawned_processes_and_no_hard_limit_on_files(tmp_path):
    """As on macOS. Every process loads this file first."""
    (tmp_path / "sitecustomize.py").write_text(
        "import os, resource, chainrule.processes\n"
        "chainrule.processes.START_METHOD = 'spawn'\n"
        "resource.getrlimit = lambda _: (256, resource.RLIM_INFINITY)\n"
        "del os.sched_getaffinity\n"
    )
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    with Service("serve", "--workers", 1, env={"PYTHONPATH": path}) as service:
        assert_works(service)
        assert "spawn_main" in " ".join(job_processes(service)[0].cmdline())


@pytest.mark.usefixtures("as_root")
def test_it_works_where_only_the_data_folder_is_writable_as_a_user_with_no_name():
    with small_disk(256) as disk:
        read_only = (
            "findmnt --noheadings --list --output TARGET | grep -v -e ^/proc -e ^/sys "
            f'-e ^{disk}$ | while read -r each; do mount -o remount,bind,ro "$each" || true; done'
        )
        # It may read the interpreter, which can be in root's home.
        user = "setpriv --reuid 54321 --regid 54321 --clear-groups"
        user += " --inh-caps +dac_read_search --ambient-caps +dac_read_search"
        prefix = "unshare", "--mount", "sh", "-ec", f'{read_only}; cd /; exec {user} "$@"', "sh"
        with Service(data_dir=disk / "data", prefix=prefix, env={"HOME": "/"}) as service:
            assert_works(service)
            assert {path.stat().st_uid for path in disk.rglob("*")} == {54321}
            assert list(disk.glob("data/compiled/numba/*"))


@pytest.mark.usefixtures("as_root")
def test_a_containers_limits_on_memory_and_cores_are_respected():
    wide = dense_architecture(2, (8000, "relu"), (8000, "relu"), (1, "sigmoid"))
    threaded = dense_architecture(2, (1500, "relu"), (1500, "relu"), (1, "sigmoid"))
    with control_group(2048, cores=1) as prefix:
        with Service(prefix=prefix) as service:
            service.upload("xor", XOR)
            refusal = service.post("jobs", xor_job(architecture=wide))
            assert error_code(refusal, 413) == "limit_exceeded"
            assert service.train(**xor_job(architecture=threaded))["threads"] == 1
            assert len(job_processes(service)) == 1
        with (
            Service("api", data_dir=service.data_dir) as api,
            Process("worker", data_dir=service.data_dir, prefix=prefix),
        ):
            job = ended(api, checked(api.post("jobs", xor_job(architecture=wide))))
            assert (job["attempt"], job["error"]["code"]) == (1, "limit_exceeded")


def test_the_tightest_of_nested_control_groups_counts(tmp_path, monkeypatch):
    for folder, memory, cpu in (("", "max", "350000 100000"), ("a", 1 << 28, "max 100000")):
        (tmp_path / folder / "b").mkdir(parents=True)
        (tmp_path / folder / "memory.max").write_text(f"{memory}\n")
        (tmp_path / folder / "cpu.max").write_text(f"{cpu}\n")
    (tmp_path / "own").write_text("0::/a/b\n")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "own")
    assert (machine.usable_memory(), machine.cpu_quota()) == (1 << 28, 3)


def test_make_run_works_on_the_newest_python_and_installs_no_test_tool(tmp_path):
    if not (python := os.environ.get("CHAINRULE_TEST_PYTHON")):
        pytest.skip("CHAINRULE_TEST_PYTHON does not name the newest Python")
    for name in ("service", "workers", "migrations"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("Makefile", "pyproject.toml", "README.md", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    make = "sh", "-c", f'exec make -C {tmp_path} run PYTHON={python} ARGS="$2 $3"', "sh"
    with Service(program=make, env={"PYTHONPATH": ""}) as service:
        assert_works(service)
        assert "Warning" not in service.log
    (packages,) = tmp_path.glob(".venv/lib/python*/site-packages")
    assert packages.parent.name >= "python3.14"
    assert not {"tensorflow", "keras", "pytest"} & {path.name for path in packages.iterdir()}
