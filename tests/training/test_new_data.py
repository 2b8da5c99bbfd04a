"""A report's scores against those on rows that are truly new."""

import numpy as np
import pytest

from chainrule.holdout.split import NEW, TRAINED
from chainrule.tabular.reading import ReadOptions, read_table
from tests.support import dependent_rows
from tests.support.dependent_rows import CASES, START, people, taken
from tests.training.runs import codes, dense, evaluated, planned, table_of, trained, uses

TOLERANCES = {"accuracy": 0.05, "r2": 0.2}


def assert_report_holds(past, new, target):
    model, _, report = trained(past, target=target).result()
    found = evaluated(model, new)["metrics"]
    (score,) = TOLERANCES.keys() & found.keys()
    assert report["metrics"][score] == pytest.approx(found[score], abs=TOLERANCES[score])
    assert report["training_rows"] == past.rows == np.count_nonzero(uses(model, past) == TRAINED)
    assert not {"no_better_than_baseline", "constant_output"} & {f["code"] for f in report["flags"]}


@pytest.mark.parametrize("make", CASES)
@pytest.mark.slow
def test_the_report_holds_on_new_rows_and_the_model_learns_from_all(tmp_path, make):
    past, new, _ = make(np.random.default_rng(0))
    assert_report_holds(table_of(tmp_path, **past), table_of(tmp_path, **new), "y")


@pytest.mark.parametrize(
    ("past", "new", "target"),
    [
        ("dups", "panel_new_customers", "Churn"),
        ("panel", "panel_new_customers", "Churn"),
        ("pm25_past", "pm25_future", "pm2.5"),
    ],
)
@pytest.mark.slow
def test_so_it_does_on_public_data(tmp_path, test_data, past, new, target):
    past, new = (
        read_table(test_data / f"faults/scores/{name}.csv", tmp_path / name, ReadOptions())
        for name in (past, new)
    )
    assert_report_holds(past, new, target)


@pytest.mark.parametrize(
    ("graph", "fields"), [(None, {}), (dense(1), {"epochs": 100, "split_by": {"time": "date"}})]
)
def test_what_only_the_latest_rows_show_is_learnt(tmp_path, graph, fields):
    random = np.random.default_rng(0)
    plan = np.where((np.arange(1_000) >= 920) & (np.arange(1_000) % 2 == 0), "launched", "usual")
    x = random.normal(size=1_000).round(2)
    y = (x + 5 * (plan == "launched") + 0.1 * random.normal(size=1_000)).round(2)
    table = table_of(tmp_path, date=(START + np.arange(1_000)).astype(str), plan=plan, x=x, y=y)
    model, _, report = trained(table, graph, target="y", **fields).result()
    assert report["held_out"]["split_by"]["time"] == "date"
    rows = [{"date": "2024-10-01", "plan": name, "x": 0} for name in ("usual", "launched")]
    assert np.diff(model.predict(rows).predictions[:, 0]) > 3


def test_a_validation_split_that_the_user_asks_for_is_never_trained_on(tmp_path):
    table = table_of(tmp_path, **dependent_rows.hours_newest_first(np.random.default_rng(0)).past)
    model = trained(table, dense(1), target="y", epochs=1, validation_split=0.25).result().model
    assert np.flatnonzero(uses(model, table) == NEW).tolist() == list(range(1_000))


def test_merchants_are_learnt_and_reported_both_as_new_and_as_known(tmp_path):
    random = np.random.default_rng(0)
    merchant, level = random.integers(120, size=2_400), random.normal(size=120)
    y = (level[merchant] + 0.3 * random.normal(size=2_400)).round(2)
    names = np.char.add("shop ", merchant.astype(str))
    columns = {"merchant": names, "hour": random.integers(24, size=2_400), "y": y}
    past, later = (
        table_of(tmp_path, **taken(columns, s)) for s in (slice(2_000), slice(2_000, None))
    )
    model, _, report = trained(past, target="y", epochs=20).result()
    known, found = report["known_groups"]["metrics"]["r2"], evaluated(model, later)["metrics"]["r2"]
    assert report["metrics"]["r2"] < 0.1 and 0.8 < known == pytest.approx(found, abs=0.1)
    assert report["flags"] == []
    assert "whose 'merchant' it had never seen" in report["summary"]


def test_an_id_that_fixes_the_outcome_is_no_feature_and_noise_is_flagged(tmp_path):
    random = np.random.default_rng(0)
    columns = people(random, 150) | {"patient": np.char.add("P", np.arange(150).astype(str))}
    columns = taken(columns | {"y": random.permutation(columns["y"])}, np.arange(150).repeat(8))
    run = trained(table_of(tmp_path, **columns, pulse=random.normal(size=1_200)), target="y")
    assert {("column_left_out", "patient"), ("no_better_than_baseline", None)} <= codes(
        run.warnings
    )
    assert "no better than guessing" in run.result().report["summary"]


def test_patients_that_the_starting_version_knows_are_not_called_new(tmp_path):
    columns = dependent_rows.visits(np.random.default_rng(0), 60)
    first, second = (table_of(tmp_path, **taken(columns, slice(i, None, 2))) for i in (0, 1))
    start = trained(first, dense(1), target="y", folds=2, epochs=2).result().model
    report = trained(second, start=start, epochs=2, validation_split=0.2).result().report
    strangers = ~np.isin(columns["Patient No"][1::2], columns["Patient No"][::2])
    assert (report["held_out"] or {"rows": 0})["rows"] <= strangers.sum()


def test_the_settings_say_how_to_ask_for_the_same_split(tmp_path):
    table = table_of(tmp_path, **dependent_rows.visits(np.random.default_rng(0), 60))
    assert planned(table, target="y").settings["split_by"] == {"group": "Patient No"}
