"""Writing the weights.h5 and model.keras that Keras 3 and tf-keras load.

The HDF5 file has the weights in two layouts: the legacy one, by layer name under `model_weights`,
and the newer one, by class and counter under `layers`.
"""

import io
import json
import zipfile
from collections import Counter
from typing import Any

import h5py
import numpy as np

from chainrule.engine.graph import Graph, snake_case
from chainrule.engine.graph.network import Network
from chainrule.engine.layers import TextVectorization, WeightSpec
from chainrule.formats.hdf5 import open_hdf5
from chainrule.formats.keras.dialects import Keras
from chainrule.formats.keras.writing import Writer
from chainrule.formats.model_files import (
    OWN_COMPILE_ATTRIBUTE,
    ZIP_CONFIG,
    ZIP_METADATA,
    ZIP_WEIGHTS,
)


def write_weights(
    network: Network, compile_config: dict[str, Any] | None = None, keras: Keras | None = None
) -> bytes:
    """A whole-model `.h5` that also works as a `.weights.h5`."""
    writer, buffer = Writer(network.graph, keras), io.BytesIO()
    origin, class_names = (
        {"keras_version": writer.version, "backend": "tensorflow"},
        writer.class_names(),
    )
    with h5py.File(buffer, "w") as file:
        file.attrs.update(origin, model_config=writer.architecture())
        if compile_config:
            file.attrs[OWN_COMPILE_ATTRIBUTE] = json.dumps(compile_config)
        by_name = file.create_group("model_weights")
        by_name.attrs.update(origin, layer_names=_strings(list(class_names)))
        file.create_group("vars")
        counts: Counter[str] = Counter()
        for name, class_name in class_names.items():
            kind = snake_case(class_name)
            place = f"{kind}_{counts[kind]}" if counts[kind] else kind
            counts[kind] += 1
            groups = by_name.create_group(name), file.create_group(f"layers/{place}")
            _write_layer(network.weights[name], network.graph.weight_specs[name], *groups, writer)
            if (
                isinstance(layer := network.graph.layers[name], TextVectorization)
                and layer.idf_weights
            ):
                # Keras reads them from here, although the architecture has them too.
                for folder in ("vars", "_lookup_layer/vars"):
                    groups[1].create_dataset(
                        f"{folder}/idf_weights", data=layer.rarities, track_times=False
                    )
    return buffer.getvalue()


def _write_layer(
    weights: dict[str, np.ndarray],
    specs: list[WeightSpec],
    legacy: h5py.Group,
    newer: h5py.Group,
    writer: Writer,
) -> None:
    legacy.attrs["weight_names"] = _strings([spec.name for spec in specs])
    newer.create_group("vars")
    for name, folder in ((spec.name, spec.folder) for spec in specs):
        values = weights[name].astype(np.int64 if name == "count" else np.float32, copy=False)
        # tf-keras keeps the inner layers of attention in private attributes.
        folder = f"_{folder}" if folder.endswith("_dense") and writer.version < "3" else folder
        for depth in range(1, folder.count("/") + 1):
            newer.require_group("/".join([*folder.split("/")[:depth], "vars"]))
        variables = newer.require_group(f"{folder}/vars".lstrip("/"))
        # A hard link: both layouts share the bytes, and Keras refuses soft ones.
        variables[str(len(variables))] = legacy.create_dataset(name, data=values, track_times=False)


def _strings(items: list[str]) -> np.ndarray:
    """Variable-length strings, because HDF5 limits an attribute of fixed-length ones to 64 KB."""
    return np.array(items, dtype=h5py.string_dtype())


def read_own_weights(graph: Graph, data: bytes) -> Network:
    """Read what `write_weights` wrote. Never pass an upload: nothing is checked or isolated."""
    with open_hdf5(io.BytesIO(data) if isinstance(data, bytes) else data) as file:
        specs = graph.weight_specs
        paths = [f"model_weights/{name}/{spec.name}" for name in specs for spec in specs[name]]
        return Network(graph, [_view(file[path], data) for path in paths])


def _view(array: h5py.Dataset, data: bytes) -> np.ndarray:
    """The array as a view of `data`. h5py would copy it, and block other threads meanwhile."""
    if (offset := array.id.get_offset()) is None:
        return array[()]
    return np.frombuffer(data, array.dtype, array.size, offset).reshape(array.shape)


def write_keras_zip(graph: Graph, weights: bytes, keras: Keras | None = None) -> bytes:
    """`weights` come from `write_weights`, so that the network need not stay in memory."""
    writer = Writer(graph, keras)
    members: dict[str, str | bytes] = {
        ZIP_METADATA: json.dumps({"keras_version": writer.version}),
        ZIP_CONFIG: writer.architecture(),
        ZIP_WEIGHTS: weights,
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            # A ZipInfo has a fixed date, so one version always gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()
