"""Each score against its textbook definition, worked out the slow way."""

import numpy as np
import pytest

from chainrule.model.classifier import Classifier, Decision
from chainrule.model.scores import ClassScores, MultilabelScores, base
from chainrule.model.scores.curves import Curve
from chainrule.model.scores.uncertainty import jackknife, margin


def pairwise_auc(chances, truth):
    above = np.sign(chances[truth][:, None] - chances[~truth])
    return (above.mean() + 1) / 2


def average_precision(chances, truth):
    return np.mean([truth[chances >= chance].mean() for chance in chances[truth]])


def scored(scores, outputs, y):
    for rows in np.array_split(np.arange(len(y)), 7):
        scores.add(outputs[rows], y[rows])
    return scores


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("seed", range(5))
def test_binary_scores_are_the_positive_classs(seed, positive):
    random = np.random.default_rng(seed)
    outputs = random.integers(1, 32, size=(300, 1)).astype(np.float32) / 32
    y = (random.random(300) < outputs[:, 0]).astype(np.float32)
    classifier = Classifier(["a", "b"], decision=Decision(positive=positive, threshold=0.3))
    scores = scored(ClassScores(300, classifier), outputs, y)
    chances, truth = outputs[:, 0] if positive else 1 - outputs[:, 0], y == positive
    picked, found = chances >= 0.3, scores.metrics()
    precision, recall = truth[picked].mean(), picked[truth].mean()
    expected = {
        "roc_auc": pairwise_auc(chances, truth),
        "pr_auc": average_precision(chances, truth),
        "precision": precision,
        "recall": recall,
        "f1": 2 / (1 / precision + 1 / recall),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    details = scores.details()
    assert details["per_class"]["ab"[positive]] == pytest.approx(expected | {"rows": truth.sum()})
    assert details["calibration"]["observed"] == pytest.approx(truth.mean())
    assert sum(each["rows"] for each in details["calibration"]["bins"]) == 300


def test_calibration_error_is_the_distance_from_what_happens():
    random = np.random.default_rng(0)
    chances = random.uniform(0.1, 0.6, (40_000, 1))
    y = (random.random(40_000) < chances[:, 0]).astype(np.float32)
    for shift in (0, 0.2):
        scores = scored(ClassScores(len(y), Classifier([0, 1])), chances + shift, y)
        assert scores.metric("calibration_error") == pytest.approx(shift, abs=0.01)


@pytest.mark.parametrize("most_kept", [10**6, 3_000])
def test_several_classes_are_averaged_over_those_that_occur(monkeypatch, most_kept):
    monkeypatch.setattr(base, "MOST_KEPT_OUTPUTS", most_kept)
    random = np.random.default_rng(0)
    y = random.integers(3, size=2_000)
    logits = random.normal(size=(2_000, 4)) + 1.5 * np.eye(4)[y]
    chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    classifier = Classifier([*"abcd"], gives_logits=True, is_bounded=False)
    found = scored(ClassScores(2_000, classifier), logits, y).metrics()
    recalls = [(logits.argmax(axis=1)[y == i] == i).mean() for i in range(3)]
    areas = [pairwise_auc(chances[:, i], y == i) for i in range(3)]
    assert found["recall"] == pytest.approx(np.mean(recalls))
    assert found["roc_auc"] == pytest.approx(
        np.mean(areas), abs=0.02 if most_kept < 8_000 else 1e-6
    )


def test_multilabel_scores_count_every_answer():
    outputs = np.float32([[0.9, 0.2], [0.6, 0.7], [0.1, 0.4], [0.3, 0.8]])
    scores = MultilabelScores(4, 2, logits=False)
    scores.add(outputs, np.float32([[1, 0], [0, 1], [0, 1], [0, 1]]))
    found = scores.metrics()
    assert (found["accuracy"], found["exact_match"], found["roc_auc"]) == (0.75, 0.5, 1)
    assert (found["precision"], found["recall"]) == pytest.approx((0.75, 5 / 6))


@pytest.mark.parametrize("seed", range(5))
def test_a_threshold_reaches_its_goal_and_gives_up_no_more_than_it_must(seed):
    random = np.random.default_rng(seed)
    chances = random.random(500).round(2)
    truth = random.random(500) < chances
    curve, picks = Curve(chances, truth), [chances >= each for each in np.unique(chances)]
    picked = chances >= curve.threshold_for("recall", 0.8)[0]
    assert picked.sum() == min(each.sum() for each in picks if each[truth].mean() >= 0.8)
    picked = chances >= curve.threshold_for("precision", 0.8)[0]
    assert truth[picked].mean() >= 0.8
    assert truth[picked].sum() == max(truth[e].sum() for e in picks if truth[e].mean() >= 0.8)


def test_the_margin_of_a_mean_is_students():
    values = np.random.default_rng(0).normal(size=10)
    left_out = jackknife(lambda subset: values[subset].mean(), np.arange(10))
    assert margin(left_out, 0.99) == pytest.approx(3.25 * values.std(ddof=1) / 10**0.5, rel=1e-3)
