"""Who may call: the Host header, the calling site, and API keys."""

from functools import lru_cache
from typing import Any

from werkzeug.http import parse_cookie

from chainrule.errors import Forbidden, Unauthorized, quoted
from chainrule.keys import SCOPES, scope_of
from chainrule.settings import host_name, is_loopback
from chainrule.web.call import Call

KEY_COOKIE = "chainrule_key"
_FORWARDING = (
    *("HTTP_FORWARDED", "HTTP_VIA", "HTTP_X_REAL_IP"),
    *("HTTP_X_FORWARDED_FOR", "HTTP_X_FORWARDED_HOST", "HTTP_X_FORWARDED_PROTO"),
)


def check_access(call: Call, needed: str) -> None:
    environ, allowed_hosts = call.environ, call.store.settings.allowed_names
    # A proxy opens a loopback address to everyone who can reach the proxy.
    call.key_required = call.key_required or not environ.keys().isdisjoint(_FORWARDING)
    # The Host header is always checked when no key is required. With keys, it is checked only if
    # allowed hosts are configured, and not on public routes, since health probes use any address.
    if not call.key_required or (allowed_hosts and needed != "public"):
        _check_host(environ.get("HTTP_HOST", ""), allowed_hosts)
    if "HTTP_ORIGIN" in environ or "HTTP_SEC_FETCH_SITE" in environ:
        _check_site(environ, allowed_hosts)
    if needed != "public":
        _check_key(call, needed)


@lru_cache(maxsize=64)
def _check_host(host: str, allowed_hosts: frozenset[str]) -> None:
    """Block DNS rebinding: a page can point its own name at 127.0.0.1, but cannot fake Host."""
    if not (is_loopback(host_name(host)) or host_name(host) in allowed_hosts):
        raise Forbidden(
            f"This service does not answer to the host {quoted(host)}. Behind a proxy, add that "
            "name to CHAINRULE_ALLOWED_HOSTS.",
            code="foreign_host",
        )


def _check_site(environ: dict[str, Any], allowed_hosts: frozenset[str]) -> None:
    """Refuse a browser's cross-site request, unless the user is following a link."""
    site, origin = environ.get("HTTP_SEC_FETCH_SITE"), environ.get("HTTP_ORIGIN")
    if site not in (None, "same-origin", "none"):
        followed_link = environ.get("HTTP_SEC_FETCH_DEST") == "document"
        allowed = followed_link and environ["REQUEST_METHOD"] == "GET"
    elif site or origin is None:
        allowed = True
    else:
        authority = origin.partition("://")[2]
        allowed = authority == environ.get("HTTP_HOST") or host_name(authority) in allowed_hosts
    if not allowed:
        raise Forbidden(
            "Pages of other sites may not call this service. Call it from a server or a script.",
            code="cross_site",
        )


def _check_key(call: Call, needed: str) -> None:
    scheme, _, key = call.environ.get("HTTP_AUTHORIZATION", "").partition(" ")
    if scheme.lower() != "bearer":
        if not call.key_required:
            return
        key = parse_cookie(call.environ).get(KEY_COOKIE, "")
    if not key:
        raise Unauthorized(
            "This service needs an API key. Send the header 'Authorization: Bearer KEY', or in a "
            "browser sign in at /login. `chainrule keys create` makes a key."
        )
    scope = scope_of(call.store, key.strip())
    if scope is None:
        raise Unauthorized("This API key is wrong or revoked. `chainrule keys create` makes one.")
    call.scope = scope
    if SCOPES.index(scope) < SCOPES.index(needed):
        raise Forbidden(
            f"This key has the scope {scope!r}, and the request needs {needed!r}. Make another "
            f"with `chainrule keys create --scope {needed}`.",
            code="insufficient_scope",
        )
