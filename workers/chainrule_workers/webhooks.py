"""Sending stored events to the operator's webhook, signed as Standard Webhooks specifies."""

import logging
import time
from datetime import UTC, datetime

import httpx2
import orjson
from sqlalchemy import Row, select
from standardwebhooks import Webhook

from chainrule.names import timestamp
from chainrule.registry import hold_until_fresh
from chainrule.store import NOW, Store
from chainrule.store.tables import events
from chainrule_workers.janitor import survive

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_TIMEOUT_SECONDS = 10
# If its sender dies, an event is due again after this long.
_CLAIM_SECONDS = 15
_LONGEST_DELAY_SECONDS = 300
_LONGEST_PAUSE_SECONDS = 5
_KEPT_SECONDS = 30 * 86_400
_NEXT = (
    select(events.c.id)
    .where(events.c.due_at <= NOW)
    .order_by(events.c.due_at, events.c.position)
    .limit(1)
)


class Sender:
    """Delivers events. Every worker runs a sender, on a thread that no job waits for."""

    def __init__(self, store: Store, url: str, secret: str) -> None:
        self._store, self._url, self._signer = store, url, Webhook(secret)
        self._client = httpx2.Client(timeout=_TIMEOUT_SECONDS, follow_redirects=False)
        self._failures_in_a_row = 0

    def send_forever(self) -> None:
        while True:
            survive(self._send_due_events)
            # However many events are due, a receiver that is down gets few calls.
            time.sleep(min(_LONGEST_PAUSE_SECONDS, _POLL_SECONDS * (1 + self._failures_in_a_row)))

    def _send_due_events(self) -> None:
        while event := self._claim():
            if failure := self._post(event):
                self._failures_in_a_row += 1
                self._retry_later(event, failure)
                return
            self._failures_in_a_row = 0
            with self._store.write() as tx:
                tx.execute(events.delete().filter_by(id=event.id))

    def _claim(self) -> Row | None:
        with self._store.read() as tx:
            if not tx.scalar(_NEXT):
                return None
        claimed = {"attempts": events.c.attempts + 1, "due_at": NOW + _CLAIM_SECONDS}
        with self._store.write() as tx:
            claim = events.update().filter_by(id=tx.scalar(_NEXT)).values(claimed)
            return tx.execute(claim.returning(events)).first()

    def _post(self, event: Row) -> str | None:
        """Send an event, and return the cause if that fails. The reply's body is never read."""
        body = orjson.dumps(
            {"type": event.type, "timestamp": timestamp(event.created_at), "data": event.data}
        )
        # The receiver may call the API at once.
        hold_until_fresh()
        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": event.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(event.id, now, body),
        }
        try:
            with self._client.stream("POST", self._url, content=body, headers=headers) as reply:
                return None if reply.is_success else f"status {reply.status_code}"
        except httpx2.HTTPError as error:
            # The error's text may include the URL, which may include a token.
            return type(error).__name__

    def _retry_later(self, event: Row, cause: str) -> None:
        extra = {"event_id": event.id, "attempt": event.attempts, "cause": cause}
        delay = min(_LONGEST_DELAY_SECONDS, 2 ** (event.attempts - 1))
        with self._store.write() as tx:
            is_stale = events.c.created_at < NOW - _KEPT_SECONDS
            if tx.execute(events.delete().filter_by(id=event.id).where(is_stale)).rowcount:
                logger.error("An event was never received, and is dropped", extra=extra)
            else:
                tx.execute(events.update().filter_by(id=event.id).values(due_at=NOW + delay))
                logger.warning("The webhook did not take an event", extra=extra)
