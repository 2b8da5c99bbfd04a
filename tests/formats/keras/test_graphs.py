"""Graphs with several ends, shared layers, states, masks and arithmetic agree with real Keras."""

import json

import numpy as np
import pytest
from hypothesis import given, settings

from chainrule.engine.fitting.recipe import Recipe
from chainrule.engine.fitting.rows import Rows
from chainrule.engine.training import Trainer
from chainrule.errors import InvalidInput
from chainrule.formats.keras import (
    compatibility,
    import_model,
    read_architecture,
    read_own_weights,
    write_architecture,
    write_weights,
)
from chainrule.records import as_records
from tests.formats.keras import graphs
from tests.formats.keras.graphs import GRAPHS, inputs_for, operations_of, random_sequence_graph
from tests.formats.keras.models import assert_close, loaders, randomize
from tests.formats.keras.test_architecture import assert_refused_or_stable, damaged

pytestmark = pytest.mark.filterwarnings("ignore")

ALL = [*GRAPHS, *map(random_sequence_graph, range(4))]
# The two releases treat these models' masks differently.
FOR_ONE_KERAS = (
    graphs.attention_to_another_sequence,
    graphs.masked_sequences,
    graphs.a_mask_beside_initial_states,
    graphs.masks_through_both_directions,
    graphs.masks_that_join,
    graphs.masked_attention,
)
# These have calls that the two write differently.
WRITTEN_APART = (
    graphs.encoder_and_decoder,
    graphs.a_given_mask,
    graphs.a_transformer_block,
    graphs.other_arithmetic,
)


def built(keras, builder):
    return randomize(builder(keras, keras.layers, operations_of(keras)))


def imported(model, path):
    model.save(str(path))
    return import_model(path).network


def as_stored(network):
    graph = read_architecture(write_architecture(network.graph))
    return read_own_weights(graph, write_weights(network))


def assert_same_outputs(model, network, x):
    theirs = model(x if len(x) > 1 else x[0], training=False)
    theirs = [theirs[key] for key in sorted(theirs)] if isinstance(theirs, dict) else theirs
    theirs = theirs if isinstance(theirs, list) else [theirs]
    for ours, expected in zip(network.predict_all(x), theirs, strict=True):
        assert_close(ours, np.asarray(expected), 2e-5)


@pytest.mark.parametrize("builder", ALL)
@pytest.mark.slow
def test_a_graph_predicts_the_same_in_both_directions(keras, keras_2, keras_3, builder, tmp_path):
    model = built(keras, builder)
    x = inputs_for(model, 6, 1)
    assert_same_outputs(model, imported(model, tmp_path / "theirs.h5"), x)
    network = as_stored(imported(model, tmp_path / "theirs.keras"))
    assert_same_outputs(model, network, x)

    fits = compatibility(network.graph)
    if builder in GRAPHS:
        is_apart = builder in FOR_ONE_KERAS + WRITTEN_APART
        assert fits["keras_3"] + fits["tf_keras"] == 2 - is_apart
        assert bool(fits["notes"]) == is_apart
    for reader, number, key in ((keras_2, 2, "tf_keras"), (keras_3, 3, "keras_3")):
        if not fits[key]:
            with pytest.raises((TypeError, ValueError, KeyError, AttributeError)):
                loaders(reader, network, tmp_path)[1]()
        if builder in FOR_ONE_KERAS and reader is not keras:
            with pytest.raises(InvalidInput, match="treats masks as"):
                write_architecture(network.graph, number)
            continue
        for load in loaders(reader, network, tmp_path, None if fits[key] else number)[:2]:
            assert_same_outputs(load(), network, x)


@pytest.mark.parametrize("builder", ALL)
@pytest.mark.slow
def test_a_graph_trains_like_keras(keras_3, builder, tmp_path):
    model, random = built(keras_3, builder), np.random.default_rng(2)
    network = as_stored(imported(model, tmp_path / "start.keras"))
    graph, x = network.graph, inputs_for(model, 37, 1)
    names = graph.output_names
    y = [random.normal(size=(37, *shape)).astype("float32") for shape in graph.output_shapes]
    has_row_losses = all(len(shape) == 1 for shape in graph.output_shapes)
    weights = random.uniform(0, 2, 37).astype("float32") if has_row_losses else None
    settings = {"loss": "mse", "metrics": ["mae"]}
    if names[1:]:
        settings = {
            "loss": dict(zip(names, ["mse", "mae"], strict=True)),
            "loss_weights": dict(zip(names, [0.5, 2.0], strict=True)),
            "metrics": {names[0]: ["mae"]},
        }
    optimizer = {"class_name": "SGD", "config": {"learning_rate": 0.02}}
    recipe = Recipe.parse({**settings, "optimizer": optimizer, "batch_size": 8, "shuffle": False})
    inputs = as_records(
        {name: each.astype("float32") for name, each in zip(graph.inputs, x, strict=True)}
    )
    targets = as_records(dict(zip(names, y, strict=True))) if names[1:] else y[0]
    trainer = Trainer(network, recipe, Rows(inputs, targets, weights=weights))
    start = network.get_weights()
    list(trainer.run())

    if graph.output_keys:
        y = dict(zip(names, y, strict=True))
    elif names[1:]:
        settings = {"loss": ["mse", "mae"], "loss_weights": [0.5, 2.0], "metrics": [["mae"], []]}
    model.compile(keras_3.optimizers.get(optimizer), **settings, run_eagerly=True)
    x, y = (each if len(each) > 1 else each[0] for each in (x, y))
    history = model.fit(x, y, 8, sample_weight=weights, shuffle=False, verbose=0).history
    theirs = imported(model, tmp_path / "end.keras").weights
    assert (
        max(np.abs(a - b).max() for a, b in zip(network.get_weights(), start, strict=True)) > 1e-3
    )
    for layer, spec in network.specs():
        assert_close(network.weights[layer][spec.name], theirs[layer][spec.name], 1e-4)
    assert len(history) == len(trainer.history)
    for key in history.keys() & trainer.history.keys():
        assert_close(trainer.history[key], history[key], 1e-4)


def test_the_length_of_a_sequence_may_differ_between_calls(keras_3, tmp_path):
    layers, tokens = keras_3.layers, keras_3.Input((None,))
    x = layers.Bidirectional(layers.LSTM(3, return_sequences=True))(layers.Embedding(7, 4)(tokens))
    x = layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True)
    model = randomize(keras_3.Model(tokens, x[:, -1]))
    network = as_stored(imported(model, tmp_path / "model.keras"))
    for length in (1, 40, 7, 40):
        assert_same_outputs(model, network, [np.arange(2 * length).reshape(2, -1) % 7])


@pytest.mark.parametrize(
    "name", ["MobileNetV2", "ResNet50", "EfficientNetB0", "DenseNet121", "Xception", "VGG16"]
)
@pytest.mark.slow
def test_an_application_predicts_like_keras(keras_3, name, tmp_path):
    model = getattr(keras_3.applications, name)(weights=None, classifier_activation=None)
    x = np.random.default_rng(0).uniform(0, 255, (2, *model.input_shape[1:])).astype("float32")
    # Statistics that suit the rows keep the signal from fading away in so many random layers.
    for layer in model.layers:
        if isinstance(layer, keras_3.layers.BatchNormalization):
            layer.momentum = 0.0
    model(x, training=True)
    expected = np.asarray(model(x, training=False))
    assert np.abs(expected[0] - expected[1]).max() > 0.01 * np.abs(expected).max()
    found = imported(model, tmp_path / "model.keras").predict(x)
    assert_close(found, expected, 1e-3 * np.abs(expected).max())


@pytest.mark.parametrize("builder", [*FOR_ONE_KERAS, *WRITTEN_APART])
@pytest.mark.slow
def test_any_damaged_graph_is_refused_or_survives_a_round_trip(keras, builder):
    @settings(max_examples=50, derandomize=True, deadline=None, database=None)
    @given(damaged(json.loads(builder(keras, keras.layers, operations_of(keras)).to_json())))
    def check(document):
        assert_refused_or_stable(document)

    check()
