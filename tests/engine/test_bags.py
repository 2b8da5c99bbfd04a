"""An Embedding whose rows are summed by Dot, which never copies those rows."""

import numpy as np
import pytest

from chainrule.computed import computed
from chainrule.engine.fitting.losses import Loss
from chainrule.engine.graph.builder import Builder
from chainrule.engine.graph.network import Network
from chainrule.engine.inspection.trace import trace
from chainrule.engine.layers import Dense
from chainrule.errors import InvalidInput
from chainrule.records import as_records
from tests.engine.networks import blobs, sequential, train


def bags(size):
    net = Builder()
    terms, weights = (net.add("InputLayer", name, shape=(5,)) for name in ("terms", "weights"))
    vectors = net.add("Embedding", "vectors", terms, input_dim=9, output_dim=size)
    net.add(
        "Dense",
        "y",
        net.add("Dot", "sum", vectors, net.add("Dense", "w", weights, units=5), axes=1),
        units=1,
    )
    random = np.random.default_rng(size)
    x = {"terms": random.integers(7, size=(6, 5)), "weights": random.normal(size=(6, 5))}
    return Network.initial(net.graph("bags"), 0), as_records(
        {name: np.float32(each) for name, each in x.items()}
    )


@pytest.mark.parametrize("size", [1, 16, 21])
def test_the_sum_and_its_gradients(size):
    network, x = bags(size)
    weights = x["weights"] @ network.weights["w"]["kernel"]
    expected = np.einsum(
        "rt,rtv->rv", weights, network.weights["vectors"]["embeddings"][x["terms"].astype(int)]
    )
    np.testing.assert_allclose(
        network.predict_all(network.graph.inputs_in(x), ("sum",))[0], expected, atol=1e-6
    )
    check = trace(network, x, np.ones((6, 1)), Loss.named("mse"), None)["gradient_check"]
    assert check["checked"] > 0
    assert check["max_relative_error"] < 1e-5


def test_an_index_with_no_row_is_refused():
    network, x = bags(4)
    x["terms"][2, 3] = 9
    with pytest.raises(InvalidInput, match="from 0 to 8"):
        network.predict(x)


def test_sparse_updates_move_only_the_rows_that_were_used():
    network, x = bags(4)
    before = network.weights["vectors"]["embeddings"].copy()
    decaying = {"class_name": "AdamW", "config": {"weight_decay": 1.0}}
    history = train(
        network,
        x,
        np.float32([1, 0] * 3),
        loss="mse",
        optimizer=decaying,
        epochs=30,
        sparse_updates={"learning_rate": 0.1},
    ).history
    assert (network.weights["vectors"]["embeddings"] != before).any(axis=1).tolist() == [
        True
    ] * 7 + [False] * 2
    assert history["loss"][-1] < history["loss"][0] / 2


def test_rows_that_are_computed_on_demand_train_as_stored_ones_do():
    x, y = blobs(200)
    networks = [sequential((8,), Dense(units=3, activation="softmax")) for _ in range(2)]
    for network, rows in zip(networks, (x, computed(200, x.__getitem__)), strict=True):
        train(network, rows, y, loss="sparse_categorical_crossentropy", epochs=3, batch_size=48)
    np.testing.assert_array_equal(networks[0].values, networks[1].values)
