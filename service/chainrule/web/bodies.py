"""Reading request bodies, whatever their Content-Type says."""

import json
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from chainrule import limits, load
from chainrule.errors import BadRequest, InvalidInput
from chainrule.limits import check_json_size, check_limit
from chainrule.load import Lane
from chainrule.web.call import current_call

# Each chunk has to arrive within the server's timeout.
_CHUNK_BYTES = 128 << 10
_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
# Read as int8, an opening bracket becomes +1 and a closing one -1.
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def cut_off() -> BadRequest:
    return BadRequest("The body ended early, so nothing was kept. Send it again.", code="cut_off")


def body_chunks(limit: int) -> Iterator[bytes]:
    """The body as it arrives. The server reports a dropped connection as a normal end."""
    environ = current_call().environ
    declared = int(environ.get("CONTENT_LENGTH") or 0)
    _check_size(declared, limit)
    received, read = 0, environ["wsgi.input"].read
    while chunk := read(_CHUNK_BYTES):
        received += len(chunk)
        _check_size(received, limit)
        yield chunk
        if received == declared:
            return
    if received < declared:
        raise cut_off()


def _check_size(size: int, limit: int) -> None:
    check_limit(size, limit, "The body's size in bytes", "Send less in one request.")


def read_body(limit: int = limits.JSON_BYTES, lane: Lane = load.ORDINARY) -> bytes:
    """The whole body, with a gzip or deflate Content-Encoding undone.

    A large body is written to disk, and the request is then handed off to a helper in `lane`.
    """
    call = current_call()
    if call.received is None:
        call.received = _buffer_or_spool(body_chunks(limit))
    if isinstance(body := call.received, Path):
        load.hand_off(lane)
        body = body.read_bytes()
    if call.environ.get("HTTP_CONTENT_ENCODING") in (None, "identity"):
        return body
    return _decompress(body, limit, lane)


def _buffer_or_spool(chunks: Iterator[bytes]) -> bytes | Path:
    first, size = [], 0
    for chunk in chunks:
        first.append(chunk)
        if (size := size + len(chunk)) > load.LARGE_BODY_BYTES:
            with (path := current_call().scratch() / "body").open("wb") as file:
                file.writelines(chain(first, chunks))
            return path
    return b"".join(first)


def _decompress(body: bytes, limit: int, lane: Lane) -> bytes:
    either_header = zlib.MAX_WBITS | 32
    try:
        if (
            len(zlib.decompressobj(either_header).decompress(body, load.LARGE_BODY_BYTES))
            == load.LARGE_BODY_BYTES
        ):
            load.hand_off(lane)
        decompressor = zlib.decompressobj(either_header)
        plain = decompressor.decompress(body, limit + 1)
    except zlib.error:
        raise BadRequest(
            "The body has a Content-Encoding but is not gzip or deflate data. Use one of those."
        ) from None
    _check_size(len(plain), limit)
    if not decompressor.eof or decompressor.unused_data:
        raise BadRequest("The compressed body is not one whole stream. Compress it again.")
    return plain


def read_json(limit: int = limits.MB, lane: Lane = load.ORDINARY) -> Any:
    return parse_json(read_body(limit, lane))


def refuse_body(cause: str = "This route takes no settings") -> None:
    """Refuse a body on a route that takes none. `{}` and `null` pass, as many clients send them."""
    if b"".join(read_body(limits.MB).split()) not in (b"", b"{}", b"null"):
        message = f"{cause}, so the body would have no effect. Leave it out."
        raise InvalidInput(message, code="unknown_field")


def parse_json(body: bytes) -> Any:
    if not body:
        raise BadRequest("The body is empty. Send JSON, as in curl -d '{…}'.", code="invalid_json")
    try:
        # Editors and PowerShell save JSON with a byte order mark, or as UTF-16.
        if (encoding := json.detect_encoding(body)) != "utf-8":
            body = body.decode(encoding).encode()
        check_json_size(body)
        _check_depth(body)
        return orjson.loads(body)
    except ValueError as error:
        raise BadRequest(
            f"The body is not valid JSON: {error}. Text takes double quotes, and a missing "
            "number is null.",
            code="invalid_json",
        ) from None


def _check_depth(body: bytes) -> None:
    structure = (_ESCAPE.sub(b"", body) if b"\\" in body else body).translate(None, _NOT_STRUCTURE)
    if len(structure) <= limits.JSON_DEPTH:
        return
    # Most strings hold no bracket, and dropping those first keeps the split short.
    brackets = b"".join(structure.replace(b'""', b"").split(b'"')[::2])
    steps = np.frombuffer(brackets.translate(_DEPTH_STEPS), np.int8)
    depth = int(steps.cumsum(dtype=np.int32).max(initial=0))
    check_limit(depth, limits.JSON_DEPTH, "The depth of the JSON", "Nest it less deeply.")
