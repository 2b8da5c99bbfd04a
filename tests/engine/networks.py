"""Short ways to build and train networks in tests."""

import numpy as np

from chainrule.engine import layers as L  # noqa: N812
from chainrule.engine.fitting.recipe import Recipe
from chainrule.engine.fitting.rows import Rows
from chainrule.engine.graph import Graph, Node
from chainrule.engine.graph.network import Network
from chainrule.engine.training import Trainer


def sequential(shape, *layers, seed=0):
    return Network.initial(Graph.sequential([L.InputLayer(shape=shape), *layers]), seed)


def trainer_for(network, x, y, validation=None, **recipe):
    return Trainer(network, Recipe.parse(recipe), Rows(x, y), validation and Rows(*validation))


def train(network, x, y, validation=None, **recipe):
    trainer = trainer_for(network, x, y, validation, **recipe)
    for _ in trainer.run():
        pass
    trainer.kept = trainer.finish()
    return trainer


def blobs(rows, columns=8, classes=3, spread=1.0, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=rows)
    centres = np.random.default_rng(99).normal(size=(classes, columns))
    x = centres[labels] + spread * random.normal(size=(rows, columns))
    return x.astype(np.float32), labels


def optimizer(name, **config):
    return {"class_name": name, "config": config}


def reading_sequences(layer, is_masked):
    """The nodes from four words to the layer's flattened outputs, and the names of those."""
    tables = [
        L.Embedding(name=name, input_dim=9, output_dim=3, mask_zero=is_masked) for name in "ab"
    ]
    takes_two = layer.takes_several_inputs and not isinstance(
        layer, L.LSTM | L.GRU | L.Bidirectional
    )
    node = Node(layer.model_copy(update={"name": "it"}), ("a", "b") if takes_two else ("a",))
    flat = [Node(L.Flatten(name=f"flat{i}"), (name,)) for i, name in enumerate(node.outputs)]
    nodes = [Node(L.InputLayer(name="in", shape=(4,))), *(Node(each, ("in",)) for each in tables)]
    return [*nodes, node, *flat], [each.name for each in flat]
