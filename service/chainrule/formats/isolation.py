"""Runs parsers of untrusted files in a process that may crash, hang or run out of memory.

Only JSON and raw array bytes cross the pipe, so a subverted parser cannot send code back.
"""

import errno
import importlib
import json
import os
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any

import numpy as np

from chainrule.errors import ChainruleError, DiskFull, InvalidInput, TooLarge
from chainrule.limits import GB

_ERRORS = {kind.status: kind for kind in (TooLarge, DiskFull)}
_CACHE_VARIABLES = ("HOME", "NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
# Each process may use all of its memory allowance, so only a few run at once.
_process_slots = threading.BoundedSemaphore(4)


@contextmanager
def disposable_process(
    *, seconds: int = 60, memory_bytes: int = 4 * GB
) -> Iterator[Callable[..., Any]]:
    """Gives `call(function, *arguments)`, which runs a module-level function in a new process.

    Arguments are JSON values, and paths arrive as strings. Results are JSON values with arrays
    anywhere inside. The function's module should import little: the caller waits for it.
    """
    command = [sys.executable, "-P", "-m", __name__, str(seconds), str(memory_bytes)]
    pipe = subprocess.PIPE
    with (
        _process_slots,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, env=_environment()) as child,
    ):
        try:
            yield partial(_call, child)
        finally:
            child.kill()
            # Unlike closing stdin, this does not raise if a request is still in the buffer.
            child.communicate()


def _environment() -> dict[str, str]:
    """The child's environment: no API keys or passwords, no HDF5 plugins and one BLAS thread."""
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
        **{name: os.environ[name] for name in _CACHE_VARIABLES if name in os.environ},
        "HDF5_PLUGIN_PRELOAD": "::",
        "OPENBLAS_NUM_THREADS": "1",
    }


def _call(child: subprocess.Popen[bytes], function: Callable[..., Any], *arguments: Any) -> Any:
    assert child.stdin and child.stdout
    request = json.dumps([function.__module__, function.__name__, arguments], default=os.fspath)
    try:
        child.stdin.write(request.encode() + b"\n")
        child.stdin.flush()
        reply = _receive(child.stdout)
    except (BrokenPipeError, EOFError):
        outcome = "took too long" if child.wait() == -signal.SIGALRM else "crashed the parser"
        raise _unreadable(f"reading it {outcome}") from None
    if "error" in reply:
        raise _ERRORS.get(reply["status"], InvalidInput)(**reply["error"])
    return reply["result"]


def _unreadable(cause: str) -> InvalidInput:
    return InvalidInput(
        f"The file is damaged or incomplete: {cause}. Save it again, and upload all of it.",
        code="unreadable_file",
    )


def _send(reply: dict[str, Any], pipe: IO[bytes]) -> None:
    """Write one line of JSON with a placeholder for each array, and then the arrays' bytes."""
    arrays = []

    def placeholder(array: np.ndarray) -> dict[str, Any]:
        arrays.append(array)
        return {"$array": array.shape, "dtype": array.dtype.str}

    pipe.write(json.dumps(reply, default=placeholder).encode() + b"\n")
    for array in arrays:
        pipe.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> dict[str, Any]:
    def read_array(value: dict[str, Any]) -> Any:
        if "$array" not in value:
            return value
        size = np.dtype(value["dtype"]).itemsize * int(np.prod(value["$array"]))
        data = bytearray(size)
        if pipe.readinto(data) < size:  # type: ignore[attr-defined]
            raise EOFError
        return np.frombuffer(data, value["dtype"]).reshape(value["$array"])

    line = pipe.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    return json.loads(line, object_hook=read_array)


def _answer(module: str, name: str, arguments: list[Any]) -> dict[str, Any]:
    function = getattr(importlib.import_module(module), name)
    try:
        return {"result": function(*arguments)}
    except Exception as cause:  # libhdf5 and zipfile report damage with nearly any exception.
        error = _as_user_error(cause)
        parts = ("cause", "code", "details", "fixes", "advice")
        return {"error": {part: getattr(error, part) for part in parts}, "status": error.status}


def _as_user_error(cause: Exception) -> ChainruleError:
    if isinstance(cause, ChainruleError):
        return cause
    if isinstance(cause, MemoryError):
        return TooLarge("Reading the file takes more memory than is allowed. Send a smaller one.")
    if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
        return DiskFull("The disk is full. Delete datasets or versions, then try again.")
    return _unreadable(str(cause)[:200] or type(cause).__name__)


def _serve(seconds: int, memory_bytes: int) -> None:
    # SIGALRM's default action ends the process even inside a C loop, or if the parent has died.
    signal.alarm(seconds)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError, OSError):  # The limit in force is lower, or macOS refuses it.
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    for request in sys.stdin:
        _send(_answer(*json.loads(request)), sys.stdout.buffer)


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))
