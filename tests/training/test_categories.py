"""Every category is learnt, and no row's own target reaches its inputs."""

import json

import numpy as np
import pytest

from chainrule.holdout.split import NEW
from chainrule.model.trained import TrainedModel
from tests.training.runs import codes, dense, evaluated, planned, table_of, trained, uses

EFFECTS = np.random.default_rng(0).normal(size=1200)


def sales(folder, rows=4000, seed=1, shops=range(600), signal=1):
    random = np.random.default_rng(seed)
    shop, size = random.choice(shops, rows), random.normal(size=rows).round(3)
    y = (signal * EFFECTS[shop] + size + random.normal(0, 0.3, rows)).round(3)
    return table_of(folder, shop=np.char.add("shop ", shop.astype(str)), size=size, y=y)


def rmse(model, table):
    return evaluated(model, table)["metrics"]["rmse"]


@pytest.mark.parametrize("graph", [None, dense(1)])
def test_categories_past_the_one_hot_ones_are_learnt(tmp_path, graph):
    outcome = trained(sales(tmp_path), graph, target="y", split_by="random").result()
    model = TrainedModel.from_files(outcome.model.to_files().__getitem__)

    assert model.preprocessing.encoder.width < 64
    # Without the shop, the error would be 1.04.
    assert rmse(model, sales(tmp_path, seed=2)) < 0.45
    assert outcome.report["metrics"]["rmse"] == pytest.approx(0.38, abs=0.08)
    found = model.predict([{"shop": "SHOP 7", "size": 0}, {"shop": "new", "size": 0}])
    assert found.predictions.ravel() == pytest.approx([EFFECTS[7], 0], abs=0.4)
    assert [(each["row"], each["code"]) for each in found.warnings] == [(1, "unseen_category")]


@pytest.mark.parametrize("settings", [{}, {"split_by": "random"}, {"folds": 2}, {"shuffle": False}])
@pytest.mark.slow
def test_categories_that_say_nothing_do_not_flatter_the_report(tmp_path, settings):
    outcome = trained(sales(tmp_path, 1800, signal=0), target="y", **settings).result()
    assert 0.27 < outcome.report["metrics"]["rmse"] < 0.35
    assert rmse(outcome.model, sales(tmp_path, seed=2, signal=0)) < 0.34
    assert ("leaking_column", "shop") not in codes(outcome.report["flags"])


def test_each_categorys_class_is_learnt_among_many_classes(tmp_path):
    item = np.random.default_rng(0).integers(400, size=4000)
    table = table_of(tmp_path, item=[f"an item {i}" for i in item], y=[f"k{i % 30}" for i in item])
    model = trained(table, target="y", epochs=15).result().model
    assert evaluated(model, table)["metrics"]["accuracy"] > 0.99


def test_a_later_job_keeps_the_known_categories_and_adds_new_ones(tmp_path):
    first_rows, new_shops = sales(tmp_path), range(600, 1200)
    first = trained(first_rows, target="y", split_by="random").result().model
    again = trained(first_rows, start=first, epochs=3).result().model
    later = trained(sales(tmp_path, seed=3, shops=new_shops), start=again, epochs=3).result().model

    counts = [
        each.preprocessing.features[0].statistics.totals[:, 0].sum() for each in (first, again)
    ]
    assert counts == [4000, 4000]
    for shops in (range(600), new_shops):
        assert rmse(later, sales(tmp_path, seed=4, shops=shops)) < 0.45
    assert (uses(later, first_rows) > NEW).all()
    assert len(json.dumps(planned(first_rows, start=later).preprocessing)) < 5000


def test_an_input_shape_that_fits_the_one_hot_inputs_is_honoured(tmp_path):
    plan = planned(sales(tmp_path), dense(1, input_shape=[257]), target="y")
    assert len(plan.preprocessing["features"][0]["categories"]) == 256


@pytest.mark.parametrize("job", [{"promote": "production", "epochs": 5}, {"graph": dense(1)}])
def test_a_job_that_holds_out_rows_still_learns_every_category(tmp_path, job):
    model = trained(sales(tmp_path, 8000), target="y", **job).result().model
    assert model.predict([[f"shop {number}", 0] for number in range(600)]).warnings == []
