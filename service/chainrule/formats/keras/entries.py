"""Checks on the form of a model's config, and of its entry for each layer."""

from collections.abc import Collection
from typing import Any

from chainrule.engine.layers import Shape
from chainrule.errors import InvalidInput, quoted, suggest
from chainrule.formats.keras.documents import not_serialized
from chainrule.formats.keras.layer_configs import (
    INPUT_CLASSES,
    require_float32,
    take_dtype,
    take_input_shape,
)
from chainrule.formats.keras.wiring import Arguments, Reference
from chainrule.limits import check_layer_count

MODEL_CLASSES = ("Sequential", "Functional", "Model")

_MODEL_KEYS = ("name", "layers", "trainable", "dtype", "build_input_shape")
_FUNCTIONAL_KEYS = ("input_layers", "output_layers")
_ENTRY_KEYS = ("class_name", "config", "name", "build_config", "compile_config")


def refuse_unknown_keys(given: dict[str, Any], known: Collection[str], hint: str = "") -> None:
    for key in given:
        if key not in known:
            message = f"Unknown field {quoted(key)}. {hint}{suggest(key, known)}"
            raise InvalidInput(message, code="unknown_field", field=key)


def check_model(config: dict[str, Any], is_sequential: bool) -> None:
    refuse_unknown_keys(config, _MODEL_KEYS + (() if is_sequential else _FUNCTIONAL_KEYS))
    entries = config.get("layers")
    if not isinstance(entries, list) or not entries:
        raise InvalidInput("A model needs a list of one or more layers.", field="layers")
    is_input = (
        isinstance(each, dict) and each.get("class_name") == "InputLayer" for each in entries
    )
    check_layer_count(len(entries), sum(is_input))
    names = [name for name in map(name_of, entries) if name]
    if len(set(names)) < len(names):
        raise InvalidInput(
            f"Several layers are named {quoted(max(names, key=names.count))}. Give each its own "
            "name. To use one layer twice, give it two inbound_nodes in a Functional model.",
            field="layers",
        )
    if not isinstance(config.get("trainable"), bool | None):
        raise InvalidInput("trainable must be true or false.", field="trainable")
    require_float32(take_dtype(config))


def check_entry(entry: Any, is_sequential: bool) -> None:
    if not isinstance(entry, dict) or "class_name" not in entry:
        raise not_serialized(entry, "layer")
    known = _ENTRY_KEYS + (() if is_sequential else ("inbound_nodes",))
    refuse_unknown_keys(entry, known, "A layer's settings go inside `config`. ")
    if not (is_sequential or name_of(entry)):
        raise InvalidInput("Every layer of a Functional model needs a name.", field="name")


def check_calls(
    entry: dict[str, Any], calls: list[Arguments], input_names: list[str], names: Collection[str]
) -> None:
    feeds = [
        [leaf.layer for leaf in call.leaves() if isinstance(leaf, Reference)] for call in calls
    ]
    for feed in (feed for each in feeds for feed in each if feed not in names):
        message = f"Its input {quoted(feed)} is no layer. {suggest(feed, names)}"
        raise InvalidInput(message, field="inbound_nodes")
    is_input = entry["class_name"] in INPUT_CLASSES
    if input_names.count(name_of(entry)) != is_input or is_input == bool(calls) or not all(feeds):
        raise InvalidInput(
            f"input_layers must name each InputLayer once, and names {quoted(input_names)}. Every "
            'other layer needs inbound_nodes, such as [[["layer_name", 0, 0]]].',
            field="inbound_nodes",
        )


def name_of(entry: Any) -> str:
    entry = entry if isinstance(entry, dict) else {}
    config = entry.get("config")
    return str(entry.get("name") or (isinstance(config, dict) and config.get("name")) or "")


def subject(entry: Any, position: int) -> str:
    """How an error message names the layer, such as "Layer 2 (Dense)"."""
    name = quoted(name_of(entry)) if name_of(entry) else position
    class_name = entry.get("class_name") if isinstance(entry, dict) else None
    return f"Layer {name} ({class_name[:80]})" if class_name else f"Layer {name}"


def built_shape(entry: dict[str, Any], config: dict[str, Any]) -> Shape | None:
    """The shape that a model without an input layer was first called with."""
    built = entry.get("build_config")
    shape = built.get("input_shape") if isinstance(built, dict) else None
    return take_input_shape("", {"batch_shape": config.get("build_input_shape") or shape})
