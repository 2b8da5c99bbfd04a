"""Two API processes on one data folder, one of them with a cache of 1 MB."""

import http.client
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from contextvars import Context

import pytest

from chainrule.app import create_app
from chainrule.serving import load
from chainrule.serving.load import LARGE_BODY_BYTES, MOST_ADMITTED
from chainrule.settings import Settings
from tests.serving.support import add_model, add_version
from tests.support.servers import wait_until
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


def test_too_many_large_requests_get_429_while_small_ones_are_served(other, name):
    add_model(other, name, [[1]], [0])
    padded = b'{"instances": [[1]]}'.ljust(LARGE_BODY_BYTES + 1)
    paths = f"/api/v1/models/{name}/predict", f"/v1/models/{name}:predict"
    with ExitStack() as stack:
        slow = []
        chunked = lambda path: other.post(path, data=iter([padded[:20]]))  # noqa: E731

        def is_full_with_one_more():
            connection = http.client.HTTPConnection("127.0.0.1", other.port, 60)
            slow.append(stack.enter_context(closing(connection)))
            connection.request("POST", paths[0], padded[:-1], {"Content-Length": len(padded)})
            # This holds a place for a moment, which can cost a slow request its own.
            return len(slow) >= MOST_ADMITTED and chunked(paths[0]).status_code == 429

        wait_until(is_full_with_one_more, "the line to be full", 60)
        ours, theirs = map(chunked, paths)
        assert checked(ours, 429)["error"]["code"] == "overloaded"
        assert isinstance(checked(theirs, 429)["error"], str)
        assert ours.headers["Retry-After"] == theirs.headers["Retry-After"] == "1"
        assert answer(other, name) == 1
        for connection in slow:
            connection.send(padded[-1:])
        statuses = [connection.getresponse().status for connection in slow]
        assert statuses.count(200) >= MOST_ADMITTED and set(statuses) <= {200, 429}
    checked(other.post(paths[0], data=padded), 200)


def test_a_long_wait_for_a_turn_gets_503_while_small_requests_are_served(
    service, name, monkeypatch
):
    add_model(service, name, [[1]], [0])
    monkeypatch.setattr(load, "_LONGEST_WAIT_SECONDS", 0.05)
    client = create_app(Settings(data_dir=service.data_dir), key_required=False).test_client()
    padded = b'{"instances": [[1]]}'.ljust(LARGE_BODY_BYTES + 1)
    paths = f"/api/v1/models/{name}/predict", f"/v1/models/{name}:predict"
    with ExitStack() as stack:
        for _ in range(load._MOST_RUNNING):
            # Each request has a context of its own.
            request, turn = Context(), load.turn()
            request.run(turn.__enter__)
            stack.callback(request.run, turn.__exit__, None, None, None)
        # More refusals than there are places in line: each must give its place back.
        for _ in range(MOST_ADMITTED // 2 + 1):
            ours, theirs = (client.post(path, data=padded) for path in paths)
            assert (ours.status_code, theirs.status_code) == (503, 503)
        assert ours.json["error"]["code"] == "overloaded"
        assert isinstance(theirs.json["error"], str)
        assert int(ours.headers["Retry-After"]) == int(theirs.headers["Retry-After"]) > 0
        assert client.post(paths[0], json=ONE).json["predictions"] == [[1]]
    assert client.post(paths[0], data=padded).json["predictions"] == [[1]]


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
