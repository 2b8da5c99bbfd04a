"""What templates use to write numbers, times, addresses and curl commands."""

import shlex
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

import numpy as np
import orjson
from flask import request

from chainrule.charts.labels import brief, metric_name
from chainrule.number_text import share
from chainrule.registry import main_scores
from chainrule.web import current_call

_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60))
_SHARES = ("accuracy", "exact_match", "precision", "recall", "r2", "calibration_error")


def number(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,}" if isinstance(value, int) else brief(value)


def as_typed(value: Any, decimal: str | None) -> str:
    """A cell as its column would read it back. With decimal commas, 15,238 is about 15."""
    if not isinstance(value, float):
        return value if isinstance(value, str) else as_json(value)
    return np.format_float_positional(value, trim="-").replace(".", decimal or ".")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def score(value: float | None, metric: str) -> str:
    is_share = value is not None and metric.removeprefix("val_") in _SHARES and 0 <= value <= 1
    return share(value or 0) if is_share else number(value)


def duration(seconds: float) -> str:
    for unit, length in _UNITS:
        if seconds >= 1.5 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.2g} s"


def ago(moment: str) -> str:
    seconds = (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds()
    return "just now" if seconds < 90 else f"{duration(seconds)} ago"


def as_json(value: Any) -> str:
    return orjson.dumps(value).decode()


def path(*segments: object, **query: object) -> str:
    """An address on this service, in which users' names cannot be taken for anything else."""
    given = urlencode({name: value for name, value in query.items() if value is not None})
    joined = "/".join(quote(str(segment), safe="") for segment in segments)
    return f"/{joined}?{given}" if given else f"/{joined}"


def api(*segments: object, **query: object) -> str:
    return path("api", "v1", *segments, **query)


def page_url(cursor: str | None) -> str:
    return path(*request.path.split("/")[1:], **{**request.args.to_dict(), "cursor": cursor})


def curl(address: str, *arguments: str, body: Any = None) -> str:
    words = [request.host_url[:-1] + address, *arguments]
    if body is not None:
        words += ["-d", as_json(body)]
    key = ' -H "Authorization: Bearer $API_KEY"' if key_required() else ""
    return f"curl{key} {shlex.join(words)}"


def key_required() -> bool:
    return current_call().key_required


def can_write() -> bool:
    return current_call().scope == "write"


FILTERS: dict[str, Callable] = {
    function.__name__: function
    for function in (
        ago,
        as_json,
        as_typed,
        brief,
        counted,
        duration,
        main_scores,
        metric_name,
        number,
        score,
        share,
    )
}
GLOBALS: dict[str, Callable] = {
    function.__name__: function for function in (api, can_write, curl, key_required, page_url, path)
}
