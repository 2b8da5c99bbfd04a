"""The request in progress, reachable without the cost of Flask's request context."""

from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from threading import Semaphore
from typing import Any

from chainrule.store import Store

# A body up to this size is cheap enough to handle in the API process itself.
SMALL_BODY_BYTES = 64 << 10


@dataclass(slots=True)
class Call:
    """The state of one HTTP request."""

    environ: dict[str, Any]
    store: Store
    stream_slots: Semaphore
    key_required: bool
    # None if there are no helper processes to hand off to, as in a helper itself.
    run_in_helper: Callable[[Callable[[], Any]], Any] | None = None
    # The body once it has been read, in a form that a helper process can be given.
    received: Any = None
    cleanup: ExitStack | None = None
    # The API key's scope, once the key has been checked.
    scope: str = "write"

    def scratch(self) -> Path:
        """A new folder, which lasts until the handler has returned."""
        self.cleanup = self.cleanup or ExitStack()
        declared = int(self.environ.get("CONTENT_LENGTH") or 0)
        is_small = self.run_in_helper is not None and 0 < declared <= SMALL_BODY_BYTES
        return self.cleanup.enter_context(self.store.files.scratch(is_small))

    def clean_up(self) -> None:
        if self.cleanup:
            self.cleanup.close()


active_call: ContextVar[Call] = ContextVar("active_call")
current_call = active_call.get


def current_store() -> Store:
    return current_call().store
