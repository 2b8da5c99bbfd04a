"""Holding a claimed job: an attempt can write only while it is the job's current one."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import Connection, Row

from chainrule.errors import DiskFull, Unavailable
from chainrule.jobs import record_ends
from chainrule.store import NOW, Store
from chainrule.store.tables import jobs

OUTAGES = (Unavailable, DiskFull)


class LeaseLost(Exception):
    """The job was cancelled, deleted or handed to another attempt."""


def heartbeat_seconds(store: Store) -> float:
    return min(1.0, store.settings.lease_seconds / 4)


class Lease:
    """One attempt's hold on a job."""

    def __init__(self, store: Store, job: Row) -> None:
        self.store = store
        self.job = job
        self.cancel_requested = False
        self._guarded = (
            jobs.update()
            .where(jobs.c.id == job.id, jobs.c.attempt == job.attempt, jobs.c.status == "running")
            .values(lease_expires_at=NOW + store.settings.lease_seconds)
            .returning(jobs.c.cancel_requested)
        )

    @contextmanager
    def write(self, **values: Any) -> Iterator[Connection]:
        """A transaction that renews the lease and sets columns of the job, or raises LeaseLost."""
        with self.store.write() as tx:
            held = tx.execute(self._guarded.values(values)).first()
            if held is None:
                raise LeaseLost
            self.cancel_requested = held.cancel_requested
            yield tx
            if "status" in values:
                record_ends(tx, [self.job.id])

    def update(self, **values: Any) -> None:
        with self.write(**values):
            pass

    @contextmanager
    def kept_alive(self) -> Iterator[None]:
        """Heartbeats come from a thread, so a long download or step does not cost the lease."""
        done = threading.Event()

        def beat() -> None:
            with suppress(LeaseLost):
                while not done.wait(heartbeat_seconds(self.store)):
                    with suppress(*OUTAGES):
                        self.update()

        threading.Thread(target=beat, name="heartbeat", daemon=True).start()
        try:
            yield
        finally:
            done.set()
