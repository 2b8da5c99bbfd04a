"""The request in progress, reachable without the cost of Flask's request context."""

from contextvars import ContextVar
from dataclasses import dataclass
from threading import Semaphore
from typing import Any

from chainrule.store import Store


@dataclass(slots=True)
class Call:
    environ: dict[str, Any]
    store: Store
    stream_slots: Semaphore
    key_required: bool


active_call: ContextVar[Call] = ContextVar("active_call")
current_call = active_call.get


def current_store() -> Store:
    return current_call().store
