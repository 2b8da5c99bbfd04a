import numpy as np
import pytest

from tests.serving.support import add_model, animals, dense_without_input
from tests.support.dependent_rows import coarse, taken
from tests.support.service import checked, dense_architecture
from tests.support.uploads import csv_of

X = np.random.default_rng(0).normal(size=(100, 2))
GOOD, POOR = 0.1, 1e-6


@pytest.fixture
def train(service, name):
    def run(learning_rate, rows=slice(0, 50), seed=1, **settings):
        service.upload(name, {"x": X[rows].tolist(), "y": X[rows].sum(axis=1).tolist()})
        return service.train(
            model=name,
            dataset=name,
            architecture=dense_architecture(2, (1, "linear")),
            optimizer={"class_name": "SGD", "config": {"learning_rate": learning_rate}},
            epochs=30,
            seed=seed,
            **settings,
        )

    return run


def serving(service, name):
    return checked(service.post(f"models/{name}/predict", {"instances": [[0, 0]]}))["version"]


def test_only_a_better_version_takes_the_alias(service, name, train):
    jobs = []
    for rate, seed, expected in ((POOR, 1, 1), (GOOD, 2, 2), (POOR, 3, 2), (GOOD, 2, 2)):
        jobs.append(train(rate, seed=seed, promote="production"))
        assert serving(service, name) == expected
    first, better, worse, equal = (job["promotion"] for job in jobs)
    assert (first["promoted"], first["holder"]) == (True, None)
    assert (better["promoted"], better["holder"], better["rows"]) == (True, 1, 10)
    assert better["score"] < better["holder_score"]
    assert (worse["promoted"], worse["holder_score"]) == (False, better["score"])
    assert (equal["promoted"], equal["score"]) == (False, equal["holder_score"])


def test_rows_that_either_trained_on_do_not_count_in_any_upload(service, name, train):
    train(POOR)
    checked(service.put(f"models/{name}/aliases/production", {"version": 1}))
    service.upload(f"{name}-all", {"x": X.tolist(), "y": X.sum(axis=1).tolist()})
    promote = {"alias": "production", "dataset": f"{name}-all"}
    outcome = train(GOOD, slice(40, 70), promote=promote)["promotion"]
    assert (outcome["promoted"], outcome["rows"]) == (True, 30)


def test_without_such_rows_the_alias_stays_and_the_job_says_why(service, name, train):
    train(POOR)
    checked(service.put(f"models/{name}/aliases/production", {"version": 1}))
    job = train(GOOD, promote="production")
    assert (job["version"], job["promotion"]["promoted"], serving(service, name)) == (2, False, 1)
    assert "promote.dataset" in job["promotion"]["reason"]


def test_a_margin_must_be_cleared(service, name, train):
    train(POOR, promote="production")
    promote = {"alias": "production", "metric": "mae", "min_improvement": 100}
    outcome = train(GOOD, promote=promote)["promotion"]
    assert outcome["metric"] == "mae" and outcome["score"] < outcome["holder_score"]
    assert (outcome["promoted"], serving(service, name)) == (False, 1)


def test_the_reply_gives_the_difference_with_its_interval(train):
    train(POOR, promote="production")
    outcome = train(GOOD, promote="production")["promotion"]
    low, high = outcome["interval"]
    assert low < outcome["difference"] == outcome["score"] - outcome["holder_score"] < high < 0


def test_rows_that_chose_an_epoch_judge_nobody(service, name, train):
    every = slice(0, 100)
    train(POOR, every, promote="production", early_stopping=True)
    job = train(GOOD, every, promote="production", early_stopping=True)
    assert (job["promotion"]["promoted"], job["promotion"]["rows"]) == (True, 20)
    report = checked(service.get(f"models/{name}/versions/2"))["report"]
    assert (report["training_rows"], report["held_out"]["source"]) == (64, "test_split")
    assert report["metrics"]["rmse"] == pytest.approx(job["promotion"]["score"], abs=1e-6)


@pytest.mark.parametrize("alias", ["production", "champion"])
def test_a_first_promotion_does_not_displace_a_better_version(service, name, train, alias):
    train(GOOD, validation_split=0.2, split_seed=1)
    job = train(0.005, promote=alias, split_seed=1)
    assert job["promotion"]["promoted"] == (alias == "champion")
    assert serving(service, name) == 1
    assert "Version 1 still answers" in job["warnings"][-1]["message"]


def test_a_version_that_lost_another_alias_does_not_answer_by_default(service, name, train):
    train(0.02, promote="champion")
    assert not train(0.005, promote="champion")["promotion"]["promoted"]
    assert serving(service, name) == 1
    assert train(GOOD, promote="champion")["promotion"]["promoted"]
    assert serving(service, name) == 3


def test_a_flagged_version_never_displaces_another(service, name, train):
    train(GOOD)
    assert "not_default" in [warning["code"] for warning in train(POOR)["warnings"]]
    listed = checked(service.get(f"models/{name}/versions"))["items"]
    assert [(each["version"], each["default"]) for each in listed] == [(2, False), (1, True)]
    checked(service.delete(f"models/{name}/versions/1"), 204)
    assert serving(service, name) == 2


def test_nor_does_it_win_an_alias_from_a_worse_holder(service, name, train):
    add_model(service, name, [[50], [-50]], [0])
    checked(service.put(f"models/{name}/aliases/production", {"version": 1}))
    outcome = train(POOR, promote="production")["promotion"]
    assert outcome["interval"][1] < 0 and not outcome["promoted"]
    assert "no better than guessing" in outcome["reason"]


def test_different_losses_are_not_ranked_against_each_other(service, name, train):
    train(GOOD, promote="production", loss="mse")
    job = {"model": name, "dataset": name, "loss": "mae", "epochs": 1}
    promote = {"alias": "production", "metric": "loss"}
    error = checked(service.post("jobs", job | {"promote": promote}), 422)["error"]
    assert (error["code"], error["details"][0]["field"]) == ("not_comparable", "promote.metric")
    service.train(**job)
    request = {"dataset": name, "metric": "loss", "held_out": False}
    error = checked(service.post(f"models/{name}/compare", request), 422)["error"]
    assert error["code"] == "not_comparable"


@pytest.mark.parametrize("features", [["a", "b"], None])
def test_a_named_dataset_of_alike_rows_is_scored_whole(service, name, features):
    past, new, _ = coarse(np.random.default_rng(0))
    for part, columns in (("all", past), ("few", taken(past, slice(150))), ("new", new)):
        service.upload(f"{name}-{part}", csv_of(columns))
    job = {"model": name, "target": "y", "seed": 1, "epochs": 15}
    promote = {"alias": "production", "dataset": f"{name}-new", "metric": "roc_auc"}
    service.train(**job, dataset=f"{name}-all", features=features, promote=promote)
    rows = "all" if features else "few"
    outcome = service.train(**job, dataset=f"{name}-{rows}", promote=promote)["promotion"]
    assert (outcome["rows"], outcome["promoted"]) == (2_500, bool(features))


def test_one_name_never_stands_for_two_targets(service, classifier):
    job = {"model": classifier, "dataset": classifier, "target": "coat"}
    job["architecture"] = dense_without_input((1, "sigmoid"))
    for path, body in (("jobs", job), ("sweeps", {"job": job, "grid": {"seed": [1, 2]}})):
        assert checked(service.post(path, body), 409)["error"]["code"] == "other_target"


def test_new_weights_have_used_no_rows(service, name):
    service.upload(name, animals(60))
    service.train(model=name, dataset=name, target="kind", epochs=1)
    weights = checked(service.get(f"models/{name}/versions/1/weights.json"))
    for body in ({"seed": 1}, weights):
        checked(service.post(f"models/{name}/versions", body), 201)
    request = {"dataset": name, "versions": [2, 3]}
    assert checked(service.post(f"models/{name}/compare", request))["rows"] == 60


def test_frozen_layers_do_not_train_on_at_random(service, name):
    architecture = dense_architecture(2, (3, "tanh"), (1, "linear"))
    architecture["config"]["layers"][0]["config"]["trainable"] = False
    checked(service.post("models", {"name": name, "architecture": architecture}))
    service.upload(name, {"x": X.tolist(), "y": X.sum(axis=1).tolist()})
    job = {"model": name, "dataset": name, "epochs": 1}
    assert service.train(**job)["warnings"][0]["code"] == "frozen_at_random"
    weights = checked(service.get(f"models/{name}/versions/1/weights.json"))
    checked(service.post(f"models/{name}/versions", weights), 201)
    assert checked(service.post("jobs", job), 422)["error"]["details"][0]["field"] == "from_version"
    service.train(**job, from_version=2)


def test_a_real_gain_as_small_as_a_seeds_needs_asking_for(service, name):
    noise = np.random.default_rng(0).choice([-1.0, 1.0], (20_000, 1))
    x = np.random.default_rng(1).normal(size=(20_000, 1))
    for part, rows in ((name, slice(2_000)), (f"{name}-new", slice(2_000, None))):
        service.upload(part, {"x": x[rows].tolist(), "y": (2 * x + noise)[rows].tolist()})
    add_model(service, name, [[2.15]], [0])
    promote = {"alias": "production", "dataset": f"{name}-new"}
    job = {"model": name, "dataset": name, "from_version": 1, "epochs": 5, "seed": 0}
    outcome = service.train(**job, promote=promote)["promotion"]
    assert outcome["interval"][1] < 0 and not outcome["promoted"]
    assert service.train(**job, promote=promote | {"min_improvement": 0})["promotion"]["promoted"]
