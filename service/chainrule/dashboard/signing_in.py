"""The browser's copy of an API key: a cookie that scripts and other sites cannot use."""

import re

from flask import Blueprint, redirect, render_template, request
from flask.typing import ResponseReturnValue

from chainrule.dashboard.listing import Query
from chainrule.keys import scope_of
from chainrule.web import current_call, current_store, route
from chainrule.web.access import KEY_COOKIE

blueprint = Blueprint("signing_in", __name__)

# Browsers read "//host" and "/\host" as another site, and drop tabs and line ends first.
_LOCAL_PATH = re.compile(r"/(?![/\\])[^\x00-\x1f]*")


class Destination(Query):
    next: str = "/"

    @property
    def local_path(self) -> str:
        return self.next if _LOCAL_PATH.fullmatch(self.next) else "/"


def login_page(destination: str, problem: str | None = None) -> str:
    return render_template("dashboard/login.html", destination=destination, problem=problem)


@route(blueprint, "GET /login", scope="public", query=Destination)
def form(query: Destination) -> ResponseReturnValue:
    if not current_call().key_required:
        return redirect(query.local_path)
    return login_page(query.local_path)


@route(blueprint, "POST /login", scope="public", query=Destination)
def sign_in(query: Destination) -> ResponseReturnValue:
    key = request.form.get("key", "").strip()
    scope = scope_of(current_store(), key)
    if scope is None:
        return login_page(query.local_path, "That key is wrong or revoked."), 401
    if scope == "predict":
        problem = "That key can only predict. Use one with the scope read or write."
        return login_page(query.local_path, problem), 403
    reply = redirect(query.local_path, 303)
    # Behind a proxy that ends TLS, only the browser knows which scheme it used.
    secure = (request.origin or request.url).startswith("https:")
    reply.set_cookie(KEY_COOKIE, key, httponly=True, samesite="Strict", secure=secure)
    return reply


@route(blueprint, "POST /logout", scope="public")
def sign_out() -> ResponseReturnValue:
    reply = redirect("/login", 303)
    reply.delete_cookie(KEY_COOKIE)
    return reply
