import numpy as np
import pytest

from chainrule.errors import InvalidInput
from chainrule.formats.arrays import ArrayData
from chainrule.formats.keras import read_architecture
from tests.training.runs import (
    birds,
    blobs,
    codes,
    dense,
    evaluated,
    layers,
    planned,
    table_of,
    trained,
)

XOR = ArrayData(np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.uint8), np.int32([0, 1, 1, 0]))
COSINE = {"class_name": "CosineDecay", "config": {"initial_learning_rate": 1, "decay_steps": 9}}


def sgd(**config):
    return {"class_name": "SGD", "config": config}


def refusal(*arguments, **fields):
    with pytest.raises(InvalidInput) as caught:
        planned(*arguments, **fields)
    return caught.value.details[0]["field"], caught.value.message


def test_given_epochs_train_on_all_rows_with_adam_and_batches_of_32():
    settings = planned(blobs(), dense(1, "sigmoid"), epochs=7).settings
    assert (settings["epochs"], settings["batch_size"]) == (7, 32)
    assert settings["optimizer"]["class_name"] == "Adam"
    assert settings["loss"] == "binary_crossentropy"
    assert settings["validation_split"] == 0
    assert settings["early_stopping"] is None


def test_without_epochs_a_fifth_is_held_out_and_the_best_epoch_kept():
    settings = planned(blobs(), dense(1, "sigmoid")).settings
    assert settings["validation_split"] == 0.2
    assert settings["early_stopping"]["restore_best_weights"]


def test_a_callback_that_watches_validation_gets_rows_to_watch():
    plan = planned(blobs(), dense(1, "sigmoid"), epochs=5, early_stopping={"patience": 2})
    assert "val_loss" in plan.metric_names
    assert not plan.settings["early_stopping"]["restore_best_weights"]


def test_a_dataset_too_small_to_split_trains_on_all_rows_and_says_so():
    plan = planned(XOR, dense(1, "sigmoid"), early_stopping={"monitor": "val_loss"})
    assert plan.metric_names == ["loss", "accuracy"]
    assert plan.settings["early_stopping"]["monitor"] == "loss"
    assert codes(plan.warnings) == {("too_small_to_split", None)}


@pytest.mark.parametrize(("config", "rate"), [({"lr": 0.1}, 0.1), ({"clipnorm": None}, 0.01)])
def test_the_decay_of_keras_2_becomes_its_schedule(config, rate):
    plan = planned(XOR, dense(1, "sigmoid"), optimizer=sgd(decay=1e-6, **config))
    schedule = plan.settings["optimizer"]["config"]["learning_rate"]
    assert schedule["class_name"] == "InverseTimeDecay"
    expected = {"initial_learning_rate": rate, "decay_steps": 1, "decay_rate": 1e-6}
    assert expected.items() <= schedule["config"].items()


def test_a_convolution_with_no_input_shape_takes_grey_images_as_one_channel():
    images = ArrayData(np.arange(100, dtype=np.uint8).reshape(4, 5, 5), XOR.y)
    rest = ("Flatten", {}), ("Dense", {"units": 1, "activation": "sigmoid"})
    graph = layers(("Conv2D", {"filters": 2, "kernel_size": 3}), *rest)
    plan = planned(images, graph, epochs=1)
    assert read_architecture(plan.architecture).input_shape == (5, 5, 1)
    assert "rows shaped [2]" in refusal(XOR, graph)[1]


def test_a_version_goes_on_with_its_labels_in_the_other_form():
    numbers = blobs(classes=3)
    forms = numbers, ArrayData(numbers.x, np.eye(3, dtype=np.int32)[numbers.y])
    for first in forms:
        start = trained(first, dense(3, "softmax"), epochs=1).result().model
        scores = [evaluated(start, data)["metrics"] for data in forms]
        assert scores[0] == pytest.approx(scores[1])
        losses = [trained(data, start=start, epochs=1).history["loss"][0] for data in forms]
        assert losses[0] == pytest.approx(losses[1])
        assert losses[0] < scores[0]["loss"]


def test_a_seed_is_chosen_and_reported():
    assert len({planned(XOR, seed=None).settings["seed"] for _ in range(3)}) > 1


@pytest.mark.parametrize(
    ("graph", "fields", "field", "words"),
    [
        (dense(3, "softmax", input_dim=5), {}, "architecture", "[5]"),
        (dense(2, "softmax"), {}, "dataset", "labels run from 0 to 2"),
        (dense(1, "softmax"), {}, "architecture", "softmax over one unit"),
        (dense(1, "sigmoid"), {}, "architecture", "from 0 to 2"),
        (dense(1, "sigmoid"), {"loss": "binary_crossentropy"}, "loss", "from 0 to 1"),
        (dense(3, "softmax"), {"loss": "categorical_crossentropy"}, "loss", "sparse_"),
        (None, {"loss": "msee"}, "loss", "Did you mean"),
        (None, {"optimizer": "adom"}, "optimizer", "Did you mean"),
        (None, {"early_stopping": {"patients": 1}}, "early_stopping.patients", "patience"),
        (None, {"early_stopping": {"monitor": "val_auc"}}, "early_stopping.monitor", "metrics"),
        (None, {"class_weight": {"7": 2}}, "class_weight.7", "[0, 1, 2]"),
        (None, {"class_weight": "balanced", "task": "regression"}, "class_weight", "quantities"),
        (None, {"target": "y"}, "target", "arrays"),
        (None, {"promote": "live", "validation_split": 0}, "promote.dataset", "every row"),
        (None, {"promote": {"alias": "a", "metric": "rmse"}}, "promote.metric", "accuracy"),
        (None, {"validation_split": 0.1, "folds": 3}, "validation_split", "exclude each other"),
        (None, {"folds": 3, "fold": 3}, "fold", "below folds"),
        (None, {"learning_rate": 0.1}, "learning_rate", "in the optimizer"),
        (None, {"validation_split": 0.999}, "validation_split", "none of the 300 rows"),
        (None, {"callbacks": []}, "callbacks", "early_stopping"),
        (None, {"class_weight": [1, 2, 3]}, "class_weight", "keyed by label"),
        (None, {"architecture": []}, "architecture", "Sequential"),
        (None, {"optimizer": sgd(decay=-1)}, "optimizer.config.decay.decay_rate", "0"),
        (None, {"optimizer": sgd(lr=COSINE, decay=1)}, "optimizer.config.decay", "schedule"),
        (None, {"optimizer": {"class_name": "SGD", "lr": 1}}, "optimizer.lr", "inside `config`"),
        (dense(3, "softmax"), {"task": "regression"}, "task", "is classification"),
    ],
)
def test_a_bad_job_is_refused_with_its_field_and_cause(graph, fields, field, words):
    found, message = refusal(blobs(classes=3), graph, **fields)
    assert found == field
    assert words in message


def test_the_validation_dataset_and_the_test_part_are_checked_too():
    data, more = blobs(), blobs(classes=3)
    assert refusal(data, validation=more)[0] == "validation_dataset"
    one_hot = ArrayData(data.x, np.eye(2, dtype=np.float32)[data.y])
    assert refusal(data, dense(2, "softmax"), validation=one_hot)[0] == "validation_dataset"
    assert "The test part" in refusal(ArrayData(data.x, data.y, more.x, more.y))[1]


@pytest.mark.parametrize(
    ("graph", "fields", "field", "words"),
    [
        (None, {}, "target", "kind, wing"),
        (None, {"target": "knd"}, "target", "Did you mean 'kind'"),
        (None, {"target": "kind", "task": "regression"}, "target", "needs numbers"),
        (None, {"target": "kind", "features": ["wings"]}, "features", "Did you mean 'wing'"),
        (
            None,
            {"target": "kind", "ignore": ["kind"]},
            "ignore",
            "is the target, which is never an input",
        ),
        (dense(2, "softmax"), {"target": "kind"}, "architecture", "3 unit"),
        (dense(3, "softmax", input_dim=4), {"target": "kind"}, "architecture", "Leave out"),
    ],
)
def test_a_bad_job_on_a_table_is_refused(tmp_path, graph, fields, field, words):
    found, message = refusal(table_of(tmp_path, **birds()), graph, **fields)
    assert found == field
    assert words in message


def test_from_version_refuses_settings_that_its_preprocessing_cannot_honour(tmp_path):
    table = table_of(tmp_path, **birds())
    start = trained(table, dense(3, "softmax"), target="kind", epochs=1).result().model
    assert refusal(table, start=start, ignore=["wing"])[0] == "ignore"
    assert refusal(blobs(), start=start)[0] == "dataset"


@pytest.mark.parametrize(
    ("values", "task"),
    [
        ([0, 1] * 30, "classification"),
        ([3, 5, 9] * 20, "classification"),
        ([0.5, 1.5, 2.0] * 20, "regression"),
        (range(100, 160), "regression"),
    ],
)
def test_the_task_follows_from_a_numeric_target(tmp_path, values, task):
    table = table_of(tmp_path, x=np.linspace(0, 1, 60), y=values)
    assert planned(table, target="y").task == task


def test_class_weights_are_keyed_by_label_or_balanced(tmp_path):
    table = table_of(tmp_path, x=np.linspace(0, 1, 40), y=["yes"] * 10 + ["no"] * 30)
    job = {"graph": dense(1, "sigmoid"), "target": "y", "epochs": 1}
    assert planned(table, class_weight={"yes": 3}, **job).recipe["class_weight"] == {"1": 3}
    balanced = planned(table, class_weight="balanced", **job).settings["class_weight"]
    assert balanced == pytest.approx({"no": 2 / 3, "yes": 2})


def test_the_split_is_stratified_and_follows_the_split_seed_alone():
    y = np.int32([0] * 90 + [1] * 10)
    data = ArrayData(blobs(100).x, y)

    def held_out(graph, **fields):
        (part,) = planned(data, graph, **fields).split.divide(data, y, np.arange(100)).parts
        return part.validation.tolist()

    rows = held_out(dense(1, "sigmoid"), split_seed=5, epochs=3)
    assert np.bincount(y[rows]).tolist() == [18, 2]
    assert held_out(None, split_seed=5, seed=9) == rows != held_out(None, split_seed=6)
    assert held_out(None, shuffle=False, validation_split=0.25) == list(range(75, 100))
