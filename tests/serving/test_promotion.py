import numpy as np
import pytest

from tests.support.service import checked, dense_architecture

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
