"""One architecture.json, weights.h5 and model.keras that Keras 3 and tf-keras both load.

The JSON is in Keras 2's style, for which Keras 3 keeps a reader. The HDF5 file has both layouts.
"""

import io
import json
import zipfile
from collections import Counter
from typing import Any

import h5py
import numpy as np

from chainrule.engine.graph import Graph, Node, snake_case
from chainrule.engine.graph.network import Network
from chainrule.engine.layers import InputLayer, Layer, LeakyReLU
from chainrule.formats.hdf5 import open_hdf5
from chainrule.formats.keras.dialects import KERAS_2_HARD_SIGMOID, activation_of, compatibility
from chainrule.formats.keras.documents import check_size
from chainrule.formats.model_files import (
    OWN_COMPILE_ATTRIBUTE,
    ZIP_CONFIG,
    ZIP_METADATA,
    ZIP_WEIGHTS,
)

_KERAS_2, _KERAS_3 = "2.15.0", "3.0.0"


def write_architecture(graph: Graph) -> str:
    version = _keras_version(graph)
    entries = [_entry(node, graph, version) for node in graph.nodes]
    config: dict[str, Any] = {"name": graph.name, "layers": entries}
    if graph.is_sequential and graph.nodes[0].layer == InputLayer(name="input_layer"):
        del entries[0]  # Keras builds a model without an input shape when it first sees data.
    if not graph.is_sequential:
        config["input_layers"] = [[entries[0]["name"], 0, 0]]
        config["output_layers"] = [[entries[-1]["name"], 0, 0]]
    document = {
        "module": "keras",
        # tf-keras's zip reader does not find "Functional".
        "class_name": "Sequential" if graph.is_sequential else "Model",
        "config": config,
        "keras_version": version,
        "backend": "tensorflow",
    }
    text = json.dumps(document)
    check_size(text)  # With its defaults spelled out, it must still be one that we can read.
    return text


def _keras_version(graph: Graph) -> str:
    """Whose definitions the file follows. Our reader goes by it."""
    return _KERAS_2 if compatibility(graph)["tf_keras"] else _KERAS_3


def _entry(node: Node, graph: Graph, version: str) -> dict[str, Any]:
    layer = node.layer
    if isinstance(layer, InputLayer):
        # tf-keras fails on Keras 3's name for the shape, and so never gives other numbers.
        key = "batch_input_shape" if version == _KERAS_2 else "batch_shape"
        shape = None if layer.shape is None else [None, *layer.shape]
        config = {"name": layer.name, key: shape, "dtype": layer.dtype}
    else:
        config = _layer_config(layer, version)
    entry: dict[str, Any] = {"class_name": type(layer).__name__, "config": config}
    # Keras 3's reader for entries without a module silently replaces some axes by the default.
    if config.get("axis", -1) != -1:
        entry["module"] = "keras.layers"
    if not graph.is_sequential:
        feeds = [[name, 0, 0, {}] for name in node.inputs]
        entry |= {"name": layer.name, "inbound_nodes": [feeds] if feeds else []}
    return entry


def _layer_config(layer: Layer, version: str) -> dict[str, Any]:
    config: dict[str, Any] = layer.config() | {"dtype": "float32"}
    if config["activity_regularizer"] is None:
        del config["activity_regularizer"]
    if type(layer).__name__.startswith("SpatialDropout"):
        del config["trainable"]  # Keras 3 does not take it there, and there is nothing to train.
    if isinstance(config.get("axis"), list) and len(config["axis"]) == 1:
        (config["axis"],) = config["axis"]
    if isinstance(layer, LeakyReLU):
        config["alpha"] = config.pop("negative_slope")
    if activation_of(layer) == "silu":
        config["activation"] = "swish"
    if activation_of(layer) == KERAS_2_HARD_SIGMOID and version == _KERAS_2:
        # `dynamic` does nothing in tf-keras. Keras 3 fails on it, and so never gives other numbers.
        config |= {"activation": "hard_sigmoid", "dynamic": False}
    return config


def write_weights(network: Network, compile_config: dict[str, Any] | None = None) -> bytes:
    """A whole-model `.h5` that also works as a `.weights.h5`."""
    graph, buffer = network.graph, io.BytesIO()
    origin = {"keras_version": _keras_version(graph), "backend": "tensorflow"}
    with h5py.File(buffer, "w") as file:
        file.attrs.update(origin, model_config=write_architecture(graph))
        if compile_config:
            file.attrs[OWN_COMPILE_ATTRIBUTE] = json.dumps(compile_config)
        by_name = file.create_group("model_weights")
        by_name.attrs.update(origin, layer_names=_strings(list(network.weights)))
        file.create_group("vars")
        counts: Counter[str] = Counter()
        for layer in graph.layers.values():
            kind = snake_case(type(layer).__name__)
            place = f"{kind}_{counts[kind]}" if counts[kind] else kind
            counts[kind] += 1
            _write_layer(
                network.weights[layer.name],
                [spec.name for spec in graph.weight_specs[layer.name]],
                by_name.create_group(layer.name),
                file.create_group(f"layers/{place}/vars"),
            )
    return buffer.getvalue()


def _write_layer(
    weights: dict[str, np.ndarray], names: list[str], legacy: h5py.Group, variables: h5py.Group
) -> None:
    legacy.attrs["weight_names"] = _strings(names)
    for index, name in enumerate(names):
        values = weights[name].astype(np.int64 if name == "count" else np.float32, copy=False)
        # A hard link: both layouts share the bytes, and Keras refuses soft ones.
        variables[str(index)] = legacy.create_dataset(name, data=values, track_times=False)


def _strings(items: list[str]) -> np.ndarray:
    """Of variable length, because HDF5 allows an attribute of fixed-length ones only 64 KB."""
    return np.array(items, dtype=h5py.string_dtype())


def read_own_weights(graph: Graph, data: bytes) -> Network:
    """Only for what `write_weights` wrote: this reads in our own process, without checks."""
    with open_hdf5(io.BytesIO(data)) as file:
        specs = graph.weight_specs
        paths = [f"model_weights/{name}/{spec.name}" for name in specs for spec in specs[name]]
        return Network(graph, [file[path][()] for path in paths])


def write_keras_zip(network: Network, compile_config: dict[str, Any] | None = None) -> bytes:
    members: dict[str, str | bytes] = {
        ZIP_METADATA: json.dumps({"keras_version": _keras_version(network.graph)}),
        ZIP_CONFIG: write_architecture(network.graph),
        ZIP_WEIGHTS: write_weights(network, compile_config),
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            # A ZipInfo has a fixed date, so one version always gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()
