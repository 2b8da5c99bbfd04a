"""How a Functional config calls its layers, in the notations of Keras 2 and Keras 3."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from chainrule.engine import layers
from chainrule.engine.layers import Layer
from chainrule.engine.layers.base import Call
from chainrule.errors import InvalidInput, quoted

_CONSTANT = "_CONSTANT_VALUE"
_FIRST_ARGUMENTS = ("inputs", "sequences", "query", "x", "x1")
_ATTENTION_MASKS = ("query_mask", "value_mask", "key_mask")
_ATTENTION_FLAGS = ("use_causal_mask", "return_attention_scores")


class Reference(NamedTuple):
    """One output of one call of a layer."""

    layer: str
    call: int
    output: int


class Arguments(NamedTuple):
    """The arguments of one call. A Reference, at any depth, stands for a tensor."""

    positional: list[Any]
    keywords: dict[str, Any]
    is_keras_3: bool = True

    def leaves(self) -> list[Any]:
        """The flattened arguments, in the order in which Keras visits them to sort the graph."""
        keywords = self.keywords if self.is_keras_3 else list(self.keywords.values())
        return list(flattened([self.positional, keywords]))


def flattened(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list):
        for item in value:
            yield from flattened(item)
    else:
        yield value


def references(value: Any, field: str) -> list[Reference]:
    """The references in `value`, flattened. Anything else in it, except None, is refused."""
    leaves = [leaf for leaf in flattened(_resolved(value)) if leaf is not None]
    for leaf in (leaf for leaf in leaves if not isinstance(leaf, Reference)):
        raise _malformed(leaf, field)
    return leaves


def read_calls(entry: dict[str, Any]) -> list[Arguments]:
    calls = entry.get("inbound_nodes") or []
    if not isinstance(calls, list):
        raise _malformed(calls, "inbound_nodes")
    return list(map(_read_call, calls))


def _read_call(call: Any) -> Arguments:
    if isinstance(call, dict) and "args" in call:
        positional, keywords = _resolved(call["args"]), _merged([call.get("kwargs", {})])
        positional = positional if isinstance(positional, list) else [positional]
        first = [keywords.pop(name) for name in _FIRST_ARGUMENTS if name in keywords]
        return Arguments(positional or first, keywords)
    items = list(call.values()) if isinstance(call, dict) else call
    items = items if isinstance(items, list) and not _is_reference(items) else [items]
    keywords = _merged([item[3] for item in items if _is_reference(item) and len(item) == 4])
    return Arguments([_resolved(call)], keywords, is_keras_3=False)


def _merged(keyword_sets: list[Any]) -> dict[str, Any]:
    if not all(isinstance(keywords, dict) for keywords in keyword_sets):
        raise _malformed(keyword_sets, "inbound_nodes")
    pairs = [pair for keywords in keyword_sets for pair in keywords.items()]
    # Keras 3 records an absent mask as null, or as one null for each input.
    return {
        key: _resolved(value)
        for key, value in pairs
        if any(v is not None for v in flattened(value))
    }


def _is_reference(value: object) -> bool:
    return isinstance(value, list) and len(value) in (3, 4) and isinstance(value[0], str)


def _resolved(value: Any) -> Any:
    if _is_reference(value):
        if value[0] == _CONSTANT:
            return value[2]
        if type(value[1]) is not int or type(value[2]) is not int:
            raise _malformed(value, "inbound_nodes")
        return Reference(*value[:3])
    if isinstance(value, dict) and value.get("class_name") == "__keras_tensor__":
        config = value.get("config")
        return _resolved(config.get("keras_history", {}) if isinstance(config, dict) else {})
    if isinstance(value, dict):
        return {key: _resolved(item) for key, item in value.items()}
    return list(map(_resolved, value)) if isinstance(value, list) else value


def _malformed(value: object, field: str) -> InvalidInput:
    return InvalidInput(
        f"{field} holds {quoted(value)} where a layer's output belongs, written "
        '["layer_name", 0, 0]. For a constant, use arithmetic or a Rescaling layer.',
        field=field,
    )


def bind(
    given: Arguments, called: list[Layer], is_model: bool, release: tuple[int, ...]
) -> tuple[list[Reference], Call]:
    """Convert a call's arguments to its input tensors, in the engine's order, and a Call.

    `called` holds the engine layers that make up the layer or nested model that is called.
    """
    keywords, kind = dict(given.keywords), None if is_model else called[0]

    def taken(name: str) -> list[Reference]:
        return references(keywords.pop(name, None), "inbound_nodes")

    inputs, settings = references(given.positional, "inbound_nodes"), dict[str, Any]()
    masks = keywords.pop("mask", None) if kind or release >= (3,) else None
    masks = [] if is_model else masks if isinstance(masks, list) else [masks]
    if isinstance(kind, layers.MultiHeadAttention):
        inputs += taken("value") + taken("key")
        masks = [keywords.pop(name, None) for name in _ATTENTION_MASKS]
        # Keras 3 also passes the value's mask as that of a key which is left out.
        masks = masks[: len(inputs)]
        settings["has_attention_mask"] = "attention_mask" in keywords
        inputs += taken("attention_mask")
    if isinstance(kind, layers.MultiHeadAttention | layers.Attention):
        settings |= {flag: bool(keywords.pop(flag, False)) for flag in _ATTENTION_FLAGS}
    if isinstance(kind, layers.SimpleRNN | layers.LSTM | layers.GRU | layers.Bidirectional):
        inputs += taken("initial_state")
    positions = tuple(position for position, mask in enumerate(masks) if mask is not None)
    if len(masks) > max(1, len(inputs)) or (positions and isinstance(kind, layers.Softmax)):
        keywords["mask"] = masks
    if keywords.get("training") is False:
        # Keras 3.0 to 3.15 record `training=False` for every Dropout, and override it in `fit`.
        settings["always_predicts"] = is_model or not (3,) <= release < (3, 16)
    if keywords.get("training") is False or not any(layer.differs_in_training for layer in called):
        keywords.pop("training", None)
    if keywords:
        listed = " and ".join(f"{key}={quoted(value)}" for key, value in keywords.items())
        raise InvalidInput(
            f"It is called with {listed}, which is not supported. Call it without.",
            code="unsupported_setting",
            field="inbound_nodes",
        )
    return inputs + references(masks, "inbound_nodes"), Call(given_masks=positions, **settings)


def unbind(layer: Layer, inputs: list[Any], is_keras_3: bool) -> Arguments:
    """The reverse of `bind`."""
    call, operands = layer.call, layer.operands(inputs)
    masks = dict(zip(call.given_masks, inputs[len(operands) :], strict=True))
    keywords: dict[str, Any] = {flag: True for flag in _ATTENTION_FLAGS if getattr(call, flag)}
    if call.always_predicts and layer.differs_in_training:
        keywords["training"] = False
    if isinstance(layer, layers.MultiHeadAttention):
        keywords |= {"attention_mask": operands.pop()} if call.has_attention_mask else {}
        keywords |= {_ATTENTION_MASKS[position]: mask for position, mask in masks.items()}
        keywords |= dict(zip(("value", "key"), operands[1:], strict=False))
        return Arguments(operands[:1], keywords, is_keras_3)
    if isinstance(layer, layers.SimpleRNN | layers.LSTM | layers.GRU | layers.Bidirectional):
        keywords |= {"initial_state": operands[1:]} if operands[1:] else {}
        operands, takes_list = operands[:1], False
    else:
        takes_list = layer.takes_several_inputs
    if masks:
        keywords["mask"] = list(map(masks.get, range(len(operands)))) if takes_list else masks[0]
    return Arguments([operands] if takes_list else operands, keywords, is_keras_3)


def written_call(arguments: Arguments, shape_of: Callable[[Reference], list[Any]]) -> Any:
    """One entry of `inbound_nodes`, in the notation of Keras 2 or Keras 3."""

    def written(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(written, value))
        if not isinstance(value, Reference):
            return value
        if not arguments.is_keras_3:
            return list(value)
        config = {"shape": shape_of(value), "dtype": "float32", "keras_history": list(value)}
        return {"class_name": "__keras_tensor__", "config": config}

    keywords = {key: written(value) for key, value in arguments.keywords.items()}
    if arguments.is_keras_3:
        return {"args": written(arguments.positional), "kwargs": keywords}
    (first,) = arguments.positional
    if isinstance(first, Reference):
        return [[*first, keywords]]
    if isinstance(first, list) and isinstance(first[0], Reference):
        return [[*each, keywords] for each in first]
    return [[_CONSTANT, -1, first, keywords]]
