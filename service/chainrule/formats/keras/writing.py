"""A graph as Keras's architecture JSON.

It is in Keras 2's style, which Keras 3 reads too, unless a call has no form that both read.
"""

import json
from typing import Any

from chainrule.engine import layers
from chainrule.engine.graph import Graph, Node
from chainrule.engine.graph.nodes import keras_order
from chainrule.engine.layers import InputLayer, Layer
from chainrule.engine.layers.arithmetic import Indexing, Operation
from chainrule.formats.keras.dialects import (
    KERAS_2_HARD_SIGMOID,
    MASK_RULES_KEY,
    Dialects,
    Keras,
)
from chainrule.formats.keras.documents import check_size
from chainrule.formats.keras.operations import write_operation
from chainrule.formats.keras.wiring import Arguments, Reference, unbind, written_call

# Settings that one Keras refuses, with the values at which they can be left out.
_LEFT_OUT = {
    "activity_regularizer": None,
    "seed": None,
    "backward_layer": None,
    "value_range": [0, 255],
}


def write_architecture(graph: Graph, keras: Keras | None = None) -> str:
    return Writer(graph, keras).architecture()


class Writer:
    def __init__(self, graph: Graph, keras: Keras | None = None) -> None:
        """`keras` asks for a file that this Keras loads."""
        self._graph, self._dialects = graph, Dialects(graph)
        self._keras = self._dialects.chosen(keras)
        # The release whose definitions the file follows. Our own importer relies on it too.
        self.version = "3.16.0" if self._keras == 3 else "2.15.0"
        self._references = {
            name: Reference(node.layer.name, node.use, number)
            for node in graph.nodes
            for number, name in enumerate(node.outputs)
        }
        self._entries: dict[str, dict[str, Any]] = {}
        self._calls: dict[str, dict[int, Arguments]] = {name: {} for name in graph.layers}
        for node in graph.nodes:
            self._add(node)

    def _add(self, node: Node) -> None:
        layer, is_keras_3 = self._dialects.portable(node), self._keras == 3
        inputs = [self._references[name] for name in node.inputs]
        if isinstance(layer, Indexing):
            layer = layer.without_ellipsis(len(self._graph.shapes[node.inputs[0]]))
        if isinstance(layer, Operation):
            entry, arguments = write_operation(layer, inputs, is_keras_3)
        else:
            entry, arguments = self._entry(layer), unbind(layer, inputs, is_keras_3)
        if isinstance(layer, layers.MultiHeadAttention) and not is_keras_3:
            shapes = [
                self._shape(each) for each in inputs[: len(inputs) - layer.call.has_attention_mask]
            ]
            entry["config"] |= {
                "query_shape": shapes[0],
                "value_shape": shapes[1],
                "key_shape": shapes[-1],
            }
        self._entries[layer.name] = entry
        if inputs:
            self._calls[layer.name][node.use] = arguments

    def _shape(self, reference: Reference) -> list[Any]:
        node = Node(self._graph.layers[reference.layer], use=reference.call)
        return [None, *self._graph.shapes[self._graph.makers[node.name].outputs[reference.output]]]

    def class_names(self) -> dict[str, str]:
        """Class names by layer name, in the order in which Keras expects the weights."""
        feeds = {
            (name, use): [leaf[:2] for leaf in call.leaves() if isinstance(leaf, Reference)]
            for name, calls in self._calls.items()
            for use, call in (calls or {0: Arguments([], {})}).items()
        }
        ends = [self._references[name][:2] for name in self._graph.outputs]
        names = [*self._graph.inputs, *keras_order(feeds, lambda node: node[0], ends)[1]]
        return {name: self._entries[name]["class_name"] for name in names}

    def architecture(self) -> str:
        graph = self._graph
        entries = [self._entries[name] for name in graph.layers]
        config: dict[str, Any] = {"name": graph.name, "layers": entries}
        if (
            graph.is_sequential
            and graph.nodes[0].layer.config() == InputLayer(name="input_layer").config()
        ):
            del entries[0]  # Keras builds a model without an input shape when it first sees data.
        if not graph.is_sequential:
            config["layers"] = [self._with_calls(name) for name in graph.layers]
            config["input_layers"] = [list(self._references[name]) for name in graph.inputs]
            ends = [list(self._references[name]) for name in graph.outputs]
            config["output_layers"] = dict(zip(graph.output_keys, ends, strict=False)) or ends
        document = {
            "module": "keras",
            # tf-keras's zip reader does not find "Functional".
            "class_name": "Sequential" if graph.is_sequential else "Model",
            "config": config,
            "keras_version": self.version,
            "backend": "tensorflow",
        }
        text = json.dumps(
            document | ({MASK_RULES_KEY: graph.masks_like} if graph.has_masks else {})
        )
        # Writing out the defaults makes the JSON longer, and it must still be importable.
        check_size(text)
        return text

    def _with_calls(self, name: str) -> dict[str, Any]:
        entry = self._entries[name]
        calls = [written_call(call, self._shape) for _, call in sorted(self._calls[name].items())]
        if entry["class_name"].endswith("OpLambda"):
            # These take their first argument as it is written, so one tensor needs no list.
            calls = [call[0] if len(call) == 1 else call for call in calls]
        return entry | {"name": name, "inbound_nodes": calls}

    def _entry(self, layer: Layer) -> dict[str, Any]:
        if isinstance(layer, InputLayer):
            # tf-keras fails on `batch_shape`. That is intended in a file for Keras 3 alone, which
            # tf-keras might otherwise load and compute differently.
            key = "batch_shape" if self._keras == 3 else "batch_input_shape"
            shape = None if layer.shape is None else [None, *layer.shape]
            shape = [None, *layer.text_shape] if layer.dtype == "string" else shape
            config = {"name": layer.name, key: shape, "dtype": layer.dtype}
        else:
            config = self._config(layer)
        entry: dict[str, Any] = {"class_name": type(layer).__name__, "config": config}
        # Keras 3's reader for entries without a module silently replaces some axes by the default.
        if config.get("axis", -1) != -1:
            entry["module"] = "keras.layers"
        return entry

    def _config(self, layer: Layer) -> dict[str, Any]:
        config = {
            key: value for key, value in layer.config().items() if _LEFT_OUT.get(key, ...) != value
        }
        config["dtype"] = "string" if isinstance(layer, layers.TextVectorization) else "float32"
        for key, inner in layer:
            if isinstance(inner, Layer):
                named = inner.model_copy(update={"name": inner.name or key})
                config[key] = self._entry(named) | {"module": "keras.layers"}
        if type(layer).__name__.startswith("SpatialDropout"):
            del config[
                "trainable"
            ]  # Keras 3 does not take it there, and there is nothing to train.
        if isinstance(config.get("axis"), list) and len(config["axis"]) == 1:
            (config["axis"],) = config["axis"]
        if isinstance(layer, layers.TextVectorization) and layer.has_all_widths:
            config["ngrams"] = layer.ngrams and max(layer.widths)
        if isinstance(layer, layers.LeakyReLU):
            config["alpha"] = config.pop("negative_slope")
        if isinstance(layer, layers.RandomContrast) and not isinstance(layer.factor, tuple):
            config["factor"] = [0, layer.factor]
        renamed = {"silu": "swish"} | (
            {KERAS_2_HARD_SIGMOID: "hard_sigmoid"} if self._keras == 2 else {}
        )
        for key in config.keys() & {"activation", "recurrent_activation"}:
            config[key] = renamed.get(config[key], config[key])
        if self._keras == 2:
            # tf-keras ignores this key and Keras 3 fails on it. That is intended in a file for
            # tf-keras alone, which Keras 3 might otherwise load and compute differently.
            config["dynamic"] = False
        return config
