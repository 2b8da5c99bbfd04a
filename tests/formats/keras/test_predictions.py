"""Predictions agree with real Keras 3 and tf-keras within 1e-5, in both directions."""

import json

import numpy as np
import pytest

from chainrule.engine.graph.network import Network
from chainrule.engine.layers import Layer
from chainrule.formats.keras import (
    compatibility,
    import_model,
    import_weights,
    read_architecture,
    write_architecture,
)
from tests.formats.keras.models import (
    KERAS_3_LAYERS,
    LAYERS,
    VECTOR,
    around_layer,
    assert_close,
    case_name,
    inputs_for,
    loaders,
    outputs_of,
    random_graph,
    randomize,
    sequential,
)

pytestmark = pytest.mark.filterwarnings("ignore")


def assert_reproduced(keras, network, x, folder):
    for load in loaders(keras, network, folder):
        assert_close(outputs_of(load(), x), network.predict(x))


def assert_refused(keras, network, folder):
    for load in loaders(keras, network, folder):
        with pytest.raises((TypeError, ValueError)):
            load()


def taken_over(model, x):
    network = Network(read_architecture(model.to_json()), model.get_weights())
    assert_close(network.predict(x), outputs_of(model, x))
    return network


def test_the_table_of_cases_has_every_layer():
    assert {class_name for _, class_name, _ in LAYERS} == Layer.members.keys() - {
        "InputLayer",
        "MultiHeadAttention",
        "TextVectorization",  # Compared with Keras in tests/acceptance/test_kinds.py.
    }


@pytest.mark.parametrize("case", LAYERS, ids=case_name)
@pytest.mark.slow
def test_a_layer_predicts_the_same_in_both_directions(keras, case, tmp_path):
    x = inputs_for(case[0])
    network = taken_over(randomize(around_layer(keras, case)), x)
    assert compatibility(network.graph) == {"keras_3": True, "tf_keras": True, "notes": []}
    assert_reproduced(keras, network, x, tmp_path)


@pytest.mark.parametrize("seed", range(6))
def test_a_random_graph_predicts_the_same_in_both_directions(
    keras, keras_2, keras_3, seed, tmp_path
):
    model, x = randomize(random_graph(keras, seed)), inputs_for((4,))
    path = tmp_path / ("theirs.h5" if seed % 2 else "theirs.keras")
    model.save(str(path))
    network = import_model(path).network
    assert_close(network.predict(x), outputs_of(model, x))
    assert_reproduced(keras_2 if keras is keras_3 else keras_3, network, x, tmp_path)


@pytest.mark.parametrize("seed", range(20))
def test_layers_take_the_order_of_keras_whatever_order_the_json_lists(keras, seed):
    model = random_graph(keras, seed)
    document = json.loads(model.to_json())
    np.random.default_rng(seed).shuffle(document["config"]["layers"])
    names = [node.layer.name for node in read_architecture(document).nodes]
    assert names == [layer.name for layer in model.layers]


@pytest.mark.parametrize("name", ["theirs.weights.h5", "theirs.h5"])
def test_weights_reach_their_branches_from_shuffled_json(keras, name, tmp_path):
    model, x, path = randomize(random_graph(keras, 3)), inputs_for((4,)), tmp_path / name
    (model.save_weights if "weights" in name else model.save)(str(path))
    document = json.loads(model.to_json())
    document["config"]["layers"].reverse()
    assert_close(import_weights(document, path).network.predict(x), outputs_of(model, x))


@pytest.mark.parametrize("case", KERAS_3_LAYERS, ids=case_name)
def test_tf_keras_refuses_what_only_keras_3_reproduces(keras_2, keras_3, case, tmp_path):
    x = inputs_for(VECTOR)
    network = taken_over(randomize(around_layer(keras_3, case)), x)
    found = compatibility(network.graph)
    assert (found["keras_3"], found["tf_keras"]) == (True, False)
    assert case[2]["activation"] in found["notes"][0]
    assert read_architecture(write_architecture(network.graph)).nodes == network.graph.nodes
    assert_reproduced(keras_3, network, x, tmp_path)
    assert_refused(keras_2, network, tmp_path)


@pytest.mark.parametrize("name", ["theirs.keras", "theirs.h5"])
def test_keras_3_refuses_the_hard_sigmoid_of_keras_2(keras_2, keras_3, name, tmp_path):
    case = (VECTOR, "Dense", {"units": 3, "activation": "hard_sigmoid"})
    model, x = randomize(around_layer(keras_2, case)), inputs_for(VECTOR)
    model.save(str(tmp_path / name))
    network = import_model(tmp_path / name).network
    assert_close(network.predict(x), outputs_of(model, x))
    found = compatibility(network.graph)
    assert (found["keras_3"], found["tf_keras"]) == (False, True)
    assert read_architecture(write_architecture(network.graph)).nodes == network.graph.nodes
    assert_reproduced(keras_2, network, x, tmp_path)
    assert_refused(keras_3, network, tmp_path)


def test_neither_keras_loads_a_model_with_both_hard_sigmoids(keras, tmp_path):
    graph = read_architecture(
        sequential(
            ("Dense", {"units": 2, "input_dim": 2, "activation": "hard_sigmoid"}),
            ("Activation", {"activation": "hard_sigmoid_keras2"}),
        )
    )
    assert not compatibility(graph)["keras_3"] and not compatibility(graph)["tf_keras"]
    assert read_architecture(write_architecture(graph)).nodes == graph.nodes
    assert_refused(keras, Network.initial(graph, 0), tmp_path)


INITIALIZERS = [
    "zeros",
    "ones",
    "random_normal",
    "random_uniform",
    "truncated_normal",
    "variance_scaling",
    "glorot_uniform",
    "glorot_normal",
    "he_uniform",
    "he_normal",
    "lecun_uniform",
    "lecun_normal",
    "orthogonal",
    "identity",
]


def test_every_training_setting_of_a_layer_is_exported(keras, tmp_path):
    settings = [
        *({"kernel_initializer": name} for name in INITIALIZERS),
        {"bias_initializer": {"class_name": "Constant", "config": {"value": [0.1, 0.2]}}},
        *(
            {"kernel_regularizer": {"class_name": name, "config": {name[:2].lower(): 0.5}}}
            for name in ("L1", "L2", "L1L2")
        ),
        *({"kernel_constraint": name} for name in ("max_norm", "min_max_norm", "non_neg")),
    ]
    layers = [("Dense", {"units": 2, "input_dim": 2, **setting}) for setting in settings]
    network = Network.initial(read_architecture(sequential(*layers)), 0)
    for load in loaders(keras, network, tmp_path):
        assert read_architecture(load().to_json()).nodes[1:] == network.graph.nodes[1:]


def test_odd_layer_names_are_changed_to_ones_that_keras_accepts(keras, tmp_path):
    names = [
        "conv1/conv",
        "conv1_conv",
        "hidden 1",
        "größe",
        ".",
        "top_level_model_weights",
        "vars",
    ]
    layers = [("Dense", {"units": 2, "input_dim": 2, "name": name}) for name in names]
    network = Network.initial(read_architecture(sequential(*layers, name="my model")), 0)
    x = inputs_for((2,))
    for load in loaders(keras, network, tmp_path):
        assert_close(load().predict(x, verbose=0), network.predict(x))
