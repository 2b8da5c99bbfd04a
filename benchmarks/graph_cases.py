"""Recurrent, attention, separable and embedding networks. Keras writes their architectures.

Each case's `torch` setting names the same network in `training_peers/torch_networks.py`.
"""

import numpy as np

from benchmarks.training_cases import case, fashion
from tests.formats.keras.models import real

RANDOM = np.random.default_rng(0)


def graph_case(name, data, model, batch_size, torch, **settings):
    built = case(name, data, None, batch_size, **settings)
    built.settings.update(architecture=model.to_json(), torch=torch)
    return built


def recurrent(kind, rows, steps, features, units, batch_size):
    keras = real("keras")
    x = RANDOM.standard_normal((rows, steps, features), np.float32)
    y = (x[:, -5:, 0].sum(axis=1) > 0).astype(np.int64)
    layers = [getattr(keras.layers, kind)(units), keras.layers.Dense(2, "softmax")]
    model = keras.Sequential([keras.Input((steps, features)), *layers])
    name = f"{kind} of {units}, {steps} × {features}, batch {batch_size}"
    return graph_case(name, (x, y), model, batch_size, ["Recurrent", kind, features, units])


def transformer(rows, steps, width, heads, blocks, batch_size, words=5_000):
    keras = real("keras")
    layers, x = keras.layers, RANDOM.integers(words, size=(rows, steps))
    tokens = keras.Input((steps,))
    y = layers.Embedding(words, width)(tokens)
    for _ in range(blocks):
        y = layers.LayerNormalization()(y + layers.MultiHeadAttention(heads, width // heads)(y, y))
        y = layers.LayerNormalization()(y + layers.Dense(width)(layers.Dense(2 * width, "relu")(y)))
    model = keras.Model(tokens, layers.Dense(2, "softmax")(layers.GlobalAveragePooling1D()(y)))
    labels = ((x < words // 2).mean(axis=1) > 0.5).astype(np.int64)
    name = f"Transformer of {blocks} × {width}, {steps} steps, batch {batch_size}"
    torch = ["Transformer", words, width, heads, blocks]
    return graph_case(name, (x, labels), model, batch_size, torch)


def separable(rows, widths, batch_size):
    keras = real("keras")
    layers, (x, y) = keras.layers, fashion(rows)
    stack = [
        keras.Input((28, 28, 1)),
        layers.Conv2D(widths[0], 3, padding="same", activation="relu"),
    ]
    for width in widths[1:]:
        stack.append(layers.SeparableConv2D(width, 3, padding="same", use_bias=False))
        stack += [layers.BatchNormalization(), layers.ReLU(), layers.MaxPooling2D()]
    model = keras.Sequential([*stack, layers.GlobalAveragePooling2D(), layers.Dense(10, "softmax")])
    name = f"Separable convnet of {'-'.join(map(str, widths))}, batch {batch_size}"
    return graph_case(name, (x.reshape(-1, 28, 28, 1), y), model, batch_size, ["Separable", widths])


def recommender(rows, users, items, width, batch_size):
    keras = real("keras")
    layers, counts = keras.layers, {"user": users, "item": items}
    x = {name: RANDOM.integers(count, size=(rows, 1)) for name, count in counts.items()}
    inputs = [keras.Input((1,), name=name) for name in counts]
    pairs = zip(counts.values(), inputs, strict=True)
    vectors = [layers.Flatten()(layers.Embedding(count, width)(ids)) for count, ids in pairs]
    model = keras.Model(inputs, layers.Dot(1)(vectors))
    y = np.sin(x["user"] + x["item"]).astype(np.float32).ravel()
    name = f"Recommender of {users:,} × {items:,} × {width}, batch {batch_size}"
    return graph_case(
        name, (x, y), model, batch_size, ["Recommender", users, items, width], loss="mse"
    )


def graphs():
    for kind in ("LSTM", "GRU"):
        yield recurrent(kind, 10_000, 60, 8, 64, 32)
        yield recurrent(kind, 6_400, 100, 64, 128, 64)
    yield transformer(6_400, 64, 64, 4, 2, 32)
    yield separable(10_240, [32, 64, 128], 64)
    yield recommender(100_000, 6_000, 4_000, 32, 256)


def odd_graphs():
    """Sizes that the kernels were not tuned on."""
    yield recurrent("LSTM", 5_003, 37, 3, 50, 20)
    yield recurrent("GRU", 2_001, 211, 13, 24, 100)
    yield recurrent("LSTM", 1_501, 30, 100, 300, 50)
    yield transformer(3_001, 150, 36, 3, 1, 50)
    yield separable(5_003, [12, 40, 72, 100], 25)
    yield recommender(50_021, 70_000, 9_000, 50, 1000)


def predictions():
    keras = real("keras")
    image = RANDOM.uniform(-1, 1, (2, 224, 224, 3)).astype(np.float32), np.zeros(2, np.int64)
    model = keras.applications.MobileNetV2(weights=None)
    yield graph_case("One image, MobileNetV2", image, model, 2, ["MobileNetV2"])
    for shape in ((60, 8, 64), (100, 64, 128)):
        built = recurrent("LSTM", 2, *shape, 2)
        yield built._replace(name=f"One sequence, {built.name.rpartition(',')[0]}")
