"""Replies: JSON, streams, and errors in each protocol's own form."""

import errno
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson
from flask import Response
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from chainrule import logs
from chainrule.errors import ChainruleError, DamagedFile, DiskFull, Overloaded, TooLarge, quoted
from chainrule.store.disk import DISK_FULL
from chainrule.web.call import current_call

Headers = list[tuple[str, str]]
# The body, status and headers. Both Flask and the gateway's direct routes accept this form.
Reply = tuple[bytes | Iterator[bytes], int, Headers]

_JSON_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
_CHUNK_BYTES = 1 << 18
_log = logging.getLogger(__name__)


def json_reply(
    value: Any, status: int = 200, headers: Iterable[tuple[str, str]] = ()
) -> tuple[bytes, int, Headers]:
    """C-contiguous arrays are written directly, and NaN becomes null."""
    body = orjson.dumps(value, option=_JSON_OPTIONS)
    return body, status, [("Content-Type", "application/json"), *headers]


def stream_file(path: Path, status: int, headers: Headers) -> Reply:
    """The file is opened at once, so it may be removed while it is sent."""
    file = path.open("rb")

    def chunks() -> Iterator[bytes]:
        with file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk

    return chunks(), status, [*headers, ("Content-Length", str(os.fstat(file.fileno()).st_size))]


def has_plain_errors(path: str) -> bool:
    """The clients of TF Serving and Open Inference expect {"error": "a string"}."""
    return path.startswith(("/v1/", "/v2"))


def error_reply(failure: Exception) -> Reply:
    error = as_our_error(failure)
    if isinstance(error, DamagedFile):
        _log.error(error.message)
    headers = []
    if error.status in (429, 503):
        headers.append(("Retry-After", "1"))
    elif error.status == 401:
        headers.append(("WWW-Authenticate", "Bearer"))
    elif isinstance(failure, MethodNotAllowed):
        headers.append(("Allow", ", ".join(sorted(failure.valid_methods or ()))))
    plain = has_plain_errors(current_call().environ["PATH_INFO"])
    return json_reply({"error": error.message if plain else error.as_json()}, error.status, headers)


def as_our_error(failure: Exception) -> ChainruleError:
    if isinstance(failure, ChainruleError):
        return failure
    if isinstance(failure, HTTPException):
        return _routing_error(failure)
    if isinstance(failure, OSError) and failure.errno in (errno.ENOSPC, errno.EDQUOT):
        return DiskFull(DISK_FULL)
    if isinstance(failure, MemoryError):
        return TooLarge("This takes more memory than the service has.", code="out_of_memory")
    _log.error("A request failed", exc_info=failure)
    return ChainruleError(
        f"The service failed. Its log has the cause, under request id {logs.request_id.get()}."
    )


def _routing_error(failure: HTTPException) -> ChainruleError:
    environ = current_call().environ
    path, message = quoted(environ["PATH_INFO"]), failure.description or failure.name
    if isinstance(failure, MethodNotAllowed):
        methods = sorted(set(failure.valid_methods or ()) - {"HEAD", "OPTIONS"})
        message = f"{path} takes {' or '.join(methods)}, not {environ['REQUEST_METHOD']}."
    elif failure.code == 404:
        message = f"There is nothing at {path}. The API is under /api/v1, and /docs lists it."
    error = ChainruleError(message, code=failure.name.lower().replace(" ", "_"))
    error.status = failure.code or 500
    return error


def _take_slot() -> Callable[[], None]:
    """Take a slot for a stream or a long poll, and return the function that releases it.

    Slots are limited, since each such reply holds a thread and polls the database.
    """
    call = current_call()
    if not call.stream_slots.acquire(blocking=False):
        raise Overloaded(
            f"{call.store.settings.max_open_streams} streams and waiting requests are open, which "
            "is the limit. Try again shortly, or poll without `wait`.",
            code="too_many_streams",
        )
    return call.stream_slots.release


@contextmanager
def waiting_slot() -> Iterator[None]:
    """Hold this for the length of a long poll."""
    release = _take_slot()
    try:
        yield
    finally:
        release()


def stream_reply(chunks: Iterator[bytes] | Iterator[str], content_type: str) -> Response:
    """A long-lived streaming reply. A disconnected client is noticed only at the next chunk."""
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    response = Response(chunks, content_type=content_type, headers=headers)
    response.call_on_close(_take_slot())
    return response
