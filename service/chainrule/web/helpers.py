"""Helper processes, which do the heavy part of a request.

There it holds no lock that a prediction needs, and if it runs out of memory, only it is ended.
Both sides are our own code, and what they pickle is what that code has built.
"""

import gc
import resource
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import Pipe, active_children, reduction
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple, TypeVar

from threadpoolctl import threadpool_limits

from chainrule import load, logs
from chainrule.errors import ChainruleError, Unavailable
from chainrule.limits import MB
from chainrule.processes import start_process
from chainrule.settings import Settings
from chainrule.store import Store
from chainrule.web.call import Call, active_call, current_call
from chainrule.web.replies import Headers, as_our_error, stream_file

T = TypeVar("T")

_MOST_IDLE = 2
# A helper that has grown by more than this ends, since a process gives little memory back.
_MOST_GROWTH_BYTES = 400 * MB
# A longer reply goes through a file, and is streamed from there.
_MOST_PIPED_BYTES = 4 * MB


def make_helpers_forever(orders: Connection, settings: Settings) -> None:
    """A process with no threads at work, unlike an API process, and so safe to fork."""
    while True:
        if orders.poll(1):
            with Connection(reduction.recv_handle(orders)) as line:
                start_process("helper", _help, line, settings)
        active_children()  # Collects those that have ended.


class Helpers:
    """Those of one API process."""

    def __init__(self, orders: Connection) -> None:
        self._orders = orders
        self._idle: list[Connection] = []
        self._lock = threading.Lock()

    def run(self, function: Callable[[], T]) -> T:
        call = current_call()
        environ = {name: value for name, value in call.environ.items() if type(value) is str}
        with self._line() as line:
            try:
                line.send(
                    (function, environ, call.key_required, call.received, logs.request_id.get())
                )
                result, error, goes_on = line.recv()
                if isinstance(result, _Spooled):
                    result = stream_file(*result)
                    line.send(None)
            except (EOFError, ConnectionError):
                raise _ended_early() from None
            if not goes_on:
                line.close()
        if error:
            raise error
        return result

    @contextmanager
    def _line(self) -> Iterator[Connection]:
        with self._lock:
            # An idle helper says nothing, so one that can be read from has died.
            self._idle = [line for line in self._idle if not line.poll()]
            if self._idle:
                line = self._idle.pop()
            else:
                line, theirs = Pipe()
                with theirs:
                    reduction.send_handle(self._orders, theirs.fileno(), None)
        yield line
        with self._lock:
            if not line.closed and len(self._idle) < _MOST_IDLE:
                self._idle.append(line)


def here_or_in_helper(function: Callable[[], T]) -> T:
    """Call a picklable function, and if it asks to be handed off, call it again in a helper."""
    run_in_helper = current_call().run_in_helper
    token = load.can_hand_off.set(run_in_helper is not None)
    try:
        return function()
    except load.HandOff as wish:
        lane = wish.lane
    finally:
        load.can_hand_off.reset(token)
    assert run_in_helper
    with lane.turn():
        return run_in_helper(function)


class _Spooled(NamedTuple):
    """A reply whose body is in a file."""

    path: Path
    status: int
    headers: Headers


def _ended_early() -> ChainruleError:
    return Unavailable(
        "The process that worked on this request was killed, most likely for lack of memory. "
        "Try again, send less at once, or give the service more memory.",
        code="out_of_memory",
    )


def _help(line: Connection, settings: Settings) -> None:
    threadpool_limits(1)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("500")
    store, most_bytes = Store(settings), _peak_bytes() + _MOST_GROWTH_BYTES
    with suppress(EOFError, ConnectionError):
        while _answer(line, store, most_bytes):
            if not line.poll(1):
                gc.collect()  # A deleted dataset takes up space for as long as it is mapped.


def _answer(line: Connection, store: Store, most_bytes: int) -> bool:
    """Whether this helper goes on."""
    function, environ, key_required, received, request_id = line.recv()
    logs.request_id.set(request_id)
    active_call.set(
        call := Call(environ, store, threading.Semaphore(), key_required, received=received)
    )
    result = error = None
    try:
        result = function()
        if type(result) is tuple and len(result[0]) > _MOST_PIPED_BYTES:
            (path := call.scratch() / "reply").write_bytes(result[0])
            result = _Spooled(path, *result[1:])
    except Exception as failure:
        result, error = None, as_our_error(failure)
    line.send((result, error, goes_on := _peak_bytes() < most_bytes))
    if isinstance(result, _Spooled):
        line.recv()  # The other side has opened the file.
    call.clean_up()
    return goes_on


def _peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
