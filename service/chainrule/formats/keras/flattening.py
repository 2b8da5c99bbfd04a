"""A model's config, with any models nested in it, as one flat list of layers."""

from collections.abc import Collection
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

from chainrule.engine.layers import InputLayer, Layer, Shape
from chainrule.errors import InvalidInput, quoted, suggest, within
from chainrule.formats.keras.documents import class_and_config, not_serialized
from chainrule.formats.keras.layer_configs import (
    INPUT_CLASSES,
    require_float32,
    take_dtype,
    take_input_shape,
    translate_layer,
)
from chainrule.formats.keras.wiring import check_call, only_end, read_call
from chainrule.limits import LAYERS, check_limit

MODEL_CLASSES = ("Sequential", "Functional", "Model")

_MODEL_KEYS = ("name", "layers", "trainable", "dtype", "build_input_shape")
_FUNCTIONAL_KEYS = ("input_layers", "output_layers")
_ENTRY_KEYS = ("class_name", "config", "name", "build_config", "compile_config")


@dataclass
class Part:
    """A layer or a nested model, as a weights file knows it."""

    class_name: str
    name: str
    # Where a layer is in the flat list. A model has `parts` instead, in its config's order.
    index: int | None = None
    parts: list["Part"] = field(default_factory=list)

    def leaves(self) -> list["Part"]:
        if self.index is not None:
            return [self]
        return [leaf for part in self.parts for leaf in part.leaves()]


@dataclass
class FlatModel:
    """Layers in an order in which they can run. Place 0 is the input."""

    # Of the Keras that wrote the config, as far as is known: (2, 13) or just (3,).
    release: tuple[int, ...]
    layers: list[Layer] = field(default_factory=lambda: [InputLayer()])
    sources: list[list[int]] = field(default_factory=lambda: [[]])
    input_shape: Shape | None = None
    input_dtype: str | None = None

    def add_model(self, entry: dict[str, Any], source: int, frozen: bool) -> tuple[Part, int]:
        """Append a model's layers, fed by the one at `source`. Also returns its output's place."""
        if isinstance(entry.get("config"), list):  # A Sequential, up to Keras 2.2.2.
            entry = entry | {"config": {"layers": entry["config"]}}
        class_name, config = class_and_config(entry, "model")
        is_chain = class_name == "Sequential"
        with within("config"):
            refuse_unknown_keys(config, _MODEL_KEYS + (() if is_chain else _FUNCTIONAL_KEYS))
            _check_model(config)
            add = self._add_chain if is_chain else self._add_graph
            parts, output = add(config, source, frozen or config.get("trainable") is False)
        if self.input_shape is None and source == 0:
            self.input_shape = _built_shape(entry, config)
        return Part(class_name, str(config.get("name") or class_name.lower()), None, parts), output

    def _add_chain(self, config: dict[str, Any], last: int, frozen: bool) -> tuple[list[Part], int]:
        parts = []
        for position, entry in enumerate(config["layers"]):
            with within(f"layers.{position}", _subject(entry, position)):
                _check_entry(entry, _ENTRY_KEYS)
                if position and entry["class_name"] in INPUT_CLASSES:
                    raise InvalidInput("An InputLayer must come first. Move or remove it.")
                part, last = self._add_entry(entry, [last], frozen)
            parts.append(part)
        return parts, last

    def _add_graph(
        self, config: dict[str, Any], source: int, frozen: bool
    ) -> tuple[list[Part], int]:
        start, end = only_end(config, "input_layers"), only_end(config, "output_layers")
        entries = config["layers"]
        positions = {_name(entry): position for position, entry in enumerate(entries)}
        calls = {}
        for position, entry in enumerate(entries):
            with within(f"layers.{position}", _subject(entry, position)):
                _check_entry(entry, (*_ENTRY_KEYS, "inbound_nodes"))
                calls[_name(entry)] = _checked_call(entry, start, positions)
        parts: dict[str, Part] = {}
        outputs: dict[str, int] = {}
        for name in _running_order({name: call[0] for name, call in calls.items()}, start, end):
            (feeds, keywords), entry = calls[name], entries[positions[name]]
            with within(f"layers.{positions[name]}", _subject(entry, positions[name])):
                first_new = len(self.layers)
                sources = [outputs[feed] for feed in feeds] or [source]
                parts[name], outputs[name] = self._add_entry(entry, sources, frozen)
                check_call(keywords, self.layers[first_new:], self.release)
        return [parts[name] for name in positions], outputs[end]

    def _add_entry(
        self, entry: dict[str, Any], sources: list[int], frozen: bool
    ) -> tuple[Part, int]:
        if entry["class_name"] in MODEL_CLASSES:
            if len(sources) > 1:
                raise InvalidInput("A nested model takes one input. Join its inputs first.")
            return self.add_model(entry, sources[0], frozen)
        class_name, config = class_and_config(entry, "layer")
        shape = take_input_shape(class_name, config)
        # As in Keras, a shape counts only where nothing earlier has set one.
        if len(self.layers) == 1 and self.input_shape is None:
            self.input_shape = shape
        if name := _name(entry):
            config["name"] = name.replace("/", "_")
        if class_name in INPUT_CLASSES:
            self._declare_input(config)
            return Part(class_name, name), sources[0]
        layers = translate_layer(class_name, config, self.release < (3,))
        part = Part(type(layers[0]).__name__, name, len(self.layers))
        for layer in layers:
            self.layers.append(layer.model_copy(update={"trainable": False}) if frozen else layer)
            self.sources.append(sources)
            sources = [len(self.layers) - 1]
        check_limit(len(self.layers), LAYERS, "The number of layers", "Use fewer layers.")
        return part, sources[0]

    def _declare_input(self, config: dict[str, Any]) -> None:
        dtype = take_dtype(config)
        with within("config"):
            layer = InputLayer.parse(config)
            if len(self.layers) == 1 and self.input_dtype is None:
                self.layers[0], self.input_dtype = layer, dtype
            elif dtype != self.input_dtype:
                require_float32(dtype)


def refuse_unknown_keys(given: dict[str, Any], known: Collection[str], hint: str = "") -> None:
    for key in given:
        if key not in known:
            message = f"Unknown field {quoted(key)}. {hint}{suggest(key, known)}"
            raise InvalidInput(message, code="unknown_field", field=key)


def _check_model(config: dict[str, Any]) -> None:
    entries = config.get("layers")
    if not isinstance(entries, list) or not entries:
        raise InvalidInput("A model needs a list of one or more layers.", field="layers")
    check_limit(len(entries), LAYERS, "The number of layers", "Use fewer layers.")
    names = [name for name in map(_name, entries) if name]
    if len(set(names)) < len(names):
        raise InvalidInput(
            f"Several layers are named {quoted(max(names, key=names.count))}. Give each its own "
            "name: one layer cannot be used in two places.",
            field="layers",
        )
    if not isinstance(config.get("trainable"), bool | None):
        raise InvalidInput("trainable must be true or false.", field="trainable")
    require_float32(take_dtype(config))


def _check_entry(entry: Any, keys: Collection[str]) -> None:
    if not isinstance(entry, dict) or "class_name" not in entry:
        raise not_serialized(entry, "layer")
    refuse_unknown_keys(entry, keys, "A layer's settings go inside `config`. ")


def _name(entry: Any) -> str:
    entry = entry if isinstance(entry, dict) else {}
    config = entry.get("config")
    return str(entry.get("name") or (isinstance(config, dict) and config.get("name")) or "")


def _subject(entry: Any, position: int) -> str:
    name = quoted(_name(entry)) if _name(entry) else position
    class_name = entry.get("class_name") if isinstance(entry, dict) else None
    return f"Layer {name} ({class_name[:80]})" if class_name else f"Layer {name}"


def _built_shape(entry: dict[str, Any], config: dict[str, Any]) -> Shape | None:
    """The shape that a model without an input layer was first called with."""
    built = entry.get("build_config")
    shape = built.get("input_shape") if isinstance(built, dict) else None
    return take_input_shape("", {"batch_shape": config.get("build_input_shape") or shape})


def _checked_call(
    entry: dict[str, Any], start: str, names: Collection[str]
) -> tuple[list[str], dict[str, Any]]:
    if not _name(entry):
        raise InvalidInput("Every layer of a Functional model needs a name.", field="name")
    feeds, keywords = read_call(entry)
    for feed in feeds:
        if feed not in names:
            message = f"Its input {quoted(feed)} is no layer. {suggest(feed, names)}"
            raise InvalidInput(message, field="inbound_nodes")
    if not (_name(entry) == start) == (entry["class_name"] in INPUT_CLASSES) == (not feeds):
        raise InvalidInput(
            f"Only {quoted(start)}, which input_layers names, may be an InputLayer, "
            "and every other layer needs inbound_nodes.",
            field="inbound_nodes",
        )
    return feeds, keywords


def _running_order(feeds: dict[str, list[str]], start: str, end: str) -> list[str]:
    try:
        order = list(TopologicalSorter(feeds).static_order())
    except CycleError as error:
        raise InvalidInput(f"The layers {quoted(error.args[1])} form a loop. Break it.") from None
    ends = sorted(feeds.keys() - {feed for names in feeds.values() for feed in names})
    if ends != [end]:
        raise InvalidInput(
            f"output_layers names {quoted(end)}, but the layers that follow {quoted(start)} end "
            f"at {quoted(ends)}. Remove those that do not lead to the output.",
            field="output_layers",
        )
    return order
