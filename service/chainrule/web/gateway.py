"""The one WSGI middleware: request ids, access, metrics and the request log.

It runs for every prediction, so it works on `environ` alone and caches what it can.
"""

import itertools
import os
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from flask import Flask
from werkzeug.exceptions import HTTPException, NotFound
from werkzeug.http import HTTP_STATUS_CODES

from chainrule import logs
from chainrule.store import Store
from chainrule.web.access import check_access
from chainrule.web.call import Call, active_call
from chainrule.web.helpers import Helpers
from chainrule.web.metrics import record_request
from chainrule.web.replies import Headers, error_reply
from chainrule.web.routes import Handler, needed_scope

_REQUEST_ID = re.compile(r"[\w.:=/+-]{1,128}", re.ASCII)
_JOB_PATH = re.compile(r"/jobs/([\w-]+)")
_STATUS_LINES = {status: f"{status} {name}" for status, name in HTTP_STATUS_CODES.items()}


class _MatchedRoute(NamedTuple):
    method: str
    rule: str
    scope: str
    direct_view: Handler | None
    arguments: dict[str, Any]


# Clients choose the method and the path, so neither may become a metric's label unchecked.
_UNMATCHED = _MatchedRoute("other", "unmatched", "predict", None, {})


class Gateway:
    def __init__(
        self, app: Flask, store: Store, key_required: bool, helpers: Helpers | None
    ) -> None:
        self.app, self.store, self.key_required = app, store, key_required
        self.run_in_helper = helpers.run if helpers else None
        self.flask = app.wsgi_app
        self.stream_slots = threading.Semaphore(store.settings.max_open_streams)
        self.find_target = lru_cache(maxsize=1024)(self._find_target)
        self.pid, self.id_prefix, self.serial = os.getpid(), secrets.token_hex(6), itertools.count()
        verbose = store.settings.log_level in ("debug", "info")
        self.log = logs.start_request_log() if verbose else None
        # Inside Flask, so that the dashboard can answer a refusal with its own page.
        app.before_request(self._check_access)
        app.register_error_handler(Exception, error_reply)

    def __call__(self, environ: dict[str, Any], start_response: Callable) -> Iterable[bytes]:
        started = time.perf_counter()
        request_id = environ.get("HTTP_X_REQUEST_ID")
        if not (request_id and _REQUEST_ID.fullmatch(request_id)):
            request_id = f"{self.id_prefix}-{next(self.serial):x}"
        logs.request_id.set(request_id)
        call = Call(environ, self.store, self.stream_slots, self.key_required, self.run_in_helper)
        active_call.set(call)
        target = self.find_target(environ["REQUEST_METHOD"], environ["PATH_INFO"])

        def start_reply(status_line: str, headers: Headers, exc_info: Any = None) -> Any:
            status, seconds = int(status_line[:3]), time.perf_counter() - started
            record_request(target.method, target.rule, status, seconds)
            if self.log is not None:
                self.log.append(self._log_line(environ, request_id, status, seconds, headers))
            ours = [("X-Request-ID", request_id), ("X-Content-Type-Options", "nosniff")]
            return start_response(status_line, headers + ours)

        if target.direct_view is None:
            return self.flask(environ, start_reply)
        try:
            check_access(call, target.scope)
            body, status, headers = target.direct_view(**target.arguments)
        except Exception as failure:
            body, status, headers = error_reply(failure)
        start_reply(_STATUS_LINES[status], headers)
        return [body] if type(body) is bytes else body

    def _find_target(self, method: str, path: str) -> _MatchedRoute:
        if "\0" in path:
            return _UNMATCHED
        try:
            rule, arguments = self.app.url_map.bind("").match(
                path.encode("latin-1").decode(errors="replace"), method, return_rule=True
            )
        except HTTPException:
            return _UNMATCHED
        view = self.app.view_functions[rule.endpoint]
        route = getattr(view, "route", None)
        scope = "public" if rule.endpoint.endswith(".static") else needed_scope(route, method)
        direct = route and route.direct and method != "OPTIONS"
        return _MatchedRoute(method, rule.rule, scope, view if direct else None, dict(arguments))

    def _check_access(self) -> None:
        call = active_call.get()
        path = call.environ["PATH_INFO"]
        check_access(call, self.find_target(call.environ["REQUEST_METHOD"], path).scope)
        # No name holds a NUL, and PostgreSQL cannot even look for one.
        if "\0" in path:
            raise NotFound

    def _log_line(
        self,
        environ: dict[str, Any],
        request_id: str,
        status: int,
        seconds: float,
        headers: Headers,
    ) -> dict[str, Any]:
        path = environ["PATH_INFO"]
        line = {
            "time": time.time(),
            "level": "info",
            "logger": "chainrule.requests",
            "message": "request",
            "pid": self.pid,
            "request_id": request_id,
            "method": environ["REQUEST_METHOD"],
            "path": path[:200],
            "status": status,
            "microseconds": int(seconds * 1e6),
        }
        if "/jobs" in path and (job := _JOB_PATH.search(dict(headers).get("Location", path[:200]))):
            line["job_id"] = job[1]
        return line
