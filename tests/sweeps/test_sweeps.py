import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from chainrule.settings import Settings
from chainrule.store import Store
from chainrule.sweeps import advance_sweeps
from tests.support.dependent_rows import people
from tests.support.servers import wait_until
from tests.support.service import XOR, Service, checked, dense_architecture
from tests.support.uploads import csv_of

RATE = "optimizer.config.learning_rate"
UNITS = "architecture.config.layers.0.config.units"
RATES = {RATE: {"low": 1e-4, "high": 0.1, "log": True}}


def line_job(service, name, **more):
    x = np.random.default_rng(0).normal(size=(100, 2))
    service.upload(name, {"x": x.tolist(), "y": (x @ [2, -1]).tolist()})
    architecture = dense_architecture(2, (4, "linear"), (1, "linear"))
    settings = {"architecture": architecture, "loss": "mse", "optimizer": "sgd", "epochs": 5}
    return {"model": name, "dataset": name, "seed": 1, **settings, **more}


@pytest.fixture
def job(service, name):
    return line_job(service, name)


def sweep_of(service, job, wait=120, **request):
    return checked(service.post(f"sweeps?wait={wait}", {"job": job, **request}), 202)


def versions_of(service, model):
    return checked(service.get(f"models/{model}/versions"))["items"]


def test_a_grid_is_ranked_by_validation_loss_and_only_the_best_becomes_a_version(service, job):
    sweep = sweep_of(
        service, job, grid={RATE: [1e-5, 0.05], "batch_size": [8, 64]}, trials_per_round=3
    )
    assert (sweep["status"], sweep["metric"], sweep["version"]) == ("succeeded", "val_loss", 1)
    scores = [trial["metrics"]["val_loss"] for trial in sweep["trials"]]
    assert len(set(scores)) == 4
    assert scores == sorted(scores)
    best = sweep["trials"][0]
    assert best["settings"] == {RATE: 0.05, "batch_size": 8}
    assert [version["job"] for version in versions_of(service, job["model"])] == [best["job"]]
    reply = checked(service.post(f"models/{job['model']}/predict", {"instances": [[1, 1]]}))
    assert reply["predictions"][0][0] == pytest.approx(1, abs=0.05)
    loser = checked(service.get(f"jobs/{sweep['trials'][-1]['job']}"))
    assert (loser["status"], loser["version"], loser["sweep"]) == ("succeeded", None, sweep["id"])


def test_trials_with_different_seeds_are_scored_on_the_same_rows(service, job):
    frozen = {"kernel_initializer": "ones", "units": 1, "input_dim": 2}
    job["architecture"]["config"]["layers"] = [{"class_name": "Dense", "config": frozen}]
    sweep = sweep_of(service, job, grid={"seed": [1, 2, 3], RATE: [1e-30]})
    assert len({trial["score"] for trial in sweep["trials"]}) == 1


def test_a_metric_that_should_be_high_ranks_the_highest_first(service, job):
    sweep = sweep_of(service, job, grid={RATE: [1e-5, 0.05]}, metric="val_r2_score")
    first, second = sweep["trials"]
    assert first["metrics"]["val_r2_score"] > second["metrics"]["val_r2_score"]
    assert (sweep["direction"], sweep["score"]) == ("maximize", first["score"])


def test_ranking_by_another_metric_keeps_the_default_ones(service, name):
    service.upload(name, XOR)
    architecture = dense_architecture(2, (1, "sigmoid"))
    job = {"model": name, "dataset": name, "architecture": architecture, "epochs": 2}
    (trial,) = sweep_of(service, job, grid={"seed": [1]}, metric="auc")["trials"]
    assert set(trial["metrics"]) == {"loss", "accuracy", "auc"}


@pytest.mark.parametrize(
    "sizes", [[8, 0, 16], [1, 1.5], [*range(1, 30), 0, 30], [*range(1, 30), "x"]]
)
def test_a_bad_value_beyond_the_first_round_is_refused_at_once(service, job, sizes):
    request = {"job": job, "grid": {"batch_size": sizes, "seed": [1, 2]}, "trials_per_round": 1}
    assert "batch_size" in checked(service.post("sweeps", request), 422)["error"]["message"]


def test_a_later_trial_whose_values_do_not_go_together_fails_alone(service, job):
    layers = "architecture.config.layers"
    grid = {f"{layers}.0.config.units": [1, 2], f"{layers}.1.config.target_shape": [[-1], [1]]}
    job["architecture"]["config"]["layers"].insert(1, {"class_name": "Reshape", "config": {}})
    sweep = sweep_of(service, job, grid=grid, trials_per_round=1)
    assert [trial["status"] for trial in sweep["trials"]] == ["succeeded"] * 3 + ["failed"]


def test_a_path_reaches_into_the_architecture(service, job):
    sweep = sweep_of(service, job, grid={UNITS: [3, 9]})
    units = sweep["trials"][0]["settings"][UNITS]
    weights = checked(service.get(f"models/{job['model']}/versions/1/weights.json"))["weights"]
    assert np.shape(weights[0]) == (2, units)


def test_a_failed_trial_comes_last_and_does_not_fail_the_sweep(service, job):
    sweep = sweep_of(service, job, grid={RATE: [1e6, 0.01]})
    assert sweep["status"] == "succeeded"
    assert [trial["status"] for trial in sweep["trials"]] == ["succeeded", "failed"]
    assert sweep["trials"][1]["error"]["code"] == "diverged"


def test_a_sweep_whose_trials_all_fail_says_why_and_makes_no_version(service, job):
    sweep = sweep_of(service, job, grid={RATE: [1e6, 1e7]})
    assert (sweep["status"], sweep["error"]["code"]) == ("failed", "no_trial_succeeded")
    assert sweep["trials"][0]["error"]["message"] in sweep["error"]["message"]
    assert versions_of(service, job["model"]) == []


def test_an_adaptive_search_learns_from_failed_trials_too(service, job):
    space = {RATE: {"low": 1e-3, "high": 1e4, "log": True}}
    sweep = sweep_of(service, job, space=space, trials=12)
    assert (sweep["status"], len(sweep["trials"])) == ("succeeded", 12)
    assert sweep["trial_counts"]["failed"] >= 1


def test_a_random_search_spends_its_budget(service, job):
    sweep = sweep_of(service, job, space=RATES, trials=5, search="random", trials_per_round=3)
    assert (sweep["status"], sweep["budget"]) == ("succeeded", 5)
    assert len({trial["settings"][RATE] for trial in sweep["trials"]}) == 5


def test_a_dataset_too_small_to_split_is_ranked_by_its_training_loss(service, name):
    service.upload(name, XOR)
    architecture = dense_architecture(2, (4, "tanh"), (1, "sigmoid"))
    job = {"model": name, "dataset": name, "architecture": architecture, "epochs": 5}
    sweep = sweep_of(service, job, grid={"optimizer": ["sgd", "adam"]})
    assert (sweep["status"], sweep["metric"]) == ("succeeded", "loss")


def test_cross_validation_scores_a_trial_by_the_mean_of_its_folds(service, job):
    sweep = sweep_of(service, job, grid={RATE: [1e-5, 0.01]}, folds=4)
    (version,) = versions_of(service, job["model"])
    folds = [fold["val_loss"] for fold in version["report"]["folds"]]
    assert len(set(folds)) == 4
    assert sweep["score"] == pytest.approx(np.mean(folds))


def test_a_table_is_swept_with_a_designed_network(service, name):
    rows = [f"{n % 7},{math.sin(n):.3f},{'yes' if n % 7 > 3 else 'no'}" for n in range(120)]
    service.upload(name, "\n".join(["a,b,answer", *rows]))
    job = {"model": name, "dataset": name, "target": "answer"}
    sweep = sweep_of(service, job, grid={"optimizer": ["sgd", "adam"], "batch_size": [16, 64]})
    assert (sweep["metric"], sweep["trial_counts"]["succeeded"]) == ("val_loss", 4)
    reply = checked(service.post(f"models/{name}/predict", {"instances": [{"a": 6, "b": 0}]}))
    assert reply["classes"] == ["yes"]


def test_a_cancelled_sweep_stops_its_trials_and_can_then_be_deleted(service, job):
    sweep = sweep_of(service, job | {"epochs": 1_000_000}, 0, grid={"batch_size": [1, 2, 3, 4]})
    path = f"sweeps/{sweep['id']}"
    wait_until(lambda: checked(service.get(path))["trial_counts"]["running"], "a trial", 60)
    for needed in (path, f"datasets/{job['dataset']}", f"models/{job['model']}"):
        checked(service.delete(needed), 409)
    sweep = checked(service.post(f"{path}/cancel"))
    assert (sweep["status"], sweep["version"]) == ("cancelled", None)
    assert {trial["status"] for trial in sweep["trials"]} == {"cancelled"}
    checked(service.delete(path), 204)
    checked(service.get(path), 404)
    checked(service.get(f"jobs/{sweep['trials'][0]['job']}"), 404)


def test_a_retry_with_the_same_key_gets_the_same_sweep(service, job, name):
    def submit(sizes, status):
        body = {"job": job, "grid": {"batch_size": sizes}}
        return checked(service.post("sweeps", body, headers={"Idempotency-Key": name}), status)

    assert submit([8, 16], 202)["id"] == submit([8, 16], 202)["id"]
    assert submit([8, 32], 409)["error"]["code"] == "idempotency_key_reused"
    assert len(checked(service.get("jobs", params={"model": name}))["items"]) == 2


def test_deleting_a_sweep_keeps_its_version(service, job):
    sweep = sweep_of(service, job, grid={"batch_size": [8]})
    listed = checked(service.get("sweeps", params={"model": job["model"]}))["items"]
    assert [(item["id"], item["score"]) for item in listed] == [(sweep["id"], sweep["score"])]
    checked(service.post(f"sweeps/{sweep['id']}/cancel"), 409)
    checked(service.delete(f"sweeps/{sweep['id']}"), 204)
    checked(service.post(f"models/{job['model']}/predict", {"instances": [[1, 1]]}))


@pytest.mark.parametrize(
    ("request_", "status", "words"),
    [
        ({}, 422, "nothing to try"),
        ({"grid": {"batch_size": []}}, 422, "grid.batch_size"),
        ({"grid": {"batch_sise": [1]}}, 422, "Did you mean 'batch_size'"),
        ({"grid": {"optimizer": ["sgd", "adamm"]}}, 422, "adamm"),
        ({"grid": {"validation_split": [0.1, 0.2]}}, 422, "same in every trial"),
        ({"grid": {"loss": ["mse", "mae"]}}, 422, "Name a metric"),
        ({"grid": {"loss": ["mse", "mae"]}, "metric": "val_loss"}, 422, "Name a metric"),
        ({"grid": {"seed": [1]}, "metric": "val_los"}, 422, "Did you mean 'val_loss'"),
        ({"grid": {"seed": list(range(40)), "epochs": list(range(1, 40))}}, 413, "1,560"),
        ({"grid": {"seed": [1]}, "metric": "test_loss"}, 422, "must not choose"),
        ({"grid": {"optimizer.learning_rate": [0.1]}}, 422, "learning_rate"),
        ({"grid": {"architecture.config.layers.0.units": [2]}}, 422, "units"),
        ({"grid": {"architecture.config.units": [2]}}, 422, "units"),
        ({"space": RATES}, 422, "needs a budget"),
        ({"space": {RATE: {"low": 0, "high": 1, "log": True}}, "trials": 3}, 422, "positive"),
        ({"space": {"batch_size": {"low": 0, "high": 10_000}}, "trials": 3}, 422, "batch_size"),
        ({"grid": {"epochs": [1, 2, 0]}, "trials_per_round": 1}, 422, "epochs"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_is_stored(service, job, request_, status, words):
    error = checked(service.post("sweeps", {"job": job, **request_}), status)["error"]
    assert words in error["message"]
    checked(service.get(f"models/{job['model']}"), 404)


@pytest.mark.slow
def test_a_search_gives_the_same_trials_through_a_crash_and_racing_workers(service, job):
    def outcome(sweep):
        return [(trial["number"], trial["settings"], trial["score"]) for trial in sweep["trials"]]

    request = {"space": RATES, "trials": 9, "trials_per_round": 3}
    undisturbed = sweep_of(service, job | {"epochs": 300}, **request)
    with Service("serve", "--workers", 2, env={"CHAINRULE_LEASE_SECONDS": 2}) as own:
        path = f"sweeps/{sweep_of(own, line_job(own, 'line', epochs=300), 0, **request)['id']}"
        children = own.descendants()
        own.kill()
        psutil.wait_procs(children, timeout=30)
        own.start()
        store = Store(Settings(data_dir=own.data_dir))

        def race(_):
            while checked(own.get(f"{path}?wait=0.01"))["status"] == "running":
                advance_sweeps(store)

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(race, range(3)))
        assert outcome(checked(own.get(path))) == outcome(undisturbed)
        assert len(checked(own.get("jobs"))["items"]) == 9
        assert len(versions_of(own, "line")) == 1


@pytest.mark.slow
def test_a_sweep_and_its_pages_work_on_postgresql_redis_and_s3(servers):
    with Service("serve", "--workers", 2, env=servers.new_environment()) as cluster:
        sweep = sweep_of(cluster, line_job(cluster, "line"), space=RATES, trials=6)
        assert (sweep["version"], sweep["trial_counts"]["succeeded"]) == (1, 6)
        job = sweep["trials"][0]["job"]
        details = [f"sweeps/{sweep['id']}", f"jobs/{job}", "models/line/versions/1"]
        for page in ("", "sweeps", "jobs", "models", "models/line", "datasets/line", *details):
            assert cluster.get(f"/{page}").status_code == 200
        checked(cluster.delete(details[0]), 204)


def test_the_winner_is_reported_on_rows_that_neither_trained_nor_chose_it(service, job):
    sweep = sweep_of(service, job, grid={RATE: [0.01, 0.05]})
    report = versions_of(service, job["model"])[0]["report"]
    assert (report["training_rows"], report["held_out"]["rows"]) == (64, 20)
    assert report["held_out"]["source"] == "test_split"
    compared = checked(service.post(f"models/{job['model']}/compare", {"dataset": job["dataset"]}))
    assert compared["rows"] == 20
    found = compared["versions"][0]["metrics"]["rmse"]
    assert report["metrics"]["rmse"] == pytest.approx(found)
    assert found != pytest.approx(sweep["score"] ** 0.5)


@pytest.mark.parametrize(
    ("settings", "training_rows"), [({}, 400), ({"validation_split": 0.25}, 240)]
)
def test_a_designed_winner_learns_from_every_row_that_was_not_asked_to_be_held_out(
    service, name, settings, training_rows
):
    service.upload(name, csv_of(people(np.random.default_rng(0), 400)))
    job = {"model": name, "dataset": name, "target": "y", "seed": 1, **settings}
    sweep_of(service, job, grid={"epochs": [3, 5]})
    report = versions_of(service, name)[0]["report"]
    assert report["training_rows"] == training_rows
    assert (report["held_out"]["source"], report["held_out"]["rows"]) == ("test_split", 80)


def test_a_designed_winner_is_scored_before_it_learns_the_test_rows(service, name):
    random = np.random.default_rng(0)
    noise = {f"x{n}": random.normal(size=300) for n in range(40)}
    service.upload(name, csv_of(noise | {"y": random.choice(["a", "b"], 300)}))
    job = {"model": name, "dataset": name, "target": "y", "seed": 1, "early_stopping": False}
    sweep_of(service, job | {"epochs": 100}, grid={"batch_size": [16, 32]})
    request = {"dataset": name}
    memorised = checked(service.post(f"models/{name}/evaluate?version=1", request))["metrics"]
    reported = versions_of(service, name)[0]["report"]["metrics"]
    assert memorised["accuracy"] > 0.95
    assert reported["accuracy"] < 0.7


@pytest.mark.parametrize("metric", ["pr_auc", "val_f1", "recall", "calibration_error"])
def test_any_score_of_the_report_ranks_on_held_out_rows(service, name, metric):
    service.upload(name, csv_of(people(np.random.default_rng(0), 400)))
    job = {"model": name, "dataset": name, "target": "y", "epochs": 5, "seed": 1}
    sweep = sweep_of(service, job, grid={"features": [["e", "f"], ["a", "b"]]}, metric=metric)
    assert sweep["metric"] == f"val_{metric.removeprefix('val_')}"
    scores = [trial["metrics"][sweep["metric"]] for trial in sweep["trials"]]
    assert scores == sorted(set(scores), reverse=metric != "calibration_error")
    assert len(scores) == 2
    for path in (f"/sweeps/{sweep['id']}", f"sweeps/{sweep['id']}/curves.svg"):
        assert service.get(path).status_code == 200
