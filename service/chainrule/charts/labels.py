"""Settings as short text."""

from collections.abc import Mapping
from typing import Any


def brief(value: Any) -> str:
    """A JSON value as a person would write it, with a Keras object as a call."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(_nested, value))
    if isinstance(value, Mapping):
        if "class_name" in value:
            config = brief(value.get("config") or {})
            return f"{value['class_name']}({config})" if config else str(value["class_name"])
        return ", ".join(f"{key}={_nested(v)}" for key, v in value.items() if v is not None)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _nested(value: Any) -> str:
    return f"[{brief(value)}]" if isinstance(value, list) else brief(value)


def trial_label(trial: Mapping[str, Any]) -> str:
    """A path is cut down to its last part, and a named choice stands for itself."""
    parts = [
        brief(value) if isinstance(value, str | dict) else f"{path.split('.')[-1]}={_nested(value)}"
        for path, value in trial["settings"].items()
    ]
    return f"#{trial['number']} {', '.join(parts)}"
