"""Which layer feeds which in a Functional config, in the notations of Keras 2 and Keras 3."""

from typing import Any

from chainrule.engine import layers
from chainrule.errors import InvalidInput, quoted

_NOISE = (layers.Dropout, layers.SpatialDropout1D, layers.SpatialDropout2D, layers.GaussianNoise)


def only_end(config: dict[str, Any], key: str) -> str:
    """The name of the one layer in `input_layers` or `output_layers`."""
    names = _references(config.get(key), key)
    if len(names) != 1:
        raise InvalidInput(
            f"A model has one input and one output, and {key} names {len(names)}: "
            f"{quoted(names)}. Join or remove the others.",
            field=key,
        )
    return names[0]


def read_call(entry: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """The layers that feed this one, and the keyword arguments that it was called with."""
    calls = entry.get("inbound_nodes") or []
    if not isinstance(calls, list):
        raise _malformed(calls, "inbound_nodes")
    if len(calls) > 1:
        raise InvalidInput(
            f"inbound_nodes has {len(calls)} entries, and shared layers are not supported. "
            "Use a separate layer in each place.",
            field="inbound_nodes",
        )
    if not calls:
        return [], {}
    (call,) = calls
    if not isinstance(call, dict):
        references = call if isinstance(call, list) and not _is_reference(call) else [call]
        given = [item[3] for item in references if _is_reference(item) and len(item) == 4]
        return _references(call, "inbound_nodes"), _merged(given)
    keywords = _merged([call.get("kwargs", {})])
    tensors = call.get("args") or keywords.pop("inputs", [])
    return _references(tensors, "inbound_nodes"), keywords


def check_call(
    keywords: dict[str, Any], called: list[layers.Layer], release: tuple[int, ...]
) -> None:
    """Refuse arguments that change what the layers do, such as dropout that stays on."""
    has_two_modes = any(
        isinstance(layer, _NOISE)
        or (isinstance(layer, layers.BatchNormalization) and layer.trainable)
        for layer in called
    )
    for key, value in keywords.items():
        # These releases record `training=False` for every Dropout, and override it in `fit`.
        is_overridden = value is False and (3,) <= release < (3, 16)
        if key != "training" or (has_two_modes and not is_overridden):
            raise InvalidInput(
                f"It is called with {key}={quoted(value)}, which is not supported. "
                "Call it with its inputs alone.",
                code="unsupported_setting",
                field="inbound_nodes",
            )


def _merged(keyword_sets: list[Any]) -> dict[str, Any]:
    if not all(isinstance(keywords, dict) for keywords in keyword_sets):
        raise _malformed(keyword_sets, "inbound_nodes")
    pairs = [pair for keywords in keyword_sets for pair in keywords.items()]
    return {key: value for key, value in pairs if not _is_unset(value)}


def _is_unset(value: object) -> bool:
    """Keras 3 records an absent mask as null, or as one null for each input."""
    return value is None or (isinstance(value, list) and all(item is None for item in value))


def _is_reference(value: object) -> bool:
    return isinstance(value, list) and len(value) in (3, 4) and isinstance(value[0], str)


def _references(value: Any, field: str) -> list[str]:
    if _is_reference(value):
        # The call's number is left aside: no layer is called twice. Each has one output.
        if value[2] != 0:
            raise _malformed(value, field)
        return [value[0]]
    if isinstance(value, dict) and value.get("class_name") == "__keras_tensor__":
        config = value.get("config")
        return _references(config.get("keras_history") if isinstance(config, dict) else None, field)
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [name for item in items for name in _references(item, field)]
    raise _malformed(value, field)


def _malformed(value: object, field: str) -> InvalidInput:
    return InvalidInput(
        f"{field} holds {quoted(value)} where a layer's output belongs, written "
        '["layer_name", 0, 0]. For arithmetic with a constant, use a Rescaling layer.',
        field=field,
    )
