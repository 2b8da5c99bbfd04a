"""Each finding fires on a network built to have that fault, and healthy runs get none."""

import numpy as np
import pytest

from chainrule.engine.inspection.findings import findings
from chainrule.engine.layers import BatchNormalization, Dense, Dropout
from tests.engine.networks import blobs, optimizer, sequential, train


def normal(deviation):
    return {"class_name": "RandomNormal", "config": {"stddev": deviation}}


def relu(units=32, **config):
    return Dense(units=units, activation="relu", **config)


def codes(trainer):
    return [
        found["code"] for found in findings(trainer.snapshots, trainer.history, trainer.kept_epoch)
    ]


def diagnose(hidden, *, seed, rows=600, spread=1.0, scale=1, epochs=10, **settings):
    x, y = blobs(rows, spread=spread, seed=seed)
    held_out, labels = blobs(400, spread=spread, seed=seed + 50)
    network = sequential((8,), *hidden, Dense(units=3, activation="softmax"), seed=seed)
    loss = "sparse_categorical_crossentropy"
    validation = (held_out * scale, labels)
    return codes(train(network, x * scale, y, validation, loss=loss, epochs=epochs, **settings))


NEGATIVE = {"class_name": "Constant", "config": {"value": -10}}
FAULTS = [
    ("vanishing_gradients", [Dense(units=32, activation="sigmoid")] * 8, {"optimizer": "sgd"}),
    (
        "vanishing_gradients",
        [Dense(units=100, activation="sigmoid", kernel_initializer=normal(0.01))] * 5,
        {"optimizer": "sgd"},
    ),
    ("exploding_gradients", [relu(100, kernel_initializer=normal(1))] * 5, {}),
    ("vanishing_gradients", [relu(kernel_initializer=normal(0.01))] * 6, {"optimizer": "sgd"}),
    (
        "exploding_gradients",
        [Dense(units=64, activation="tanh", kernel_initializer=normal(2))] * 12,
        {"optimizer": "sgd"},
    ),
    ("dead_relus", [relu(bias_initializer=NEGATIVE)], {}),
    ("unscaled_inputs", [relu()], {"scale": 255}),
    ("learning_rate_too_high", [relu()] * 2, {"optimizer": optimizer("Adam", lr=5)}),
    (
        "learning_rate_too_high",
        [Dense(units=32, activation="tanh")],
        {"optimizer": optimizer("SGD", lr=100)},
    ),
    ("learning_rate_too_low", [relu()], {"optimizer": optimizer("SGD", lr=1e-6)}),
    ("overfitting", [relu(128)] * 2, {"rows": 60, "spread": 3, "epochs": 150}),
]
HEALTHY = [
    ([relu()], {}),
    ([relu()], {"epochs": 1, "rows": 3000}),
    ([relu(), BatchNormalization(), Dropout(rate=0.3), relu()], {}),
    ([Dense(units=32, activation="tanh")], {"optimizer": optimizer("SGD", lr=0.1)}),
    ([relu()], {"spread": 4, "rows": 3000}),
    ([Dense(units=8, activation="tanh")], {"spread": 2, "optimizer": optimizer("Adam", lr=0.03)}),
    (
        [relu(128)] * 2,
        {
            "rows": 60,
            "spread": 3,
            "epochs": 150,
            "early_stopping": {"patience": 50, "restore_best_weights": True},
        },
    ),
]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("code", "hidden", "settings"), FAULTS)
def test_a_fault_is_named(code, hidden, settings, seed):
    assert code in diagnose(hidden, seed=seed, **settings)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("hidden", "settings"), HEALTHY)
def test_a_healthy_run_has_no_findings(hidden, settings, seed):
    assert diagnose(hidden, seed=seed, **settings) == []


def test_gentle_training_of_a_trained_network_has_no_findings():
    network = sequential((8,), relu(), Dense(units=3, activation="softmax"))
    settings = {"loss": "sparse_categorical_crossentropy", "epochs": 10}
    train(network, *blobs(600), **settings)
    assert (
        codes(train(network, *blobs(600), optimizer=optimizer("Adam", lr=1e-5), **settings)) == []
    )


def test_a_long_run_keeps_a_bounded_number_of_snapshots_from_first_step_to_last():
    x, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
    layers = [Dense(units=units, activation="sigmoid") for units in (10, 10, 10, 1)]
    settings = {"loss": "binary_crossentropy", "optimizer": optimizer("Adam", lr=0.1)}
    trainer = train(sequential((2,), *layers, seed=777), x, y, epochs=4001, **settings)
    steps = [snapshot["step"] for snapshot in trainer.snapshots]
    assert (steps[0], steps[-1]) == (0, 4001)
    assert 12 <= len(steps) <= 25
    assert codes(trainer) == []
