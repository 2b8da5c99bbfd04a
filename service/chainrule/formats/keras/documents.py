"""Parsing Keras's JSON, without the wrappers and bookkeeping keys that its serializers add.

A module that the JSON names is never imported.
"""

import json
import re
from typing import Any

from chainrule.errors import InvalidInput, quoted
from chainrule.formats.model_files import TENSORFLOW_JS
from chainrule.limits import ARCHITECTURE_BYTES, JSON_DEPTH, check_limit

Document = bytes | str | dict[str, Any]

# Put before the class name of a Keras 3 operation, because a layer may have the same name.
OPERATION_PREFIX = "ops."

_KERAS_PACKAGES = ("keras", "keras_core", "tf_keras", "tensorflow")
_BOOKKEEPING = ("module", "registered_name", "shared_object_id", "__passive_serialization__")
_WRAPPED_VALUES = ("__tuple__", "__numpy__", "__tensor__", "TensorShape")


def load_document(given: object, what: str = "architecture") -> dict[str, Any]:
    """A fresh copy of a JSON object, or of the text of one, with plain values throughout."""
    document = json.dumps(given, separators=(",", ":")) if isinstance(given, dict) else given
    # `json.dump(model.to_json(), file)` is a common slip, and encodes the text twice.
    for _ in range(2):
        if isinstance(document, bytes | str):
            document = _parse(document, what)
    if not isinstance(document, dict):
        raise InvalidInput(
            f"The {what} must be a JSON object with class_name and config, as Keras's to_json() "
            f"writes it, not {quoted(document)}."
        )
    if "modelTopology" in document or "weightsManifest" in document:
        raise InvalidInput(TENSORFLOW_JS, code="unknown_format")
    return _plain(document, what, 0)


def check_size(text: bytes | str, what: str = "architecture") -> None:
    fix = "Use fewer layers, and send large arrays as weights, not as settings."
    check_limit(len(text), ARCHITECTURE_BYTES, f"The size of the {what}", fix)


def _parse(text: bytes | str, what: str) -> Any:
    check_size(text, what)
    try:
        document = json.loads(text)  # Not orjson: Keras writes Infinity, and editors add a BOM.
        # This refuses a lone surrogate, which could not be encoded in a response.
        json.dumps(document, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        place = ""
        if isinstance(error, json.JSONDecodeError):
            place = f" at line {error.lineno}, column {error.colno}"
        raise InvalidInput(
            f"The {what} is not valid JSON{place}. Send what Keras's to_json() writes."
        ) from None
    return document


def _plain(value: Any, what: str, depth: int) -> Any:
    if depth > JSON_DEPTH:
        raise InvalidInput(f"The {what} is nested more than {JSON_DEPTH} deep. Flatten it.")
    if isinstance(value, list):
        return [_plain(item, what, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    value = {key: _plain(item, what, depth + 1) for key, item in value.items()}
    if value.get("type") == "ndarray":  # How Keras 2.2 wrote the settings of a ReLU.
        return value.get("value")
    if "class_name" not in value:
        return value
    class_name, config = value["class_name"], value.get("config")
    if class_name in _WRAPPED_VALUES:
        return config.get("value") if isinstance(config, dict) else value.get("items", config)
    if class_name == "function" and isinstance(config, str):
        # Keras 2 gives "builtins" as the module of every function, including its own.
        module = value.get("module", "builtins")
        is_built_in = module == "builtins" or str(module).split(".")[0] in _KERAS_PACKAGES
        return config if is_built_in else f"{module or '__main__'}.{config}"
    kept = {key: item for key, item in value.items() if key not in _BOOKKEEPING}
    return kept | {"class_name": _qualified_name(value)}


def _qualified_name(component: dict[str, Any]) -> str:
    """The class name. A custom class keeps its module, so it is not mistaken for a Keras class."""
    name, module = str(component["class_name"]), component.get("module")
    registered = str(component.get("registered_name") or "")
    if module is None and ">" in registered:
        return registered
    if module is None and registered and "module" in component:
        return f"__main__.{name}"
    if re.match(r"keras(\.src)?\.ops\b", str(module)):
        return OPERATION_PREFIX + name
    if module is None or str(module).split(".")[0] in _KERAS_PACKAGES:
        return name
    return f"{module}.{name}"


def class_and_config(component: object, what: str) -> tuple[str, dict[str, Any]]:
    """The two parts of a serialized object. The config is a copy."""
    if not isinstance(component, dict) or "class_name" not in component:
        raise not_serialized(component, what)
    config = component.get("config", {})
    if not isinstance(config, dict):
        raise InvalidInput(f"The config must be an object, not {quoted(config)}.", field="config")
    return component["class_name"], dict(config)


def not_serialized(value: object, what: str) -> InvalidInput:
    form = '{"class_name": …, "config": {…}}'
    return InvalidInput(f"A {what} is written {form}, not {quoted(value)}.")
