"""After five steps from the same start, weights and scores agree with Keras 3 within 1e-4."""

import numpy as np
import pytest

from chainrule.engine.fitting.losses import Loss
from chainrule.engine.fitting.metrics import Metric
from chainrule.engine.fitting.optimizers import Optimizer
from chainrule.engine.fitting.recipe import Recipe
from chainrule.engine.fitting.rows import Rows
from chainrule.engine.graph.network import Network
from chainrule.engine.training import Trainer
from chainrule.formats.keras import read_architecture
from tests.formats.keras.models import (
    KERAS_3_LAYERS,
    LAYERS,
    VECTOR,
    around_layer,
    assert_close,
    case_name,
    inputs_for,
    random_graph,
    randomize,
)

pytestmark = pytest.mark.filterwarnings("ignore")

TOLERANCE = 1e-4
# Five steps, the last of them short.
ROWS, BATCH_SIZE, VALIDATION_ROWS = 37, 8, 11


def spec(class_name, **config):
    return {"class_name": class_name, "config": config}


def spec_name(value):
    if isinstance(value, dict) and "class_name" in value:
        return "-".join([value["class_name"], *value["config"]])
    return str(value)


def targets_for(kind, width, rows, seed):
    random = np.random.default_rng(seed)
    labels = random.integers(max(width, 2), size=rows)
    return {
        "numbers": random.normal(1, 2, size=(rows, width)),
        # Percentage errors run into the hundreds near 0, where float32 has no digits for 1e-4.
        "far from 0": random.uniform(4, 8, size=(rows, width)),
        "labels": labels,
        "one-hot": np.eye(max(width, 2))[labels],
        "flags": random.integers(2, size=(rows, width)),
    }[kind].astype("float32")


def assert_trains_like_keras(keras, model, kind="numbers", **settings):
    settings = {"loss": "mse", "optimizer": spec("SGD", learning_rate=0.05), **settings}
    network = Network(read_architecture(model.to_json()), model.get_weights())
    shape, width = model.input_shape[1:], model.output_shape[-1]
    training = inputs_for(shape, ROWS, 1), targets_for(kind, width, ROWS, 2)
    held_out = inputs_for(shape, VALIDATION_ROWS, 3), targets_for(kind, width, VALIDATION_ROWS, 4)
    recipe = Recipe.parse({**settings, "batch_size": BATCH_SIZE, "shuffle": False})
    trainer = Trainer(network, recipe, Rows(*training), Rows(*held_out))
    list(trainer.run())

    start = model.get_weights()
    model.compile(
        keras.optimizers.get(settings["optimizer"]),
        keras.losses.get(settings["loss"]),
        metrics=[
            keras.metrics.get(metric) if isinstance(metric, dict) else metric
            for metric in settings.get("metrics", [])
        ],
        run_eagerly=True,
    )
    history = model.fit(
        *training,
        batch_size=BATCH_SIZE,
        shuffle=False,
        validation_data=held_out,
        class_weight=settings.get("class_weight"),
        verbose=0,
    ).history
    moves = [np.abs(new - old).max() for new, old in zip(model.get_weights(), start, strict=True)]
    assert max(moves) > 10 * TOLERANCE
    for ours, theirs in zip(network.get_weights(), model.get_weights(), strict=True):
        assert_close(ours, theirs, TOLERANCE)
    for key, scores in history.items():
        assert_close(trainer.history[key], scores, TOLERANCE)


def small_model(keras, width=2, activation=None):
    keras.utils.clear_session(free_memory=False)  # Or metrics would be named `auc_1` and so on.
    layers = keras.layers
    hidden = layers.Dense(5, activation="tanh")
    model = keras.Sequential([keras.Input(VECTOR), hidden, layers.Dense(width, activation)])
    return randomize(model)


def without_noise(case):
    """Keras draws other random numbers, so noise layers can agree only when they add none."""
    shape, class_name, arguments = case
    noisy = ("rate", "stddev", "dropout", "recurrent_dropout")
    return shape, class_name, {k: 0.0 if k in noisy else v for k, v in arguments.items()}


# The augmenting layers are compared in test_augmentation.py.
STEADY = [
    without_noise(case) for case in LAYERS + KERAS_3_LAYERS if not case[1].startswith("Random")
]


@pytest.mark.parametrize("case", STEADY, ids=case_name)
@pytest.mark.slow
def test_a_layer_trains_like_keras(keras_3, case):
    # At 0.05 these cases diverge, and Keras differs from itself by up to 1e-3 when its starting
    # weights change in their last bit.
    is_wide = (
        case[1].startswith("UpSampling2D")
        or "Transpose" in case[1]
        or case[1] in ("Dot", "Resizing")
    )
    is_wide = is_wide or case[0][-1] == 70 or case[2].get("units") == 70
    rate = (
        0.002
        if is_wide
        else 0.01
        if case == ((8, 7, 2), "BatchNormalization", {"axis": 3})
        else 0.05
    )
    model, optimizer = randomize(around_layer(keras_3, case)), spec("SGD", learning_rate=rate)
    assert_trains_like_keras(keras_3, model, optimizer=optimizer, metrics=["mae"])


@pytest.mark.parametrize("seed", range(4))
def test_a_random_graph_trains_like_keras(keras_3, seed):
    assert_trains_like_keras(keras_3, randomize(random_graph(keras_3, seed)))


def test_penalties_and_constraints_on_every_kind_of_weight_train_like_keras(keras_3):
    layers, limits, l1_l2 = keras_3.layers, keras_3.constraints, keras_3.regularizers.L1L2
    model = keras_3.Sequential(
        [
            keras_3.Input((5,)),
            layers.Embedding(7, 4, "uniform", l1_l2(0.01, 0.02), limits.MaxNorm(0.5, axis=1)),
            layers.Conv1D(3, 2, kernel_constraint=limits.MinMaxNorm(0.9, 1, 0.5, axis=[0, 1])),
            layers.PReLU(alpha_regularizer="l2", alpha_constraint="non_neg"),
            layers.BatchNormalization(gamma_regularizer="l1", beta_constraint=limits.MaxNorm(0.3)),
            layers.Flatten(),
            layers.Dense(3, "tanh", kernel_regularizer="l2", trainable=False),
            layers.Dense(2, "sigmoid", activity_regularizer=l1_l2(0.05, 0.1)),
        ]
    )
    assert_trains_like_keras(keras_3, randomize(model))


def schedule(class_name, **config):
    return spec(class_name, initial_learning_rate=0.1, **config) | {
        "module": "keras.optimizers.schedules"
    }


OPTIMIZERS = [
    *(spec(name, learning_rate=0.02) for name in Optimizer.members.keys() - {"Adadelta"}),
    spec("Adadelta", learning_rate=1.0),
    spec("Adadelta", learning_rate=1.0, rho=0.5, epsilon=1e-3),
    spec("SGD", momentum=0.9),
    spec("Adamax", learning_rate=0.02, beta_1=0.5, beta_2=0.6, epsilon=0.01),
    spec("Lion", learning_rate=0.02, beta_1=0.5, beta_2=0.6, weight_decay=0.5),
    spec("SGD", learning_rate=schedule("PolynomialDecay", decay_steps=3, power=2.0)),
    spec("SGD", learning_rate=schedule("PolynomialDecay", decay_steps=2, cycle=True)),
    spec(
        "SGD",
        learning_rate=spec("PiecewiseConstantDecay", boundaries=[1, 3], values=[0.1, 0.01, 0.05])
        | {"module": "keras.optimizers.schedules"},
    ),
    spec("SGD", momentum=0.9, nesterov=True),
    spec("SGD", weight_decay=0.5),
    spec("Adagrad", learning_rate=0.1, initial_accumulator_value=0.5, epsilon=0.1),
    spec("RMSprop", learning_rate=0.01, rho=0.8, momentum=0.5, epsilon=0.01),
    spec("RMSprop", learning_rate=0.01, centered=True),
    spec("Adam", learning_rate=0.02, beta_1=0.5, beta_2=0.6, epsilon=0.01, amsgrad=True),
    spec("AdamW", learning_rate=0.02, weight_decay=0.5, clipnorm=0.1),
    spec("Nadam", learning_rate=0.02, beta_1=0.5, beta_2=0.6, epsilon=0.01),
    spec("SGD", learning_rate=0.1, clipnorm=0.5),
    spec("SGD", learning_rate=0.1, global_clipnorm=0.5),
    spec("SGD", learning_rate=0.1, clipvalue=0.1),
    spec("SGD", learning_rate=schedule("CosineDecay", decay_steps=3, alpha=0.1)),
    spec("SGD", learning_rate=schedule("InverseTimeDecay", decay_steps=2, decay_rate=0.5)),
    spec("SGD", learning_rate=schedule("ExponentialDecay", decay_steps=2, decay_rate=0.5)),
    spec(
        "Adam",
        learning_rate=schedule("CosineDecay", decay_steps=4, warmup_target=0.2, warmup_steps=2),
    ),
    spec(
        "AdamW",
        learning_rate=schedule("ExponentialDecay", decay_steps=2, decay_rate=0.5, staircase=True),
    ),
]


@pytest.mark.parametrize("optimizer", sorted(OPTIMIZERS, key=str), ids=spec_name)
@pytest.mark.slow
def test_an_optimizer_steps_like_keras(keras_3, optimizer):
    assert_trains_like_keras(keras_3, small_model(keras_3), optimizer=optimizer)


REGRESSION = ["mae", "mse", spec("RootMeanSquaredError"), spec("R2Score")]
BINARY = ["accuracy", "binary_accuracy", spec("Precision"), spec("Recall"), spec("AUC")]
COUNTS = [
    spec(f"{truth}{side}") for truth in ("True", "False") for side in ("Positives", "Negatives")
]
# (loss, output width, output activation, kind of targets, metrics)
OBJECTIVES = [
    ("mse", 2, None, "numbers", REGRESSION),
    ("mae", 1, None, "numbers", REGRESSION),
    ("mape", 2, None, "far from 0", ["mape"]),
    (spec("Huber", delta=0.5), 2, None, "numbers", []),
    ("mse", 3, None, "numbers", [spec("R2Score", class_aggregation="variance_weighted_average")]),
    ("mse", 1, "sigmoid", "labels", ["accuracy"]),
    ("binary_crossentropy", 1, "sigmoid", "labels", BINARY),
    ("binary_crossentropy", 3, "sigmoid", "flags", BINARY),
    ("binary_crossentropy", 1, "hard_sigmoid", "labels", [spec("BinaryAccuracy", threshold=0.6)]),
    (spec("BinaryCrossentropy", from_logits=True), 1, None, "labels", [spec("AUC", from_logits=1)]),
    (spec("BinaryCrossentropy", label_smoothing=0.2), 1, "sigmoid", "labels", []),
    ("categorical_crossentropy", 3, "softmax", "one-hot", ["accuracy", "categorical_accuracy"]),
    ("categorical_crossentropy", 3, "softmax", "one-hot", [spec("Recall", class_id=1)]),
    ("categorical_crossentropy", 3, "softplus", "one-hot", [spec("Precision", thresholds=0.7)]),
    (spec("CategoricalCrossentropy", from_logits=True), 3, None, "one-hot", ["accuracy"]),
    (spec("CategoricalCrossentropy", label_smoothing=0.2), 3, "softmax", "one-hot", []),
    ("sparse_categorical_crossentropy", 3, "softmax", "labels", ["sparse_categorical_accuracy"]),
    ("sparse_categorical_crossentropy", 3, "softplus", "labels", ["accuracy"]),
    (spec("SparseCategoricalCrossentropy", from_logits=True), 3, None, "labels", ["accuracy"]),
    ("msle", 2, "softplus", "far from 0", [spec("MeanSquaredLogarithmicError")]),
    ("log_cosh", 2, None, "numbers", [spec("LogCoshError", name="logcosh")]),
    ("poisson", 2, "exponential", "far from 0", [spec("Poisson")]),
    ("cosine_similarity", 3, None, "numbers", [spec("CosineSimilarity")]),
    ("kl_divergence", 3, "softmax", "one-hot", [spec("KLDivergence", name="kld")]),
    ("hinge", 1, None, "flags", [spec("Hinge")]),
    ("squared_hinge", 3, None, "one-hot", [spec("SquaredHinge")]),
    ("categorical_hinge", 3, None, "one-hot", [spec("CategoricalHinge")]),
    ("binary_focal_crossentropy", 1, "sigmoid", "flags", [*COUNTS, spec("AUC", curve="PR")]),
    (
        spec("BinaryFocalCrossentropy", apply_class_balancing=True, from_logits=True, gamma=1.5),
        3,
        None,
        "flags",
        [spec("BinaryCrossentropy", from_logits=True)],
    ),
    (
        spec("CategoricalFocalCrossentropy", alpha=[0.2, 0.3, 0.9], label_smoothing=0.1),
        3,
        "softmax",
        "one-hot",
        [spec("TopKCategoricalAccuracy", k=2), spec("CategoricalCrossentropy")],
    ),
    (
        "sparse_categorical_crossentropy",
        3,
        "softmax",
        "labels",
        [spec("SparseTopKCategoricalAccuracy", k=2), spec("SparseCategoricalCrossentropy")],
    ),
    ("categorical_crossentropy", 3, "softmax", "one-hot", [spec("F1Score", average="macro")]),
    (
        "binary_crossentropy",
        3,
        "sigmoid",
        "flags",
        [spec("F1Score", average="micro", threshold=0.4)],
    ),
    (
        "categorical_crossentropy",
        3,
        "softmax",
        "one-hot",
        [spec("FBetaScore", average="weighted", beta=2.0, name="fbeta")],
    ),
]


@pytest.mark.parametrize(
    ("loss", "width", "activation", "kind", "metrics"), OBJECTIVES, ids=spec_name
)
@pytest.mark.slow
def test_a_loss_and_its_metrics_match_keras(keras_3, loss, width, activation, kind, metrics):
    model = small_model(keras_3, width, activation)
    assert_trains_like_keras(keras_3, model, kind, loss=loss, metrics=metrics)


def test_the_table_of_objectives_has_every_loss_and_metric():
    losses = {type(Loss.from_keras(row[0])).__name__ for row in OBJECTIVES}
    metrics = {type(Metric.from_keras(metric)).__name__ for row in OBJECTIVES for metric in row[4]}
    assert (losses, metrics) == (set(Loss.members), set(Metric.members))


CLASSIFIERS = [
    ("binary_crossentropy", 1, "sigmoid", "labels"),
    ("categorical_crossentropy", 3, "softmax", "one-hot"),
    ("sparse_categorical_crossentropy", 3, "softmax", "labels"),
]


@pytest.mark.parametrize(("loss", "width", "activation", "kind"), CLASSIFIERS)
def test_saturated_outputs_train_like_keras(keras_3, loss, width, activation, kind):
    model = small_model(keras_3, width, activation)
    *rest, kernel, bias = model.get_weights()
    model.set_weights([*rest, kernel, bias + np.array([30, 0, -30])[:width]])
    assert_trains_like_keras(keras_3, model, kind, loss=loss)


@pytest.mark.parametrize(("loss", "width", "activation", "kind"), CLASSIFIERS)
def test_class_weights_train_like_keras(keras_3, loss, width, activation, kind):
    model, weights = small_model(keras_3, width, activation), {0: 0.5, 1: 3.0}
    assert_trains_like_keras(
        keras_3, model, kind, loss=loss, metrics=["accuracy"], class_weight=weights
    )
