"""Every layer, activation and loss against central differences, in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chainrule.engine import layers as L  # noqa: N812
from chainrule.engine.fitting.losses import Loss
from chainrule.engine.graph import Graph, Node
from chainrule.engine.graph.network import Network
from chainrule.engine.inspection.gradient_check import check_gradients
from chainrule.engine.inspection.trace import trace
from chainrule.engine.operations.activations import ACTIVATIONS
from tests.engine.networks import reading_sequences, sequential

LAYERS = [
    ((4,), L.Dense(units=3)),
    ((2, 4), L.Dense(units=3, use_bias=False)),
    ((4,), L.Dense(units=3, trainable=False)),
    ((4,), L.Dense(units=3, kernel_regularizer="l1", bias_regularizer="l2")),
    ((4,), L.Dense(units=3, activation="tanh", activity_regularizer="l2")),
    ((4,), L.Activation(activation="tanh")),
    ((4,), L.ReLU()),
    ((4,), L.ReLU(max_value=0.8, negative_slope=0.1, threshold=0.2)),
    ((4,), L.LeakyReLU()),
    ((4,), L.ELU(alpha=0.7)),
    ((2, 4), L.Softmax()),
    ((3, 4), L.PReLU(shared_axes=(1,))),
    ((4,), L.Dropout(rate=0.4)),
    ((3, 4), L.Dropout(rate=0.4, noise_shape=(None, 1, 4))),
    ((3, 4), L.SpatialDropout1D(rate=0.4)),
    ((2, 3, 4), L.SpatialDropout2D(rate=0.4)),
    ((5,), L.GaussianNoise(stddev=0.3)),
    ((4,), L.BatchNormalization()),
    ((2, 3, 4), L.BatchNormalization(scale=False, center=False)),
    ((4,), L.BatchNormalization(trainable=False)),
    ((4,), L.LayerNormalization()),
    ((2, 3, 4), L.LayerNormalization(axis=(2, 3))),
    ((2, 4), L.Flatten()),
    ((6,), L.Reshape(target_shape=(-1, 2))),
    ((2,), L.Rescaling(scale=[0.5, 2], offset=1)),
    ((2,), L.Normalization(mean=[1, 2], variance=[4, 9])),
    ((3, 2), L.Normalization(axis=1, invert=True)),
    ((7, 2), L.Conv1D(filters=3, kernel_size=3, strides=2, padding="same")),
    ((7, 2), L.Conv1D(filters=3, kernel_size=2, dilation_rate=2, padding="causal")),
    ((5, 6, 1), L.Conv2D(filters=2, kernel_size=3)),
    ((5, 6, 2), L.Conv2D(filters=2, kernel_size=(2, 3), strides=(2, 1), padding="same")),
    ((6, 6, 2), L.Conv2D(filters=2, kernel_size=2, dilation_rate=2, padding="same")),
    ((7, 2), L.MaxPooling1D(pool_size=3, strides=2, padding="same")),
    ((5, 4, 2), L.MaxPooling2D()),
    ((7, 2), L.AveragePooling1D(padding="same")),
    ((5, 4, 2), L.AveragePooling2D(pool_size=3, strides=1, padding="same")),
    ((5, 2), L.GlobalMaxPooling1D()),
    ((3, 4, 2), L.GlobalMaxPooling2D(keepdims=True)),
    ((5, 2), L.GlobalAveragePooling1D()),
    ((3, 4, 2), L.GlobalAveragePooling2D()),
    ((3, 2), L.ZeroPadding1D(padding=(0, 2))),
    ((3, 2, 2), L.ZeroPadding2D(padding=((1, 0), 2))),
    ((4,), L.Identity()),
    ((3, 2), L.Masking()),
    ((3, 2, 4), L.Permute(dims=(3, 1, 2))),
    ((3, 2, 4), L.Permute(dims=(2, 1, 3))),
    ((3,), L.RepeatVector(n=2)),
    ((5, 2), L.Cropping1D(cropping=(2, 1))),
    ((4, 5, 2), L.Cropping2D(cropping=((1, 0), 2))),
    ((3, 2), L.UpSampling1D(size=3)),
    ((3, 2, 2), L.UpSampling2D(interpolation="bilinear")),
    ((5, 4, 2), L.Resizing(height=2, width=7, crop_to_aspect_ratio=True)),
    ((3, 4), L.GlobalAveragePooling1D(data_format="channels_first")),
    ((5, 4), L.Conv1D(filters=6, kernel_size=2, groups=2)),
    ((4, 3, 2), L.Conv2D(filters=4, kernel_size=2, groups=2)),
    ((7, 2), L.DepthwiseConv1D(kernel_size=3, dilation_rate=2, padding="same")),
    ((5, 4, 19), L.DepthwiseConv2D(kernel_size=3, strides=2, depth_multiplier=2, padding="same")),
    ((6, 2), L.SeparableConv1D(filters=3, kernel_size=2, strides=2)),
    ((4, 4, 2), L.SeparableConv2D(filters=3, kernel_size=3, padding="same")),
    ((4, 2), L.Conv1DTranspose(filters=3, kernel_size=2, strides=3)),
    ((3, 2, 2), L.Conv2DTranspose(filters=3, kernel_size=3, strides=2, padding="same")),
    ((4, 5, 2), L.RandomFlip()),
    ((4, 5, 2), L.RandomRotation(factor=0.2, fill_mode="constant", fill_value=1)),
    ((4, 5, 2), L.RandomZoom(height_factor=0.4, fill_mode="wrap")),
    ((4, 5, 2), L.RandomTranslation(height_factor=0.3, width_factor=0.6, interpolation="nearest")),
    ((4, 5, 2), L.RandomContrast(factor=(0.5, 0.5), value_range=(-9, 9))),
    ((4, 5, 2), L.RandomBrightness(factor=0.1, value_range=(-9, 9))),
    ((4, 2), L.SimpleRNN(units=3, dropout=0.3, recurrent_dropout=0.3)),
    ((4, 2), L.LSTM(units=3, return_sequences=True, go_backwards=True)),
    ((4, 2), L.LSTM(units=35, dropout=0.3, recurrent_dropout=0.3)),
    ((4, 2), L.GRU(units=3, return_sequences=True, use_bias=False)),
    ((4, 2), L.GRU(units=3, dropout=0.3, recurrent_dropout=0.3)),
    ((4, 2), L.GRU(units=3, reset_after=False)),
    ((4, 2), L.GRU(units=3, reset_after=False, recurrent_dropout=0.3)),
    ((4, 2), L.Bidirectional(layer=L.LSTM(units=3, return_sequences=True), merge_mode="mul")),
    ((3, 4), L.TimeDistributed(layer=L.Dense(units=2, activation="softmax"))),
    ((3, 4, 2), L.TimeDistributed(layer=L.GRU(units=2))),
    ((2, 3, 4, 2), L.TimeDistributed(layer=L.Conv2D(filters=2, kernel_size=2))),
]
MERGES = [L.Add, L.Subtract, L.Multiply, L.Average, L.Concatenate, L.Maximum, L.Minimum]
HEADS = L.MultiHeadAttention(num_heads=2, key_dim=3, value_dim=2, dropout=0.2)
# Each takes two sequences, or for a recurrent layer the first alone, with masks and without.
READERS = [
    L.Dot(axes=2),
    L.Dot(axes=1, normalize=True),
    L.Attention(use_scale=True, dropout=0.2),
    L.Attention().called(use_causal_mask=True, return_attention_scores=True),
    HEADS,
    HEADS.called(use_causal_mask=True, return_attention_scores=True),
    L.Multiply(),
    L.Maximum(),
    L.LSTM(units=2, return_sequences=True, return_state=True),
    L.GRU(units=2, return_state=True, zero_output_for_mask=True),
    L.Bidirectional(layer=L.SimpleRNN(units=2, return_sequences=True), merge_mode=None),
    L.GlobalAveragePooling1D(),
    L.BatchNormalization(),
]


def assert_gradients_hold(network, x=None, y=None, loss="mse", seed=0):
    random = np.random.default_rng(seed)
    # Fresh biases are all zero, and would hide mistakes.
    network.trainable_values += random.normal(0, 0.2, network.trainable_values.shape)
    x = random.normal(size=(5, *network.graph.input_shape)) if x is None else x
    y = random.normal(size=(len(x), *network.graph.output_shape)) if y is None else y
    check = trace(network, x, y, Loss.from_keras(loss), None)["gradient_check"]
    assert check["checked"] > 0
    assert check["on_kinks"] == 0
    assert check["max_relative_error"] < 1e-5


def test_the_tables_cover_every_layer_type():
    covered = {type(layer) for _, layer in LAYERS} | {
        *MERGES,
        L.InputLayer,
        L.Embedding,
        L.TextVectorization,  # Its output is the first tensor, and has no gradient.
        *map(type, READERS),
    }
    assert covered == set(L.Layer.members.values())


@pytest.mark.parametrize(("shape", "layer"), LAYERS, ids=lambda value: type(value).__name__)
def test_a_layer_passes_on_the_true_gradient(shape, layer):
    assert_gradients_hold(sequential(shape, L.Dense(units=shape[-1]), layer))


def test_an_embedding_adds_up_the_gradients_of_repeated_indices():
    network = sequential((3,), L.Embedding(input_dim=4, output_dim=2))
    assert_gradients_hold(network, np.array([[0, 1, 1], [3, 1, 0]]))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_has_the_true_slope(name):
    x = np.random.default_rng(1).normal(0, 2, (12, 3))
    assert_gradients_hold(sequential((3,), L.Dense(units=4, activation=name)), x)


@pytest.mark.parametrize("merge", MERGES)
@pytest.mark.parametrize("pooled", [False, True])
def test_a_merge_shares_out_the_gradient(merge, pooled):
    right = L.GlobalAveragePooling1D(name="right", keepdims=merge is L.Concatenate)
    nodes = [
        Node(L.InputLayer(name="in", shape=(3, 2))),
        Node(L.Dense(name="left", units=2), ("in",)),
        Node(right if pooled else L.Dense(name="right", units=2), ("left",)),
        Node(
            merge(name="out", **({"axis": 1} if merge is L.Concatenate else {})), ("left", "right")
        ),
    ]
    assert_gradients_hold(Network.initial(Graph("merged", nodes), 0))


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("layer", READERS, ids=lambda layer: type(layer).__name__)
def test_a_layer_of_sequences_passes_on_the_true_gradient(layer, is_masked):
    nodes, ends = reading_sequences(layer, is_masked)
    last = Node(L.Concatenate(name="out"), tuple(ends))
    graph = Graph("sequences", [*nodes, last], ["out"])
    x = np.array([[1, 2, 3, 4], [0, 0, 5, 6], [7, 8, 0, 0], [2, 0, 1, 0]])
    assert_gradients_hold(Network.initial(graph, 0), x)


def test_initial_states_get_the_true_gradient():
    nodes = [
        Node(L.InputLayer(name="in", shape=(3, 2))),
        encoder := Node(L.LSTM(name="encoder", units=2, return_state=True), ("in",)),
        Node(L.LSTM(name="decoder", units=2), ("in", *encoder.outputs[1:])),
    ]
    assert_gradients_hold(Network.initial(Graph("states", nodes), 0))


# These need positive outputs.
ON_PROBABILITIES = ("KLDivergence", "Poisson", "MeanSquaredLogarithmicError")
LOSS_CASES = [
    *(
        (name, {}, ["softmax" if name in ON_PROBABILITIES else "linear"])
        for name in Loss.members
        if "Crossentropy" not in name
    ),
    ("BinaryFocalCrossentropy", {"apply_class_balancing": True}, ["sigmoid"]),
    ("BinaryFocalCrossentropy", {"label_smoothing": 0.1, "gamma": 1.5}, ["sigmoid", "linear"]),
    ("CategoricalFocalCrossentropy", {"alpha": [0.2, 0.3, 0.5]}, ["softmax"]),
    ("CategoricalFocalCrossentropy", {}, ["sigmoid"]),
    ("BinaryCrossentropy", {"label_smoothing": 0.1}, ["sigmoid"]),
    ("BinaryCrossentropy", {"from_logits": True}, ["linear"]),
    ("BinaryCrossentropy", {}, ["sigmoid", "linear"]),
    ("CategoricalCrossentropy", {"label_smoothing": 0.1}, ["softmax"]),
    ("CategoricalCrossentropy", {"from_logits": True}, ["linear"]),
    ("CategoricalCrossentropy", {}, ["sigmoid", "linear"]),
    ("SparseCategoricalCrossentropy", {}, ["softmax"]),
    ("SparseCategoricalCrossentropy", {"from_logits": True}, ["linear"]),
    ("SparseCategoricalCrossentropy", {}, ["softmax", "linear"]),
]


@pytest.mark.parametrize("shape", [(4,), (2, 4)])
@pytest.mark.parametrize(("name", "config", "activations"), LOSS_CASES)
def test_a_loss_has_the_true_gradient(name, config, activations, shape):
    first, *rest = activations
    network = sequential(
        shape,
        L.Dense(units=3, activation=first, activity_regularizer="l2"),
        *(L.Activation(activation=each) for each in rest),
    )
    labels = np.random.default_rng(2).integers(3, size=(5, *shape[:-1]))
    y = (
        labels
        if "Sparse" in name
        else np.eye(3)[labels]
        if "entropy" in name or "Hinge" in name
        else None
    )
    assert_gradients_hold(network, y=y, loss={"class_name": name, "config": config})


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.data())
def test_random_graphs_have_true_gradients(data):
    nodes, loose = [Node(L.InputLayer(name="0", shape=(3,)))], {"0"}
    for index in range(1, data.draw(st.integers(2, 7))):
        name, earlier = str(index), st.integers(0, index - 1).map(str)
        choices = [L.Dense(name=name, units=3, activation="tanh"), L.BatchNormalization(name=name)]
        layer = data.draw(st.sampled_from([*choices, L.Add(name=name), L.Multiply(name=name)]))
        inputs = tuple(data.draw(earlier) for _ in range(1 + layer.takes_several_inputs))
        nodes.append(Node(layer, inputs))
        loose = loose - set(inputs) | {name}
    nodes.append(Node(L.Concatenate(name="out"), tuple(sorted(loose))))
    assert_gradients_hold(Network.initial(Graph("random", nodes), 0))


def test_the_check_notices_a_wrong_gradient():
    values = np.array([1.0, -2.0])
    check = check_gradients(lambda: float((values**2).sum()), [(values, 2.01 * values)], 10)
    assert check.max_relative_error > 1e-3
