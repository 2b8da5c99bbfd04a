"""Logs as one JSON object a line, on standard error."""

import logging
import os
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import orjson

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_RECORD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_CHATTY_LIBRARIES = ("_granian", "alembic", "celery", "kombu", "numba", "h5py")
_FLUSH_SECONDS = 0.1
_MOST_WAITING_LINES = 50_000


class _JsonFormatter(logging.Formatter):
    """Whatever a call passes as `extra`, such as `job_id`, becomes a field of the line."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": round(record.created, 3),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().encode(errors="replace").decode(),
            "pid": record.process,
            **{
                name: value
                for name, value in vars(record).items()
                if name not in _RECORD_ATTRIBUTES
            },
        }
        if request_id.get():
            line["request_id"] = request_id.get()
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return orjson.dumps(line, default=str).decode()


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    for library in _CHATTY_LIBRARIES:
        logging.getLogger(library).setLevel(logging.DEBUG if level == "debug" else logging.WARNING)
    # They log addresses, and a webhook's may hold a token.
    for library in ("httpx2", "httpcore2"):
        logging.getLogger(library).setLevel(logging.WARNING)


def start_request_log() -> deque[dict[str, Any]]:
    """A queue of lines that a thread writes in batches.

    `logging` would cost a fifth of a prediction's time, and a full pipe would stop requests.
    """
    waiting: deque[dict[str, Any]] = deque(maxlen=_MOST_WAITING_LINES)

    def write_until_exit() -> None:
        while threading.main_thread().is_alive() or waiting:
            time.sleep(_FLUSH_SECONDS)
            lines = [
                orjson.dumps(waiting.popleft(), option=orjson.OPT_APPEND_NEWLINE)
                for _ in range(len(waiting))
            ]
            # Processes share the pipe, which keeps only small writes in one piece.
            for start in range(0, len(lines), 8):
                with suppress(OSError):  # A full disk loses these lines, and not the later ones.
                    os.write(sys.stderr.fileno(), b"".join(lines[start : start + 8]))

    threading.Thread(target=write_until_exit, name="request-log").start()
    return waiting
