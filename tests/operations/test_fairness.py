"""Short jobs do not wait for long ones, and long ones lose nothing by it."""

import numpy as np
import pytest

from benchmarks import faults
from tests.operations.support import job_when, under_way, xor_job
from tests.support import uploads
from tests.support.service import XOR, Service, checked, dense_architecture


@pytest.fixture(scope="module")
def service():
    with Service("serve", "--workers", 1) as running:
        running.upload("xor", XOR)
        running.upload("points", faults.dataset())
        yield running


def history(service, job):
    return checked(service.get(f"jobs/{job['id']}/history"))["history"]["loss"]


def test_a_short_job_passes_long_ones_and_the_running_one_goes_on_as_it_would_have(service):
    endless = faults.job_request("endless", seed=1, epochs=1_000_000)
    running = under_way(service, endless)
    waiting = checked(service.post("jobs", endless))
    service.train(**xor_job())
    passed = checked(service.get(f"jobs/{running['id']}"))
    job_when(service, running, lambda now: now["epoch"] > passed["epoch"])
    assert checked(service.post(f"jobs/{waiting['id']}/cancel"))["attempt"] == 0
    checked(service.post(f"jobs/{running['id']}/cancel"))
    losses = history(service, running)
    assert losses == history(service, service.train(**endless | {"epochs": len(losses)}))


def test_a_bulk_job_pauses_for_a_short_one_and_does_not_start_again(service):
    architecture = dense_architecture(1, (4000, "relu"), (4000, "relu"), (1, "linear"))
    checked(service.post("models", {"name": "wide", "architecture": architecture}))
    checked(service.post("models/wide/versions", {"seed": 1}))
    service.upload("many", uploads.npz(x=np.ones((5_000_000, 1), np.float32)))
    bulk = checked(service.post("models/wide/predict", {"dataset": "many"}), 202)
    before = job_when(service, bulk, lambda now: now["progress"] > 0)
    service.train(**xor_job())
    after = job_when(service, bulk, lambda now: now["progress"] > before["progress"])
    assert (after["status"], after["attempt"]) == ("running", 1)
    checked(service.post(f"jobs/{bulk['id']}/cancel"))
