"""Architecture JSON, from Keras 2.0 to 3.x or written by hand, as the engine's graph."""

import re
from collections import Counter
from itertools import count
from typing import Any, NamedTuple, get_args

from chainrule.engine.graph import Graph, Node, snake_case
from chainrule.engine.graph.nodes import with_names
from chainrule.engine.layers import InputLayer, Layer, Normalization, TextVectorization
from chainrule.engine.layers.arithmetic import Operation
from chainrule.engine.layers.base import Call, MaskRelease
from chainrule.errors import InvalidInput, quoted, within
from chainrule.formats.keras.dialects import MASK_RULES_KEY
from chainrule.formats.keras.documents import Document, load_document
from chainrule.formats.keras.entries import MODEL_CLASSES, refuse_unknown_keys
from chainrule.formats.keras.flattening import FlatModel, Input, Part

_TOP_KEYS = (
    "class_name",
    "config",
    "keras_version",
    "backend",
    "build_config",
    "compile_config",
    MASK_RULES_KEY,
)
_SMALL_INTEGERS = ("uint8", "int8", "uint16", "int16")
# Keras's HDF5 files have a group of this name beside the layers' groups, so no layer may use it.
_RESERVED_NAME = "top_level_model_weights"


class Architecture(NamedTuple):
    graph: Graph
    # The model as Keras saw it, and the name in `graph` of the layer at each index.
    model: Part
    names: list[str]
    compile_config: object = None

    @classmethod
    def of(cls, graph: Graph) -> "Architecture":
        layers = list(graph.layers.values())
        parts = [Part(type(layer).__name__, layer.name, i) for i, layer in enumerate(layers)]
        return cls(graph, Part("Model", graph.name, None, parts), [layer.name for layer in layers])

    def name_of(self, leaf: Part) -> str:
        return self.names[leaf.index or 0]


def read_architecture(given: Document) -> Graph:
    """The graph that the architecture JSON describes. The JSON may omit the input shape."""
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
    model, model_outputs = flat.read(document)
    for position, declared in enumerate(model.inputs):
        flat.layers[flat.uses[position].layer] = _input_layer(flat, position, declared)
    stays_sequential = (
        class_name == "Sequential" and len(model_outputs) == 1 and _fits_sequential(flat)
    )
    order = list(dict.fromkeys([flat.uses[0].layer, *range(len(flat.layers))]))
    named = _with_portable_names(
        [flat.layers[index] for index in order], keep_unnamed=stays_sequential
    )
    layers = dict(zip(order, with_names(named), strict=True))
    nodes: list[Node] = []
    counts: Counter[int] = Counter()
    for index, inputs, call in flat.uses:
        sources = tuple(nodes[use].outputs[number] for use, number in inputs)
        nodes.append(Node(_with_call_arguments(layers[index], call), sources, counts[index]))
        counts[index] += 1
    outputs = [nodes[use].outputs[number] for use, number in model_outputs]
    name = _portable(model.part.name)
    keys = tuple(dict.fromkeys(map(_portable, model.output_keys)))
    keys = keys if len(keys) == len(model_outputs) else ()
    release = _mask_release(document, flat.release)
    graph = Graph(
        name, nodes, outputs, is_sequential=stays_sequential, output_keys=keys, masks_like=release
    )
    names = [layers[index].name for index in range(len(layers))]
    return Architecture(graph, model.part, names, document.get("compile_config"))


def _mask_release(document: dict[str, Any], release: tuple[int, ...]) -> MaskRelease:
    """The Keras release whose masking rules the model follows: the one that wrote it.

    A hand-written architecture gets the rules of 3.15, under which a mask passes through recurrent
    layers. See "Masks" in docs/reference/keras.md.
    """
    if document.get(MASK_RULES_KEY) in get_args(MaskRelease):
        return document[MASK_RULES_KEY]
    is_newest = release >= (3, 16) or (release == (3,) and "compile_config" in document)
    return "2" if release < (3,) else "3.16" if is_newest else "3.15"


def _with_call_arguments(layer: Layer, call: Call) -> Layer:
    """The layer with its call arguments. `training=False` is kept only if it has an effect."""
    return layer.called(
        **call._asdict() | {"always_predicts": call.always_predicts and layer.differs_in_training}
    )


def _fits_sequential(flat: FlatModel) -> bool:
    """Whether the flattened layers, including those of nested models, fit in a Sequential."""
    is_plain = all(
        _with_call_arguments(flat.layers[index], call).call == Call()
        for index, _, call in flat.uses
    )
    return (
        is_plain
        and len(flat.uses) == len(flat.layers)
        and all(use.inputs == [(place, 0)] for place, use in enumerate(flat.uses[1:]))
        and not any(isinstance(layer, Operation) or layer.output_count > 1 for layer in flat.layers)
    )


def _release(document: dict[str, Any], keras_version: str | None) -> tuple[int, ...]:
    """The version of the Keras that wrote the document. A hand-written one counts as Keras 3.

    This matters where releases give one name different meanings.
    """
    version = str(keras_version or document.get("keras_version"))
    if numbers := re.match(r"([0-9])\.([0-9]{1,3})", version):
        return tuple(map(int, numbers.groups()))
    # The config.json of an archive has no version. Only Keras 2 writes both of these keys.
    return (2,) if "build_config" in document and "'batch_input_shape':" in str(document) else (3,)


def _input_layer(flat: FlatModel, position: int, given: Input) -> Layer:
    shape = given.shape
    readers = [flat.layers[use.layer] for use in flat.uses if (position, 0) in use.inputs]
    # Keras 2's `adapt` records the input's rank, and none of its sizes.
    if shape and not any(shape) and any(isinstance(layer, Normalization) for layer in readers):
        shape = None
    dtype = given.dtype or "float32"
    # Keras casts float64 input for its float32 layers, and cuts off fractions for any integer type.
    dtype = "float32" if dtype == "float64" else "int32" if dtype in _SMALL_INTEGERS else dtype
    settings = {"name": given.name, "shape": shape, "dtype": dtype}
    if readers and isinstance(readers[0], TextVectorization):
        settings |= {
            "shape": (readers[0].width,),
            "dtype": "string",
            "text_shape": (1,) * (shape != ()),
        }
    with within(f"config.layers.{position}.config", "The input layer"):
        return InputLayer.parse(settings)


def _portable(name: str) -> str:
    """A name that every Keras accepts, and that is a valid component of an HDF5 path."""
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", name[:200])
    return name if name[:1].isalnum() else f"layer{name}"[:200]


def _with_portable_names(layers: list[Layer], keep_unnamed: bool) -> list[Layer]:
    """Make the names portable, and number those that nested models repeat."""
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
