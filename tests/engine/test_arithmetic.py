from concurrent.futures import ThreadPoolExecutor
from statistics import NormalDist

import numpy as np
import pytest

from chainrule.engine import layers as L  # noqa: N812
from chainrule.engine.fitting.adaptation import adapt
from chainrule.engine.fitting.confusion import AUC
from chainrule.engine.fitting.evaluation import evaluate
from chainrule.engine.fitting.losses import Loss
from chainrule.engine.fitting.metrics import Metric
from chainrule.engine.fitting.optimizers import SGD
from chainrule.engine.fitting.rows import Rows
from chainrule.engine.graph.network import Network
from chainrule.engine.inspection.trace import trace
from chainrule.engine.operations import Recording
from chainrule.engine.operations.activations import ACTIVATIONS
from chainrule.engine.operations.randomness import normal_noise
from tests.engine.networks import sequential


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_float32_activations_agree_with_float64(name):
    network = sequential((4,), L.Activation(activation=name))
    x = np.concatenate([np.linspace(-80, 80, 2000), np.linspace(-4, 4, 2000), [0, 1e-8, -1e-8, 1]])
    x = x.astype(np.float32).reshape(-1, 4)
    exact = Network(network.graph, [], np.float64).predict(x)
    np.testing.assert_allclose(
        network.predict(x), exact, rtol=3e-6, atol=1e-5 if "max" in name else 6e-7
    )


@pytest.mark.parametrize("name", sorted(ACTIVATIONS.keys() - {"sparsemax"}))
def test_no_activation_hides_a_nan(name):
    assert np.isnan(sequential((1,), L.Activation(activation=name)).predict(np.array([[np.nan]])))


def test_sigmoid_keeps_its_precision_in_the_tail_and_is_exact_at_zero():
    y = sequential((4,), L.Activation(activation="sigmoid")).predict(
        np.array([[-50, 0, -1e30, 1e30]])
    )
    np.testing.assert_allclose(y[0, 0], np.exp(-50), rtol=1e-6)
    assert y[0, 1:].tolist() == [0.5, 0, 1]


@pytest.mark.parametrize(
    ("activation", "loss", "x", "y"),
    [
        ("sigmoid", "binary_crossentropy", [300.0], [0]),
        ("softmax", "categorical_crossentropy", [300.0, 0], [0, 1]),
        ("softmax", "sparse_categorical_crossentropy", [300.0, 0], 1),
    ],
)
def test_cross_entropy_is_stable_when_saturated(activation, loss, x, y):
    network = sequential((len(x),), L.Activation(activation=activation))
    x, y, loss = np.array([x]), np.array([y]), Loss.from_keras(loss)
    assert evaluate(network, Rows(x, y), loss)["loss"] == pytest.approx(300)
    assert trace(network, x, y, loss, None)["input_gradient"][0][0] == pytest.approx(1)


def test_metrics_follow_their_definitions_across_chunks():
    random = np.random.default_rng(0)
    y = random.integers(2, size=3000)
    p = np.clip(0.3 * y + 0.7 * random.random(3000), 0, 1).astype(np.float32)
    names = ["accuracy", "precision", "recall", "auc", "mae", "mse", "rmse", "r2"]
    network = sequential((1,), L.Activation(activation="linear"))
    scores = evaluate(network, Rows(p, y), Loss.from_keras("mse"), [*map(Metric.from_keras, names)])
    error = ((p - y) ** 2).mean()
    assert scores.pop("auc") == pytest.approx((p[y == 1, None] > p[y == 0]).mean(), abs=1e-3)
    assert scores == pytest.approx(
        {
            "loss": error,
            "accuracy": ((p > 0.5) == y).mean(),
            "precision": y[p > 0.5].mean(),
            "recall": (p[y == 1] > 0.5).mean(),
            "mae": abs(p - y).mean(),
            "mse": error,
            "rmse": error**0.5,
            "r2": 1 - error / y.var(),
        }
    )


@pytest.mark.parametrize(
    ("initializer", "deviation"),
    [
        ("glorot_uniform", (2 / 500) ** 0.5),
        ("glorot_normal", (2 / 500) ** 0.5),
        ("he_uniform", (2 / 200) ** 0.5),
        ("he_normal", (2 / 200) ** 0.5),
        ("lecun_uniform", (1 / 200) ** 0.5),
        ("lecun_normal", (1 / 200) ** 0.5),
        ("variance_scaling", (1 / 200) ** 0.5),
        ("random_normal", 0.05),
        ("truncated_normal", 0.05 * 0.8796),
        ("random_uniform", 0.05 / 3**0.5),
        ("orthogonal", (1 / 300) ** 0.5),
    ],
)
def test_an_initializer_has_the_spread_that_keras_gives_it(initializer, deviation):
    kernel, _ = sequential((200,), L.Dense(units=300, kernel_initializer=initializer)).get_weights()
    assert kernel.std() == pytest.approx(deviation, rel=0.02)
    assert abs(kernel.mean()) < deviation / 50


def test_noise_layers_have_the_stated_statistics():
    def disturbed(layer):
        step = trace(sequential((100,), layer), np.ones((40, 100)), None, None, None)
        return np.array(step["layers"][0]["output"])

    dropped = disturbed(L.Dropout(rate=0.25))
    assert (dropped == 0).mean() == pytest.approx(0.25, abs=0.02)
    assert dropped.max() == pytest.approx(4 / 3)
    assert disturbed(L.GaussianNoise(stddev=2)).std() == pytest.approx(2, rel=0.05)


def test_gaussian_noise_has_the_normal_distribution():
    recording = Recording(2_000, np.float32, step=np.array([1]))
    noise = recording.keep(normal_noise(recording.empty(2_000, 1_000), 1.0, 7)).reshape(-1)
    recording.compile().run()
    levels = [0.0005, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.9995]
    observed = [(noise < NormalDist().inv_cdf(level)).mean() for level in levels]
    errors = np.sqrt([level * (1 - level) / noise.size for level in levels])
    assert np.isfinite(noise).all()
    assert (np.abs(np.subtract(observed, levels)) < 4 * errors).all()
    assert abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.003


@pytest.mark.parametrize("count", [2, 3, 11, 200, 1001])
def test_a_score_must_exceed_a_threshold_to_pass_it(count):
    thresholds = np.linspace(0, 1, count).astype(np.float32)
    scores = np.stack([np.nextafter(thresholds, -1), thresholds, np.nextafter(thresholds, 2)], 1)
    positive = np.random.default_rng(count).random(scores.shape) < scores * 0.8 + 0.1
    metrics = [AUC(name="auc", num_thresholds=count), *map(Metric.named, ("precision", "recall"))]
    network, loss = sequential((3,), L.Flatten()), Loss.from_keras("mse")
    found = evaluate(network, Rows(scores, positive), loss, metrics)
    ranks = np.searchsorted(thresholds[1:-1], scores)
    leads = np.sign(np.subtract.outer(ranks[positive], ranks[~positive]))
    assert found["auc"] == pytest.approx((leads.mean() + 1) / 2, abs=1e-12)
    assert found["precision"] == positive[scores > 0.5].mean()
    assert found["recall"] == (scores[positive] > 0.5).mean()


@pytest.mark.parametrize("classes", [2, 7, 64, 1001])
def test_accuracy_breaks_ties_as_argmax_does(classes):
    random = np.random.default_rng(classes)
    x, labels = random.integers(-2, 1, (500, classes)), random.integers(0, 2, 500)
    network = sequential((classes,), L.Softmax())
    loss, metrics = Loss.from_keras("sparse_categorical_crossentropy"), [Metric.named("accuracy")]
    scores = evaluate(network, Rows(x, labels), loss, metrics)
    assert scores["accuracy"] == (x.argmax(axis=1) == labels).mean()


def test_adapting_standardises_the_training_rows():
    x = np.random.default_rng(0).normal([1000, -5], [2, 0.1], (3000, 2)).astype(np.float32)
    network = sequential((2,), L.Rescaling(scale=2), L.Normalization())
    adapt(network, Rows(x, x, np.arange(2500)))
    standard = network.predict(x[:2500])
    np.testing.assert_allclose(
        [standard.mean(axis=0), standard.std(axis=0)], [[0, 0], [1, 1]], atol=1e-3
    )


def test_the_textbook_step_gives_the_textbook_numbers():
    graph = sequential((2,), *[L.Dense(units=2, activation="sigmoid")] * 2).graph
    weights = [[[0.15, 0.25], [0.2, 0.3]], [0.35, 0.35], [[0.4, 0.5], [0.45, 0.55]], [0.6, 0.6]]
    x, y = np.array([[0.05, 0.1]]), np.array([[0.01, 0.99]])
    step = trace(Network(graph, weights), x, y, Loss.from_keras("mse"), SGD(learning_rate=0.5))
    assert [step["loss"], step["loss_after"]] == pytest.approx([0.2983711, 0.2804714], abs=1e-6)
    assert step["layers"][0]["pre_activation"][0][0] == pytest.approx(0.3775)
    expected = [[0.3589165, 0.5113013], [0.40866616, 0.56137013]]
    np.testing.assert_allclose(step["updated_weights"][2], expected, atol=1e-6)


def test_threads_that_share_a_network_each_get_their_own_rows_prediction():
    network = sequential((30,), L.Dense(units=64, activation="tanh"), L.Dense(units=2))
    x = np.random.default_rng(0).normal(size=(4000, 30))
    with ThreadPoolExecutor(16) as pool:
        singly = np.concatenate([*pool.map(network.predict, x[:, None])])
    np.testing.assert_allclose(singly, network.predict(x), atol=1e-5)
