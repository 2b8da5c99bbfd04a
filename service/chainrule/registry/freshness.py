"""How every API process sees a change without a query for each prediction.

A process may reuse what a name resolved to for `FRESH_SECONDS`, timed from before its query. A
reply that reports a change is held that long after the commit, so no older answer outlasts it.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection

from chainrule.store import Store

FRESH_SECONDS = 0.01


def hold_until_fresh() -> None:
    """Call between learning of a committed change and reporting it."""
    time.sleep(FRESH_SECONDS)


@contextmanager
def changing(store: Store) -> Iterator[Connection]:
    """A write that changes what a name resolves to. It works on a full disk."""
    with store.deleting() as tx:
        yield tx
    hold_until_fresh()
