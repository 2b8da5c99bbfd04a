"""Architecture JSON, from Keras 2.0 to 3.x or written by hand, as the engine's graph."""

import re
from itertools import count
from typing import Any, NamedTuple

from chainrule.engine.graph import Graph, Node, snake_case
from chainrule.engine.layers import InputLayer, Layer, Normalization
from chainrule.errors import InvalidInput, quoted, within
from chainrule.formats.keras.documents import Document, load_document
from chainrule.formats.keras.flattening import MODEL_CLASSES, FlatModel, Part, refuse_unknown_keys

_TOP_KEYS = ("class_name", "config", "keras_version", "backend", "build_config", "compile_config")
_SMALL_INTEGERS = ("uint8", "int8", "uint16", "int16")
# In Keras's HDF5 files, this group lies among those of the layers.
_RESERVED_NAME = "top_level_model_weights"


class Architecture(NamedTuple):
    graph: Graph
    # The model as Keras saw it, and the name in `graph` of the layer at each index.
    model: Part
    names: list[str]
    compile_config: object = None

    @classmethod
    def of(cls, graph: Graph) -> "Architecture":
        layers = [node.layer for node in graph.nodes]
        parts = [Part(type(layer).__name__, layer.name, i) for i, layer in enumerate(layers)]
        return cls(graph, Part("Model", graph.name, None, parts), [layer.name for layer in layers])

    def name_of(self, leaf: Part) -> str:
        return self.names[leaf.index or 0]


def read_architecture(given: Document) -> Graph:
    """Its input shape may be left out."""
    return parse_architecture(given).graph


def parse_architecture(given: Document, keras_version: str | None = None) -> Architecture:
    document = load_document(given)
    refuse_unknown_keys(document, _TOP_KEYS, "An architecture is what Keras's to_json() writes. ")
    if (class_name := document.get("class_name")) not in MODEL_CLASSES:
        raise InvalidInput(
            f"class_name must be Sequential or Functional, not {quoted(class_name)}. "
            "A subclassed model is code, which is never run here.",
            field="class_name",
        )
    flat = FlatModel(_release(document, keras_version))
    model, _ = flat.add_model(document, 0, frozen=False)
    is_chain = model.class_name == "Sequential" and all(
        sources == [index] for index, sources in enumerate(flat.sources[1:])
    )
    layers = _with_portable_names([_input_layer(flat), *flat.layers[1:]], keep_unnamed=is_chain)
    if is_chain:
        graph = Graph.sequential(layers, _portable(model.name))
        layers = [node.layer for node in graph.nodes]
    else:
        inputs = [tuple(layers[index].name for index in sources) for sources in flat.sources]
        graph = Graph(_portable(model.name), map(Node, layers, inputs))
        graph.require_one_input_and_output()
    names = [layer.name for layer in layers]
    # Keras works out a graph's order anew, whatever order its config lists. So can we, as long
    # as our graph has just the layers that Keras's has.
    if sum(part.index is not None for part in model.parts) == len(layers) - 1:
        order = {node.layer.name: position for position, node in enumerate(graph.nodes)}
        model.parts.sort(key=lambda part: order[names[part.index or 0]])
    return Architecture(graph, model, names, document.get("compile_config"))


def _release(document: dict[str, Any], keras_version: str | None) -> tuple[int, ...]:
    """It matters where releases define one name differently. What people write counts as 3."""
    version = str(keras_version or document.get("keras_version"))
    if numbers := re.match(r"([0-9])\.([0-9]{1,3})", version):
        return tuple(map(int, numbers.groups()))
    # The config.json of an archive has no version. Only Keras 2 writes both of these keys.
    return (2,) if "build_config" in document and "'batch_input_shape':" in str(document) else (3,)


def _input_layer(flat: FlatModel) -> Layer:
    shape = flat.input_shape
    readers = [layer for layer, at in zip(flat.layers, flat.sources, strict=True) if 0 in at]
    # Keras 2's `adapt` records the input's rank, and none of its sizes.
    if shape and not any(shape) and any(isinstance(layer, Normalization) for layer in readers):
        shape = None
    dtype = flat.input_dtype or "float32"
    # Keras casts float64 input for its float32 layers, and cuts off fractions for any integer type.
    dtype = "float32" if dtype == "float64" else "int32" if dtype in _SMALL_INTEGERS else dtype
    settings = {"name": flat.layers[0].name, "shape": shape, "dtype": dtype}
    with within("config.layers.0.config", "The input layer"):
        return InputLayer.parse(settings)


def _portable(name: str) -> str:
    """A name that every Keras accepts, and that is one step of an HDF5 path."""
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", name[:200])
    return name if name[:1].isalnum() else f"layer{name}"[:200]


def _with_portable_names(layers: list[Layer], keep_unnamed: bool) -> list[Layer]:
    """Nested models may use each other's names, so later ones get a number."""
    given, taken = {layer.name for layer in layers}, {_RESERVED_NAME}
    named = []
    for layer in layers:
        name = layer.name
        if name or not keep_unnamed:
            name = stem = _portable(name or snake_case(type(layer).__name__))
            numbers = count(1)
            while name in taken or (name in given and name != layer.name):
                name = f"{stem[:190]}_{next(numbers)}"
            taken.add(name)
        named.append(layer.model_copy(update={"name": name}))
    return named
