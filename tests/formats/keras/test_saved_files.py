"""Models imported from the files that real Keras writes, in every way that people save them."""

import json
import zipfile

import h5py
import numpy as np
import pytest

from chainrule.engine.fitting.losses import Loss
from chainrule.engine.fitting.metrics import Metric
from chainrule.engine.fitting.optimizers import Optimizer
from chainrule.errors import InvalidInput
from chainrule.formats.keras import (
    import_model,
    import_weights,
    read_architecture,
    write_keras_zip,
    write_weights,
)
from chainrule.formats.keras.compile_configs import read_compile_config
from chainrule.formats.keras.documents import load_document
from tests.formats.keras.models import (
    assert_close,
    inputs_for,
    outputs_of,
    randomize,
    real,
    sequential,
)

pytestmark = pytest.mark.filterwarnings("ignore")


def convnet(keras):
    layers = keras.layers
    stack = [
        layers.Conv2D(3, 3, input_shape=(8, 7, 2), kernel_regularizer="l2", name="dense_1"),
        layers.BatchNormalization(),
        layers.PReLU(shared_axes=[1, 2]),
        layers.MaxPool2D(),
        layers.SpatialDropout2D(0.2),
        layers.Flatten(),
        layers.Dense(4, layers.LeakyReLU(0.1), kernel_constraint="max_norm", name="dense"),
        layers.Dense(4, real("tensorflow").nn.softmax, input_dim=4, name="conv2d"),
    ]
    return keras.Sequential(stack), (8, 7, 2)


def deep_without_input(keras):
    """More than ten of a class, since `dense_10` sorts before `dense_2`."""
    model = keras.Sequential([keras.layers.Dense(3, "tanh") for _ in range(12)])
    model.predict_on_batch(inputs_for((3,)).astype("float64"))
    return model, (3,)


def nested(keras):
    layers = keras.layers
    base = keras.Sequential(
        [layers.Dense(4), layers.BatchNormalization(), layers.Dense(4, name="a")]
    )
    base.layers[0].trainable = False
    inner = keras.Input((4,))
    block = keras.Model(inner, layers.Add()([layers.Dense(4, name="a")(inner), inner]))
    start = keras.Input((4,))
    both = layers.Concatenate()([block(base(start)), layers.Dropout(0.1)(start)])
    return keras.Model([start], [layers.Dense(2)(both)]), (4,)


def frozen_base(keras):
    layers = keras.layers
    base = keras.Sequential([keras.Input((4,)), layers.Dense(4), layers.BatchNormalization()])
    base.trainable = False
    return keras.Sequential([base, layers.Dense(4)]), (4,)


def adapted(keras):
    scaling = keras.layers.Normalization()
    scaling.adapt(inputs_for((4,), 30) * 3 + 1)
    rescaling = keras.layers.Rescaling(np.array([1, 2, 3, 0.5]))
    return keras.Sequential([scaling, rescaling, keras.layers.Dense(2)]), (4,)


def texts_of_any_length(keras):
    layers, start = keras.layers, keras.Input((None,), dtype="int32")
    features = layers.Conv1D(4, 2)(layers.Embedding(7, 3)(start))
    return keras.Model(start, layers.Dense(1)(layers.GlobalMaxPool1D()(features))), (5,)


def whole_number_input(keras):
    return keras.Sequential([keras.Input((3,), dtype="int64"), keras.layers.Dense(2)]), (3,)


BUILDERS = [
    convnet,
    deep_without_input,
    nested,
    frozen_base,
    adapted,
    texts_of_any_length,
    whole_number_input,
]


@pytest.mark.parametrize("build", BUILDERS)
def test_every_kind_of_file_gives_the_predictions_of_keras(keras, build, tmp_path):
    model, shape = build(keras)
    x = inputs_for(shape)
    model.predict_on_batch(x)
    expected = outputs_of(randomize(model), x)
    model.compile("adam", "mse")
    model.save(str(tmp_path / "whole.h5"))
    model.save(str(tmp_path / "whole.keras"))
    model.save_weights(str(tmp_path / "alone.weights.h5"))
    if keras.__name__.startswith("tf_keras"):
        model.save_weights(str(tmp_path / "alone.h5"))
    for path in sorted(tmp_path.iterdir()):
        is_whole = path.stem == "whole"
        path = path.rename(tmp_path / "upload")
        imported = import_model(path) if is_whole else import_weights(model.to_json(), path)
        assert_close(imported.network.predict(x), expected)
        trainable = sum(np.prod(weight.shape) for weight in model.trainable_weights)
        assert imported.network.graph.trainable_count == trainable


def test_keras_3_arithmetic_between_two_layers_is_a_merge(keras_3, tmp_path):
    start = keras_3.Input((4,))
    hidden = keras_3.layers.Dense(4)(start)
    model, x = keras_3.Model(start, (hidden + start) * hidden - start), inputs_for((4,))
    model.save(tmp_path / "model.keras")
    assert_close(import_model(tmp_path / "model.keras").network.predict(x), outputs_of(model, x))


@pytest.fixture
def saved(keras_2, tmp_path):
    """A small model's inputs and outputs. Its files are in `tmp_path`."""
    layers = keras_2.layers
    model = keras_2.Sequential([layers.Dense(3, "tanh", input_dim=3), layers.Dense(3)])
    model.save(str(tmp_path / "model.keras"))
    model.save(str(tmp_path / "model.h5"))
    model.save_weights(str(tmp_path / "model.weights.h5"))
    (tmp_path / "model.json").write_text(model.to_json())
    x = inputs_for((3,))
    return x, outputs_of(model, x)


@pytest.mark.parametrize(
    "names",
    [
        ("_layer_checkpoint_dependencies/dense", "_layer_checkpoint_dependencies/dense_2"),
        ("_layer_checkpoint_dependencies\\dense", "_layer_checkpoint_dependencies\\dense_2"),
        ("layers\\dense", "layers\\dense_1"),
    ],
)
def test_the_group_names_of_keras_2_13_and_of_windows_are_read(saved, names, tmp_path):
    path = tmp_path / "model.weights.h5"
    with h5py.File(path, "r+") as file:
        for old, new in zip(("layers/dense", "layers/dense_1"), names, strict=True):
            file.move(old, new)
    network = import_weights((tmp_path / "model.json").read_bytes(), path).network
    assert_close(network.predict(saved[0]), saved[1])


def test_an_archive_that_was_unpacked_and_zipped_again_is_read(saved, tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "model.keras") as original,
        zipfile.ZipFile(tmp_path / "again.zip", "w", zipfile.ZIP_DEFLATED) as again,
    ):
        for name in original.namelist():
            again.writestr(f"model/{name}", original.read(name))
            again.writestr(f"__MACOSX/model/._{name}", b"\0")
    assert_close(import_model(tmp_path / "again.zip").network.predict(saved[0]), saved[1])


def test_a_long_list_of_names_that_keras_split_is_joined(saved, tmp_path):
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        attributes = file["model_weights"].attrs
        first, second = np.array(attributes.pop("layer_names"), "S")
        attributes.update(layer_names0=np.array([first]), layer_names1=np.array([second]))
    assert_close(import_model(tmp_path / "model.h5").network.predict(saved[0]), saved[1])


@pytest.mark.parametrize("name", ["model.h5", "model.weights.h5"])
def test_a_missing_input_shape_is_taken_from_the_weights(saved, name, tmp_path):
    architecture = sequential(
        ("Dense", {"units": 3, "activation": "tanh"}), ("Dense", {"units": 3})
    )
    imported = import_weights(read_architecture(architecture), tmp_path / name)
    assert_close(imported.network.predict(saved[0]), saved[1])
    assert "[3] was taken from the weights" in imported.warnings[0]


@pytest.mark.parametrize("name", ["model.h5", "model.weights.h5"])
@pytest.mark.parametrize(
    ("units", "cause"),
    [
        ((3, 4), r"'dense_1' takes weights shaped \[\[3, 4\], \[4\]\], but the file has"),
        ((3,), "has 1 .*layers with weights, but the file has 2"),
        ((3, 3, 3), "has 3 .*layers with weights, but the file has 2"),
    ],
)
def test_weights_of_another_architecture_are_refused(saved, name, units, cause, tmp_path):
    architecture = sequential(*[("Dense", {"units": n, "input_dim": 3}) for n in units])
    with pytest.raises(InvalidInput, match=cause):
        import_weights(architecture, tmp_path / name)


def test_weights_sent_as_a_whole_model_get_directions(saved, tmp_path):
    with pytest.raises(InvalidInput, match="Send the weights as the part 'weights'"):
        import_model(tmp_path / "model.weights.h5")


@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
def test_a_compile_config_gives_defaults_that_survive_export(keras, name, tmp_path):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.RMSprop(0.003, momentum=0.5), loss, metrics=["accuracy"])
    model.train_on_batch(inputs_for((3,)), np.zeros(8))
    model.save(str(tmp_path / name))
    network, compiled, warnings = import_model(tmp_path / name)
    assert compiled["loss"] == {"class_name": type(loss).__name__, "config": {"from_logits": True}}
    assert compiled["optimizer"]["class_name"] == "RMSprop"
    assert compiled["optimizer"]["config"].items() >= {("learning_rate", 0.003), ("momentum", 0.5)}
    (metric,) = compiled["metrics"]
    assert metric["class_name"] in ("Accuracy", "SparseCategoricalAccuracy")
    assert metric["config"] == {"name": "accuracy"}
    assert warnings == []
    (tmp_path / "ours").write_bytes(
        write_keras_zip(network.graph, write_weights(network, compiled))
    )
    assert import_model(tmp_path / "ours").compile_config == compiled


def test_every_loss_metric_and_optimizer_is_read_as_keras_writes_it(keras):
    families = {"loss": keras.losses, "metrics": keras.metrics, "optimizer": keras.optimizers}
    for (key, module), family in zip(families.items(), (Loss, Metric, Optimizer), strict=True):
        for name in family.members.keys() - {"Accuracy"}:
            written = json.dumps({key: module.serialize(getattr(module, name)())})
            compiled, warnings = read_compile_config(load_document(written))
            assert warnings == []
            assert f"'{name}'" in str(compiled[key])


def test_the_decay_of_an_old_optimizer_becomes_a_schedule():
    optimizer = {"class_name": "SGD", "config": {"lr": 0.1, "decay": 1e-6}}
    compiled, _ = read_compile_config({"optimizer_config": optimizer})
    settings = {"initial_learning_rate": 0.1, "decay_steps": 1, "decay_rate": 1e-6}
    assert compiled["optimizer"]["config"]["learning_rate"] == {
        "class_name": "InverseTimeDecay",
        "config": {**settings, "staircase": False},
    }


def test_compile_settings_that_we_lack_are_named_and_the_model_still_loads(saved, tmp_path):
    training_config = {
        "optimizer_config": {"class_name": "Adam", "config": {"lr": 0.01, "use_ema": True}},
        "loss": {"output": "dice_loss"},
        "metrics": ["dice", "acc"],
        "loss_weights": [2.0],
    }
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        file.attrs["training_config"] = json.dumps(training_config)
    _, compiled, warnings = import_model(tmp_path / "model.h5")
    assert compiled == {"metrics": [{"class_name": "Accuracy", "config": {"name": "acc"}}]}
    for word, warning in zip(
        ("loss_weights", "dice_loss", "use_ema", "'dice'"), warnings, strict=True
    ):
        assert word in warning


PUBLIC_MODELS = [
    "k2.0-tiny-xception/model.h5",
    "k2.1-iris-list/model.h5",
    "k2.4-hand-keypoints/model.h5",
    "k2.13-iris-zip/model.keras",
    "k3.1-mnist-cnn-h5/model.h5",
    "k3.2-mnist-cnn-zip/model.keras",
]


@pytest.mark.parametrize("name", PUBLIC_MODELS)
def test_a_public_model_gives_its_expected_outputs(test_data, name):
    path = test_data / "keras" / name
    imported, expected = import_model(path), np.load(path.with_name("expected.npz"))
    assert_close(imported.network.predict(expected["x"]), expected["y"])
    assert imported.warnings == []


PUBLIC_GRAPHS = [
    "gru/gru_model.h5",
    "lstm-stack/keras_model.h5",
    "mini-xception/fer2013_mini_XCEPTION.102-0.66.hdf5",
    "siamese-unet/siamese_model.h5",
    "teachable-machine-mobilenet/keras_model.h5",
    "transformer-demand/transformer_model.keras",
    "transformer-prices/transformer_model.keras",
]


@pytest.mark.parametrize("name", PUBLIC_GRAPHS)
@pytest.mark.slow
def test_a_public_graph_gives_its_expected_outputs(test_data, name):
    path = test_data / "keras-graphs" / name
    network, expected = import_model(path).network, np.load(path.with_name("expected.npz"))
    x = [expected[f"x{position}"] for position in range(len(network.graph.inputs))]
    assert_close(
        network.predict_all(x)[0], expected["y0"], 1e-5 * max(1, abs(expected["y0"]).max())
    )


def test_binary_accuracy_of_several_labels_stays_binary(keras_2, tmp_path):
    model = keras_2.Sequential([keras_2.Input((3,)), keras_2.layers.Dense(4, "sigmoid")])
    model.compile("sgd", "binary_crossentropy", metrics=["binary_accuracy"])
    model.train_on_batch(inputs_for((3,)), np.ones((8, 4)))
    model.save(str(tmp_path / "model.h5"))
    (metric,) = import_model(tmp_path / "model.h5").compile_config["metrics"]
    assert metric["class_name"] == "BinaryAccuracy"


def test_each_output_keeps_its_loss_its_weight_and_its_metrics(keras, tmp_path):
    x = keras.Input((3,))
    model = keras.Model(x, [keras.layers.Dense(1, name=name)(x) for name in ("price", "age")])
    model.compile("sgd", ["mse", "mae"], loss_weights=[1.0, 0.5], metrics={"age": ["mse"]})
    model.train_on_batch(inputs_for((3,)), [np.ones((8, 1))] * 2)
    for name in ("model.h5", "model.keras"):
        model.save(str(tmp_path / name))
        _, compiled, warnings = import_model(tmp_path / name)
        assert compiled["loss"]["age"]["class_name"] == "MeanAbsoluteError"
        assert (compiled["loss_weights"], warnings) == ({"price": 1.0, "age": 0.5}, [])
        assert compiled["metrics"] == {
            "age": [{"class_name": "MeanSquaredError", "config": {"name": "mse"}}]
        }


def test_a_tensorflow_js_file_is_named_for_what_it_is(tmp_path):
    (tmp_path / "model.json").write_text('{"format": "layers-model", "modelTopology": {}}')
    with pytest.raises(InvalidInput, match=r"TensorFlow\.js"):
        import_model(tmp_path / "model.json")


def test_the_public_models_that_we_cannot_run_are_refused_with_the_cause(test_data):
    folder = test_data / "keras/k1-mnist-cnn-theano"
    with pytest.raises(InvalidInput, match=r"'convolution2d_1'.*Keras 1"):
        import_weights((folder / "model.json").read_bytes(), folder / "weights.h5")
