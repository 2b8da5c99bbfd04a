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
# After this long on jobs that went ahead of older ones, the oldest runs for a while undisturbed.
_MOST_OVERTAKING_SECONDS = 60
_UNDISTURBED_SECONDS = 20


class Runner:
    def __init__(self, store: Store, machine: Machine) -> None:
        self.working, self.stopping = threading.Lock(), threading.Event()
        self._store, self._machine = store, machine
        self._overtaking_seconds = 0.0
        self._successor: Row | None = None

    def answer_call(self) -> None:
        if self.working.locked():
            self._store.wake_workers()  # For an idle process.
        self._run_queued_jobs()

    def watch_queue(self) -> None:
        """The broker only makes a start quicker, so that no fault of its can hold up a job."""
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
        job, self._successor = self._successor, None
        is_overdue = not job and self._overtaking_seconds > _MOST_OVERTAKING_SECONDS
        is_overtaking = bool(job)
        if not job and not self.stopping.is_set():
            with self._store.write() as tx:
                oldest = oldest_queued(tx)
                only = jobs.c.id == oldest.id if oldest and is_overdue else None
                job = claim(self._store, tx, self._machine, only)
                is_overtaking = bool(job and oldest and job.id != oldest.id)
                is_more = oldest_queued(tx)
            if job and is_more:
                self._store.wake_workers()
        if not job:
            self._overtaking_seconds = 0
            return False
        started = time.monotonic()
        calm = _UNDISTURBED_SECONDS if is_overdue else 0
        self._run(job, Turn(job, self._hand_over, self._lend, undisturbed_seconds=calm))
        took = time.monotonic() - started
        self._overtaking_seconds = self._overtaking_seconds + took if is_overtaking else 0
        return True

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
