"""Models built with real Keras. Each builder takes the package: `keras` or `tf_keras`."""

import importlib.util
import json
import os

import numpy as np
import pytest

from chainrule.formats.keras import write_architecture, write_keras_zip, write_weights

VECTOR, SEQUENCE, IMAGE = (6,), (9, 3), (8, 7, 2)
TOKENS = (5,)

SHARED_ACTIVATIONS = [
    "linear",
    "sigmoid",
    "tanh",
    "relu",
    "leaky_relu",
    "elu",
    "selu",
    "gelu",
    "swish",
    "softplus",
    "softsign",
    "softmax",
    "exponential",
    "mish",
    "relu6",
    "log_softmax",
]
KERAS_3_ACTIVATIONS = [
    "hard_sigmoid",
    "hard_silu",
    "hard_tanh",
    "hard_shrink",
    "soft_shrink",
    "tanh_shrink",
    "celu",
    "log_sigmoid",
    "squareplus",
    "sparse_plus",
    "sparse_sigmoid",
    "sparsemax",
]

# (input shape, class, arguments)
LAYERS = [
    (VECTOR, "Dense", {"units": 4}),
    (VECTOR, "Dense", {"units": 4, "use_bias": False, "activation": "tanh"}),
    (VECTOR, "Dense", {"units": 4, "trainable": False}),
    (SEQUENCE, "Dense", {"units": 4, "activation": "softmax"}),
    (VECTOR, "Dense", {"units": 4, "kernel_regularizer": "l2", "bias_regularizer": "l1"}),
    (VECTOR, "Dense", {"units": 4, "activity_regularizer": "l1"}),
    (VECTOR, "Dense", {"units": 4, "kernel_constraint": "unit_norm", "bias_constraint": "non_neg"}),
    (VECTOR, "ReLU", {}),
    (VECTOR, "ReLU", {"max_value": 0.8, "negative_slope": 0.1, "threshold": 0.2}),
    (VECTOR, "LeakyReLU", {}),
    (VECTOR, "LeakyReLU", {"alpha": 0.05}),
    (VECTOR, "ELU", {"alpha": 0.7}),
    (VECTOR, "PReLU", {}),
    (IMAGE, "PReLU", {"shared_axes": [1, 2]}),
    (IMAGE, "PReLU", {"shared_axes": [-1]}),
    (IMAGE, "PReLU", {"shared_axes": 0}),
    (VECTOR, "Softmax", {}),
    (SEQUENCE, "Softmax", {"axis": 2}),
    (VECTOR, "Dropout", {"rate": 0.3}),
    (VECTOR, "GaussianNoise", {"stddev": 0.3}),
    (SEQUENCE, "SpatialDropout1D", {"rate": 0.3}),
    (IMAGE, "SpatialDropout2D", {"rate": 0.3}),
    (VECTOR, "BatchNormalization", {}),
    (VECTOR, "BatchNormalization", {"center": False, "momentum": 0.5, "epsilon": 0.1}),
    (VECTOR, "BatchNormalization", {"trainable": False}),
    (SEQUENCE, "BatchNormalization", {"scale": False}),
    (IMAGE, "BatchNormalization", {"axis": 3}),
    (VECTOR, "LayerNormalization", {}),
    (SEQUENCE, "LayerNormalization", {"scale": False, "epsilon": 0.1}),
    (IMAGE, "LayerNormalization", {"axis": [2, 3]}),
    (VECTOR, "Normalization", {}),
    (VECTOR, "Normalization", {"invert": True}),
    (VECTOR, "Normalization", {"mean": [1, 2, 3, 0, 1, 2], "variance": [4, 5, 6, 1, 2, 3]}),
    (SEQUENCE, "Normalization", {"axis": None}),
    (VECTOR, "Rescaling", {"scale": 0.5, "offset": -1}),
    (SEQUENCE, "Rescaling", {"scale": [0.5, 1, 2], "offset": [1, 0, -1]}),
    (IMAGE, "Flatten", {}),
    (IMAGE, "Reshape", {"target_shape": (-1, 4)}),
    (SEQUENCE, "Conv1D", {"filters": 4, "kernel_size": 3, "activation": "relu"}),
    (SEQUENCE, "Conv1D", {"filters": 4, "kernel_size": 4, "strides": 2, "padding": "same"}),
    (SEQUENCE, "Conv1D", {"filters": 4, "kernel_size": 3, "dilation_rate": 2, "padding": "causal"}),
    (IMAGE, "Conv2D", {"filters": 3, "kernel_size": 3, "activation": "relu"}),
    (IMAGE, "Conv2D", {"filters": 3, "kernel_size": 1, "use_bias": False}),
    (IMAGE, "Conv2D", {"filters": 3, "kernel_size": (2, 3), "strides": (2, 1)}),
    (IMAGE, "Conv2D", {"filters": 3, "kernel_size": (3, 4), "strides": 2, "padding": "same"}),
    (IMAGE, "Conv2D", {"filters": 3, "kernel_size": 2, "dilation_rate": (3, 2), "padding": "same"}),
    (SEQUENCE, "MaxPooling1D", {}),
    (SEQUENCE, "MaxPooling1D", {"pool_size": 4, "strides": 2, "padding": "same"}),
    (SEQUENCE, "AveragePooling1D", {"pool_size": 4, "strides": 2, "padding": "same"}),
    (IMAGE, "MaxPooling2D", {}),
    (IMAGE, "MaxPooling2D", {"pool_size": 3, "strides": (2, 1), "padding": "same"}),
    (IMAGE, "AveragePooling2D", {"pool_size": 2}),
    (IMAGE, "AveragePooling2D", {"pool_size": (3, 2), "strides": 2, "padding": "same"}),
    (SEQUENCE, "GlobalMaxPooling1D", {}),
    (SEQUENCE, "GlobalAveragePooling1D", {"keepdims": True}),
    (IMAGE, "GlobalMaxPooling2D", {"keepdims": True}),
    (IMAGE, "GlobalAveragePooling2D", {}),
    (SEQUENCE, "ZeroPadding1D", {"padding": (1, 2)}),
    (IMAGE, "ZeroPadding2D", {"padding": ((1, 0), (2, 3))}),
    (TOKENS, "Embedding", {"input_dim": 7, "output_dim": 3}),
    (TOKENS, "Embedding", {"input_dim": 7, "output_dim": 3, "mask_zero": True}),
    (VECTOR, "Identity", {}),
    (SEQUENCE, "Masking", {}),
    (VECTOR, "RepeatVector", {"n": 3}),
    (IMAGE, "Permute", {"dims": (3, 1, 2)}),
    (SEQUENCE, "GlobalAveragePooling1D", {"data_format": "channels_first"}),
    (IMAGE, "GlobalMaxPooling2D", {"data_format": "channels_first", "keepdims": True}),
    (SEQUENCE, "Cropping1D", {"cropping": (2, 0)}),
    (IMAGE, "Cropping2D", {"cropping": ((1, 2), (0, 3))}),
    (SEQUENCE, "UpSampling1D", {"size": 3}),
    (IMAGE, "UpSampling2D", {"size": (2, 3)}),
    (IMAGE, "UpSampling2D", {"interpolation": "bilinear"}),
    (IMAGE, "Resizing", {"height": 5, "width": 11}),
    (IMAGE, "Resizing", {"height": 3, "width": 10, "interpolation": "nearest"}),
    (IMAGE, "Resizing", {"height": 3, "width": 6, "crop_to_aspect_ratio": True}),
    (SEQUENCE, "Conv1D", {"filters": 6, "kernel_size": 3, "groups": 3}),
    ((5, 4, 6), "Conv2D", {"filters": 4, "kernel_size": 2, "groups": 2, "padding": "same"}),
    (SEQUENCE, "DepthwiseConv1D", {"kernel_size": 3, "strides": 2, "depth_multiplier": 2}),
    ((5, 4, 70), "DepthwiseConv2D", {"kernel_size": 3, "strides": 2, "padding": "same"}),
    (IMAGE, "DepthwiseConv2D", {"kernel_size": (2, 3), "dilation_rate": 2, "use_bias": False}),
    (SEQUENCE, "SeparableConv1D", {"filters": 4, "kernel_size": 3, "padding": "same"}),
    (IMAGE, "SeparableConv2D", {"filters": 3, "kernel_size": 3, "depth_multiplier": 2}),
    (SEQUENCE, "Conv1DTranspose", {"filters": 2, "kernel_size": 2, "strides": 3}),
    (IMAGE, "Conv2DTranspose", {"filters": 3, "kernel_size": 3, "strides": 2, "padding": "same"}),
    (
        IMAGE,
        "Conv2DTranspose",
        {"filters": 1, "kernel_size": (4, 2), "strides": (2, 3), "padding": "same"},
    ),
    (IMAGE, "Conv2DTranspose", {"filters": 2, "kernel_size": 3, "strides": 2, "output_padding": 1}),
    (IMAGE, "RandomFlip", {"mode": "horizontal"}),
    (IMAGE, "RandomRotation", {"factor": 0.1, "fill_mode": "nearest"}),
    (IMAGE, "RandomZoom", {"height_factor": 0.1, "seed": 3}),
    (IMAGE, "RandomTranslation", {"height_factor": 0.1, "width_factor": (-0.2, 0.1)}),
    (IMAGE, "RandomContrast", {"factor": 0.1}),
    (IMAGE, "RandomBrightness", {"factor": 0.1}),
    (SEQUENCE, "SimpleRNN", {"units": 4, "return_sequences": True, "dropout": 0.1}),
    (SEQUENCE, "LSTM", {"units": 4, "dropout": 0.1, "recurrent_dropout": 0.1}),
    (SEQUENCE, "LSTM", {"units": 70, "return_sequences": True, "go_backwards": True}),
    (SEQUENCE, "LSTM", {"units": 4, "activation": "relu", "use_bias": False}),
    (
        SEQUENCE,
        "LSTM",
        {"units": 4, "recurrent_regularizer": "l2", "recurrent_constraint": "non_neg"},
    ),
    (SEQUENCE, "GRU", {"units": 4, "return_sequences": True}),
    (SEQUENCE, "GRU", {"units": 4, "reset_after": False, "activation": None}),
    (SEQUENCE, "Bidirectional", {"layer": ("LSTM", 4)}),
    (SEQUENCE, "Bidirectional", {"layer": ("GRU", 3), "merge_mode": "ave"}),
    (SEQUENCE, "TimeDistributed", {"layer": ("Dense", 4, "tanh")}),
    (IMAGE, "TimeDistributed", {"layer": ("Conv1D", 2, 3)}),
    (IMAGE, "TimeDistributed", {"layer": ("LSTM", 2)}),
    (VECTOR, "Dot", {"axes": 1, "normalize": True}),
    (SEQUENCE, "Dot", {"axes": (2, 2)}),
    (SEQUENCE, "Dot", {"axes": 1}),
    (SEQUENCE, "Attention", {"use_scale": True}),
    *[
        (VECTOR, name, {})
        for name in ("Add", "Subtract", "Multiply", "Average", "Concatenate", "Maximum", "Minimum")
    ],
    (SEQUENCE, "Concatenate", {"axis": 1}),
    *[(VECTOR, "Activation", {"activation": name}) for name in SHARED_ACTIVATIONS],
]
KERAS_3_LAYERS = [(VECTOR, "Activation", {"activation": name}) for name in KERAS_3_ACTIVATIONS]
MERGES = (
    "Add",
    "Subtract",
    "Multiply",
    "Average",
    "Concatenate",
    "Maximum",
    "Minimum",
    "Dot",
    "Attention",
)


def real(package):
    """Imported on first use, because TensorFlow takes seconds to load."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    if not importlib.util.find_spec("tensorflow"):
        pytest.skip("TensorFlow cannot be installed on this Python")
    return importlib.import_module(package)


def sequential(*layers, **config):
    """An architecture in short form, from (class name, config) pairs."""
    entries = [{"class_name": name, "config": settings} for name, settings in layers]
    return {"class_name": "Sequential", "config": {"layers": entries, **config}}


def functional(*layers):
    """An architecture in Keras 2's form, from (name, class name, config, inputs)."""
    entries = [
        {
            "name": name,
            "class_name": class_name,
            "config": config,
            "inbound_nodes": [[[feed, 0, 0, {}] for feed in feeds]] if feeds else [],
        }
        for name, class_name, config, feeds in layers
    ]
    ends = {"input_layers": [[layers[0][0], 0, 0]], "output_layers": [[layers[-1][0], 0, 0]]}
    return json.loads(json.dumps({"class_name": "Model", "config": {"layers": entries, **ends}}))


def case_name(case):
    _, class_name, arguments = case
    return "-".join([class_name, *(f"{key}={value}" for key, value in arguments.items())])


def around_layer(keras, case):
    """The layer between two Dense layers, so that gradients pass through it."""
    shape, class_name, arguments = case
    layers = keras.layers
    if "layer" in arguments:
        inner, *settings = arguments["layer"]
        arguments = arguments | {"layer": getattr(layers, inner)(*settings)}
    layer = getattr(layers, class_name)(**arguments)
    if class_name in MERGES:
        start = keras.Input(shape)
        joined = layer([layers.Dense(4)(start), layers.Dense(4, activation="tanh")(start)])
        return keras.Model(start, layers.Dense(2)(layers.Flatten()(joined)))
    before = [] if class_name == "Embedding" else [layers.Dense(shape[-1])]
    return keras.Sequential([keras.Input(shape), *before, layer, layers.Flatten(), layers.Dense(2)])


def random_graph(keras, seed):
    """Branches of equal shapes and unequal lengths: only the right layer order loads them right."""
    random, layers = np.random.default_rng(seed), keras.layers
    start = keras.Input((4,))
    tensors, unused = [start], [start]
    for _ in range(random.integers(5, 12)):
        first, second = (tensors[i] for i in random.integers(len(tensors), size=2))
        kind = random.choice(["Dense", "Dense", "Dense", "BatchNormalization", "merge"])
        used = [first, second] if kind == "merge" else [first]
        if kind == "merge":
            result = getattr(layers, random.choice(MERGES[:4]))()(used)
        elif kind == "Dense":
            result = layers.Dense(4, activation="tanh")(first)
        else:
            result = layers.BatchNormalization()(first)
        tensors.append(result)
        unused = [tensor for tensor in unused if all(tensor is not t for t in used)] + [result]
    ends = [unused[i] for i in random.permutation(len(unused))]
    return keras.Model(start, layers.Dense(3)(layers.Concatenate()([*ends, start])))


def randomize(model, seed=0):
    """Weights that all differ, so that no swap goes unseen. Variances stay positive."""
    random = np.random.default_rng(seed)
    for weight in model.weights:
        if "variance" in weight.name:
            weight.assign(random.uniform(0.5, 1.5, weight.shape).astype("float32"))
        elif "count" not in weight.name:
            spread = 0.8 / np.sqrt(np.prod(weight.shape[:-1]) if len(weight.shape) > 1 else 2)
            weight.assign(random.normal(0, spread, weight.shape).astype("float32"))
    for layer in model.layers:
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()
    return model


def inputs_for(shape, rows=8, seed=1):
    random = np.random.default_rng(seed)
    if tuple(shape) == TOKENS:
        return random.integers(7, size=(rows, *shape)).astype("float32")
    return random.normal(size=(rows, *shape)).astype("float32")


def outputs_of(model, x):
    return np.asarray(model(x, training=False))


def assert_close(actual, expected, tolerance=1e-5):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def loaders(keras, network, folder, asked=None):
    """Every way in which Keras can load the export, each as a function."""
    weights = write_weights(network, keras=asked)
    (folder / "ours.h5").write_bytes(weights)
    (folder / "ours.weights.h5").write_bytes(weights)
    (folder / "ours.keras").write_bytes(
        write_keras_zip(network.graph, write_weights(network, keras=asked), asked)
    )

    def from_json(name):
        model = keras.models.model_from_json(write_architecture(network.graph, asked))
        model.load_weights(str(folder / name))
        return model

    return [
        lambda: keras.models.load_model(str(folder / "ours.keras")),
        lambda: keras.models.load_model(str(folder / "ours.h5")),
        lambda: from_json("ours.h5"),
        lambda: from_json("ours.weights.h5"),
    ]
