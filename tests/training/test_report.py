import numpy as np
import pytest

from chainrule.formats.arrays import ArrayData
from chainrule.holdout.split import NEW
from chainrule.model.scores import QuantityScores, residuals
from tests.training.runs import (
    birds,
    blobs,
    codes,
    dense,
    layers,
    table_of,
    trained,
    uses,
)


def test_a_sound_classifier_is_reported_beside_its_baseline_with_no_flags(tmp_path):
    report = trained(table_of(tmp_path, **birds()), target="kind").result().report
    assert report["held_out"].pop("split_by")["method"] == "random"
    assert report["held_out"] == {"source": "folds", "rows": 240, "chose_epoch": True}
    assert report["metrics"]["accuracy"] > 0.85 > 0.45 > report["baseline"]["accuracy"]
    matrix = report["confusion_matrix"]
    assert matrix["labels"] == ["auk", "gull", "tern"]
    assert np.trace(matrix["counts"]) / 240 == pytest.approx(report["metrics"]["accuracy"])
    assert report["importance"][0]["feature"] == "wing"
    assert report["flags"] == []


def test_a_regression_is_reported_with_its_residuals(tmp_path):
    report = trained(table_of(tmp_path, **birds()), target="mass").result().report
    assert report["metrics"]["rmse"] < 170 < report["baseline"]["rmse"]
    assert report["residuals"]["std"] == pytest.approx(report["metrics"]["rmse"], rel=0.02)
    assert report["flags"] == []


@pytest.mark.parametrize(("most_kept", "tolerance"), [(1_000_000, 1e-3), (20_000, 0.2)])
def test_residuals_cover_every_output(most_kept, tolerance, monkeypatch):
    monkeypatch.setattr(residuals, "MOST_KEPT", most_kept)
    # Opposite errors in each row, which drift from one chunk to the next.
    y = (
        np.random.default_rng(0).normal([5, -5], 1, (50_000, 2))
        + np.linspace(0, 3, 50_000)[:, None]
    )
    scores = QuantityScores(len(y))
    for chunk in np.array_split(y, 37):
        scores.add(np.zeros_like(chunk), chunk)
    found = scores.details()["residuals"]
    exact = [found[name] for name in ("mean", "std", "min", "max")]
    assert exact == pytest.approx([y.mean(), y.std(), y.min(), y.max()])
    tails = np.quantile(y, [0.05, 0.95])
    assert [found["p05"], found["p95"]] == pytest.approx(tails, abs=tolerance)


def test_without_held_out_rows_there_are_no_held_out_scores():
    report = trained(blobs(), dense(1, "sigmoid"), epochs=30).result().report
    assert report["held_out"] is None
    assert "metrics" not in report


@pytest.mark.parametrize("target", ["kind", "mass"])
def test_a_recoding_of_the_target_is_flagged(tmp_path, target):
    columns = birds()
    leak = np.log(columns["mass"]) if target == "mass" else np.char.upper(columns["kind"])
    run = trained(table_of(tmp_path, **columns, leak=leak), target=target, epochs=10)
    assert codes(run.warnings) == {("leaking_column", "leak")}


def test_a_file_sorted_by_its_target_does_not_seem_to_leak(tmp_path):
    columns = birds()
    order = columns["kind"].argsort()
    table = table_of(tmp_path, **{name: cells[order] for name, cells in columns.items()})
    assert trained(table, target="kind", epochs=10).warnings == []


@pytest.mark.parametrize("seed", range(3))
def test_random_labels_are_no_better_than_the_baseline(seed):
    y = np.random.default_rng(seed + 9).integers(2, size=400, dtype=np.int32)
    run = trained(ArrayData(blobs(400).x, y), epochs=15)
    assert ("no_better_than_baseline", None) in codes(run.warnings)


def test_a_constant_output_is_flagged():
    dead = ("Dense", {"units": 4, "activation": "relu", "kernel_initializer": "zeros"})
    run = trained(blobs(), layers(dead, ("Dense", {"units": 1, "activation": "sigmoid"})), epochs=2)
    assert ("constant_output", None) in codes(run.warnings)


def test_validating_on_the_training_rows_is_not_called_held_out():
    report = trained(blobs(), dense(1, "sigmoid"), validation=blobs(), epochs=2).result().report
    assert report["held_out"] is None
    assert "has trained on 300 of the 300" in report["notes"][0]


def test_rows_that_the_starting_version_trained_on_are_not_called_held_out():
    data, graph = blobs(), dense(1, "sigmoid")
    saw_all = trained(data, graph, epochs=2).result().model
    assert (
        trained(data, start=saw_all, epochs=2, validation_split=0.2).result().report["held_out"]
        is None
    )

    spared_some = trained(data, graph, epochs=2, validation_split=0.2).result().model
    model, _, report = trained(
        data, start=spared_some, epochs=2, validation_split=0.2, seed=7
    ).result()
    assert report["held_out"]["rows"] == 60
    assert np.array_equal((uses(model, data) == NEW), (uses(spared_some, data) == NEW))


@pytest.mark.parametrize("seed", range(3))
def test_a_few_huge_targets_raise_no_false_alarm(tmp_path, seed):
    x, z = np.random.default_rng(seed).normal(size=(2, 400)).round(2)
    run = trained(table_of(tmp_path, x=x, z=z, y=np.exp(9 + 2 * x + z).round(2)), target="y")
    assert run.result().report["metrics"]["r2"] > 0.1
    assert run.warnings == []


def test_the_summary_says_how_good_against_what_and_on_which_rows(tmp_path):
    report = trained(table_of(tmp_path, **birds()), target="mass").result().report
    for figure in ("240 rows", *(f"{report[key]['mae']:.0f}" for key in ("metrics", "baseline"))):
        assert figure in report["summary"]
    alone = trained(blobs(), dense(1, "sigmoid"), epochs=30).result().report
    assert alone["summary"].startswith("No rows were held out")
