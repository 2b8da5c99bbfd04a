"""Writing a trial's settings into the job, by dotted path."""

import copy
from typing import Any

import orjson

from chainrule.errors import InvalidInput, quoted


def job_with(job: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    changed = copy.deepcopy(job)
    # Outer paths go first, so that `optimizer` and its learning rate can both vary.
    for path in sorted(settings, key=lambda path: path.count(".")):
        *parents, last = path.split(".")
        holder: Any = changed
        for part in parents:
            key = _key(holder, part, path)
            inner = holder[key] if isinstance(holder, list) else holder.get(key)
            holder[key] = _opened(inner, part, path)
            holder = holder[key]
        if last in ("lr", "learning_rate") and isinstance(holder, dict):
            holder.pop("learning_rate" if last == "lr" else "lr", None)
        holder[_key(holder, last, path)] = copy.deepcopy(settings[path])
    return changed


def _key(holder: Any, part: str, path: str) -> Any:
    if isinstance(holder, dict):
        return part
    if part not in map(str, range(len(holder))):
        raise InvalidInput(
            f"In the path {quoted(path)}, {quoted(part)} is not a position in a list of "
            f"{len(holder)}. Positions count from 0."
        )
    return int(part)


def _opened(value: Any, name: str, path: str) -> dict[str, Any] | list[Any]:
    """`value` in the long form that a path can enter."""
    if name == "architecture" and isinstance(value, str):
        try:
            value = orjson.loads(value)
        except orjson.JSONDecodeError as error:
            raise InvalidInput(f"The architecture is not valid JSON: {error}.") from None
    elif name == "optimizer" and value is None:
        return {"class_name": "Adam"}
    elif name in ("optimizer", "loss") and isinstance(value, str):
        return {"class_name": value}
    elif name != "architecture" and (value is None or value is True):
        return {}
    if not isinstance(value, dict | list):
        raise InvalidInput(
            f"The path {quoted(path)} leads into {quoted(name)}, which is {quoted(value)}. "
            "Write it out as an object in job."
        )
    return value
