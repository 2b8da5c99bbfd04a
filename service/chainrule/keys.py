"""API keys. Only their digests are stored."""

import hashlib
import secrets
import time
from typing import Any

from sqlalchemy import Connection, delete, select, update

from chainrule.errors import NotFound, quoted
from chainrule.store import NOW, Store, insert_row
from chainrule.store.tables import api_keys

# Each scope includes those before it.
SCOPES = ("predict", "read", "write")
_CONFIGURED_NAME = "CHAINRULE_API_KEY"
# API processes reuse the list of keys this long, so a change waits as long before it is reported.
_FRESH_SECONDS = 0.25
_LIVE = api_keys.c.revoked_at.is_(None)


def _digest(key: str) -> str:
    # A slow hash protects guessable passwords. These keys are random, and checked on every request.
    return hashlib.sha256(key.encode()).hexdigest()


def _add(tx: Connection, name: str, scope: str, key: str | None = None) -> dict[str, str]:
    key = key or f"cr_{secrets.token_hex(24)}"
    row = insert_row(tx, api_keys, name=name, scope=scope, digest=_digest(key))
    return {"id": row.id, "key": key}


def create_key(store: Store, name: str, scope: str) -> dict[str, str]:
    with store.write() as tx:
        created = _add(tx, name, scope)
    time.sleep(_FRESH_SECONDS)
    return created


def ensure_first_key(store: Store) -> str | None:
    """Store the configured key, or else make one if there is none. Returns a key that was made."""
    configured = store.settings.api_key
    with store.write() as tx:
        if configured and not tx.scalar(
            select(api_keys.c.id).filter_by(digest=_digest(configured))
        ):
            # Whoever changes the variable expects the old value to stop working.
            tx.execute(delete(api_keys).where(api_keys.c.name == _CONFIGURED_NAME, _LIVE))
            _add(tx, _CONFIGURED_NAME, "write", configured)
        if tx.scalar(select(api_keys.c.id).where(_LIVE).limit(1)):
            return None
        return _add(tx, "first", "write")["key"]


def list_keys(store: Store) -> list[Any]:
    with store.read() as tx:
        return list(tx.execute(select(api_keys).order_by(api_keys.c.position)))


def revoke_key(store: Store, reference: str) -> str:
    """Revoke by id, by the key itself, or by a name that only one live key has."""
    named = (api_keys.c.name == reference) & _LIVE
    matches = (api_keys.c.id == reference) | (api_keys.c.digest == _digest(reference)) | named
    with store.deleting() as tx:
        ids = tx.scalars(select(api_keys.c.id).where(matches)).all()
        if len(ids) != 1:
            raise NotFound(
                f"{quoted(reference)} matches {len(ids)} keys. "
                "Give an id from `chainrule keys list`."
            )
        tx.execute(update(api_keys).filter_by(id=ids[0]).where(_LIVE).values(revoked_at=NOW))
    time.sleep(_FRESH_SECONDS)
    return ids[0]


_recent: dict[Store, tuple[float, dict[str, str]]] = {}


def scope_of(store: Store, key: str) -> str | None:
    """The scope of a live key. Costs one query for all the requests of a quarter second."""
    asked_at = time.monotonic()
    expires_at, scopes = _recent.get(store, (0.0, {}))
    if asked_at >= expires_at:
        with store.read() as tx:
            rows = tx.execute(select(api_keys.c.digest, api_keys.c.scope).where(_LIVE))
            scopes = {row.digest: row.scope for row in rows}
        _recent[store] = (asked_at + _FRESH_SECONDS, scopes)
    return scopes.get(_digest(key))
