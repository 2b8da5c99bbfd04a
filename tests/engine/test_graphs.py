"""Graphs with several inputs and outputs, and layers that are used twice."""

import numpy as np
import pytest

from chainrule.engine import layers as L  # noqa: N812
from chainrule.engine.graph import Graph, Node
from chainrule.engine.graph.network import Network
from chainrule.engine.operations import Recording
from chainrule.engine.operations.backpropagation import backpropagate
from chainrule.errors import InvalidInput


@pytest.fixture
def twins():
    """One Dense layer reads both inputs. The outputs are its second result, and the difference."""
    shared = L.Dense(name="shared", units=3, use_bias=False)
    nodes = [Node(L.InputLayer(name=name, shape=(4,))) for name in "ab"]
    nodes += [Node(shared, ("a",)), Node(shared, ("b",), use=1)]
    nodes += [Node(L.Subtract(name="gap"), ("shared", "shared/1"))]
    graph = Graph("twins", nodes, outputs=("shared/1", "gap"))
    return Network(graph, [np.random.default_rng(0).normal(size=(4, 3))], np.float64)


def test_each_output_is_predicted_from_all_inputs(twins):
    (kernel,), (a, b) = twins.get_weights(), np.random.default_rng(1).normal(size=(2, 500, 4))
    second, gap = twins.predict_all([a, b])
    np.testing.assert_allclose(second, b @ kernel)
    np.testing.assert_allclose(gap, (a - b) @ kernel)


def test_a_shared_weight_gets_the_gradients_of_all_its_uses_and_outputs(twins):
    random = np.random.default_rng(2)
    (a, b), (dsecond, dgap) = random.normal(size=(2, 7, 4)), random.normal(size=(2, 7, 3))
    recording = Recording(7, np.float64, step=np.ones(1, np.int64))
    tensors = [recording.tensor(each, has_batch=True) for each in (a, b, dsecond, dgap)]
    results, weights = twins.forward(recording, tensors[:2])
    given = zip((results[name] for name in twins.graph.outputs), tensors[2:], strict=True)
    found = recording.keep(backpropagate(recording, given)[weights["shared"].kernel])
    recording.compile().run()
    np.testing.assert_allclose(found, b.T @ dsecond + (a - b).T @ dgap)


def test_one_array_does_not_feed_such_a_graph(twins):
    with pytest.raises(InvalidInput, match="an array for each input"):
        twins.predict(np.ones((1, 4)))
