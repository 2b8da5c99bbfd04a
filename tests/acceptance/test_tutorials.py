"""The scripts that people start Keras with, each sent as Keras writes it, with Keras's settings."""

import gzip
import io

import numpy as np
import pytest

from chainrule.formats.keras import import_model
from tests.acceptance.test_examples import FASHION_MNIST, needs_images
from tests.formats.keras.models import assert_close, real
from tests.support.service import checked

pytestmark = pytest.mark.filterwarnings("ignore")

SPARSE = "sparse_categorical_crossentropy"


@pytest.fixture
def keras():
    real("keras").utils.set_random_seed(0)
    return real("keras")


@pytest.fixture
def fit(service, name, keras, tmp_path):
    """Trains a model, and checks that the download predicts in Keras what the service does."""

    def train(model, x, y, **settings):
        arrays = {"x": x, "y": y}
        named = {
            f"{part}.{key}" if key else part: array
            for part, given in arrays.items()
            for key, array in (given if isinstance(given, dict) else {"": given}).items()
        }
        np.savez(file := io.BytesIO(), **named)
        service.upload(name, file.getvalue())
        request = {"architecture": model.to_json(), "validation_split": 0.2, "seed": 1} | settings
        job = service.train(model=name, dataset=name, **request)
        path = f"models/{name}/versions/{job['version']}"
        (tmp_path / "model.keras").write_bytes(service.get(f"{path}/model.keras").content)
        loaded = keras.models.load_model(tmp_path / "model.keras")
        row = keras.tree.map_structure(lambda values: values[:1].astype("float32"), x)
        instance = (
            {key: v[0].tolist() for key, v in row.items()}
            if isinstance(x, dict)
            else row[0].tolist()
        )
        reply = service.post(
            f"models/{name}/predict?version={job['version']}", {"instances": [instance]}
        )
        (ours,) = checked(reply)["predictions"]
        ours = ours.values() if isinstance(ours, dict) else [ours]
        for found, expected in zip(
            ours, keras.tree.flatten(loaded(row, training=False)), strict=True
        ):
            assert_close(found, np.asarray(expected)[0], 1e-4)
        return checked(service.get(path))

    return train


def clothes(count):
    def read(file, offset):
        return np.frombuffer(
            gzip.decompress((FASHION_MNIST / file).read_bytes()), np.uint8, offset=offset
        )

    images = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1)
    return images[:count], read("train-labels-idx1-ubyte.gz", 8)[:count]


def reviews(count, length):
    """Padded word numbers. The label is whether 2 ("good") comes before 3 ("bad")."""
    random = np.random.default_rng(0)
    words, labels = random.integers(4, 50, (count, length)), random.integers(2, size=count)
    for row, label in zip(words, labels, strict=True):
        end = random.integers(length // 2, length + 1)
        row[np.sort(random.choice(end, 2, replace=False))] = (2, 3) if label else (3, 2)
        row[end:] = 0
    return words, labels


@needs_images
@pytest.mark.slow
def test_a_convnet(keras, fit):
    layers, (x, y) = keras.layers, clothes(4000)
    blocks = [
        each
        for n in (32, 64)
        for each in (layers.Conv2D(n, 3, activation="relu"), layers.MaxPooling2D())
    ]
    head = [layers.Flatten(), layers.Dropout(0.5), layers.Dense(10, "softmax")]
    model = keras.Sequential([keras.Input((28, 28, 1)), *blocks, *head])
    settings = {"loss": "categorical_crossentropy", "metrics": ["accuracy"], "batch_size": 128}
    assert (
        fit(model, x / 255, np.eye(10)[y], epochs=8, **settings)["metrics"]["val_accuracy"] > 0.75
    )


def test_imbalanced_classification(keras, fit):
    random, layers, metrics = np.random.default_rng(0), keras.layers, keras.metrics
    y = random.random(20_000) < 0.02
    x = random.normal(size=(len(y), 12)) + y[:, None]
    start = keras.initializers.Constant(np.log(y.mean() / (1 - y.mean())).item())
    last = layers.Dense(1, "sigmoid", bias_initializer=start)
    model = keras.Sequential(
        [keras.Input((12,)), layers.Dense(16, "relu"), layers.Dropout(0.5), last]
    )
    scores = [
        *(metrics.TruePositives(name="tp"), metrics.FalsePositives(name="fp")),
        *(metrics.TrueNegatives(name="tn"), metrics.FalseNegatives(name="fn")),
        *(metrics.BinaryCrossentropy(name="cross entropy"), metrics.AUC(name="prc", curve="PR")),
    ]
    found = fit(
        model,
        x,
        y,
        loss="binary_crossentropy",
        metrics=list(map(metrics.serialize, scores)),
        class_weight={"0": 0.5, "1": 25},
        early_stopping={"monitor": "val_prc", "patience": 10, "restore_best_weights": True},
        epochs=100,
        batch_size=512,
    )["metrics"]
    assert sum(found[f"val_{key}"] for key in ("tp", "fp", "tn", "fn")) == 4000
    assert found["val_prc"] > 0.6
    assert found["val_tp"] > 3 * found["val_fn"]


def test_a_bidirectional_lstm(keras, fit):
    layers, words = keras.layers, keras.Input((None,), dtype="int32")
    x = layers.Bidirectional(layers.LSTM(16, return_sequences=True))(
        layers.Embedding(50, 16)(words)
    )
    model = keras.Model(words, layers.Dense(1, "sigmoid")(layers.Bidirectional(layers.LSTM(16))(x)))
    settings = {"loss": "binary_crossentropy", "metrics": ["accuracy"], "epochs": 10}
    assert fit(model, *reviews(3000, 20), **settings)["metrics"]["val_accuracy"] > 0.95


def test_an_lstm_forecast(keras, fit):
    series = np.sin(np.arange(3000) / 4) + np.sin(np.arange(3000) / 13)
    series += np.random.default_rng(0).normal(0, 0.05, len(series))
    windows = np.lib.stride_tricks.sliding_window_view(series, 35)
    model = keras.Sequential([keras.Input((30, 1)), keras.layers.LSTM(32), keras.layers.Dense(1)])
    version = fit(
        model, windows[:, :30, None], windows[:, -1], loss="mse", epochs=15, shuffle=False
    )
    assert version["metrics"]["val_loss"] < np.square(windows[:, 29] - windows[:, -1]).mean() / 10


@needs_images
def test_a_convolutional_autoencoder(keras, fit):
    layers, clean, same = (
        keras.layers,
        clothes(2000)[0] / 255,
        {"padding": "same", "activation": "relu"},
    )
    noisy = (clean + np.random.default_rng(0).normal(0, 0.3, clean.shape)).clip(0, 1)
    encoder = [
        each for _ in range(2) for each in (layers.Conv2D(16, 3, **same), layers.MaxPooling2D())
    ]
    decoder = [layers.Conv2DTranspose(16, 3, strides=2, **same) for _ in range(2)]
    last = layers.Conv2D(1, 3, padding="same", activation="sigmoid")
    model = keras.Sequential([keras.Input((28, 28, 1)), *encoder, *decoder, last])
    version = fit(model, noisy, clean, loss="binary_crossentropy", metrics=["mse"], epochs=8)
    assert version["metrics"]["val_mse"] < np.square(noisy - clean).mean() / 2


def test_several_inputs_and_outputs(keras, fit):
    layers, (words, urgent) = keras.layers, reviews(3000, 12)
    tags = np.random.default_rng(1).integers(2, size=(3000, 4))
    title, flags = keras.Input((None,), name="title"), keras.Input((4,), name="tags")
    x = layers.concatenate([layers.LSTM(16)(layers.Embedding(50, 16)(title)), flags])
    model = keras.Model(
        [title, flags], [layers.Dense(1, name="priority")(x), layers.Dense(4, name="team")(x)]
    )
    losses = (
        keras.losses.BinaryCrossentropy(from_logits=True),
        keras.losses.CategoricalCrossentropy(from_logits=True),
    )
    report = fit(
        model,
        {"title": words, "tags": tags},
        {"priority": urgent, "team": np.eye(4)[2 * tags[:, 0] + tags[:, 1]]},
        loss=dict(zip(("priority", "team"), map(keras.losses.serialize, losses), strict=True)),
        loss_weights={"priority": 1.0, "team": 0.2},
        optimizer=keras.optimizers.serialize(keras.optimizers.RMSprop(0.01)),
        epochs=12,
    )["report"]
    assert min(report["metrics"]["priority_accuracy"], report["metrics"]["team_accuracy"]) > 0.95


def test_a_small_transformer(keras, fit):
    layers, (words, labels) = keras.layers, reviews(4000, 12)
    tokens, places = keras.Input((12,), name="tokens"), keras.Input((12,), name="places")
    x = layers.Embedding(50, 16)(tokens) + layers.Embedding(12, 16)(places)
    attended = layers.Dropout(0.1)(layers.MultiHeadAttention(2, 16)(x, x))
    x = layers.LayerNormalization(epsilon=1e-6)(x + attended)
    mixing = keras.Sequential([layers.Dense(32, "relu"), layers.Dense(16)])
    x = layers.LayerNormalization(epsilon=1e-6)(x + layers.Dropout(0.1)(mixing(x)))
    model = keras.Model(
        [tokens, places], layers.Dense(2, "softmax")(layers.GlobalAveragePooling1D()(x))
    )
    x = {"tokens": words, "places": np.broadcast_to(np.arange(12), words.shape)}
    version = fit(model, x, labels, loss=SPARSE, metrics=["accuracy"], epochs=15)
    assert version["metrics"]["val_accuracy"] > 0.9


@needs_images
@pytest.mark.slow
def test_a_new_head_on_mobilenet_and_then_fine_tuning(
    keras, fit, service, name, tmp_path, test_data
):
    layers, (x, y) = keras.layers, clothes(3000)
    # Trousers against boots.
    x, y = x[(y == 1) | (y == 9)].repeat(3, axis=-1), y[(y == 1) | (y == 9)] == 9
    base = keras.applications.MobileNetV2((96, 96, 3), 0.35, include_top=False, weights=None)
    # Teachable Machine's models hold this network's ImageNet weights.
    public = import_model(test_data / "keras-graphs/teachable-machine-mobilenet/keras_model.h5")
    for layer in base.layers[1:]:
        layer.set_weights(list(public.network.weights[layer.name].values()))
    base.save(tmp_path / "base.keras")
    upload = {"file": (tmp_path / "base.keras").read_bytes()}
    checked(service.post("models", data={"name": f"{name}-base"}, files=upload), 201)

    image = keras.Input((28, 28, 3))
    scaled = keras.applications.mobilenet_v2.preprocess_input(layers.Resizing(96, 96)(image))
    features = layers.GlobalAveragePooling2D()(base(scaled, training=False))
    model = keras.Model(image, layers.Dense(1, name="head")(layers.Dropout(0.2)(features)))
    loss = keras.losses.serialize(keras.losses.BinaryCrossentropy(from_logits=True))
    source = {"from_model": f"{name}-base", "from_version": 1}
    first = fit(model, x, y, loss=loss, epochs=10, freeze={"until": "out_relu"}, **source)
    assert first["settings"]["transferred_layers"] == [
        each.name for each in base.layers if each.weights
    ]
    assert first["metrics"]["val_accuracy"] > 0.95

    slow = keras.optimizers.serialize(keras.optimizers.RMSprop(1e-5))
    thawed = {"from_version": 1, "unfreeze": {"from": "block_13_expand"}, "optimizer": slow}
    second = fit(model, x, y, architecture=None, epochs=2, **thawed)
    assert second["metrics"]["val_loss"] < first["metrics"]["val_loss"]
    before, after = (
        checked(service.get(f"models/{name}/versions/{n}/weights.json"))["weights"] for n in (1, 2)
    )
    for found, given in zip(before[:-2], base.get_weights(), strict=True):
        np.testing.assert_array_equal(np.float32(found), given)
    assert (after[0] == before[0], after[-7] == before[-7], after[-3] == before[-3]) == (
        True,
        False,
        True,
    )


def test_text_classification_from_raw_strings(keras, service, name, tmp_path, test_data):
    layers = keras.layers
    vectorizer = layers.TextVectorization(max_tokens=10_000, output_sequence_length=100)
    body = [layers.Embedding(10_000, 16), layers.Dropout(0.2), layers.GlobalAveragePooling1D()]
    start = [keras.Input((1,), dtype="string"), vectorizer]
    model = keras.Sequential([*start, *body, layers.Dropout(0.2), layers.Dense(1, "sigmoid")])
    service.upload(name, (test_data / "text/amazon.csv").read_bytes())
    settings = {"loss": "binary_crossentropy", "epochs": 10, "validation_split": 0.2, "seed": 1}
    job = service.train(
        model=name, dataset=name, target="Positive", architecture=model.to_json(), **settings
    )
    assert job["metrics"]["val_accuracy"] > 0.88

    texts = [["The game was great!"], ["The game was okay."], ["The game was terrible..."]]
    found = checked(service.post(f"models/{name}/predict", {"instances": texts}))["predictions"]
    assert found[0] > found[1] > found[2]
    (tmp_path / "m.keras").write_bytes(service.get(f"models/{name}/versions/1/model.keras").content)
    assert_close(
        found, keras.models.load_model(tmp_path / "m.keras")(real("tensorflow").constant(texts))
    )


@needs_images
def test_augmentation(keras, fit):
    layers, (x, y) = keras.layers, clothes(4000)
    changes = [
        layers.RandomFlip("horizontal"),
        layers.RandomRotation(0.02),
        layers.RandomZoom(0.05),
    ]
    changes += [layers.RandomTranslation(0.05, 0.05), layers.RandomContrast(0.1)]
    body = [layers.Conv2D(16, 3, activation="relu"), layers.MaxPooling2D(), layers.Flatten()]
    start = [keras.Input((28, 28, 1)), keras.Sequential(changes), layers.Rescaling(1 / 255)]
    model = keras.Sequential([*start, *body, layers.Dense(10, "softmax")])
    found = fit(model, x, y, loss=SPARSE, metrics=["accuracy"], epochs=12)["metrics"]
    assert found["val_accuracy"] > 0.72
