"""Helper processes, which do the heavy part of a request.

Work in a helper holds no lock that a prediction needs, and if it runs out of memory, only the
helper is killed. Pickle is safe here: both ends are our own code, and send only objects that it has
built.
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
# A helper that has grown by more than this exits, since a process returns little memory to the OS.
_MOST_GROWTH_BYTES = 400 * MB
# A longer reply goes through a file, and is streamed from there.
_MOST_PIPED_BYTES = 4 * MB


def make_helpers_forever(maker_pipe: Connection, settings: Settings) -> None:
    """Fork a helper for each pipe end that an API process sends over `maker_pipe`.

    This runs in a process of its own. Unlike an API process, it has no busy threads, so it is safe
    to fork.
    """
    while True:
        if maker_pipe.poll(1):
            with Connection(reduction.recv_handle(maker_pipe)) as pipe:
                start_process("helper", _run_helper, pipe, settings)
        active_children()  # Reaps the helpers that have exited.


class Helpers:
    """The pool of helper processes that one API process uses."""

    def __init__(self, maker_pipe: Connection) -> None:
        self._maker_pipe = maker_pipe
        self._idle: list[Connection] = []
        self._lock = threading.Lock()

    def run(self, function: Callable[[], T]) -> T:
        call = current_call()
        environ = {name: value for name, value in call.environ.items() if type(value) is str}
        with self._borrow_pipe() as pipe:
            try:
                pipe.send(
                    (function, environ, call.key_required, call.received, logs.request_id.get())
                )
                result, error, stays_alive = pipe.recv()
                if isinstance(result, _Spooled):
                    result = stream_file(*result)
                    pipe.send(None)
            except (EOFError, ConnectionError):
                raise _helper_died() from None
            if not stays_alive:
                pipe.close()
        if error:
            raise error
        return result

    @contextmanager
    def _borrow_pipe(self) -> Iterator[Connection]:
        with self._lock:
            # An idle helper sends nothing, so a readable pipe means that it has died.
            self._idle = [pipe for pipe in self._idle if not pipe.poll()]
            if self._idle:
                pipe = self._idle.pop()
            else:
                pipe, helper_end = Pipe()
                with helper_end:
                    reduction.send_handle(self._maker_pipe, helper_end.fileno(), None)
        yield pipe
        with self._lock:
            if not pipe.closed and len(self._idle) < _MOST_IDLE:
                self._idle.append(pipe)


def here_or_in_helper(function: Callable[[], T]) -> T:
    """Call a picklable function, and if it asks to be handed off, call it again in a helper."""
    run_in_helper = current_call().run_in_helper
    token = load.can_hand_off.set(run_in_helper is not None)
    try:
        return function()
    except load.HandOff as hand_off:
        lane = hand_off.lane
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


def _helper_died() -> ChainruleError:
    return Unavailable(
        "The process that worked on this request was killed, most likely for lack of memory. "
        "Try again, send less at once, or give the service more memory.",
        code="out_of_memory",
    )


def _run_helper(pipe: Connection, settings: Settings) -> None:
    threadpool_limits(1)
    # If memory runs out, Linux should kill a helper before the API process.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("500")
    store, most_bytes = Store(settings), _peak_bytes() + _MOST_GROWTH_BYTES
    with suppress(EOFError, ConnectionError):
        while _serve_one_request(pipe, store, most_bytes):
            if not pipe.poll(1):
                gc.collect()  # A deleted dataset takes up space for as long as it is mapped.


def _serve_one_request(pipe: Connection, store: Store, most_bytes: int) -> bool:
    """Run one request from the pipe, and return whether this helper should stay alive."""
    function, environ, key_required, received, request_id = pipe.recv()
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
    pipe.send((result, error, stays_alive := _peak_bytes() < most_bytes))
    if isinstance(result, _Spooled):
        pipe.recv()  # The other side has opened the file.
    call.clean_up()
    return stays_alive


def _peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
