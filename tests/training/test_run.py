import io
import itertools

import numpy as np
import pytest

from chainrule.engine import training as engine_training
from chainrule.engine.graph.summary import summary
from chainrule.engine.training import Diverged
from chainrule.formats.arrays import ArrayData
from chainrule.holdout.split import NEW
from chainrule.model import examples
from chainrule.model.trained import TrainedModel
from chainrule.tabular.reading import read_table
from chainrule.training import run as run_module
from chainrule.training.run import Run
from tests.support import samples
from tests.training.runs import (
    birds,
    blobs,
    codes,
    dense,
    evaluated,
    finished,
    layers,
    planned,
    run_of,
    table_of,
    trained,
    uses,
)


def weights(run):
    return run.result().model.network.values.tobytes()


def saved(state):
    np.savez(file := io.BytesIO(), **state)
    file.seek(0)
    return dict(np.load(file))


@pytest.mark.parametrize("kind", ["own", "designed classes", "designed quantities", "refit"])
def test_a_run_resumed_from_any_pause_ends_bit_identically(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(engine_training, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr(run_module, "_PAUSE_SECONDS", 0)
    table = table_of(tmp_path, **birds(80))
    graph = layers(
        ("Dense", {"units": 8}),
        ("BatchNormalization", {}),
        ("Dropout", {"rate": 0.3}),
        ("Dense", {"units": 3, "activation": "softmax"}),
    )
    target = "mass" if kind == "designed quantities" else "kind"
    job = {"target": target, "epochs": 3, "early_stopping": True}
    job |= {"split_by": {"time": "wing"}} if kind == "refit" else {}
    plan = planned(table, graph if kind == "own" else None, **job)
    assert plan.refits == (kind == "refit")
    whole = Run(plan, table)
    states = [saved(whole.state()) for _ in whole.steps() if whole.progress() and whole.diagnostics]
    for state in [*states[:: len(states) // 9], states[-1]]:
        resumed = Run(plan, table)
        resumed.restore(state)
        assert all(whole.history[key][: len(past)] == past for key, past in resumed.history.items())
        finished(resumed)
        assert weights(resumed) == weights(whole)
        assert resumed.history == whole.history
        assert resumed.result()[1:] == whole.result()[1:]


@pytest.mark.parametrize("kind", ["text", "photos", "forecast"])
@pytest.mark.slow
def test_every_kind_of_input_resumes_bit_identically(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(engine_training, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr(run_module, "_PAUSE_SECONDS", 0)
    (tmp_path / "zip").write_bytes(samples.zipped(samples.drawings(12)))
    table, job = {
        "text": (table_of(tmp_path, **samples.messages(90)), {"target": "topic"}),
        "photos": (read_table(tmp_path / "zip", tmp_path / "photos"), {"base": None}),
        "forecast": (table_of(tmp_path, **samples.shops(2)), {"forecast": {"horizon": 6}}),
    }[kind]
    plan = planned(table, **job, epochs=3)
    whole = run_of(plan, table)
    states = [saved(whole.state()) for _ in whole.steps()]
    for state in states[:: len(states) // 6]:
        resumed = run_of(plan, table)
        resumed.restore(state)
        assert weights(finished(resumed)) == weights(whole)
        assert resumed.result()[1:] == whole.result()[1:]


def test_the_final_metrics_are_the_kept_epochs():
    run = trained(
        blobs(60), dense(1, "sigmoid"), optimizer={"class_name": "Adam", "config": {"lr": 0.1}}
    )
    _, metrics, report = run.result()
    assert metrics["val_loss"] == min(run.history["val_loss"])
    assert report["kept_epochs"][0] < len(run.history["loss"]) < run.plan.epochs
    assert report["metrics"]["log_loss"] == pytest.approx(metrics["val_loss"], rel=1e-3)


@pytest.mark.parametrize("graph", [None, dense(1, "sigmoid")])
def test_max_seconds_stops_the_job_and_keeps_its_result(graph):
    run = trained(blobs(), graph, epochs=1_000_000, max_seconds=0.2)
    assert 0 < len(run.history["loss"]) < 1_000_000
    assert ("max_seconds_reached", None) in codes(run.warnings)
    assert run.result().model.predict(blobs().x).predictions.shape == (300, 1)


def test_a_diverged_run_names_the_epoch_and_keeps_its_diagnostics():
    data = ArrayData(blobs().x * 1e4, blobs().x[:, 0])
    optimizer = {"class_name": "SGD", "config": {"learning_rate": 10}}
    run = Run(planned(data, layers(("Dense", {"units": 1})), optimizer=optimizer, epochs=9), data)
    with pytest.raises(Diverged, match="epoch 1"):
        finished(run)
    assert run.diagnostics["findings"]


def test_the_test_part_is_scored_and_never_steers_training():
    data, test = blobs(), blobs(90, seed=1)
    with_test = trained(ArrayData(data.x, data.y, test.x, test.y), epochs=5)
    model, metrics, report = with_test.result()
    assert weights(with_test) == weights(trained(data, epochs=5))
    assert metrics["test_loss"] == pytest.approx(evaluated(model, test)["metrics"]["loss"])
    assert report["held_out"].pop("split_by")["method"] == "given"
    assert report["held_out"] == {"source": "test", "rows": 90, "chose_epoch": False}


def test_scores_are_in_the_targets_units(tmp_path):
    table, other = table_of(tmp_path, **birds()), table_of(tmp_path, **birds(seed=1))
    huber = {"class_name": "Huber", "config": {"delta": 100}}
    run = trained(table, dense(1), validation=other, target="mass", loss=huber, epochs=40)
    model, metrics, _ = run.result()
    errors = np.abs(model.predict(other).predictions[:, 0] - birds(seed=1)["mass"])
    assert (
        metrics["val_mae"] == run.history["val_mae"][-1] == pytest.approx(errors.mean(), rel=1e-3)
    )
    assert metrics["val_loss"] == pytest.approx(
        evaluated(model, other)["metrics"]["loss"], rel=1e-3
    )
    assert errors.mean() < 160


@pytest.mark.parametrize("graph", [None, dense(1)])
def test_from_version_starts_from_those_weights_and_that_preprocessing(tmp_path, graph):
    table, other = table_of(tmp_path, **birds()), table_of(tmp_path, **birds(seed=1))
    first = trained(table, graph, target="mass", epochs=5).result().model
    first = TrainedModel.from_files(first.to_files().__getitem__)
    still = {"class_name": "SGD", "config": {"learning_rate": 0}}
    second = trained(other, start=first, optimizer=still, epochs=1).result().model
    assert second.preprocessing == first.preprocessing
    assert np.array_equal(second.predict(table).predictions, first.predict(table).predictions)
    assert not (uses(second, table) == NEW).any()


def test_folds_of_the_users_network_become_one_model():
    model, metrics, report = trained(blobs(), dense(1, "sigmoid"), folds=3, epochs=4).result()
    assert model.network.graph.parameter_count == 3 * 81
    assert report["held_out"]["rows"] == 300
    assert metrics["val_loss"] == pytest.approx(
        np.mean([fold["val_loss"] for fold in report["folds"]])
    )


def test_a_table_encoded_on_disk_gives_the_same_weights(tmp_path, monkeypatch):
    table = table_of(tmp_path, **birds())
    in_memory = weights(trained(table, target="kind", epochs=2))
    monkeypatch.setattr(examples, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(examples, "_CHUNK_VALUES", 200)
    assert weights(trained(table, target="kind", epochs=2)) == in_memory


def test_a_job_trains_in_the_precision_that_it_asks_for(tmp_path):
    table = table_of(tmp_path, **birds())
    asked = {}, {"dtype_policy": "float32"}, {"dtype_policy": "mixed_bfloat16"}
    runs = (trained(table, target="kind", epochs=1, **each) for each in asked)
    default, plain, mixed = (run.result().model.network.values for run in runs)
    assert np.array_equal(default, plain)
    assert not np.array_equal(plain, mixed)


def test_the_default_network_solves_xor():
    x = np.array(list(itertools.product([0, 1], repeat=2)), np.uint8)
    model = trained(ArrayData(x, np.int32([0, 1, 1, 0]))).result().model
    assert model.predict(x).classes == [0, 1, 1, 0]


@pytest.mark.parametrize("one_hot", [False, True])
def test_the_default_network_classifies_unscaled_arrays(one_hot):
    data, test = blobs(classes=3), blobs(classes=3, seed=1)
    y = np.eye(3, dtype=np.int32)[data.y] if one_hot else data.y
    model = trained(ArrayData(data.x * 1000 + 5e4, y), epochs=15).result().model
    assert np.mean(model.predict(test.x * 1000 + 5e4).classes == test.y) > 0.85


def test_the_default_network_fits_several_large_quantities():
    x = blobs().x
    y = np.column_stack([1e6 + 500 * x[:, 0], -300 * x[:, 1]]).astype(np.float32)
    assert trained(ArrayData(x, y), epochs=20).result().report["metrics"]["r2"] > 0.95


def test_the_default_network_for_images_convolves():
    random = np.random.default_rng(0)
    x, y = random.integers(0, 120, (400, 16, 16), np.uint8), np.arange(400, dtype=np.int32) % 2
    for image, is_upright, place in zip(x, y, random.integers(16, size=400), strict=True):
        (image.T if is_upright else image)[place] = 255
    model, metrics, _ = trained(ArrayData(x, y), epochs=8).result()
    assert "Conv2D" in summary(model.network.graph)
    assert metrics["val_accuracy"] > 0.95


@pytest.mark.parametrize("activation", ["softmax", "linear"])
def test_a_label_at_each_position_of_a_sequence_trains_and_is_scored(activation):
    x = np.random.default_rng(0).integers(4, size=(200, 6), dtype=np.uint8)
    data = ArrayData(x, (x % 3).astype(np.int32))
    embedding = ("Embedding", {"input_dim": 4, "output_dim": 8})
    graph = layers(embedding, ("Dense", {"units": 3, "activation": activation}))
    run = trained(data, graph, epochs=60, validation_split=0.2, metrics=["accuracy"])
    assert run.warnings == []
    assert evaluated(run.result().model, data)["metrics"]["accuracy"] == 1
