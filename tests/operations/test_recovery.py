"""Jobs outlive their processes and servers, and end with the weights of an undisturbed run."""

import psutil
import pytest

from benchmarks import faults
from benchmarks.faults import job_request, outcome
from benchmarks.faults.deployments import SETTINGS, job_processes
from tests.operations import support
from tests.operations.support import ended, job_when
from tests.support.servers import signal_all, wait_until
from tests.support.service import XOR, Process, Service, checked, dense_architecture

pytestmark = pytest.mark.slow

ENDLESS = job_request("endless", seed=1, epochs=1_000_000)
NO_CHECKPOINTS = {"CHAINRULE_CHECKPOINT_SECONDS": 3600}


def under_way(service, request):
    service.upload("points", faults.dataset())
    return support.under_way(service, request)


@pytest.mark.parametrize("deployment", ["embedded", "cluster"])
def test_a_short_fault_run_harms_no_job(deployment, request):
    servers = request.getfixturevalue("servers") if deployment == "cluster" else None
    counts = faults.run(24, 12, seed=1, servers=servers)
    assert {harm: counts[harm] for harm in faults.HARMS} == dict.fromkeys(faults.HARMS, 0)
    assert counts["jobs that took more than one attempt"] > 0


def test_sigterm_and_cancel_keep_the_progress_and_the_weights():
    def interrupted_twice(request):
        """None if the job ended first."""
        job = under_way(service, request)
        service.stop()
        with Service("api", data_dir=service.data_dir) as api:
            released = checked(api.get(f"jobs/{job['id']}"))
        service.start()
        job_when(service, job, lambda now: now["status"] != "queued")
        cancelled = service.post(f"jobs/{job['id']}/cancel").json()
        if cancelled.get("status") != "cancelled":
            return None
        assert released["status"] == "queued"
        assert cancelled["epoch"] >= released["epoch"] >= job["epoch"]
        return job, request

    with Service("serve", "--workers", 1, env=NO_CHECKPOINTS) as service:
        requests = (job_request(f"long-{n}", seed=1, epochs=1000 * 3**n) for n in range(7))
        job, request = next(filter(None, map(interrupted_twice, requests)))
        assert list(service.data_dir.rglob("checkpoints/*.npz"))

        checked(service.post(f"jobs/{job['id']}/resume"), 202)
        job = ended(service, job)
        assert (job["status"], job["attempt"], job["version"]) == ("succeeded", 3, 1)
        assert outcome(service, job) == outcome(service, service.train(**request))
        assert not list(service.data_dir.rglob("checkpoints/*"))


def test_after_kill_9_no_child_lingers_and_the_same_command_carries_on():
    with Service(env=SETTINGS) as service:
        job = under_way(service, ENDLESS)
        children = service.descendants()
        service.kill()
        wait_until(lambda: not any(map(is_alive, children)), "the children to end")
        service.start()
        job_when(service, job, lambda now: now["attempt"] > 1 and now["epoch"] > job["epoch"])


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_job_that_keeps_killing_its_process_fails_and_can_be_resumed():
    with Service("serve", "--workers", 1, env={**SETTINGS, **NO_CHECKPOINTS}) as service:
        job = under_way(service, ENDLESS)
        for attempt in (1, 2, 3):
            job_when(service, job, lambda now, attempt=attempt: now["attempt"] >= attempt)
            signal_all(job_processes(service), "kill")
        job = ended(service, job)
        assert (job["status"], job["error"]["code"]) == ("failed", "worker_crashed")
        assert checked(service.post(f"jobs/{job['id']}/resume"))["error"] is None
        job_when(service, job, lambda now: now["status"] == "running")


def test_a_job_with_no_room_for_its_result_fails_cleanly_and_can_be_resumed():
    def limit_files(size):
        for process in wait_until(lambda: job_processes(service), "the job process"):
            process.rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))

    wide = dense_architecture(2, (1000, "relu"), (1000, "relu"), (1, "sigmoid"))
    request = {"model": "wide", "dataset": "xor", "architecture": wide, "epochs": 1}
    with Service("serve", "--workers", 1, env={"CHAINRULE_LEASE_SECONDS": 4}) as service:
        service.upload("xor", XOR)
        limit_files(2_000_000)
        job = ended(service, checked(service.post("jobs", request)))
        assert (job["status"], job["error"]["code"]) == ("failed", "disk_full")
        assert checked(service.get("models/wide/versions"))["items"] == []
        limit_files(psutil.RLIM_INFINITY)
        assert checked(service.post(f"jobs/{job['id']}/resume?wait=240"))["version"] == 1


def test_a_cluster_serves_without_redis_and_says_so_without_postgres(servers):
    env = servers.new_environment()
    Process(env=env).cli("migrate")
    architecture = dense_architecture(2, (4, "tanh"), (1, "sigmoid"))
    request = {"model": "xor", "dataset": "xor", "architecture": architecture, "seed": 1}
    # Only a version that has learned becomes the default.
    request |= {
        "epochs": 200,
        "optimizer": {"class_name": "Adam", "config": {"learning_rate": 0.1}},
    }
    row = {"instances": [[0, 1]]}
    with (
        Service("api", env=env) as api,
        Service("api", env=env) as other,
        Process("worker", "--workers", 1, env=env),
    ):
        api.upload("xor", XOR)
        api.train(**request)
        with servers.redis.down():
            job = checked(api.post("jobs", request), 202)
            assert checked(other.post("models/xor/predict", row))["version"] >= 1
        assert ended(api, job)["version"] == 2
        assert checked(other.post("models/xor/predict", row))["version"] == 2

        with servers.postgres.down():
            assert "database" in checked(api.post("jobs", request), 503)["error"]["message"]
        assert other.train(**request)["version"] == 3
