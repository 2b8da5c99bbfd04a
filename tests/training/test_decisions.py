"""The positive class, thresholds and class weights."""

import numpy as np
import pytest

from chainrule.errors import InvalidInput
from chainrule.formats.arrays import ArrayData
from chainrule.model.trained import TrainedModel
from tests.training.runs import blobs, codes, dense, evaluated, layers, planned, table_of, trained

LOGITS = {"class_name": "BinaryCrossentropy", "config": {"from_logits": True}}


def churn(folder, rows=3_000, seed=0, strength=1.5):
    """About one in ten leaves, and that class sorts first."""
    random = np.random.default_rng(seed)
    calls, age = random.normal(size=(2, rows)).round(2)
    leaves = strength * calls + random.logistic(size=rows) > 3
    return table_of(folder, calls=calls, age=age, y=np.where(leaves, "churned", "retained"))


@pytest.mark.parametrize(
    ("common", "rare", "positive"),
    [
        ("retained", "churned", "churned"),
        ("benign", "malignant", "malignant"),
        (1, 0, 1),
        (1, -1, 1),
        (1, 2, 2),
        ("Yes", "No", "Yes"),
        ("TRUE", "FALSE", "TRUE"),
    ],
)
def test_the_positive_class_says_yes_or_is_the_rarer(tmp_path, common, rare, positive):
    table = table_of(tmp_path, x=np.linspace(0, 1, 40), y=[common] * 30 + [rare] * 10)
    assert planned(table, target="y").settings["positive_class"] == positive
    assert planned(table, target="y", positive_class=common).settings["positive_class"] == common


@pytest.mark.parametrize("graph", [None, dense(1, "sigmoid"), dense(2, "softmax")])
def test_kerass_recall_and_precision_refer_to_it_too(tmp_path, graph):
    job = {"metrics": ["recall", "precision"], "validation_split": 0.3, "epochs": 20}
    _, metrics, report = trained(churn(tmp_path), graph, target="y", **job).result()
    assert report["positive_class"] == "churned" and "'churned'" in report["summary"]
    for name in ("recall", "precision"):
        expected = report["per_class"]["churned"][name]
        assert metrics[f"val_{name}"] == pytest.approx(expected) == report["metrics"][name]
    assert report["metrics"]["recall"] < 0.5 < 0.9 < report["per_class"]["retained"]["recall"]


@pytest.mark.parametrize("goal", [{"recall": 0.8}, {"precision": 0.5}])
@pytest.mark.parametrize(("graph", "loss"), [(None, None), (dense(1), LOGITS)])
def test_a_threshold_is_fitted_stored_and_holds_on_new_rows(tmp_path, goal, graph, loss):
    table, new = churn(tmp_path, 8_000), churn(tmp_path, 8_000, seed=1)
    model, _, report = trained(
        table, graph, target="y", loss=loss, epochs=6, threshold=goal
    ).result()
    model = TrainedModel.from_files(model.to_files().__getitem__)
    ((name, wanted),) = goal.items()
    assert report["metrics"][name] >= wanted
    assert evaluated(model, new)["metrics"][name] == pytest.approx(wanted, abs=0.08)
    prediction = model.predict(new)
    is_picked = prediction.probabilities[:, 0] >= report["threshold"]
    assert prediction.classes == np.where(is_picked, "churned", "retained").tolist()


def test_a_threshold_goes_on_through_from_version_but_not_to_other_weights(tmp_path):
    table = churn(tmp_path, 300)
    first = trained(table, dense(1, "sigmoid"), target="y", epochs=1, threshold=0.2).result()
    second = trained(table, start=first.model, epochs=1).result()
    assert first.report["threshold"] == second.report["threshold"] == 0.2
    assert first.model.with_weights(second.model.network).classifier.threshold == 0.5


def test_a_goal_out_of_reach_is_flagged(tmp_path):
    run = trained(churn(tmp_path), target="y", epochs=5, threshold={"precision": 1.0})
    assert ("threshold_not_reached", None) in codes(run.warnings)


def test_a_threshold_among_three_classes_moves_only_the_positive_one():
    data, job = blobs(classes=3), {"epochs": 40, "positive_class": 1}
    plain, eager = (
        np.array(
            trained(data, dense(3, "softmax"), **job, **more).result().model.predict(data.x).classes
        )
        for more in ({}, {"threshold": 0.1})
    )
    assert set(eager[plain != eager]) == {1}


@pytest.mark.parametrize("graph", [None, dense(1, "sigmoid")])
def test_balanced_weights_find_the_rare_class_and_raise_no_false_alarm(tmp_path, graph):
    run = trained(churn(tmp_path), graph, target="y", class_weight="balanced")
    found = evaluated(run.result().model, churn(tmp_path, 8_000, seed=1))
    assert run.warnings == []
    assert found["metrics"]["recall"] > 0.65
    if graph is None:
        calibration = found["calibration"]
        assert calibration["predicted"] == pytest.approx(calibration["observed"], abs=0.015)


def test_a_model_that_ranks_well_but_never_picks_the_rare_class_is_not_called_constant(tmp_path):
    run = trained(churn(tmp_path, 6_000, strength=0.6), target="y", epochs=10)
    assert codes(run.warnings) == {("one_class_predicted", None)}


@pytest.mark.parametrize("graph", [None, layers(("Dense", {"units": 3, "activation": "sigmoid"}))])
def test_several_labels_for_a_row_are_a_task_of_their_own(graph):
    x = np.random.default_rng(0).normal(size=(600, 3)).astype(np.float32)
    data = ArrayData(x, (x > 0.3).astype(np.int32))
    model, _, report = trained(data, graph).result()
    assert report["task"] == model.task == "multilabel"
    assert report["metrics"]["f1"] > 0.9 > 0.7 > report["baseline"]["accuracy"]
    assert list(report["per_class"]) == ["0", "1", "2"] and report["flags"] == []
    imported = TrainedModel.of(model.network)
    assert evaluated(imported, data)["metrics"]["roc_auc"] > 0.99
    assert "rmse" in evaluated(imported, ArrayData(x, 1 / (1 + np.exp(-x))))["metrics"]


@pytest.mark.parametrize(
    ("classes", "fields", "field", "words"),
    [
        (2, {"threshold": 1.5}, "threshold", "from 0 to 1"),
        (2, {"threshold": "0.5"}, "threshold", "from 0 to 1"),
        (2, {"threshold": {"recall": 80}}, "threshold.recall", "less than or equal to 1"),
        (2, {"threshold": {"recal": 0.8}}, "threshold.recal", "Did you mean 'recall'"),
        (2, {"threshold": {"recall": 0.8, "precision": 0.8}}, "threshold", "both"),
        (2, {"threshold": {"recall": 0.8}, "validation_split": 0}, "threshold", "held-out rows"),
        (2, {"positive_class": "yes"}, "positive_class", "[0, 1]"),
        (2, {"threshold": 0.5, "task": "regression"}, "threshold", "regression"),
        (3, {"threshold": 0.5}, "positive_class", "3 classes"),
        (2, {"task": "multilabel"}, "task", "row of 0s and 1s"),
    ],
)
def test_a_decision_that_cannot_be_honoured_is_refused(classes, fields, field, words):
    with pytest.raises(InvalidInput) as caught:
        planned(blobs(classes=classes), **fields)
    assert caught.value.details[0]["field"] == field
    assert words in caught.value.message
