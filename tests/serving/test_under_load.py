"""Two API processes on one data folder, one of them with a cache of 1 MB."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.serving.support import add_model, add_version
from tests.support.service import Service, checked, dense_architecture

ONE = {"instances": [[1]]}


@pytest.fixture(scope="module")
def other(service):
    with Service("api", data_dir=service.data_dir, env={"CHAINRULE_MODEL_CACHE_MB": 1}) as running:
        yield running


def answer(service, name, request=ONE):
    return checked(service.post(f"models/{name}/predict", request))["predictions"][0][0]


def metric(service, name):
    lines = service.get("/metrics").text.splitlines()
    return sum(float(line.split()[1]) for line in lines if line.startswith(f"{name} "))


def test_a_change_holds_on_another_process_at_once_and_no_request_fails(service, other, name):
    add_model(service, name, [[1]], [0])
    add_version(service, name, [[2]], [0])
    done = threading.Event()

    def keep_predicting():
        seen = set()
        while not done.is_set():
            seen.add(answer(other, name))
        return seen

    with ThreadPoolExecutor(1) as pool:
        # This also keeps the other process's answer as recent as it can be.
        background = pool.submit(keep_predicting)
        try:
            for version in [1, 2] * 25:
                checked(service.put(f"models/{name}/aliases/production", {"version": version}))
                assert answer(other, name) == version
            checked(service.post(f"models/{name}/aliases/production/rollback"))
            assert answer(other, name) == 1
        finally:
            done.set()
    assert background.result() <= {1, 2}


def test_a_name_that_is_deleted_and_made_again_serves_its_new_weights(service, other, name):
    for weight in range(5):
        add_model(service, name, [[weight]], [0])
        assert answer(other, name) == weight
        checked(service.delete(f"models/{name}"))
        checked(other.post(f"models/{name}/predict", ONE), 404)


def add_wide_model(service, name, units, versions):
    architecture = dense_architecture(1, (units, "relu"), (units, "relu"), (1, "linear"))
    checked(service.post("models", {"name": name, "architecture": architecture}))
    for seed in range(versions):
        checked(service.post(f"models/{name}/versions", {"seed": seed}))


def test_requests_that_arrive_together_load_a_model_once_even_past_the_cache(other, name):
    add_wide_model(other, name, 1000, versions=1)
    before = metric(other, "chainrule_model_loads_total")
    with ThreadPoolExecutor(24) as pool:
        assert len(set(pool.map(lambda _: answer(other, name), range(48)))) == 1
    assert metric(other, "chainrule_model_loads_total") == before + 1


def test_the_cache_drops_the_least_recently_used_version(other, name):
    add_wide_model(other, name, 300, versions=3)  # Two of them fit.
    before = metric(other, "chainrule_model_loads_total")
    for version, loads in ((1, 1), (2, 2), (1, 2), (3, 3), (1, 3), (2, 4)):
        checked(other.post(f"models/{name}/predict?version={version}", ONE))
        assert metric(other, "chainrule_model_loads_total") == before + loads
        assert 0 < metric(other, "chainrule_model_cache_bytes") <= 1 << 20


@pytest.mark.slow
def test_open_streams_and_a_running_job_leave_predictions_served(other, name):
    add_model(other, name, [[1]], [0])
    other.upload(name, {"x": [[1], [2]] * 500, "y": [1, 2] * 500})
    job = checked(other.post("jobs", {"model": name, "dataset": name, "epochs": 1_000_000}))
    with ExitStack() as stack:
        stack.callback(other.post, f"jobs/{job['id']}/cancel")
        for _ in range(100):
            stream = stack.enter_context(other.get(f"jobs/{job['id']}/events", stream=True))
            assert stream.status_code == 200
        assert answer(other, name) == 1
