"""Claiming a job, and holding it: every write by an attempt is guarded by its number."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import Connection, Row, func, select

from chainrule.errors import DiskFull, Unavailable
from chainrule.jobs import record_ends
from chainrule.store import NOW, Store
from chainrule.store.tables import jobs
from chainrule_workers.cores import ONE_THREAD_WORK, Machine

OUTAGES = (Unavailable, DiskFull)
# A one-thread job of this many multiply-adds is over in moments, so it need not wait for a core.
_BRIEF_WORK = 1e9

_OLDEST = (
    select(jobs.c.id, jobs.c.threads, jobs.c.work_per_step)
    .where(jobs.c.status == "queued")
    .order_by(jobs.c.position)
    .limit(1)
)
_OLDEST_BRIEF = _OLDEST.where(jobs.c.work <= _BRIEF_WORK, jobs.c.work_per_step <= ONE_THREAD_WORK)


class LeaseLost(Exception):
    """The job was cancelled, deleted or handed to another attempt."""


def heartbeat_seconds(store: Store) -> float:
    return min(1.0, store.settings.lease_seconds / 4)


def has_queued_jobs(tx: Connection) -> bool:
    return tx.execute(_OLDEST).first() is not None


def claim(store: Store, machine: Machine) -> Row | None:
    """Start the oldest queued job, unless it has to wait for cores."""
    with store.write() as tx:
        if not (chosen := _choose(tx, machine)):
            return None
        job = tx.execute(
            jobs.update()
            .where(jobs.c.id == chosen.id, jobs.c.status == "queued")
            .values(
                status="running",
                attempt=jobs.c.attempt + 1,
                lease_expires_at=NOW + store.settings.lease_seconds,
                started_at=func.coalesce(jobs.c.started_at, NOW),
                threads=_threads(chosen, machine),
                machine=machine.name,
            )
            .returning(jobs)
        ).one()
        more = has_queued_jobs(tx)
    if more:
        store.wake_workers()
    return job


def _choose(tx: Connection, machine: Machine) -> Row | None:
    if not (oldest := tx.execute(_OLDEST).first()):
        return None
    here = select(jobs.c.threads).where(jobs.c.status == "running", jobs.c.machine == machine.name)
    if machine.has_room(_threads(oldest, machine), list(tx.scalars(here))):
        return oldest
    return tx.execute(_OLDEST_BRIEF).first()


def _threads(job: Row, machine: Machine) -> int:
    """Later attempts keep the first one's count, so that they round as it did."""
    return job.threads or machine.threads_for(job.work_per_step)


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
