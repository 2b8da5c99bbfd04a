"""What the default network makes of skewed targets, jumps and columns of noise."""

import numpy as np
import pytest

from tests.training.runs import evaluated, planned, table_of, trained


def costs(folder, seed, rows=1000):
    random = np.random.default_rng(seed)
    size = random.normal(size=rows).clip(-2.5, 2.5).round(3)
    return table_of(folder, size=size, cost=np.exp(6 + 1.5 * size) * random.gamma(25, 0.04, rows))


def test_a_skewed_target_is_fitted_at_both_ends_and_stays_positive(tmp_path):
    table, sizes = costs(tmp_path, 0), np.array([-2.0, 0, 2])
    outcome = trained(table, target="cost").result()
    continued = trained(costs(tmp_path, 1), start=outcome.model, epochs=20).result()

    for model in (outcome.model, continued.model):
        found = model.predict(sizes[:, None]).predictions.ravel()
        assert found == pytest.approx(np.exp(6 + 1.5 * sizes), rel=0.15)
        assert (model.predict([[-1e6], [1e6], [None]]).predictions > 0).all()
    for prefix in ("", "val_"):
        loss, error = (outcome.metrics[prefix + key] for key in ("loss", "rmse"))
        assert loss**0.5 == pytest.approx(error, rel=0.2)
    scores = evaluated(outcome.model, table)["metrics"]
    assert scores["loss"] == pytest.approx(scores["rmse"] ** 2, rel=1e-3)


def test_a_refund_in_the_validation_dataset_does_not_stop_training(tmp_path):
    refunds = table_of(tmp_path, size=[0.5, 1.5, -1.5], cost=[800.5, -20.5, 40.5])
    run = trained(costs(tmp_path, 0), validation=refunds, target="cost", epochs=3)
    assert run.plan.fits_ratios
    assert np.isfinite(run.history["val_loss"]).all()


def test_a_loss_that_the_job_names_is_the_one_that_trains(tmp_path):
    assert not planned(costs(tmp_path, 0), target="cost", loss="mse").fits_ratios


def test_ramps_meet_at_a_jump_and_noise_gets_none(tmp_path):
    random = np.random.default_rng(0)
    hours, noise = random.integers(300, size=(2, 4000))
    y = (hours > 216) ^ (random.random(4000) < 0.05)
    plan = planned(table_of(tmp_path, hours=hours, noise=noise, y=y), target="y")

    of_hours, of_noise = (feature["edges"] for feature in plan.preprocessing["features"])
    assert {216, 217} <= set(of_hours)
    assert of_noise == []


def test_repeated_rows_make_no_jumps_of_noise(tmp_path):
    random = np.random.default_rng(0)
    rows = np.arange(150).repeat(8)
    size, labels = random.normal(size=150)[rows], (random.random((2, 150)) < 0.5)[:, rows]
    plans = [planned(table_of(tmp_path, size=size, y=y), target="y") for y in labels]
    first, second = (plan.preprocessing["features"][0]["edges"] for plan in plans)
    assert first == second
