"""One process's jobs, one after another."""

import contextvars
import threading
import time
from contextlib import suppress

from sqlalchemy import ColumnElement, Row

from chainrule.health import note_worker_alive
from chainrule.store import Store
from chainrule.store.tables import jobs
from chainrule_workers.attempts import run_attempt
from chainrule_workers.cores import Machine
from chainrule_workers.janitor import survive
from chainrule_workers.leases import OUTAGES, Lease
from chainrule_workers.queue import IS_BRIEF, claim, oldest_queued
from chainrule_workers.turns import Turn

_POLL_SECONDS = 0.5
# The guard against starvation: after this long on jobs that went ahead of older ones, the oldest
# job runs, and for `_UNDISTURBED_SECONDS` it does not give way to a shorter one.
_MOST_OVERTAKING_SECONDS = 60
_UNDISTURBED_SECONDS = 20


class Runner:
    def __init__(self, store: Store, machine: Machine) -> None:
        self.working, self.stopping = threading.Lock(), threading.Event()
        self._store, self._machine = store, machine
        self._overtaking_seconds = 0.0
        self._successor: Row | None = None

    def handle_wake_up(self) -> None:
        """Handle a wake-up message from the broker."""
        if self.working.locked():
            self._store.wake_workers()  # This process is busy, so pass the message on.
        self._run_queued_jobs()

    def watch_queue(self) -> None:
        """Poll the database, so that jobs start even when the broker is down."""
        while True:
            survive(self._look_at_queue)
            time.sleep(_POLL_SECONDS)

    def _look_at_queue(self) -> None:
        with self._store.read() as tx:
            is_waiting = oldest_queued(tx)
        if is_waiting and not self.working.locked():
            threading.Thread(target=survive, args=[self._run_queued_jobs], daemon=True).start()
        note_worker_alive(self._store.settings)

    def _run_queued_jobs(self) -> None:
        with self.working, suppress(*OUTAGES):
            while self._run_next():
                pass

    def _run_next(self) -> bool:
        """Run one job. Return False if there is none that this process can start."""
        job, self._successor = self._successor, None
        is_overtaking = bool(job)
        is_starved = not job and self._overtaking_seconds > _MOST_OVERTAKING_SECONDS
        if not job and not self.stopping.is_set():
            job, is_overtaking = self._claim_next(oldest_only=is_starved)
        if not job:
            self._overtaking_seconds = 0
            return False
        started = time.monotonic()
        undisturbed = _UNDISTURBED_SECONDS if is_starved else 0
        self._run(job, Turn(job, self._hand_over, self._lend, undisturbed_seconds=undisturbed))
        self._count_overtaking(is_overtaking, time.monotonic() - started)
        return True

    def _claim_next(self, oldest_only: bool) -> tuple[Row | None, bool]:
        """Claim a queued job. Return it, and whether it went ahead of an older one."""
        with self._store.write() as tx:
            oldest = oldest_queued(tx)
            only = jobs.c.id == oldest.id if oldest and oldest_only else None
            job = claim(self._store, tx, self._machine, only)
            has_more = oldest_queued(tx)
        if job and has_more:
            self._store.wake_workers()
        return job, bool(job and oldest and job.id != oldest.id)

    def _count_overtaking(self, is_overtaking: bool, seconds: float) -> None:
        """Add up the time spent on consecutive jobs that went ahead of older ones."""
        self._overtaking_seconds = self._overtaking_seconds + seconds if is_overtaking else 0

    def _run(self, job: Row, turn: Turn) -> None:
        run_attempt(Lease(self._store, job), turn, self.stopping.is_set)

    def _hand_over(self, lease: Lease, which: ColumnElement[bool]) -> bool:
        """Claim the job to run next, unless another process has."""
        with lease.write() as tx:
            successor = claim(self._store, tx, self._machine, which, instead_of=lease.job)
        self._successor = successor
        return successor is not None

    def _lend(self, lease: Lease, which: ColumnElement[bool]) -> None:
        """Run a brief job while the caller's stays in memory."""
        with lease.write() as tx:
            fits = jobs.c.memory_bytes <= self._machine.memory_bytes - lease.job.memory_bytes
            guest = claim(self._store, tx, self._machine, which & IS_BRIEF & fits, lease.job)
        if guest:
            contextvars.Context().run(self._run, guest, Turn(guest))
