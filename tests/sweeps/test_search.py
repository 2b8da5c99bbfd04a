import pytest

from chainrule.errors import InvalidInput
from chainrule.sweeps.paths import job_with
from chainrule.sweeps.request import SweepRequest
from chainrule.sweeps.search import grid_settings, settings_at, suggest_points

RATE = "optimizer.config.learning_rate"


def search(space, trials=20, **more):
    return SweepRequest.parse({"job": {}, "space": space, "trials": trials, "seed": 1, **more})


def test_a_grid_holds_every_combination():
    assert grid_settings({"a": [1, 2], "b": ["x", "y"]}) == [
        {"a": 1, "b": "x"},
        {"a": 1, "b": "y"},
        {"a": 2, "b": "x"},
        {"a": 2, "b": "y"},
    ]


@pytest.mark.parametrize(
    ("job", "settings", "name"),
    [
        ({}, {RATE: 0.5}, "Adam"),
        ({"optimizer": "sgd"}, {RATE: 0.5}, "sgd"),
        ({"optimizer": {"class_name": "SGD", "config": {"lr": 9}}}, {RATE: 0.5}, "SGD"),
        ({}, {RATE: 0.5, "optimizer": "nadam"}, "nadam"),
    ],
)
def test_a_path_enters_an_optimizer_however_it_is_written(job, settings, name):
    before = repr(job)
    optimizer = job_with(job, settings)["optimizer"]
    assert optimizer == {"class_name": name, "config": {"learning_rate": 0.5}}
    assert repr(job) == before


def test_a_path_enters_an_architecture_given_as_text():
    job = {"architecture": '{"layers": [{"units": 1}, {"units": 2}]}'}
    changed = job_with(job, {"architecture.layers.1.units": 7})
    assert changed["architecture"] == {"layers": [{"units": 1}, {"units": 7}]}


@pytest.mark.parametrize(
    ("path", "message"),
    [("metrics.1", "not a position"), ("metrics.x", "not a position"), ("epochs.x", "which is 3")],
)
def test_a_path_that_leads_nowhere_is_refused(path, message):
    with pytest.raises(InvalidInput, match=message):
        job_with({"metrics": ["mae"], "epochs": 3}, {path: 1})


def test_random_points_stay_in_their_ranges_and_follow_the_seed():
    space = {
        RATE: {"low": 1e-4, "high": 1, "log": True},
        "batch_size": {"low": 8, "high": 64},
        "optimizer": ["sgd", {"class_name": "Adam"}],
    }
    request = search(space, search="random")
    points = suggest_points(request, [], 20)
    assert points == suggest_points(request, [], 20)
    assert points != suggest_points(search(space, search="random", seed=2), [], 20)
    drawn = [settings_at(request, point) for point in points]
    assert all(1e-4 <= settings[RATE] <= 1 for settings in drawn)
    assert sum(settings[RATE] < 0.01 for settings in drawn) >= 5
    assert all(settings["batch_size"] in range(8, 65) for settings in drawn)
    assert {type(settings["batch_size"]) for settings in drawn} == {int}
    assert {type(settings["optimizer"]) for settings in drawn} == {str, dict}


def test_an_adaptive_search_closes_in_on_the_best_value():
    request, tried = search({"x": {"low": 0.0, "high": 100.0}}, trials=40), []
    for _ in range(10):
        tried += [(point, abs(point["x"] - 80)) for point in suggest_points(request, tried, 4)]
    # Blind draws would lie 34 away on average.
    assert sum(cost for _, cost in tried[-16:]) / 16 < 17


@pytest.mark.parametrize("method", ["random", "adaptive"])
def test_a_small_space_is_used_up_without_repeats(method):
    request, tried = search({"a": [1, 2, 3], "b": [1, 2]}, search=method), []
    while points := suggest_points(request, tried, 4):
        tried += [(point, 1.0) for point in points]
    assert len({tuple(point.values()) for point, _ in tried}) == len(tried) == 6
