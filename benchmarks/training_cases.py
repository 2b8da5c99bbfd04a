"""The networks and data that the training benchmark uses."""

import gzip
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from chainrule.engine.operations.activations import ACTIVATIONS

FASHION = Path("/usr/share/datasets/fashion-mnist")
SPARSE = "sparse_categorical_crossentropy"


class Case(NamedTuple):
    name: str
    x: np.ndarray
    y: np.ndarray
    settings: dict
    # How many epochs are timed at once.
    epochs: int


def layer(class_name, **config):
    return {"class_name": class_name, "config": config}


def dense(*sizes, activation="relu", output="softmax", between=()):
    hidden = ([layer("Dense", units=n, activation=activation), *between] for n in sizes[:-1])
    return [
        *(each for group in hidden for each in group),
        layer("Dense", units=sizes[-1], activation=output),
    ]


def case(name, data, layers, batch_size, epochs=1, **settings):
    defaults = {
        "loss": SPARSE,
        "optimizer": layer("Adam", learning_rate=0.001),
        "metrics": [],
        "validation_split": 0.0,
        "dtype_policy": "float32",
    }
    return Case(
        name, *data, {"layers": layers, "batch_size": batch_size} | defaults | settings, epochs
    )


@cache
def fashion(rows):
    def read(name, offset):
        return np.frombuffer(
            gzip.decompress((FASHION / name).read_bytes()), np.uint8, offset=offset
        )

    images = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 784)[:rows]
    return images / np.float32(255), read("train-labels-idx1-ubyte.gz", 8)[:rows].astype(np.int64)


@cache
def synthetic(rows, columns, classes):
    random = np.random.default_rng(0)
    x = random.standard_normal((rows, columns), np.float32)
    scores = np.tanh(x @ random.normal(0, columns**-0.5, (columns, 16))) @ random.normal(
        size=(16, classes)
    )
    return x, (scores + random.gumbel(size=scores.shape)).argmax(axis=1)


def workloads():
    yield case("table", synthetic(50_000, 30, 2), dense(64, 32, 2), 32, epochs=3)
    yield case("small", fashion(60_000), dense(128, 10), 32)
    yield case("medium", fashion(60_000), dense(256, 128, 10), 128)
    yield case("wide", fashion(20_480), dense(1024, 1024, 10), 512)


def in_bfloat16():
    for each in list(workloads())[2:]:
        settings = each.settings | {"dtype_policy": "mixed_bfloat16"}
        yield each._replace(name=f"{each.name}, bfloat16", settings=settings)


def convnet():
    x, y = fashion(20_480)
    layers = [
        layer("Conv2D", filters=32, kernel_size=3, activation="relu"),
        layer("MaxPooling2D"),
        layer("Conv2D", filters=64, kernel_size=3, activation="relu"),
        layer("MaxPooling2D"),
        layer("Flatten"),
        layer("Dropout", rate=0.5),
        *dense(10),
    ]
    yield case("convnet", (x.reshape(-1, 28, 28, 1), y), layers, 128)


def whole_jobs():
    xor = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32), np.array([0, 1, 1, 0])
    binary = {"loss": "binary_crossentropy", "metrics": ["accuracy"]}
    tutorial = dense(10, 1, activation="tanh", output="sigmoid")
    deep = dense(10, 10, 10, 1, activation="sigmoid", output="sigmoid")
    sgd, adam = layer("SGD", learning_rate=0.1), layer("Adam", learning_rate=0.1)
    yield case("XOR, 100 epochs", xor, tutorial, 4, 100, optimizer=sgd, **binary)
    yield case("XOR, 4,001 steps", xor, deep, 4, 4001, optimizer=adam, **binary)
    yield case("small, 5 epochs", fashion(60_000), dense(128, 10), 32, 5)


def variety():
    """One change at a time from a network of odd sizes."""
    data = x, labels = synthetic(20_011, 107, 7)
    sizes, size = (211, 97, 7), 100
    unbounded = ("leaky_relu", "elu", "selu", "gelu", "silu", "softplus", "mish")
    for name in ("sigmoid", "tanh", "softsign", *unbounded):
        yield case(name, data, dense(*sizes, activation=name), size)
    for name in ("SGD", "AdamW", "Nadam", "RMSprop", "Adagrad", "Adadelta"):
        yield case(name, data, dense(*sizes), size, optimizer=layer(name, learning_rate=0.001))
    nesterov = layer("SGD", learning_rate=0.001, momentum=0.9, nesterov=True)
    yield case("Nesterov", data, dense(*sizes), size, optimizer=nesterov)
    clipped = layer("Adam", learning_rate=0.001, clipnorm=0.5)
    yield case("clipnorm", data, dense(*sizes), size, optimizer=clipped)
    for each in (
        layer("Dropout", rate=0.3),
        layer("BatchNormalization"),
        layer("LayerNormalization"),
        layer("GaussianNoise", stddev=0.1),
        layer("PReLU"),
    ):
        yield case(each["class_name"], data, dense(*sizes, between=[each]), size)
    one_hot = x, np.eye(7, dtype=np.float32)[labels]
    yield case("categorical", one_hot, dense(*sizes), size, loss="categorical_crossentropy")
    scores = {"loss": "binary_crossentropy", "metrics": ["accuracy", "precision", "recall", "auc"]}
    yield case(
        "binary, 4 metrics", (x, labels % 2), dense(211, 97, 1, output="sigmoid"), size, **scores
    )
    for loss in ("mse", "mae", "huber"):
        yield case(loss, one_hot, dense(*sizes, output="linear"), size, loss=loss, metrics=["mae"])
    yield case("validation", data, dense(*sizes), size, validation_split=0.3, metrics=["accuracy"])
    yield case("batch 1", synthetic(2_003, 107, 7), dense(*sizes), 1)
    for size in (8, 1000, 4096):
        yield case(f"batch {size}", data, dense(*sizes), size)
    yield case("1,000 classes", synthetic(20_011, 107, 1000), dense(211, 1000), 256)
    yield case("8 narrow layers, batch 4096", synthetic(200_003, 11, 3), dense(*[17] * 8, 3), 4096)
    yield case("2,000 units, batch 8", synthetic(1_001, 500, 7), dense(2000, 7), 8)
    yield case("Two large layers, batch 3", synthetic(1_501, 333, 11), dense(777, 555, 11), 3)
    yield case("Two large layers, batch 64", synthetic(6_007, 900, 7), dense(1100, 900, 7), 64)
    tags = x, np.tile(x > 0, 5).astype(np.float32)
    yield case("535 labels, 4 metrics", tags, dense(128, 535, output="sigmoid"), 512, **scores)


def rarities():
    """The activations, losses, metrics and sequential layers that `variety` leaves out."""
    data = x, labels = synthetic(20_011, 107, 7)
    sizes, size = (211, 97, 7), 100
    timed = {each.name for each in variety()} | {"relu", "hard_sigmoid_keras2"}
    for name in ACTIVATIONS:
        if name not in timed:
            yield case(name, (x / 4, labels), dense(*sizes, activation=name), size)
    positive, linear = (x, np.exp(x[:, :7] / 4)), dense(*sizes, output="linear")
    yield case("mape", positive, linear, size, loss="mape")
    scores = ["mse", "mape", "root_mean_squared_error", "r2_score"]
    yield case("4 regression metrics", positive, linear, size, loss="mse", metrics=scores)
    scalings = [layer("Rescaling", scale=0.5), layer("Normalization", mean=0.1, variance=2.0)]
    yield case("Rescaling, Normalization", data, [*scalings, *dense(*sizes)], size)
    words = np.abs(x * 300).astype(np.int32), labels
    text = [
        layer("Embedding", input_dim=2000, output_dim=16),
        layer("SpatialDropout1D", rate=0.1),
        layer("Conv1D", filters=32, kernel_size=5, activation="relu"),
        layer("AveragePooling1D", pool_size=2),
        layer("GlobalMaxPooling1D"),
    ]
    yield case("Embedding, Conv1D", words, [*text, *dense(7)], size)
