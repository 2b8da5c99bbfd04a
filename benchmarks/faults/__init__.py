"""The jobs of the fault run, and the count of what became of them."""

import json
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.faults.deployments import Cluster, Embedded, insist
from tests.support.servers import wait_until
from tests.support.service import checked

HARMS = ("lost", "submitted twice", "with two versions", "differing", "damaged files")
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


def job_request(model, seed, epochs):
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


def epochs_lasting(service, seconds):
    """However fast the engine and the machine are, a job must last until a fault can reach it."""
    epochs = 64
    while True:
        started = time.monotonic()
        service.train(**job_request("timed", 0, epochs))
        if (took := time.monotonic() - started) > seconds / 2 and epochs > 64:
            return int(epochs * seconds / took)
        epochs *= 2


def disturb(deployment, job_count, fault_count, epochs):
    """Submit jobs, a few ahead of the faults, and return their ids and the faults dealt."""
    service, kinds = deployment.service, deployment.faults
    faults = [kinds[n % len(kinds)] for n in range(fault_count)]
    deployment.chance.shuffle(faults)

    def submit(n):
        request, key = job_request(f"job-{n}", n % SEEDS, epochs), {"Idempotency-Key": f"job-{n}"}
        return insist(service, "POST", "jobs", json=request, headers=key)["id"]

    def progress():
        found = (insist(service, "GET", f"jobs?status={status}") for status in LIVE)
        return {(job["id"], job["progress"]) for listed in found for job in listed["items"]}

    def is_worth_a_fault(before):
        """A job that is only marked as running may belong to the last fault's victim."""
        all_submitted, now = submitted[-1].done(), progress()
        return any(done for _, done in now - before) or (all_submitted and not now)

    submitted, history = [], []
    with ThreadPoolExecutor(1) as client:
        for dealt, fault in enumerate(faults, 1):
            due = -(-dealt * job_count // fault_count)
            submitted += [client.submit(submit, n) for n in range(len(submitted), due)]
            wait_until(partial(is_worth_a_fault, progress()), "a job to make progress")
            time.sleep(deployment.chance.uniform(0, 0.1))
            history.append((time.time(), fault))
            getattr(deployment, fault)()
        return [future.result() for future in submitted], history


def keep_evidence(deployment, harmed, history):
    """The jobs, the time of each fault, every log and a backup, in a folder that stays."""
    folder = Path(tempfile.mkdtemp(prefix="chainrule-evidence-"))
    (folder / "jobs.json").write_text(json.dumps({"jobs": harmed, "faults": history}, indent=1))
    for number, process in enumerate(dict.fromkeys([deployment.service, *deployment.workers])):
        shutil.copy(process.log_path, folder / f"process-{number}.log")
    deployment.service.cli("backup", folder / "backup", check=False, timeout=None)
    print(f"The evidence is in {folder}", file=sys.stderr)


def final_state(service, job_id):
    """The job at its end, and whether it had to be resumed, as a full disk can require."""
    job = insist(service, "GET", f"jobs/{job_id}?wait=240")
    if job["error"] and job["error"]["code"] == "disk_full":
        return insist(service, "POST", f"jobs/{job_id}/resume?wait=240") | {"resumed": True}
    return job


def stored_jobs(service):
    found, cursor = [], None
    while cursor or not found:
        page = checked(service.get("jobs", params={"limit": 1000, "cursor": cursor}))
        found, cursor = found + page["items"], page["next"]
    return [job for job in found if job["model"].startswith("job-")]


def run(job_count, fault_count, seed, servers=None):
    """Counts of what happened. With `servers` it runs a cluster, and else `chainrule serve`."""
    chance = random.Random(seed)
    with ExitStack() as stack:
        deployment = Cluster(stack, chance, servers) if servers else Embedded(stack, chance)
        service = deployment.service
        service.upload("points", dataset())
        epochs = epochs_lasting(service, seconds=1)
        requests = (job_request("calm", n, epochs) for n in range(SEEDS))
        calm = [outcome(service, service.train(**request)) for request in requests]
        ids, history = disturb(deployment, job_count, fault_count, epochs)
        ended = [final_state(service, job_id) for job_id in ids]
        lost = [job for job in ended if job["status"] != "succeeded"]
        differing = [
            job
            for n, job in enumerate(ended)
            if job not in lost and outcome(service, job) != calm[n % SEEDS]
        ]
        versions = [checked(service.get(f"models/{job['model']}/versions")) for job in ended]
        audit = service.cli("check", "--files", check=False, timeout=None)
        faults = sorted(Counter(fault for _, fault in history).items())
        counts = {
            "jobs": len(ids),
            **{f"faults: {kind.replace('_', ' ')}": count for kind, count in faults},
            "jobs that took more than one attempt": sum(job["attempt"] > 1 for job in ended),
            "resumed after a full disk": sum("resumed" in job for job in ended),
            "folders left by killed processes": audit.stdout.count("Unknown to the database"),
            "lost": len(lost),
            "submitted twice": len(stored_jobs(service)) - len(ids),
            "with two versions": sum(len(listed["items"]) > 1 for listed in versions),
            "differing": len(differing),
            "damaged files": audit.stderr.count("damaged_file"),
        }
        if any(counts[harm] for harm in HARMS):
            keep_evidence(deployment, lost + differing, history)
        return counts
