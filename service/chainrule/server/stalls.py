"""A time-out for request bodies, which granian lacks: its reads block and cannot be interrupted."""

import threading
import time
from collections.abc import Iterator
from typing import Any

import orjson
from granian.wsgi import impl
from granian.wsgi._impl._threading import ResponseIterWrap

from chainrule.errors import RequestTimeout

_FLUSH_SECONDS = 0.2


def time_out_stalled_bodies(seconds: float) -> None:
    """Call in a server process, before it starts to serve."""
    # When each read in progress began. If the reader removes its entry first, the request goes on.
    # If the watching thread does, the request times out.
    reading: dict[Any, float] = {}
    message = f"The body stalled for {seconds:g} seconds, so nothing was kept. Send it again."

    class TimedInput:
        __slots__ = ("protocol", "stream")

        def __init__(self, stream: Any, protocol: Any) -> None:
            self.stream, self.protocol = stream, protocol

        def read(self, size: int) -> bytes:
            reading[self] = time.monotonic()
            chunk = self.stream.read(size)
            if reading.pop(self, None) is None:
                raise RequestTimeout(message)
            return chunk

    class App(impl.ThreadingWSGIApp):
        def on_request(self, proto: Any, scope: dict[str, Any]) -> None:
            scope["wsgi.input"] = TimedInput(scope["wsgi.input"], proto)
            super().on_request(proto, scope)

    def watch() -> None:
        while True:
            time.sleep(min(1, seconds / 4))
            for stalled, since in reading.copy().items():
                if since < time.monotonic() - seconds and reading.pop(stalled, 0):
                    refusal = [stalled.protocol, RequestTimeout(message)]
                    threading.Thread(target=_hang_up, args=refusal, daemon=True).start()

    impl.ThreadingWSGIApp = App  # type: ignore[misc]
    threading.Thread(target=watch, name="stall-watch", daemon=True).start()


def _hang_up(protocol: Any, error: RequestTimeout) -> None:
    """Send the error with a Content-Length that is one byte too large.

    Only a reply that falls short makes granian close the connection, which ends the blocked read.
    """
    body = orjson.dumps({"error": error.as_json()})

    def chunks() -> Iterator[bytes]:
        yield body
        time.sleep(_FLUSH_SECONDS)

    headers = [("content-type", "application/json"), ("content-length", str(len(body) + 1))]
    protocol.response_iter(error.status, headers, ResponseIterWrap(chunks()))
