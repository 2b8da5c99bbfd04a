"""Padded sequences with an answer at each step: only the real steps are learnt and scored."""

import numpy as np
import pytest

from tests.formats.keras.models import sequential
from tests.support.service import checked

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(1, 10, (300, 12)) * (np.arange(12) < RANDOM.integers(2, 6, (300, 1)))
TAGS = np.where(X > 0, X % 2 + 1, 0)
QUICK = {"seed": 1, "optimizer": {"class_name": "Adam", "config": {"lr": 0.02}}}


def tagger(**head):
    steps = ("LSTM", {"units": 8, "return_sequences": True})
    words = ("Embedding", {"input_dim": 10, "output_dim": 8, "mask_zero": True})
    return sequential(words, steps, steps, ("Dense", head or {"units": 3, "activation": "softmax"}))


def report(service, name, y, **settings):
    service.upload(name, {"x": X.tolist(), "y": y.tolist()})
    job = {"validation_split": 0.2, "epochs": 40} | QUICK | settings
    done = service.train(model=name, dataset=name, **job)
    return checked(service.get(f"models/{name}/versions/{done['version']}"))["report"]


@pytest.mark.parametrize(
    ("y", "head"),
    [
        (TAGS, {}),
        (np.eye(3)[TAGS], {}),
        (TAGS, {"units": 3}),
        (X % 2, {"units": 1, "activation": "sigmoid"}),
    ],
)
def test_a_tagger_is_scored_on_its_real_steps(service, name, y, head):
    found = report(service, name, y, architecture=tagger(**head), task="classification")
    assert (found["task"], found["flags"]) == ("tagging", [])
    assert found["metrics"]["accuracy"] == found["metrics"]["exact_match"] == 1
    assert 0.45 < found["baseline"]["accuracy"] < 0.65
    scored = checked(service.post(f"models/{name}/evaluate", {"dataset": name}))
    assert np.sum(scored["confusion_matrix"]["counts"]) == np.count_nonzero(X)


def test_a_better_tagger_is_promoted(service, name):
    report(service, name, TAGS, architecture=tagger(), epochs=1, promote="production")
    report(service, name, TAGS, architecture=tagger(), promote="production")
    assert checked(service.get(f"models/{name}"))["aliases"] == {"production": 2}


def test_targets_at_padded_steps_do_not_change_a_regression_report(service, name):
    found = [
        report(service, f"{name}{filler}", np.where(X, X % 3, filler), architecture=tagger(units=1))
        for filler in (0, 50)
    ]
    assert found[0]["metrics"]["r2"] > 0.95
    for key in ("metrics", "baseline"):
        assert found[0][key] == pytest.approx(found[1][key], abs=1e-3)


def test_a_mask_that_keras_3_16_loses_is_named_with_its_fix(service, name):
    service.upload(name, {"x": X.tolist(), "y": TAGS.tolist()})

    def advice(architecture):
        job = service.train(model=name, dataset=name, architecture=architecture, epochs=1)
        return [each["message"] for each in job["warnings"] if each["code"] == "mask_lost"]

    newest = tagger() | {"keras_version": "3.16.0"}
    assert '"masks_follow_keras": "3.15"' in advice(newest)[0]
    assert not advice(newest | {"masks_follow_keras": "3.15"})
