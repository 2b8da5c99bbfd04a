import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.servers import wait_until
from tests.support.service import XOR, Service, checked, dense_architecture

ARCHITECTURE = dense_architecture(2, (8, "tanh"), (1, "sigmoid"))


def xor_job(service, name, **settings):
    service.upload(name, XOR)
    return {"model": name, "dataset": name, "architecture": ARCHITECTURE, "epochs": 5, **settings}


def events_of(reply):
    blocks = reply.text.strip().split("\n\n")
    return [dict(line.split(": ", 1) for line in block.splitlines()) for block in blocks]


@pytest.fixture(scope="module")
def no_workers():
    limits = {"CHAINRULE_MAX_QUEUED_JOBS": 3, "CHAINRULE_MAX_JOB_MEMORY_MB": 400}
    api = Service("api", env=limits)
    api.cli("migrate")
    with api:
        yield api


@pytest.fixture
def api(no_workers):
    """An API whose jobs stay queued, with an empty queue."""
    for job in checked(no_workers.get("jobs?status=queued"))["items"]:
        checked(no_workers.post(f"jobs/{job['id']}/cancel"))
    return no_workers


def test_a_job_that_is_waited_for_comes_back_with_its_version(service, name):
    reply = service.post("jobs?wait=120", xor_job(service, name))
    job = checked(reply, 202)
    assert checked(service.get(reply.headers["Location"])) == job
    assert (job["status"], job["version"], job["epoch"], job["attempt"]) == ("succeeded", 1, 5, 1)
    assert job["created_at"] <= job["started_at"] <= job["finished_at"]
    version = checked(service.get(f"models/{name}/versions/1"))
    assert (version["job"], version["metrics"]) == (job["id"], job["metrics"])
    assert checked(service.get(f"jobs/{job['id']}/diagnostics"))["snapshots"]


def test_history_events_and_log_agree_on_every_epoch_of_a_long_job(service, name):
    epochs = 20_000
    job = checked(service.post("jobs", xor_job(service, name, epochs=epochs)))
    *events, end = events_of(service.get(f"jobs/{job['id']}/events"))
    losses = checked(service.get(f"jobs/{job['id']}/history"))["history"]["loss"]
    sent = [event for event in events if event["event"] == "epoch"]
    assert [int(event["id"]) for event in sent] == list(range(1, epochs + 1))
    assert [json.loads(event["data"])["metrics"]["loss"] for event in sent] == losses
    assert (end["event"], json.loads(end["data"])["status"]) == ("end", "succeeded")
    *lines, last = service.get(f"jobs/{job['id']}/log").text.splitlines()
    assert len(lines) == epochs and lines[0].startswith(f"Epoch 1/{epochs} - loss: ")
    assert last == f"Job succeeded: version 1 of {name}"


def test_events_and_history_continue_after_a_given_epoch(service, name):
    path = f"jobs/{service.train(**xor_job(service, name))['id']}"
    events = events_of(service.get(f"{path}/events", headers={"Last-Event-ID": "3"}))
    assert [event.get("id") for event in events] == ["4", "5", None]
    losses = checked(service.get(f"{path}/history"))["history"]["loss"]
    assert checked(service.get(f"{path}/history?after=3"))["history"]["loss"] == losses[3:]
    checked(service.get(f"{path}/events", headers={"Last-Event-ID": "x"}), 422)


def test_a_running_job_shows_its_progress_and_can_be_cancelled(service, name):
    request = xor_job(service, name, epochs=1_000_000, batch_size=1)
    path = f"jobs/{checked(service.post('jobs', request))['id']}"
    wait_until(lambda: checked(service.get(path))["eta_seconds"], "an estimate")
    job = checked(service.post(f"{path}/cancel"))
    assert (job["status"], job["version"], job["eta_seconds"]) == ("cancelled", None, None)
    assert len(checked(service.get(f"{path}/history"))["history"]["loss"]) == job["epoch"] > 0
    assert checked(service.post(f"{path}/cancel")) == job


def test_a_diverging_job_fails_with_the_reason_and_makes_no_version(service, name):
    request = xor_job(service, name, epochs=200, loss="mse")
    request["architecture"] = dense_architecture(2, (8, "linear"), (1, "linear"))
    request["optimizer"] = {"class_name": "SGD", "config": {"learning_rate": 1000}}
    job = checked(service.post("jobs?wait=120", request), 202)
    assert (job["status"], job["version"]) == ("failed", None)
    assert "epoch" in job["error"]["message"]
    assert checked(service.get(f"models/{name}/versions"))["items"] == []


def test_a_succeeded_job_can_only_be_deleted_and_its_version_stays(service, name):
    path = f"jobs/{service.train(**xor_job(service, name))['id']}"
    checked(service.post(f"{path}/cancel"), 409)
    checked(service.post(f"{path}/resume"), 409)
    checked(service.delete(path), 204)
    for route in ("", "/history", "/events", "/log", "/diagnostics"):
        checked(service.get(path + route), 404)
    checked(service.post(f"models/{name}/predict", {"instances": [[0, 1]]}), 200)


def test_retries_with_one_idempotency_key_make_one_job(api, name):
    request, key = xor_job(api, name), {"Idempotency-Key": name}
    with ThreadPoolExecutor(4) as clients:
        replies = list(clients.map(lambda _: api.post("jobs", request, headers=key), range(4)))
    assert len({checked(reply, 202)["id"] for reply in replies}) == 1
    refusal = checked(api.post("jobs", {**request, "epochs": 6}, headers=key), 409)
    assert refusal["error"]["code"] == "idempotency_key_reused"
    assert len(checked(api.get(f"jobs?model={name}"))["items"]) == 1


def test_queued_jobs_show_their_place_up_to_the_limit(api, name):
    request = xor_job(api, name)
    queued = [checked(api.post("jobs?wait=0.01", request)) for _ in range(3)]
    assert [job["queue_position"] for job in queued] == [1, 2, 3]
    refusal = api.post("jobs", {**request, "model": f"{name}-new"})
    assert checked(refusal, 429)["error"]["code"] == "queue_full"
    checked(api.get(f"models/{name}-new"), 404)
    checked(api.post(f"jobs/{queued[1]['id']}/cancel"))
    listed = checked(api.get(f"jobs?dataset={name}"))["items"]
    assert [job["queue_position"] for job in listed] == [2, None, 1]


def test_lists_are_filtered_and_paged(api, name):
    ids = [checked(api.post("jobs", xor_job(api, name)))["id"] for _ in range(3)]
    first = checked(api.get(f"jobs?model={name}&status=queued&limit=2"))
    second = checked(api.get(f"jobs?model={name}&status=queued&cursor={first['next']}"))
    assert [job["id"] for job in first["items"] + second["items"]] == ids[::-1]
    assert checked(api.get(f"jobs?model={name}&status=failed")) == {"items": [], "next": None}


def test_a_live_job_protects_its_inputs_and_cannot_resume_without_them(api, name):
    path = f"jobs/{checked(api.post('jobs', xor_job(api, name)))['id']}"
    for needed in (path, f"datasets/{name}", f"models/{name}"):
        checked(api.delete(needed), 409)
    checked(api.post(f"{path}/cancel"))
    checked(api.delete(f"datasets/{name}"), 204)
    assert "dataset" in checked(api.post(f"{path}/resume"), 409)["error"]["message"]


def test_a_job_past_the_memory_limit_is_refused(api, name):
    wide = dense_architecture(2, (8000, "relu"), (8000, "relu"), (1, "sigmoid"))
    refusal = checked(api.post("jobs", xor_job(api, name, architecture=wide)), 413)
    assert "CHAINRULE_MAX_JOB_MEMORY_MB" in refusal["error"]["message"]


@pytest.mark.parametrize(
    ("change", "status", "field"),
    [
        ({"dataset": "absent"}, 404, "dataset"),
        ({"validation_dataset": "absent"}, 404, "validation_dataset"),
        ({"architecture": None, "from_version": 1}, 404, "from_version"),
        ({"model": "a/b"}, 422, "model"),
        ({"promote": "7"}, 422, "promote.alias"),
        ({"epoch": 1}, 422, "epoch"),
    ],
)
def test_a_refusal_names_the_field_and_leaves_nothing_behind(api, name, change, status, field):
    refusal = checked(api.post("jobs", {**xor_job(api, name), **change}), status)
    assert refusal["error"]["details"][0]["field"] == field
    checked(api.get(f"models/{name}"), 404)


def test_settings_sent_with_a_resume_are_refused_and_not_ignored(api, name):
    path = f"jobs/{checked(api.post('jobs', xor_job(api, name)))['id']}"
    checked(api.post(f"{path}/cancel", {}))
    assert (
        "no effect" in checked(api.post(f"{path}/resume", {"epochs": 9}), 422)["error"]["message"]
    )
    assert checked(api.get(path))["status"] == "cancelled"
