"""Opens uploaded Keras files, whose format is detected from their content.

All of this runs in a disposable process. The module is outside `formats.keras` so that the process
starts without importing the engine.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import TypedDict

import h5py
import numpy as np

from chainrule.errors import InvalidInput, quoted
from chainrule.formats.hdf5 import (
    HDF5_SIGNATURE,
    list_attribute,
    member,
    member_names,
    numeric_dataset,
    open_hdf5,
    text_attribute,
)
from chainrule.limits import ARCHITECTURE_BYTES, LAYERS, MODEL_FILE_BYTES, NAMED_ARRAYS, check_limit

ZIP_METADATA, ZIP_CONFIG, ZIP_WEIGHTS = "metadata.json", "config.json", "model.weights.h5"
# No form of Keras's `training_config` attribute loads in every Keras, so we use our own attribute.
OWN_COMPILE_ATTRIBUTE = "chainrule_compile_config"

_VOCABULARY = re.compile(r"assets/([\w/]*text_vectorization(?:_[0-9]+)?)/vocabulary\.txt$")
_MOST_OBJECTS = 20 * LAYERS
_DEEPEST_GROUP = 32
# HDF5 groups that only hold layers, and are left out of a layer's `place`. Keras names such a group
# after the first attribute through which it reached the layers.
_CONTAINERS = {"layers", "_layers", "_layer_checkpoint_dependencies", "_functional", "_operations"}
# The group that holds a wrapper's inner layer or model is left out too.
_CONTAINERS |= {"layer"}
_INNER_LAYERS = re.compile(r"cell|(for|back)ward_layer|_?(query|key|value|output)_dense")
TENSORFLOW_JS = (
    "This is a TensorFlow.js model. Convert it with `tensorflowjs_converter "
    "--input_format=tfjs_layers_model --output_format=keras model.json model.h5`, and send that."
)
_OTHER_FORMATS = {
    b"\x80": "a Python pickle, which is never opened because it can run code",
    b"version https://git-lfs": "a Git LFS pointer, not the file that it points to",
    b"\x1f\x8b": "compressed with gzip",
    b"{": "JSON, which belongs in the part 'architecture'",
    b"<": "a web page",
}
_HOW_TO_SAVE = "Send the file that Keras's model.save() or model.save_weights() wrote."


class StoredLayer(TypedDict):
    """The arrays of one layer, by HDF5 path, in the file's order."""

    # The legacy layout identifies a layer by its name alone. The newer layout identifies it by its
    # `place`, a path of class names and counters such as ["sequential", "dense_1"], and only
    # sometimes records the name.
    name: str | None
    place: list[str] | None
    shapes: list[tuple[str, tuple[int, ...]]]


def read_texts(path: str) -> dict[str, str | None]:
    """The file's architecture and the record of which Keras wrote it, unparsed."""
    if _is_zip(path):
        members = {"architecture": ZIP_CONFIG, "metadata": ZIP_METADATA}
        return {
            key: _unzip(path, name, ARCHITECTURE_BYTES).decode() for key, name in members.items()
        }
    with open_hdf5(path) as file:
        return {
            "architecture": _bounded_text(file, "model_config"),
            "keras_version": _bounded_text(file, "keras_version"),
        }


def read_vocabularies(path: str) -> list[dict[str, list | None]]:
    """The vocabularies that Keras's `adapt` learned, in the order of their layers."""
    if not _is_zip(path):
        return []
    with zipfile.ZipFile(path) as archive:
        matches = filter(
            None, (_VOCABULARY.search(name.replace("\\", "/")) for name in archive.namelist())
        )
        found = sorted(matches, key=lambda match: (len(match[1]), match[1]))[:NAMED_ARRAYS]
    vocabularies = []
    for match in found:
        tokens = _unzip(path, match[0], ARCHITECTURE_BYTES // len(found)).decode(errors="replace")
        file, place = _weights_file(path, MODEL_FILE_BYTES), f"{match[1]}/vars/idf_weights"
        idf = numeric_dataset(file, place) if member(file, place) else None
        _require_within_limits(idf is None or idf.size <= len(tokens))
        vocabularies.append(
            {
                "vocabulary": re.split("\r?\n", tokens),
                "idf_weights": None if idf is None else idf[()].tolist(),
            }
        )
    return vocabularies


def list_weights(path: str, most_bytes: int) -> dict[str, object]:
    """Where the weights are and what shapes they declare. None of them is read yet."""
    file = _weights_file(path, most_bytes)
    legacy = member(file, "model_weights") or file
    is_legacy = "layer_names" in legacy.attrs or "layer_names0" in legacy.attrs
    found = _legacy_layers(legacy) if is_legacy else _newer_layout_layers(file, [], 0)
    layers = list(islice(found, _MOST_OBJECTS + 1))
    _require_within_limits(len(layers) <= _MOST_OBJECTS)
    return {
        "layers": [layer for layer in layers if layer["shapes"]],
        "backend": _bounded_text(legacy, "backend"),
        "compile_config": _bounded_text(file, OWN_COMPILE_ATTRIBUTE)
        or _bounded_text(file, "training_config"),
    }


def read_arrays(path: str, most_bytes: int, array_paths: list[str]) -> list[np.ndarray]:
    file = _weights_file(path, most_bytes)
    # A value that overflows float32 is refused later, as not finite.
    with np.errstate(over="ignore"):
        arrays = [np.asarray(numeric_dataset(file, name)[()], np.float32) for name in array_paths]
    # Free the unzipped file, so that it is not in memory along with its arrays.
    _weights_file.cache_clear()
    return arrays


def _is_zip(path: str) -> bool:
    with Path(path).open("rb") as file:
        head = file.read(4096)
    if head.startswith((b"PK", HDF5_SIGNATURE)):
        return head.startswith(b"PK")
    if b'"modelTopology"' in head or b'"weightsManifest"' in head:
        raise InvalidInput(TENSORFLOW_JS, code="unknown_format")
    kinds = [kind for start, kind in _OTHER_FORMATS.items() if head.lstrip().startswith(start)]
    kind = kinds[0] if kinds else "neither HDF5 nor a .keras archive" if head else "empty"
    raise InvalidInput(f"The model file is {kind}. {_HOW_TO_SAVE}", code="unknown_format")


def _unzip(path: str, name: str, most_bytes: int) -> bytes:
    """Read one member from any folder, since people unpack a model and zip its folder again."""
    with zipfile.ZipFile(path) as archive:
        found = [info for info in archive.infolist() if PureWindowsPath(info.filename).match(name)]
        names = {PureWindowsPath(each).name for each in archive.namelist()}
        if not found and "model.json" in names and any(each.endswith(".bin") for each in names):
            raise InvalidInput(TENSORFLOW_JS, code="unknown_format")
        if len(found) != 1:
            raise InvalidInput(
                f"A .keras archive holds one {name}, and this zip holds {len(found)}. "
                f"SavedModel folders and PyTorch files cannot be imported. {_HOW_TO_SAVE}",
                code="unknown_format",
            )
        (info,) = found
        # zipfile bounds the size of each read only for these two compression methods.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InvalidInput(f"{name} is neither stored nor deflated in the zip. {_HOW_TO_SAVE}")
        if info.file_size > most_bytes:
            raise InvalidInput(
                f"{name} unpacks to {info.file_size:,} bytes, and this model can need at most "
                f"{most_bytes:,}. {_HOW_TO_SAVE}",
                code="unsafe_file",
            )
        with archive.open(info) as stream:
            return stream.read(info.file_size)


@cache
def _weights_file(path: str, most_bytes: int) -> h5py.File:
    return open_hdf5(io.BytesIO(_unzip(path, ZIP_WEIGHTS, most_bytes)) if _is_zip(path) else path)


def _bounded_text(group: h5py.Group, name: str) -> str | None:
    text = text_attribute(group, name)
    check_limit(len(text or ""), ARCHITECTURE_BYTES, f"The size of {name}", "Use fewer layers.")
    return text


def _require_within_limits(is_within_limits: bool) -> None:
    if not is_within_limits:
        raise InvalidInput(
            f"The weights file has more than {_MOST_OBJECTS:,} parts, or links that form a cycle. "
            + _HOW_TO_SAVE,
            code="unsafe_file",
        )


def _shapes(group: h5py.Group, names: list[str]) -> list[tuple[str, tuple[int, ...]]]:
    _require_within_limits(len(names) <= _MOST_OBJECTS)
    arrays = {name: numeric_dataset(group, name) for name in names}
    # A 1-D integer array is the state of a layer's random generator, not a weight.
    kept = {name: each for name, each in arrays.items() if each.ndim != 1 or each.dtype.kind == "f"}
    return [(f"{group.name}/{name}", each.shape) for name, each in kept.items()]


def _legacy_layers(root: h5py.Group) -> Iterator[StoredLayer]:
    """The layers of a file in the legacy layout, which lists them by name."""
    for name in list_attribute(root, "layer_names"):
        group = member(root, name)
        if not isinstance(group, h5py.Group):
            raise InvalidInput(
                f"The weights file lists {quoted(name)} but lacks it. Save it again."
            )
        shapes = _shapes(group, list_attribute(group, "weight_names"))
        yield StoredLayer(name=name, place=None, shapes=shapes)


def _newer_layout_layers(
    group: h5py.Group, place: list[str], depth: int, in_container: bool = False
) -> Iterator[StoredLayer]:
    """The layers of a file in the newer layout, found by walking its groups.

    Groups without weights are yielded too, so that the caller can stop the walk by counting.
    """
    variables = member(group, "vars") if place else None
    if isinstance(variables, h5py.Group):
        names = sorted(
            set(member_names(variables)) - {"idf_weights"}, key=lambda name: (len(name), name)
        )
        name, shapes = _bounded_text(variables, "name"), _shapes(variables, names)
        yield StoredLayer(name=name, place=place, shapes=shapes)
    else:
        yield StoredLayer(name=None, place=place, shapes=[])
    _require_within_limits(depth <= _DEEPEST_GROUP)
    for name in member_names(group):
        parts = name.split("\\")  # On Windows, some releases joined paths with backslashes.
        if name != "vars" and (
            in_container or parts[0] in _CONTAINERS or _INNER_LAYERS.fullmatch(parts[0])
        ):
            child = member(group, name)
            if isinstance(child, h5py.Group):
                inner = place + [part for part in parts if part not in _CONTAINERS]
                yield from _newer_layout_layers(child, inner, depth + 1, parts[-1] in _CONTAINERS)
