"""Writing a trial's settings into the job, by dotted path."""

import copy
from typing import Any

import orjson

from chainrule.errors import InvalidInput, quoted


def job_with(job: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """A copy of the job request, with each setting written at its dotted path."""
    changed = copy.deepcopy(job)
    # Outer paths go first, so that `optimizer` and its learning rate can both vary.
    for path in sorted(settings, key=lambda path: path.count(".")):
        *parents, last = path.split(".")
        container: Any = changed
        for part in parents:
            key = _key(container, part, path)
            inner = container[key] if isinstance(container, list) else container.get(key)
            container[key] = _expand_shorthand(inner, part, path)
            container = container[key]
        if last in ("lr", "learning_rate") and isinstance(container, dict):
            container.pop("learning_rate" if last == "lr" else "lr", None)
        container[_key(container, last, path)] = copy.deepcopy(settings[path])
    return changed


def _key(container: Any, part: str, path: str) -> Any:
    if isinstance(container, dict):
        return part
    if part not in map(str, range(len(container))):
        raise InvalidInput(
            f"In the path {quoted(path)}, {quoted(part)} is not a position in a list of "
            f"{len(container)}. Positions count from 0."
        )
    return int(part)


def _expand_shorthand(value: Any, name: str, path: str) -> dict[str, Any] | list[Any]:
    """Expand a shorthand, such as the optimizer "adam", to an object that a path can enter."""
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
