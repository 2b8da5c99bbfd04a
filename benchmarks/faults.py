"""Train many jobs while their processes and servers are killed, and check that none suffers.

    python -m benchmarks.faults [--seed 1] [--embedded] [--quick]

The seed fixes the order of the faults. Where each one lands is up to timing.
"""

import argparse
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

import numpy as np
import psutil
import requests

from tests.support.servers import cluster_servers, wait_until
from tests.support.service import Process, Service, checked

LEASE_SECONDS = 2
SETTINGS = {"CHAINRULE_LEASE_SECONDS": LEASE_SECONDS, "CHAINRULE_CHECKPOINT_SECONDS": 0.1}
LIVE = ("queued", "running")
# Jobs take turns among this many seeds, each of which is first trained undisturbed.
SEEDS = 3
LAYERS = [
    ("Dense", {"units": 32, "input_dim": 20, "activation": "relu"}),
    ("BatchNormalization", {}),
    ("Dropout", {"rate": 0.2}),
    ("Dense", {"units": 3, "activation": "softmax"}),
]


def dataset():
    x = np.random.default_rng(0).normal(size=(5000, 20)).round(3)
    return {"x": x.tolist(), "y": x[:, :3].argmax(axis=1).tolist()}


def job_request(model, seed, epochs=500):
    layers = [{"class_name": name, "config": config} for name, config in LAYERS]
    return {
        "model": model,
        "dataset": "points",
        "architecture": {"class_name": "Sequential", "config": {"layers": layers}},
        "optimizer": "adam",
        "epochs": epochs,
        "batch_size": 16,
        "validation_split": 0.2,
        "seed": seed,
    }


def outcome(service, job):
    """The weights and the history, as exact numbers."""
    weights = checked(service.get(f"models/{job['model']}/versions/{job['version']}/weights.json"))
    return weights, checked(service.get(f"jobs/{job['id']}/history"))


def signal_all(processes, action):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            getattr(process, action)()


def kill_tree(top):
    signal_all([psutil.Process(top.process.pid), *top.descendants()], "kill")
    top.process.wait()


def job_processes(top):
    """They are the ones that have lowered their priority."""
    found = []
    for process in top.descendants():
        with suppress(psutil.NoSuchProcess):
            if process.nice() > psutil.Process().nice() and process.status() != "zombie":
                found.append(process)
    return found


def is_idle(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_RUNNING
    return True


class Deployment:
    """`service` answers HTTP, `workers` hold the job processes, and `faults` names methods."""

    def __init__(self, stack, chance):
        self.stack, self.chance = stack, chance

    def kill_job_process(self):
        signal_all(self._victims()[1][:1], "kill")

    def freeze_worker(self):
        """Long enough to lose its leases. It wakes while the run goes on."""
        _, victims = self._victims()
        signal_all(victims, "suspend")
        thaw = threading.Timer(2 * LEASE_SECONDS, signal_all, [victims, "resume"])
        thaw.start()
        self.stack.callback(thaw.join)

    def _victims(self):
        """A worker and its job processes. Busy ones come first: an idle one has nothing to lose."""
        wait_until(lambda: any(map(job_processes, self.workers)), "a job process")
        shuffled = self.chance.sample(self.workers, len(self.workers))
        found = [(worker, sorted(job_processes(worker), key=is_idle)) for worker in shuffled]
        return min(found, key=lambda pair: (not pair[1], all(map(is_idle, pair[1]))))


class Cluster(Deployment):
    faults = (
        "kill_job_process",
        "kill_worker",
        "kill_api",
        "kill_redis",
        "flush_redis",
        "freeze_worker",
        "restart_postgres",
    )

    def __init__(self, stack, chance, servers):
        super().__init__(stack, chance)
        self.servers = servers
        env = {**servers.new_environment(), **SETTINGS}
        self.service = Service("api", env=env)
        self.service.cli("migrate")
        self.workers = [Process("worker", "--workers", 2, env=env) for _ in range(2)]
        for process in (self.service, *self.workers):
            stack.enter_context(process)

    def kill_worker(self):
        worker, _ = self._victims()
        kill_tree(worker)
        worker.start()

    def kill_api(self):
        kill_tree(self.service)
        self.service.start()

    def kill_redis(self):
        self.servers.redis.stop()
        self.servers.redis.start()

    def flush_redis(self):
        self.servers.redis.execute("FLUSHALL")

    def restart_postgres(self):
        self.servers.postgres.stop()
        self.servers.postgres.start()


class Embedded(Deployment):
    faults = ("kill_job_process", "kill_worker", "kill_api", "kill_everything", "freeze_worker")

    def __init__(self, stack, chance):
        super().__init__(stack, chance)
        self.service = stack.enter_context(Service("serve", "--workers", 2, env=SETTINGS))
        self.workers = [self.service]

    def kill_worker(self):
        _, victims = self._victims()
        signal_all([victims[0].parent(), *victims], "kill")

    def kill_api(self):
        worker = self._victims()[1][0].parent()
        parts = psutil.Process(self.service.process.pid).children()
        for part in parts:
            if part != worker:
                signal_all([part, *part.children(recursive=True)], "kill")

    def kill_everything(self):
        kill_tree(self.service)
        self.service.start()


def insist(service, method, path, **options):
    """Retry through an outage, as a client should. Any other error is a finding."""

    def attempt():
        with suppress(requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
            reply = service.request(method, path, **options)
            return None if reply.status_code == 503 else checked(reply)

    return wait_until(attempt, f"{method} {path}")


def disturb(deployment, job_count, fault_count):
    """Submit jobs, a few ahead of the faults, and return their ids and the faults dealt."""
    service, kinds = deployment.service, deployment.faults
    faults = [kinds[n % len(kinds)] for n in range(fault_count)]
    deployment.chance.shuffle(faults)

    def submit(n):
        request, key = job_request(f"job-{n}", n % SEEDS), {"Idempotency-Key": f"job-{n}"}
        return insist(service, "POST", "jobs", json=request, headers=key)["id"]

    def progress():
        found = (insist(service, "GET", f"jobs?status={status}") for status in LIVE)
        return {(job["id"], job["progress"]) for listed in found for job in listed["items"]}

    def is_worth_a_fault(before):
        """A job that is only marked as running may belong to the last fault's victim."""
        all_submitted, now = submitted[-1].done(), progress()
        return any(done for _, done in now - before) or (all_submitted and not now)

    submitted = []
    with ThreadPoolExecutor(1) as client:
        for dealt, fault in enumerate(faults, 1):
            due = -(-dealt * job_count // fault_count)
            submitted += [client.submit(submit, n) for n in range(len(submitted), due)]
            wait_until(partial(is_worth_a_fault, progress()), "a job to make progress")
            time.sleep(deployment.chance.uniform(0, 0.1))
            getattr(deployment, fault)()
        return [future.result() for future in submitted], Counter(faults)


def explain_loss(deployment, job):
    print({key: job[key] for key in ("id", "status", "attempt", "error")}, file=sys.stderr)
    lines = [line for worker in deployment.workers for line in worker.log_lines()]
    for line in sorted(lines, key=lambda line: line["time"]):
        if line.get("job_id") == job["id"]:
            print(line, file=sys.stderr)


def run(job_count, fault_count, seed, servers=None):
    """Counts of what happened. With `servers` it runs a cluster, and else `chainrule serve`."""
    chance = random.Random(seed)
    with ExitStack() as stack:
        deployment = Cluster(stack, chance, servers) if servers else Embedded(stack, chance)
        service = deployment.service
        service.upload("points", dataset())
        calm = [outcome(service, service.train(**job_request("calm", n))) for n in range(SEEDS)]
        ids, faults = disturb(deployment, job_count, fault_count)
        ended = [insist(service, "GET", f"jobs/{id_}?wait=240") for id_ in ids]
        good = {n: job for n, job in enumerate(ended) if job["status"] == "succeeded"}
        for job in ended:
            if job["status"] != "succeeded":
                explain_loss(deployment, job)
        versions = [checked(service.get(f"models/{job['model']}/versions")) for job in ended]
        stored = checked(service.get("jobs?limit=1000"))["items"]
        return {
            "jobs": len(ids),
            **{
                f"faults: {kind.replace('_', ' ')}": count for kind, count in sorted(faults.items())
            },
            "jobs that took more than one attempt": sum(job["attempt"] > 1 for job in ended),
            "lost": len(ids) - len(good),
            "submitted twice": len(stored) - SEEDS - len(ids),
            "with two versions": sum(len(listed["items"]) > 1 for listed in versions),
            "differing": sum(outcome(service, job) != calm[n % SEEDS] for n, job in good.items()),
        }


HARMS = ("lost", "submitted twice", "with two versions", "differing")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--embedded", action="store_true", help="run `chainrule serve` instead")
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    with ExitStack() as stack:
        servers = None if options.embedded else stack.enter_context(cluster_servers())
        counts = run(*((14, 7) if options.quick else (200, 100)), options.seed, servers)
    print("| | Count |\n|---|---|")
    for name, count in counts.items():
        print(f"| {name.capitalize()} | {count} |")
    sys.exit(any(counts[harm] for harm in HARMS))


if __name__ == "__main__":
    main()
