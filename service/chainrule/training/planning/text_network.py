"""The network that a table with free text gets when its job brings no architecture.

As in fastText (Joulin and others, 2016), a text is the sum of its terms' vectors. Here each is
weighted by TF-IDF. Other columns join it in the hidden layers.
"""

import math

from chainrule.engine.graph import Graph
from chainrule.engine.graph.builder import Builder
from chainrule.engine.layers import Layer
from chainrule.inputs import Preprocessing, Text

NAME = "designed_for_text"
JOINED = "columns_and_texts"

_MOST_TERMS, _MOST_WEIGHTS = 1 << 18, 8_000_000
_TERM_DROPOUT = 0.5
_WIDTH = 16


def _vector_size(classes: int) -> int:
    return min(64, _WIDTH * math.ceil(max(1, classes) / _WIDTH))


def most_terms(classes: int) -> int:
    return min(_MOST_TERMS, _MOST_WEIGHTS // _vector_size(classes))


def text_graph(
    preprocessing: Preprocessing, hidden: list[Layer], output: Layer, classes: int
) -> Graph:
    """`hidden` are the layers that the other columns would get by themselves."""
    net, encoder = Builder(), preprocessing.encoder
    row = net.add("InputLayer", "input", shape=(encoder.width,))
    row, bags = net.add("Reshape", "values", row, target_shape=(encoder.width, 1)), list[str]()
    for position, place in encoder.rich.items():
        text, name = preprocessing.features[position], f"text_{len(bags) + 1}"
        assert isinstance(text, Text)
        middle = place.start + text.slots
        terms = net.part(f"{name}_terms", row, encoder.width, place.start, middle)
        weights = net.part(f"{name}_weights", row, encoder.width, middle, place.stop)
        weights = net.add("Dropout", f"{name}_dropout", weights, rate=_TERM_DROPOUT)
        sizes = {"input_dim": text.size + 1, "output_dim": _vector_size(classes)}
        vectors = net.add(
            "Embedding", f"{name}_vectors", terms, embeddings_initializer="zeros", **sizes
        )
        bags.append(net.add("Dot", name, vectors, weights, axes=1))
    if encoder.plain_width:
        x = net.part("columns", row, encoder.width, 0, encoder.plain_width)
        x = net.add("Concatenate", JOINED, x, *bags)
        for number, layer in enumerate(hidden, 1):
            x = net.use(layer.model_copy(update={"name": f"hidden_{number}"}), x)
        bags.append(x)
    x = net.add("Concatenate", "joined", *bags) if bags[1:] else bags[0]
    net.use(output, x)
    return net.graph(NAME)
