import gc
import io
import weakref

import numpy as np
import pytest

from chainrule.engine import layers as L  # noqa: N812
from chainrule.engine import training
from chainrule.engine.fitting.evaluation import evaluate
from chainrule.engine.fitting.losses import Loss
from chainrule.engine.fitting.optimizers import Optimizer
from chainrule.engine.fitting.rows import Rows
from tests.engine.networks import blobs, optimizer, sequential, train, trainer_for

LOSS = "sparse_categorical_crossentropy"


def classifier(*middle, seed=0):
    hidden, output = L.Dense(units=16, activation="relu"), L.Dense(units=3, activation="softmax")
    return sequential((8,), hidden, *middle, output, seed=seed)


@pytest.mark.parametrize("name", Optimizer.members)
def test_every_optimizer_learns(name):
    rate = {"Adadelta": 5.0, "Adagrad": 0.1, "SGD": 0.1}.get(name, 0.01)
    settings = {"optimizer": optimizer(name, lr=rate), "metrics": ["accuracy"], "epochs": 15}
    assert train(classifier(), *blobs(500), loss=LOSS, **settings).kept["accuracy"] > 0.9


def test_the_seed_decides_the_weights():
    def weights(seed):
        network = classifier(L.Dropout(rate=0.3))
        return train(network, *blobs(100), loss=LOSS, epochs=2, seed=seed).network.values

    assert np.array_equal(weights(1), weights(1))
    assert not np.array_equal(weights(1), weights(2))


def test_a_run_restored_at_every_pause_ends_bit_identical(monkeypatch):
    def start():
        return trainer_for(
            classifier(L.BatchNormalization(), L.Dropout(rate=0.3), L.GaussianNoise(stddev=0.1)),
            *blobs(70),
            blobs(30, seed=1),
            loss=LOSS,
            optimizer=optimizer("Nadam", lr=0.2),
            metrics=["accuracy", "auc"],
            epochs=12,
            early_stopping={"patience": 4, "restore_best_weights": True},
            reduce_lr_on_plateau={"patience": 1, "factor": 0.5},
        )

    undisturbed = start()
    list(undisturbed.run())
    monkeypatch.setattr(training, "_PAUSE_SECONDS", 0)
    trainer, restarts = start(), 0
    # Two pauses get past the validation, which starts over after a restart.
    while len(list(zip(range(2), trainer.run(), strict=False))) == 2:
        np.savez(saved := io.BytesIO(), **trainer.state())
        trainer, restarts = start(), restarts + 1
        trainer.restore(np.load(io.BytesIO(saved.getvalue())))
    assert restarts > 5
    assert trainer.finish() == undisturbed.finish()
    assert trainer.history == undisturbed.history
    assert trainer.snapshots == undisturbed.snapshots
    assert trainer.network.values.tobytes() == undisturbed.network.values.tobytes()


def test_early_stopping_keeps_the_best_epoch():
    held_out = blobs(200, spread=3, seed=1)
    stopping = {"patience": 3, "restore_best_weights": True}
    settings = {"optimizer": optimizer("Adam", lr=0.05), "early_stopping": stopping, "epochs": 200}
    trainer = train(classifier(), *blobs(40, spread=3), held_out, loss=LOSS, **settings)
    losses = trainer.history["val_loss"]
    assert len(losses) == trainer.kept_epoch + 3 < 200
    score = evaluate(trainer.network, Rows(*held_out), trainer.recipe.loss)["loss"]
    assert score == trainer.kept["val_loss"] == min(losses)


def test_a_plateau_lowers_the_rate_down_to_its_floor():
    plateau = {"monitor": "loss", "patience": 2, "min_delta": 100, "min_lr": 5e-5}
    trainer = train(classifier(), *blobs(40), loss=LOSS, epochs=8, reduce_lr_on_plateau=plateau)
    expected = [1e-3] * 3 + [1e-4] * 2 + [5e-5] * 3
    assert trainer.history["learning_rate"] == pytest.approx(expected)


def test_a_class_with_no_weight_is_never_predicted():
    x, y = blobs(300)
    settings = {"optimizer": optimizer("Adam", lr=0.02), "class_weight": {0: 0}, "epochs": 20}
    network = train(classifier(), x, y, loss=LOSS, **settings).network
    assert set(network.predict(x).argmax(axis=1)) == {1, 2}


def test_frozen_layers_keep_their_weights_and_statistics():
    network = classifier(L.BatchNormalization(trainable=False), L.Dense(units=4, trainable=False))
    before = network.get_weights()
    train(network, *blobs(100), loss=LOSS, optimizer="adamw")
    changed = [
        not np.array_equal(*pair) for pair in zip(before, network.get_weights(), strict=True)
    ]
    assert changed == [True] * 2 + [False] * 6 + [True] * 2


def test_constraints_hold_after_training():
    layer = L.Dense(units=5, kernel_constraint="unit_norm", bias_constraint="non_neg")
    kernel, bias = train(classifier(layer), *blobs(100), loss=LOSS).network.get_weights()[2:4]
    np.testing.assert_allclose(np.linalg.norm(kernel, axis=0), 1, atol=1e-5)
    assert bias.min() == 0 < bias.max()


def test_bytes_train_like_the_same_floats_and_are_not_copied():
    x, y = np.random.default_rng(0).integers(5, size=(50, 8), dtype=np.uint8), blobs(50)[1]
    assert np.shares_memory(Rows(x, y).sources["x"][""].matrix, x)
    first, second = (train(classifier(), each, y, loss=LOSS) for each in (x, x.astype(np.float32)))
    assert np.array_equal(first.network.values, second.network.values)


def test_a_run_that_diverges_names_the_epoch():
    x, y = blobs(100)
    with pytest.raises(training.Diverged, match=r"diverged in epoch \d.*learning rate below 0\.01"):
        train(
            sequential((8,), L.Dense(units=1)),
            x,
            y,
            loss="mse",
            optimizer=optimizer("SGD", lr=10),
            epochs=9,
        )


def test_leaving_within_an_epoch_still_scores_the_weights_that_are_kept(monkeypatch):
    monkeypatch.setattr(training, "_PAUSE_SECONDS", 0)
    held_out = blobs(30, seed=1)
    trainer = trainer_for(classifier(), *blobs(100), held_out, loss=LOSS, epochs=5)
    next(trainer.run())
    kept = trainer.finish()
    assert (
        kept["val_loss"] == evaluate(trainer.network, Rows(*held_out), trainer.recipe.loss)["loss"]
    )


def test_bfloat16_rounds_differently_and_learns_as_well():
    def loss(policy):
        network = sequential(
            (64,), L.Dense(units=96, activation="relu"), L.Dense(units=3, activation="softmax")
        )
        settings = {"loss": "sparse_categorical_crossentropy", "batch_size": 64, "epochs": 5}
        return train(network, *blobs(2_000, 64, spread=6), dtype_policy=policy, **settings).kept[
            "loss"
        ]

    mixed, plain = loss("mixed_bfloat16"), loss("float32")
    assert mixed != plain
    assert mixed == pytest.approx(plain, rel=0.01)


def test_scoring_lets_go_of_the_rows_at_once():
    x, y = blobs(100)
    rows = weakref.ref(x)
    gc.disable()
    try:
        evaluate(classifier(), Rows(x, y), Loss.from_keras(LOSS))
        del x
        assert rows() is None
    finally:
        gc.enable()
