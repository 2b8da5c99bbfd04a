"""Architecture JSON as people and old releases write it, and what is refused."""

import copy
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chainrule.engine.graph.network import Network
from chainrule.errors import ChainruleError, InvalidInput, TooLarge
from chainrule.formats.keras import compatibility, read_architecture, write_architecture
from chainrule.formats.keras.compile_configs import read_compile_config
from chainrule.formats.keras.documents import load_document
from tests.formats.keras.models import assert_close, functional, sequential

LINE = sequential(("Dense", {"units": 1, "input_dim": 2}))
INPUT = ("x", "InputLayer", {"batch_input_shape": [None, 4]}, [])
RESIDUAL = functional(INPUT, ("a", "Dense", {"units": 4}, ["x"]), ("b", "Add", {}, ["a", "x"]))


@pytest.mark.parametrize(
    "shape",
    [
        {"input_dim": 2},
        {"input_shape": [2]},
        {"batch_input_shape": [None, 2]},
        {"batch_shape": [32, 2]},
        {"batch_input_shape": {"class_name": "__tuple__", "items": [None, 2]}},
        {"batch_input_shape": [None, 2], "input_dim": 2},
    ],
)
def test_the_first_layer_may_give_the_input_shape_in_any_way(shape):
    graph = read_architecture(sequential(("Dense", {"units": 1, **shape})))
    assert graph.nodes == read_architecture(LINE).nodes


def test_the_batch_normalization_of_tensorflow_1_13_is_read_under_its_old_name():
    config = {"axis": [1], "batch_input_shape": [None, 3]}
    old = read_architecture(sequential(("BatchNormalizationV1", config)))
    assert old.nodes == read_architecture(sequential(("BatchNormalization", config))).nodes


def test_an_embedding_takes_its_input_shape_from_input_length_alone():
    config = {"input_dim": 9, "output_dim": 2}
    assert not read_architecture(sequential(("Embedding", config))).has_input_shape
    graph = read_architecture(sequential(("Embedding", {**config, "input_length": 5})))
    assert graph.output_shape == (5, 2)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(LINE),
        json.dumps(json.dumps(LINE)),
        json.dumps(LINE).encode("utf-8-sig"),
        json.dumps(LINE, indent=2).replace("\n", "\r\n").encode("utf-16"),
        json.dumps({"class_name": "Sequential", "config": LINE["config"]["layers"]}),
    ],
)
def test_json_is_read_as_editors_and_scripts_save_it(text):
    assert read_architecture(text).nodes == read_architecture(LINE).nodes


def test_the_habits_of_early_tf_keras_are_read():
    scaling = {"distribution": "normal", "mode": "fan_avg", "seed": None, "dtype": "float32"}
    dense = {
        "units": 3,
        "dtype": None,
        "activation": "softmax_v2",
        "kernel_initializer": {"class_name": "VarianceScaling", "config": scaling},
    }
    relu = ("ReLU", {"max_value": {"type": "ndarray", "value": 6.0}})
    document = sequential(relu, ("Dense", dense), name="sequential_3", build_input_shape=[None, 5])
    graph = read_architecture(document | {"keras_version": "2.1.6-tf"})
    assert (graph.input_shape, graph.output_activation) == ((5,), "softmax")


@pytest.mark.parametrize("document", [RESIDUAL, sequential(("Dense", {"units": 1}))])
def test_what_we_write_reads_back_the_same(document):
    graph = read_architecture(document)
    again = read_architecture(write_architecture(graph))
    assert (again.nodes, again.is_sequential) == (graph.nodes, graph.is_sequential)


def test_a_frozen_model_freezes_its_layers():
    assert (
        read_architecture(
            sequential(("Dense", {"units": 1, "input_dim": 2}), trainable=False)
        ).trainable_count
        == 0
    )


HALF = {"class_name": "DTypePolicy", "config": {"name": "mixed_float16"}}
CONVOLUTION = {"filters": 2, "kernel_size": 1}
OWN_CLASS = {"module": "mine", "class_name": "L2", "config": {}}


@pytest.mark.parametrize(
    ("class_name", "config", "cause"),
    [
        ("LSTM", {"units": 2, "stateful": True, "time_major": True}, "stateful.*time_major"),
        ("TimeDistributed", {"layer": {"class_name": "Dense", "config": {}}}, "layer: units"),
        ("Lambda", {"function": ["4wEAAAA=", None, None]}, "hold code"),
        ("Dense", {"units": 2, "dtype": HALF}, "dtype='mixed_float16'"),
        ("Dense", {"units": 2, "dtype": "float64"}, "dtype='float64'"),
        ("Dense", {"units": 2, "lora_rank": 2}, "lora_rank"),
        ("Dense", {"units": 2, "quantization_config": {"mode": "int8"}}, "quantization_config"),
        ("Dense", {"units": 2, "use_bais": False}, "use_bias"),
        ("Dense", {"units": 2, "activation": "os.system"}, "activation"),
        ("Dense", {"units": 2, "activation": {"class_name": "PReLU"}}, "activation"),
        ("Dense", {"units": 2, "kernel_regularizer": OWN_CLASS}, "mine.L2"),
        ("Dense", {"output_dim": 2, "init": "uniform"}, "Keras 1"),
        ("Dense", {"units": 2, "input_dim": 2, "input_shape": [3]}, "different input shapes"),
        ("Conv2D", {**CONVOLUTION, "data_format": "channels_first"}, "data_format"),
        ("Conv2D", {**CONVOLUTION, "groups": 3}, "groups"),
        ("Flatten", {"data_format": "channels_first"}, "data_format"),
        ("BatchNormalization", {"axis": [1]}, "axis"),
        ("BatchNormalization", {"renorm": True}, "renorm"),
        ("LayerNormalization", {"rms_scaling": True}, "rms_scaling"),
        ("Embedding", {"input_dim": 3, "output_dim": 2, "lora_rank": 2}, "lora_rank"),
        ("InputLayer", {}, "must come first"),
    ],
)
def test_a_refusal_names_the_layer_and_the_setting(class_name, config, cause):
    first = ("InputLayer", {"shape": [4, 4, 2]})
    with pytest.raises(InvalidInput, match=rf"^Layer 'culprit' \({class_name}\): .*{cause}"):
        read_architecture(sequential(first, (class_name, {"name": "culprit", **config})))


def changed(document, path, value):
    document = place = copy.deepcopy(document)
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    return document


def with_call(*calls):
    noisy = functional(INPUT, ("a", "Dropout", {"rate": 0.5}, ["x"])) | {"keras_version": "2.4.0"}
    return changed(noisy, ("config", "layers", 1, "inbound_nodes"), list(calls))


FIRST_LAYER = ("config", "layers", 0)


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ("{", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ('{"\\ud800": 1}', "not valid JSON"),
        ("[]", "must be a JSON object"),
        ({"layers": []}, "Unknown field 'layers'"),
        ({"class_name": "MyModel", "config": {}}, "subclassed"),
        (sequential(), "one or more layers"),
        (changed(LINE, ("module",), "os"), "os.Sequential"),
        (changed(LINE, (*FIRST_LAYER, "module"), "subprocess"), "subprocess.Dense"),
        (changed(LINE, (*FIRST_LAYER, "registered_name"), "Mine>Dense"), "Mine>Dense"),
        (changed(LINE, (*FIRST_LAYER, "units"), 3), "inside `config`"),
        (sequential(*[("ReLU", {"name": "twice"})] * 2), "named 'twice'"),
        (
            changed(RESIDUAL, ("config", "output_layers"), [["sum", 0, 0], ["c", 0, 0]]),
            "is no layer",
        ),
        (changed(RESIDUAL, ("config", "output_layers"), ["a", 0, 0]), "do not lead to those"),
        (changed(RESIDUAL, (*FIRST_LAYER, "config", "sparse"), True), "'x'.*sparse"),
        (changed(RESIDUAL, (*FIRST_LAYER, "config", "dtype"), "string"), "dtype"),
        (functional(INPUT, ("a", "Add", {}, ["x", "b"]), ("b", "ReLU", {}, ["a"])), "loop"),
        (functional(INPUT, ("a", "ReLU", {}, ["y"])), "'a'.*'y' is no layer"),
        (with_call([["x", 0, 0, {}]], [["a", 2, 0, {}]]), "no output 0 of a call 2"),
        (with_call([["x", 0, 0, {"training": True}]]), "'a'.*training=True"),
        ({"modelTopology": {}, "weightsManifest": []}, "TensorFlow.js"),
        (with_call({"args": [["x", 0, 0], 2]}), "'a'.*constant"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_model_that_we_cannot_run_is_refused_with_the_cause(document, cause):
    with pytest.raises(InvalidInput, match=cause):
        read_architecture(document)


def test_an_error_gives_the_path_of_the_field():
    with pytest.raises(InvalidInput) as caught:
        read_architecture(sequential(("ReLU", {}), ("Dense", {"units": 0})))
    assert caught.value.details[0]["field"] == "config.layers.1.config.units"


@pytest.mark.parametrize(
    "document",
    [
        " " * 9_000_000,
        sequential(("Rescaling", {"scale": [0.123456789] * 1_000_000})),
        sequential(*[("ReLU", {})] * 3001),
        sequential(*[("Sequential", sequential(*[("ReLU", {})] * 1500)["config"])] * 3),
        sequential(("Dense", {"units": 10**6, "input_dim": 10**6})),
        sequential(("ReLU", {"input_shape": [10**5, 10**5]})),
    ],
    ids=range(6),
)
def test_huge_architectures_are_refused_before_anything_is_allocated(document):
    with pytest.raises(TooLarge):
        read_architecture(document)


def test_an_architecture_that_could_not_be_read_back_is_never_written():
    graph = read_architecture(sequential(("Rescaling", {"scale": [1] * 3_000_000})))
    with pytest.raises(TooLarge):
        write_architecture(graph)


def paths(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield (*path, key)
        if isinstance(item, dict | list):
            yield from paths(item, (*path, key))


WORDS = st.sampled_from(
    [
        "class_name",
        "config",
        "name",
        "layers",
        "x",
        "a",
        "Dense",
        "Sequential",
        "Model",
        "InputLayer",
        "__tuple__",
        "function",
        "__keras_tensor__",
        "keras_history",
        "args",
        "kwargs",
        "MeanMetricWrapper",
        "fn",
        "value",
        "items",
    ]
)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | WORDS,
    lambda values: st.lists(values, max_size=4) | st.dictionaries(WORDS, values, max_size=3),
    max_leaves=6,
)
STACK = sequential(
    ("Embedding", {"input_dim": 5, "output_dim": 4, "input_length": 4, "dtype": "float32"}),
    ("Model", changed(RESIDUAL, (*FIRST_LAYER, "config"), {})["config"]),
    ("Conv1D", {**CONVOLUTION, "activation": {"class_name": "ReLU", "config": {}}}),
    ("Normalization", {"mean": [0, 1], "variance": [1, 2]}),
    ("Reshape", {"target_shape": [-1, 2, 1]}),
    ("MaxPooling2D", {}),
)
EXAMPLES = [STACK, RESIDUAL, json.loads(write_architecture(read_architecture(STACK)))]


def damaged(*documents):
    places = [(document, path) for document in documents for path in paths(document)]
    return st.builds(lambda at, value: changed(*at, value), st.sampled_from(places), JSON_VALUES)


def assert_refused_or_stable(document):
    try:
        # Some calls are written with their tensors' shapes, and so need the input's.
        text = write_architecture(read_architecture(document))
    except ChainruleError as error:
        assert error.status in (413, 422)
    else:
        assert write_architecture(read_architecture(text)) == text


@settings(max_examples=1000, derandomize=True, deadline=None, database=None)
@given(damaged(*EXAMPLES))
def test_any_damaged_architecture_is_refused_or_survives_a_round_trip(document):
    assert_refused_or_stable(document)


COMPILED = {
    "optimizer": {"class_name": "Nadam", "config": {"lr": 0.002, "schedule_decay": 0.004}},
    "loss": {"class_name": "Huber", "config": {"reduction": "auto"}},
    "metrics": [[{"class_name": "MeanMetricWrapper", "config": {"name": "mae", "fn": "mae"}}]],
}


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(damaged(COMPILED))
def test_any_damaged_compile_config_gives_defaults_that_read_back_the_same(document):
    defaults, _ = read_compile_config(load_document(document))
    assert read_compile_config(defaults) == (defaults, [])


def test_the_training_flag_that_keras_3_wrote_for_every_dropout_is_no_setting():
    document = with_call({"args": [["x", 0, 0]], "kwargs": {"training": False, "mask": None}})
    for version, always_predicts in (("3.8.0", False), ("3.16.0", True)):
        graph = read_architecture(document | {"keras_version": version})
        assert graph.layers["a"].call.always_predicts == always_predicts


def test_everything_unsupported_is_named_at_once():
    inner = sequential(("Lambda", {"name": "code"}), ("Conv3D", {}), ("Conv3D", {}))["config"]
    layers = [("ConvLSTM2D", {}), ("GRU", {"units": 2, "stateful": True}), ("Sequential", inner)]
    with pytest.raises(
        InvalidInput, match=r"ConvLSTM2D.*stateful.*'code'.*Conv3D.*1 more"
    ) as caught:
        read_architecture(sequential(*layers))
    assert "Did you mean" not in caught.value.message
    assert [detail["field"].removeprefix("config.layers.") for detail in caught.value.details] == [
        "0.class_name",
        "1.config.stateful",
        "2.config.layers.0.class_name",
        "2.config.layers.1.class_name",
    ]


def test_a_users_own_function_never_passes_for_the_built_in_one_of_its_name():
    own = {"module": None, "class_name": "function", "config": "swish", "registered_name": "swish"}
    with pytest.raises(InvalidInput, match=r"__main__\.swish"):
        read_architecture(sequential(("Dense", {"units": 1, "activation": own})))


def test_a_layer_of_a_frozen_model_trains_again_where_keras_lets_it(keras):
    x = keras.Input((3,))
    base = keras.Model(x, keras.layers.Dense(5)(keras.layers.Dense(4)(x)))
    base.trainable = False
    base.layers[2].trainable = True
    model = keras.Sequential([keras.Input((3,)), base, keras.layers.Dense(1)])
    expected = sum(np.prod(weight.shape) for weight in model.trainable_weights)
    assert read_architecture(model.to_json()).trainable_count == expected


def test_shared_models_cannot_multiply_past_the_limit():
    model = functional(INPUT, ("a", "ReLU", {}, ["x"]))
    for _ in range(14):
        model = functional(INPUT, ("a", "Model", model["config"], ["x"]))
        model["config"]["layers"][1]["inbound_nodes"].append([["a", 1, 0, {}]])
        model["config"]["output_layers"] = [["a", 2, 0]]
    with pytest.raises(TooLarge, match="number of layers"):
        read_architecture(model)


def test_a_written_mask_lasts_through_a_stack_of_recurrent_layers():
    words = (
        "Embedding",
        {"input_dim": 5, "output_dim": 2, "mask_zero": True, "input_shape": [None]},
    )
    stack = [("LSTM", {"units": 2, "return_sequences": True}), ("GRU", {"units": 2})]
    graph = read_architecture(write_architecture(read_architecture(sequential(words, *stack))))
    network = Network.initial(graph, 0)
    assert_close(network.predict(np.array([[1, 2, 0, 0]])), network.predict(np.array([[1, 2]])))
    assert "Keras 3.16 loses" in compatibility(graph)["notes"][0]
