import json

import numpy as np
import pytest

from tests.serving.support import KINDS, ROWS, add_model, add_version, animals, array_of, npz
from tests.support.service import Service, checked


@pytest.fixture
def doubling(service, name):
    """A model that doubles, and a dataset that it misses by 1, and by 3 in the test part."""
    add_model(service, name, [[2]], [0])
    arrays = {"x_train": [[1], [2]], "y_train": [3, 5], "x_test": [[0.5]], "y_test": [4]}
    service.upload(name, arrays)
    return name


@pytest.fixture
def large(service, name):
    """The same model, and more rows than the API takes on itself."""
    add_model(service, name, [[2]], [0])
    x = np.arange(150_000, dtype="f4")[:, None]
    service.upload(name, npz(x=x, y=2 * x + 1))
    return x


def test_evaluation_takes_the_test_part_unless_told_otherwise(service, doubling):
    path = f"models/{doubling}/evaluate"
    reply = checked(service.post(path, {"dataset": doubling}), 200)
    assert (reply["version"], reply["split"], reply["rows"]) == (1, "test", 1)
    assert reply["metrics"]["loss"] == 9
    request = {"dataset": doubling, "split": "train", "loss": "huber", "metrics": ["mse"]}
    metrics = checked(service.post(path, request))["metrics"]
    assert (metrics["loss"], metrics["mse"]) == (0.5, 1)


def test_a_table_is_evaluated_and_predicted_at_once(service, classifier):
    path, request = f"models/{classifier}", {"dataset": classifier}
    assert checked(service.post(f"{path}/evaluate", request))["metrics"]["accuracy"] == 1
    assert checked(service.post(f"{path}/predict", request), 200)["classes"] == KINDS * 40


@pytest.mark.parametrize("route", ["predict", "evaluate"])
@pytest.mark.parametrize("background", [False, True])
def test_a_dataset_that_does_not_fit_is_refused_and_nothing_is_queued(
    service, softmax, doubling, route, background
):
    path = f"models/{softmax.name}/{route}"
    checked(service.post(path, {"dataset": doubling, "background": background}), 422)
    checked(service.post(path, {"dataset": "absent", "background": background}), 404)
    assert checked(service.get(f"jobs?dataset={doubling}"))["items"] == []


def test_a_large_prediction_is_a_job_with_a_download(service, name, large):
    npy = {"Accept": "application/x-npy"}
    job = checked(
        service.post(f"models/{name}/predict?wait=120", {"dataset": name}, headers=npy), 202
    )
    assert (job["kind"], job["status"], job["progress"]) == ("predict", "succeeded", 1)
    np.testing.assert_array_equal(array_of(service.get(job["result"]["download"])), 2 * large)
    as_csv = service.get(job["result"]["download"], headers={"Accept": "text/csv"})
    assert "wrote npy" in checked(as_csv, 409)["error"]["message"]
    assert checked(service.get(f"models/{name}"))["version_count"] == 1
    checked(service.delete(f"jobs/{job['id']}"))
    checked(service.get(job["result"]["download"]), 404)


def test_a_job_writes_what_a_direct_reply_holds(service, classifier):
    path, request = f"models/{classifier}/predict?wait=120", {"dataset": classifier}

    def download(**headers):
        job = checked(service.post(path, request | {"background": True}, headers=headers), 202)
        return service.get(job["result"]["download"]).content

    assert (
        download(Accept="text/csv")
        == service.post(path, request, headers={"Accept": "text/csv"}).content
    )
    lines = [json.loads(line) for line in download().splitlines()]
    assert [(line["row"], line["class"]) for line in lines] == list(enumerate(KINDS * 40))


def test_a_strict_job_fails_at_the_doubtful_row_and_has_no_result(service, classifier, name):
    service.upload(name, "mass,coat\n" + "10,long\n" * 9000 + "10,green\n")
    request = {"dataset": name, "background": True, "strict": True}
    job = checked(service.post(f"models/{classifier}/predict?wait=120", request), 202)
    assert job["status"] == "failed" and "Row 9000" in job["error"]["message"]
    checked(service.get(f"jobs/{job['id']}/result"), 409)


def test_a_large_evaluation_runs_on_a_worker_and_answers_as_a_small_one(service, name, large):
    reply = checked(service.post(f"models/{name}/evaluate?wait=120", {"dataset": name}), 200)
    assert (reply["rows"], reply["metrics"]["loss"]) == (len(large), 1)
    (job,) = checked(service.get(f"jobs?model={name}"))["items"]
    assert (job["kind"], job["metrics"]) == ("evaluate", reply["metrics"])
    assert checked(service.get(f"jobs/{job['id']}/result")) == reply


def test_versions_are_ranked_on_the_same_rows(service, doubling):
    add_version(service, doubling, [[2]], [3])
    add_version(service, doubling, [[2]], [1])
    path, request = f"models/{doubling}/compare", {"dataset": doubling}
    reply = checked(service.post(path, request), 200)
    assert (reply["metric"], reply["best"]) == ("rmse", 2)
    assert [(one["version"], one["metrics"]["rmse"]) for one in reply["versions"]] == [
        (2, 0),
        (3, 2),
        (1, 3),
    ]
    assert (
        checked(service.post(f"{path}?wait=120", request | {"background": True}))["result"] == reply
    )
    assert [one["difference"] for one in reply["versions"]] == [0, 2, 3]
    chosen = request | {"versions": [1, "3"], "split": "train", "metric": "r2"}
    assert [one["version"] for one in checked(service.post(path, chosen))["versions"]] == [3, 1]
    assert (
        "'rmse'"
        in checked(service.post(path, request | {"metric": "rsme"}), 422)["error"]["message"]
    )


def test_a_comparison_leaves_out_the_rows_that_a_version_has_used(service, classifier, name):
    path, request = f"models/{classifier}/compare", {"dataset": classifier}
    assert checked(service.post(path, request), 422)["error"]["code"] == "no_held_out_rows"
    every = checked(service.post(path, request | {"held_out": False}))
    assert every["rows"] == every["versions"][0]["trained_rows"] == 120
    service.upload(name, animals(150)[::-1])
    assert checked(service.post(path, {"dataset": name}))["rows"] == 30


def test_a_queued_comparison_keeps_its_versions_and_can_be_cancelled(name):
    idle = Service("api")  # It has no worker, so the job stays queued.
    idle.cli("migrate")
    with idle:
        add_model(idle, name, [[2]], [0])
        add_version(idle, name, [[2]], [1])
        idle.upload(name, {"x": [[1]], "y": [3]})
        job = checked(
            idle.post(f"models/{name}/compare", {"dataset": name, "background": True}), 202
        )
        for path in (f"models/{name}/versions/1", f"models/{name}/versions/2", f"datasets/{name}"):
            checked(idle.delete(path), 409)
        assert checked(idle.post(f"jobs/{job['id']}/cancel"))["status"] == "cancelled"
        checked(idle.delete(f"models/{name}/versions/2"))


def test_a_key_that_may_only_predict_cannot_reach_datasets(service, classifier):
    key = service.cli("keys", "create", "--scope", "predict").stdout.strip()
    headers, path = {"Authorization": f"Bearer {key}"}, f"models/{classifier}"
    checked(service.post(f"{path}/predict", {"instances": ROWS}, headers=headers), 200)
    for route in ("predict", "evaluate", "compare"):
        checked(service.post(f"{path}/{route}", {"dataset": classifier}, headers=headers), 403)


def test_one_idempotency_key_cannot_stand_for_two_versions(service, name):
    add_model(service, name, [[1]], [0])
    add_version(service, name, [[2]], [0])
    service.upload(name, {"x": [[1], [2]], "y": [1, 2]})

    def evaluate(version):
        request, key = {"dataset": name, "background": True}, {"Idempotency-Key": name}
        return service.post(f"models/{name}/evaluate?version={version}", request, headers=key)

    assert checked(evaluate(1))["id"] == checked(evaluate(1))["id"]
    assert checked(evaluate(2), 409)["error"]["code"] == "idempotency_key_reused"
