"""Every layer and activation gives in onnxruntime what it gives in the engine."""

import numpy as np
import pytest

from chainrule.engine import layers as L  # noqa: N812
from chainrule.engine.graph import Graph
from chainrule.engine.graph.network import Network
from chainrule.engine.operations.activations import ACTIVATIONS
from chainrule.errors import InvalidInput
from chainrule.formats.keras import import_model
from chainrule.formats.pretrained import BASES, load_base
from chainrule.model.as_onnx import write_onnx
from chainrule.model.trained import TrainedModel
from tests.engine.networks import reading_sequences, sequential
from tests.engine.test_gradients import LAYERS, MERGES, READERS
from tests.formats.keras import graphs, models
from tests.support.onnx_files import outputs_of

pytestmark = pytest.mark.filterwarnings("ignore")


def assert_reproduced(network, *inputs, sizes=(), shakes=True):
    random = np.random.default_rng(0)
    if shakes:
        # Fresh biases are all zero, and would hide mistakes.
        network.values += random.uniform(0, 0.2, network.values.shape)
    inputs = inputs or [random.normal(0, 2, (5, *shape)) for shape in network.graph.input_shapes]
    found = outputs_of(write_onnx(TrainedModel(network, "regression"), list(sizes)), inputs)
    for theirs, ours in zip(found, network.predict_all(inputs), strict=True):
        assert theirs.shape == ours.shape
        np.testing.assert_allclose(theirs, ours, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("shape", "layer"), LAYERS, ids=lambda value: type(value).__name__)
def test_a_layer(shape, layer):
    assert_reproduced(sequential(shape, layer))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation(name):
    x = np.linspace(-9, 9, 63).reshape(9, 7).T
    assert_reproduced(sequential((9,), L.Activation(activation=name)), x)


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize(
    "layer", [*READERS, *(each() for each in MERGES)], ids=lambda v: type(v).__name__
)
def test_a_layer_of_sequences(layer, is_masked):
    nodes, ends = reading_sequences(layer, is_masked)
    graph = Graph("sequences", nodes, ends)
    x = np.array([[1, 2, 3, 4], [0, 0, 5, 6], [7, 8, 0, 0], [2, 0, 1, 0], [0, 0, 0, 0]])
    assert_reproduced(Network.initial(graph, 0), x)


def from_keras(model, folder):
    models.randomize(model).save(str(folder / "model.keras"))
    return import_model(folder / "model.keras").network


@pytest.mark.parametrize("case", [*models.LAYERS, *models.KERAS_3_LAYERS], ids=models.case_name)
@pytest.mark.slow
def test_a_layer_from_keras(case, tmp_path):
    network = from_keras(models.around_layer(models.real("keras"), case), tmp_path)
    assert_reproduced(network, models.inputs_for(case[0]), shakes=False)


@pytest.mark.parametrize("seed", range(6))
def test_a_random_graph(seed, tmp_path):
    assert_reproduced(
        from_keras(models.random_graph(models.real("keras"), seed), tmp_path), shakes=False
    )


@pytest.mark.parametrize("builder", [*graphs.GRAPHS, *map(graphs.random_sequence_graph, range(6))])
@pytest.mark.slow
def test_a_graph_with_several_ends_states_or_masks(builder, tmp_path):
    keras = models.real("keras")
    model = builder(keras, keras.layers, graphs.operations_of(keras))
    assert_reproduced(from_keras(model, tmp_path), *graphs.inputs_for(model, 6, 1), shakes=False)


@pytest.mark.parametrize("base", BASES)
def test_a_pretrained_base(base, pretrained):
    network = load_base(base, pretrained, None)
    x = np.random.default_rng(0).uniform(0, 255, (2, *network.graph.input_shape))
    assert_reproduced(network, x, shakes=False)


def test_open_sizes_have_to_be_given():
    network = sequential((None, 2), L.LSTM(units=3))
    assert_reproduced(network, np.ones((2, 7, 2)), sizes=[7])
    with pytest.raises(InvalidInput, match="Give 1 number"):
        write_onnx(TrainedModel.of(network), [])


def test_a_network_may_be_deeper_than_pythons_stack():
    assert_reproduced(sequential((2,), *(L.Dense(units=2, activation="tanh") for _ in range(400))))
