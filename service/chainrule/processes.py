"""Child processes that are restarted when they die, and never outlive their parent."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.process import BaseProcess
from typing import Any

from chainrule.logs import configure_logging

# Forked children inherit the imports and the compiled kernels, so they are ready at once. The
# system libraries of macOS may crash after a fork.
START_METHOD = "spawn" if sys.platform == "darwin" else "fork"
_POLL_SECONDS = 0.05
_RESTART_SECONDS = 1
_STOP_SECONDS = 15
_ORPHAN_SECONDS = 2
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_log = logging.getLogger(__name__)


def when_orphaned(parent: int, action: Callable[[], object]) -> None:
    """Call `action` when the parent has died. This polls, since a killed parent sends no signal."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        action()

    threading.Thread(target=watch, name="parent-watch", daemon=True).start()


def supervise(
    parts: Mapping[str, Callable[[], object]], on_start: Callable[[], object] = lambda: None
) -> None:
    """Run each part in a process of its own until a signal says to stop."""
    signals: list[int] = []
    for number in _STOP_SIGNALS:
        # Under nohup, a closed terminal must stay harmless.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: signals.append(received))
    children = {name: _start(name, part) for name, part in parts.items()}
    try:
        on_start()
        while not signals:
            time.sleep(_POLL_SECONDS)
            for name, child in children.items():
                if not child.is_alive() and not signals:
                    _log.error("The %s ended with status %s. Restarting it.", name, child.exitcode)
                    _kill_group(child)
                    time.sleep(_RESTART_SECONDS)
                    children[name] = _start(name, parts[name])
    finally:
        _stop(list(children.values()))


def start_process(name: str, target: Callable[..., object], *arguments: Any) -> BaseProcess:
    level = logging.getLevelName(logging.getLogger().level).lower()
    context: Any = multiprocessing.get_context(START_METHOD)
    child = context.Process(target=_run, args=(level, target, arguments), name=name)
    child.start()
    return child


def _run(log_level: str, target: Callable[..., object], arguments: tuple) -> None:
    configure_logging(log_level)
    try:
        target(*arguments)
    except Exception:
        _log.exception("The %s failed.", multiprocessing.current_process().name)
        sys.exit(1)


def _start(name: str, part: Callable[[], object]) -> BaseProcess:
    return start_process(name, _run_part, part, os.getpid())


def _run_part(part: Callable[[], object], supervisor: int) -> None:
    # In a group of its own, Ctrl-C does not reach a training process before it has saved a
    # checkpoint, and whatever the part starts can be killed together.
    os.setpgid(0, 0)
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    when_orphaned(supervisor, _stop_own_group)
    part()


def _stop_own_group() -> None:
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_ORPHAN_SECONDS)
    os.killpg(0, signal.SIGKILL)


def _stop(children: list[BaseProcess]) -> None:
    for child in children:
        child.terminate()
    deadline = time.monotonic() + _STOP_SECONDS
    while any(child.is_alive() for child in children) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    for child in children:
        _kill_group(child)


def _kill_group(child: BaseProcess) -> None:
    assert child.pid
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
