"""How every API process sees a change without a query for each prediction.

A process may cache the version that a name resolved to for `FRESH_SECONDS`, timed from before its
query. A reply that reports a change is delayed that long after the commit. So by the time a client
learns of the change, every older cache entry has expired.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection

from chainrule.store import Store

FRESH_SECONDS = 0.01


def hold_until_fresh() -> None:
    """Wait for cached names to expire. Call it after a change commits, and before reporting it."""
    time.sleep(FRESH_SECONDS)


@contextmanager
def changing(store: Store) -> Iterator[Connection]:
    """A transaction that changes which version a name resolves to. It works on a full disk."""
    with store.deleting() as tx:
        yield tx
    hold_until_fresh()
