"""Which of a file's arrays belongs to which weight of the architecture."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from chainrule.engine.graph import snake_case
from chainrule.engine.layers import WeightSpec
from chainrule.errors import InvalidInput, quoted
from chainrule.formats.keras.architecture import Architecture
from chainrule.formats.keras.flattening import Part
from chainrule.formats.model_files import StoredLayer

# Each array's HDF5 path and shape.
Arrays = list[tuple[str, Any]]
Pairs = Iterator[tuple[Part, Arrays]]


def match_arrays(
    architecture: Architecture, stored: list[StoredLayer], trust_names: bool
) -> list[str]:
    """The HDF5 path of each weight, in `get_weights()` order, with every shape checked.

    Layers are matched by position, as in Keras. With `trust_names`, a model that is not Sequential
    is matched by name if all names agree, because a wrong order could swap the weights of its
    branches without any error.
    """
    graph, model = architecture.graph, architecture.model
    leaves = _with_weights(architecture, model.leaves())
    by_name = {layer["name"]: layer["shapes"] for layer in stored}
    same_names = len(by_name) == len(leaves) == len(stored) and by_name.keys() == _names(leaves)
    if trust_names and same_names and not graph.is_sequential:
        pairs: Pairs = ((leaf, by_name[leaf.name]) for leaf in leaves)
    elif stored and stored[0]["place"] is not None:
        pairs = _pair_by_class(architecture, model, stored, 0)
    else:
        pairs = _pair_by_position(architecture, stored)
    found = {architecture.name_of(leaf): arrays for leaf, arrays in pairs}
    for name, specs in graph.weight_specs.items():
        expected = [list(spec.shape) for spec in specs]
        shapes = [list(shape) for _, shape in found.get(name, [])]
        if shapes != expected:
            raise _mismatch(
                f"Layer {name!r} takes weights shaped {expected}, "
                f"but the file has {quoted(shapes)}."
            )
    return [path for name in graph.weight_specs for path, _ in found.get(name, [])]


def _mismatch(cause: str) -> InvalidInput:
    return InvalidInput(
        f"{cause} Send the weights together with the architecture that they were saved from.",
        code="shape_mismatch",
    )


def _names(parts: list[Part]) -> set[str]:
    return {part.name for part in parts}


def _specs(architecture: Architecture, leaf: Part) -> list[WeightSpec]:
    return architecture.graph.weight_specs[architecture.name_of(leaf)]


def _with_weights(architecture: Architecture, parts: list[Part]) -> list[Part]:
    return [part for part in parts if any(_specs(architecture, leaf) for leaf in part.leaves())]


def _check_count(what: str, parts: list[Part], stored_count: int) -> None:
    if len(parts) != stored_count:
        raise _mismatch(
            f"The architecture has {len(parts)} {what} with weights, but the file has "
            f"{stored_count}."
        )


def _pair_by_position(architecture: Architecture, stored: list[StoredLayer]) -> Pairs:
    """The legacy layout: a group for each layer of the outermost model, in order."""
    parts = _with_weights(architecture, architecture.model.parts)
    _check_count("layers", parts, len(stored))
    for part, layer in zip(parts, stored, strict=True):
        if part.index is None:
            yield from _split_nested(architecture, part, layer["shapes"])
        else:
            yield part, layer["shapes"]


def _split_nested(architecture: Architecture, model: Part, arrays: Arrays) -> Pairs:
    """Divide a nested model's arrays among its layers.

    They are all in one group, and those that were trainable when it was saved come first.
    """
    leaves = _with_weights(architecture, model.leaves())
    weights = [(leaf, spec) for leaf in leaves for spec in _specs(architecture, leaf)]
    if len(weights) != len(arrays):
        raise _mismatch(
            f"The nested model {quoted(model.name)} has {len(weights)} weight arrays, "
            f"but the file has {len(arrays)}."
        )
    # Prefer the layer names in the arrays' paths. The config may have been saved with other layers
    # frozen, so the order that it implies is only a fallback.
    by_name = {leaf.name: leaf for leaf in leaves}
    folders = ([name for name in path.split("/")[:-1] if name in by_name] for path, _ in arrays)
    owners = [by_name[names[-1]] for names in folders if names]
    if Counter(map(id, owners)) != Counter(id(leaf) for leaf, _ in weights):
        owners = [leaf for leaf, _ in sorted(weights, key=lambda pair: not pair[1].trainable)]
    for leaf in leaves:
        yield leaf, [array for array, owner in zip(arrays, owners, strict=True) if owner is leaf]


def _pair_by_class(
    architecture: Architecture, model: Part, stored: list[StoredLayer], depth: int
) -> Pairs:
    """The newer layout: groups named by class and counter.

    Only the order of the counters is used, because Keras 2.13 counted in twos.
    """
    groups: dict[str, dict[int, list[StoredLayer]]] = defaultdict(lambda: defaultdict(list))
    for layer in stored:
        place = (layer["place"] or [])[depth:]
        kind, counter = _kind_and_counter(place[0] if place else "")
        groups[kind][counter].append(layer)
    parts: dict[str, list[Part]] = defaultdict(list)
    for part in _with_weights(architecture, model.parts):
        parts[_kind_and_counter(snake_case(part.class_name))[0]].append(part)
    for kind in sorted(parts.keys() | groups.keys()):
        _check_count(f"{quoted(kind)} layers", parts[kind], len(groups[kind]))
        for part, (_, layers) in zip(parts[kind], sorted(groups[kind].items()), strict=True):
            if part.index is None:
                yield from _pair_by_class(architecture, part, layers, depth + 1)
            else:
                yield part, _by_folder(_specs(architecture, part), layers, depth + 1)


def _by_folder(specs: list[WeightSpec], layers: list[StoredLayer], depth: int) -> Arrays:
    """A layer's arrays in the order of `specs`. The file lists inner layers alphabetically."""
    folders = [
        [name for name in spec.folder.split("/") if name not in ("", "layer")] for spec in specs
    ]

    def position(layer: StoredLayer) -> int:
        folder = [name.lstrip("_") for name in (layer["place"] or [])[depth:]]
        return folders.index(folder) if folder in folders else len(folders)

    return [array for layer in sorted(layers, key=position) for array in layer["shapes"]]


def _kind_and_counter(group_name: str) -> tuple[str, int]:
    numbered = re.fullmatch(r"(.*)_([0-9]{1,9})", group_name)
    kind, counter = (numbered[1], int(numbered[2])) if numbered else (group_name, 0)
    return "functional" if kind == "model" else kind, counter
