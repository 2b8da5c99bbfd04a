import numpy as np
import pytest

from chainrule.engine import layers as L  # noqa: N812
from chainrule.engine.fitting.losses import Loss
from chainrule.engine.fitting.targets import check_targets, infer_loss
from chainrule.engine.graph import Graph, Node
from chainrule.engine.graph.network import Network
from chainrule.errors import ChainruleError
from tests.engine.networks import blobs, optimizer, sequential, trainer_for


@pytest.mark.parametrize(
    ("shape", "name", "config", "message"),
    [
        ((2,), "Dens", {}, "Did you mean 'Dense'"),
        ((2,), "Lambda", {}, "'Lambda' is not supported"),
        ((2,), "Dense", {"unit": 3}, "Did you mean 'units'"),
        ((2,), "Dense", {"units": 0}, "units"),
        ((2,), "Dense", {"units": 3, "activation": "rellu"}, "Did you mean 'relu'"),
        ((2,), "Dense", {"units": 3, "lora_rank": 4}, "lora_rank=4 is not supported"),
        ((2,), "Dense", {"units": 3, "bias_initializer": "orthogonal"}, "fills matrices"),
        ((10**5,), "Dense", {"units": 10**5}, "the limit is"),
        ((None,), "Dense", {"units": 3}, "leaves open"),
        ((6,), "Reshape", {"target_shape": [4, -1]}, "do not fill"),
        ((6,), "Conv2D", {"filters": 1, "kernel_size": 3}, "with 3 axes"),
        ((2, 2, 1), "Conv2D", {"filters": 1, "kernel_size": 3}, "does not fit"),
        ((4, 4, 1), "MaxPooling2D", {"data_format": "channels_first"}, "data_format"),
        ((4, 4), "BatchNormalization", {"axis": 1}, "Only the last axis"),
        ((4, 4), "PReLU", {"shared_axes": [3]}, "from 1 to 2"),
        ((4,), "Embedding", {"input_dim": 4, "output_dim": 2, "sparse": True}, "sparse"),
        ((4,), "Normalization", {"mean": [0, 0], "variance": 1}, "does not fit"),
    ],
)
def test_a_bad_layer_is_refused_with_the_cause(shape, name, config, message):
    with pytest.raises(ChainruleError, match=message):
        sequential(shape, L.Layer.from_keras({"class_name": name, "config": config}))


@pytest.mark.parametrize(
    ("links", "message"),
    [
        ({"a": ("in", "b"), "b": ("a",), "c": ("b",)}, "form a loop"),
        ({"a": ("nowhere",)}, "is no layer"),
    ],
)
def test_a_broken_graph_is_refused(links, message):
    nodes = [Node(L.Add(name=name), inputs) for name, inputs in links.items()]
    with pytest.raises(ChainruleError, match=message):
        Graph("broken", [Node(L.InputLayer(name="in", shape=(2,))), *nodes])


@pytest.mark.parametrize(
    ("units", "activation", "loss", "y", "message"),
    [
        (1, "softmax", "binary_crossentropy", [0, 1], "softmax over one unit"),
        (1, "sigmoid", "binary_crossentropy", [0, 2], "from 0 to 1"),
        (1, "sigmoid", "categorical_crossentropy", [0, 1], "a unit for each class"),
        (3, "softmax", "categorical_crossentropy", [0, 2], "use sparse_categorical"),
        (3, "softmax", "sparse_categorical_crossentropy", [1, 3], "labels from 0 to 2"),
        (3, "softmax", "sparse_categorical_crossentropy", [0.5, 1], "whole class numbers"),
        (3, "softmax", "sparse_categorical_crossentropy", np.eye(3), "For one-hot rows"),
        (3, "linear", "sparse_categorical_crossentropy", [0, 2], "from_logits"),
        (3, "linear", "mse", [[0, 2]], "targets are shaped"),
    ],
)
def test_targets_that_do_not_suit_the_loss_are_refused(units, activation, loss, y, message):
    graph = sequential((2,), L.Dense(units=units, activation=activation)).graph
    with pytest.raises(ChainruleError, match=message):
        check_targets(graph, Loss.from_keras(loss), np.array(y))


def test_a_missing_flatten_is_named():
    graph = sequential((6, 6), L.Dense(units=3, activation="softmax")).graph
    with pytest.raises(ChainruleError, match=r"single numbers\. Put a Flatten"):
        check_targets(graph, Loss.from_keras("sparse_categorical_crossentropy"), np.array([0, 2]))


@pytest.mark.parametrize(
    ("units", "activation", "y", "expected"),
    [
        (1, "sigmoid", [0, 1], "BinaryCrossentropy"),
        (3, "softmax", [0, 2], "SparseCategoricalCrossentropy"),
        (3, "softmax", np.eye(3), "CategoricalCrossentropy"),
        (1, "linear", [0.5, 7], "MeanSquaredError"),
    ],
)
def test_the_loss_follows_from_the_output_and_the_targets(units, activation, y, expected):
    graph = sequential((2,), L.Dense(units=units, activation=activation)).graph
    assert type(infer_loss(graph, np.array(y))).__name__ == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"early_stopping": {}}, "needs validation rows"),
        ({"early_stopping": {"monitor": "los"}}, "Did you mean 'loss'"),
        ({"class_weight": {7: 1}}, "no class 7"),
        ({"metrics": ["mae", "mae"]}, "share a name"),
        ({"optimizer": optimizer("Adam", clipnorm=1, clipvalue=1)}, "only one of"),
        ({"optimizer": optimizer("Adam", lr=-1)}, "from 0 to 1e38, not -1"),
        ({"optimizer": optimizer("SGD", decay=0.1)}, "decay=0.1 is not supported"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(settings, message):
    with pytest.raises(ChainruleError, match=message):
        trainer_for(sequential((8,), L.Dense(units=1)), *blobs(10), loss="mse", **settings)


@pytest.mark.parametrize("kernel", [[[1.0]], [[1.0], [2.0, 3.0]], [["1"], ["2"]], [[1e39], [0]]])
def test_weights_that_do_not_fit_are_refused(kernel):
    with pytest.raises(ChainruleError, match="The kernel of the layer 'dense'"):
        Network(sequential((2,), L.Dense(units=1)).graph, [kernel, [0.0]])


def test_an_index_outside_an_embedding_is_refused():
    with pytest.raises(ChainruleError, match="indices from 0 to 3, but got 4"):
        sequential((1,), L.Embedding(input_dim=4, output_dim=2)).predict(np.array([[4]]))
