import threading

import numpy as np
import pytest

from chainrule.engine import layers as L  # noqa: N812
from chainrule.engine.fitting.optimizers import Optimizer
from chainrule.engine.runtime import threads
from chainrule.engine.runtime.threads import record_timing, using_threads
from tests.engine.networks import blobs, optimizer, sequential, train

LOSS = "sparse_categorical_crossentropy"


def test_a_convnet_on_several_threads_repeats_itself_and_agrees_with_one_thread():
    x = np.random.default_rng(0).normal(size=(50, 32, 32, 3)).astype(np.float32)

    def weights(count):
        features = [L.Conv2D(filters=16, kernel_size=3), L.MaxPooling2D()]
        features += [L.Conv2D(filters=64, kernel_size=3), L.AveragePooling2D(), L.Flatten()]
        network = sequential((32, 32, 3), *features, L.Dense(units=3, activation="softmax"))
        with using_threads(count):
            train(network, x, blobs(50)[1], loss=LOSS, optimizer="sgd", batch_size=50)
        return network.values

    assert np.array_equal(weights(3), weights(3))
    np.testing.assert_allclose(weights(3), weights(1), atol=1e-6)


def dense_weights(count, batch_size, chosen="adam", epochs=1):
    hidden = [L.Dense(units=units, activation="tanh") for units in (211, 151)]
    network = sequential((301,), *hidden, L.Dense(units=3, activation="softmax"))
    settings = {"loss": LOSS, "optimizer": chosen, "batch_size": batch_size, "epochs": epochs}
    with using_threads(count):
        train(network, *blobs(900, columns=301, spread=8), **settings)
    return network.values


# Lion steps by a gradient's sign, which rounding decides where the gradient is near zero.
@pytest.mark.parametrize("name", [name for name in Optimizer.members if name != "Lion"])
@pytest.mark.parametrize("batch_size", [110, 500])
def test_every_optimizer_on_several_threads_agrees_with_one_thread(name, batch_size):
    # A large epsilon keeps a step from magnifying the rounding of a gradient near zero.
    chosen = optimizer(name) if name == "SGD" else optimizer(name, epsilon=1e-3)
    several, one = (dense_weights(count, batch_size, chosen) for count in (3, 1))
    np.testing.assert_allclose(several, one, atol=1e-6)


def test_lion_on_several_threads_agrees_with_one_thread_on_nearly_every_weight():
    several, one = (dense_weights(count, 110, optimizer("Lion")) for count in (3, 1))
    assert np.isclose(several, one, rtol=0, atol=1e-6).mean() > 0.99


def test_recurrent_layers_on_several_threads_agree_with_one_thread():
    x = np.random.default_rng(0).normal(size=(45, 3, 6, 4))
    inner = L.Bidirectional(layer=L.GRU(units=5, recurrent_dropout=0.2))
    found = []
    for count in (3, 1):
        layers = [L.TimeDistributed(layer=inner), L.SeparableConv1D(filters=3, kernel_size=2)]
        network = sequential((3, 6, 4), *layers, L.LSTM(units=2, dropout=0.2))
        with using_threads(count):
            train(network, x, x[:, 0, 0, :2], loss="mse", optimizer="sgd", batch_size=20, epochs=3)
        found.append(network.values)
    np.testing.assert_allclose(*found, atol=1e-6)


def test_the_weights_do_not_depend_on_who_computes_the_parts(monkeypatch):
    def weights(is_alone):
        monkeypatch.setattr(
            threads._Team, "record_timing", lambda team, *_: setattr(team, "is_alone", is_alone)
        )
        return dense_weights(3, 110, epochs=4)

    assert np.array_equal(weights(True), weights(False))


def test_helpers_that_never_come_hold_nobody_up(monkeypatch):
    expected = dense_weights(3, 110)
    monkeypatch.setattr(threads._Helper, "run", lambda helper: None)
    assert np.array_equal(dense_weights(3, 110), expected)


def test_a_failure_leaves_no_thread_behind():
    before = set(threading.enumerate())
    with pytest.raises(MemoryError), using_threads(2):
        raise MemoryError
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(("shared_seconds", "is_mostly_alone"), [(0.01, False), (0.04, True)])
def test_a_team_mostly_works_the_quicker_way(shared_seconds, is_mostly_alone):
    choices = []
    with using_threads(2):
        team = threads._team.get()
        for _ in range(200):
            choices.append(team.is_alone)
            record_timing(0.02 if team.is_alone else shared_seconds, steps=100)
    assert choices.count(is_mostly_alone) >= 140
    assert set(choices) == {False, True}
