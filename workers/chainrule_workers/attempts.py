"""One attempt at a job: run its steps, report progress regularly, and record the outcome."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import case

from chainrule.engine.runtime.threads import using_threads
from chainrule.errors import ChainruleError, DamagedFile, DiskFull, Unavailable
from chainrule.store import NOW
from chainrule.store.tables import jobs
from chainrule.sweeps import advance_sweeps
from chainrule_workers.leases import OUTAGES, Lease, LeaseLost, heartbeat_seconds
from chainrule_workers.turns import Turn
from chainrule_workers.work import Bulk, Training

logger = logging.getLogger(__name__)

# Each report also learns of a cancel, which has to take effect within a second.
_REPORT_SECONDS = 0.25
T = TypeVar("T")

_RELEASED = {
    "status": case((jobs.c.cancel_requested, "cancelled"), else_="queued"),
    "finished_at": case((jobs.c.cancel_requested, NOW), else_=None),
}


def run_attempt(lease: Lease, turn: Turn, is_stopping: Callable[[], bool]) -> None:
    store, job = lease.store, lease.job
    log = {"job_id": job.id, "attempt": job.attempt}
    logger.info("A job started", extra={**log, "threads": job.threads})
    try:
        with lease.kept_alive(), using_threads(job.threads):
            outcome = _Attempt(lease, turn, is_stopping).run()
    except LeaseLost:
        outcome = "superseded"
    logger.info("An attempt ended", extra={**log, "outcome": outcome})
    if job.sweep_id:
        advance_sweeps(store)


class _Attempt:
    def __init__(self, lease: Lease, turn: Turn, is_stopping: Callable[[], bool]) -> None:
        self._lease, self._turn = lease, turn
        self._settings = lease.store.settings
        self._is_stopping = is_stopping
        self._work: Training | Bulk | None = None

    def run(self) -> str:
        files = self._lease.store.files
        try:
            with ExitStack() as stack:
                scratch = self._retry_outages(lambda: stack.enter_context(files.scratch()))
                self._work = work = self._retry_outages(partial(self._open, scratch))
                if self._step_to_the_end(work):
                    self._retry_outages(partial(work.succeed, stack, self._turn))
                    return "succeeded"
                with suppress(*OUTAGES):
                    work.checkpoint()
                return self._end("released", **_RELEASED)
        except LeaseLost:
            raise
        except Unavailable:
            time.sleep(heartbeat_seconds(self._lease.store))
            return self._end("released", **_RELEASED)
        except Exception as failure:
            return self._end("failed", status="failed", error=self._error(failure), finished_at=NOW)

    def _open(self, scratch: Path) -> Training | Bulk:
        is_training = self._lease.job.kind == "train"
        return Training(self._lease, scratch) if is_training else Bulk(self._lease)

    def _step_to_the_end(self, work: Training | Bulk) -> bool:
        """Return False if the job was interrupted. An outage delays reports but not the work."""
        reported = saved = time.monotonic()
        has_warned = False
        for _ in work.steps():
            if time.monotonic() - saved >= self._settings.checkpoint_seconds:
                with suppress(*OUTAGES):
                    work.checkpoint()
                saved = time.monotonic()
            if time.monotonic() - reported >= _REPORT_SECONDS:
                try:
                    self._report(work)
                    has_warned = False
                    if self._gives_way(work):
                        return False
                except OUTAGES as outage:
                    if not has_warned:
                        text = "The job runs on, but cannot report its progress: %s"
                        logger.warning(text, outage, extra={"job_id": self._lease.job.id})
                    has_warned = True
                reported = time.monotonic()
            if self._lease.cancel_requested or self._is_stopping():
                return False
        return True

    def _report(self, work: Training | Bulk) -> None:
        progress = self._turn.timed(self._turn.paced(work.progress()))
        with self._lease.write(
            progress=progress, expected_seconds=self._turn.expected_seconds
        ) as tx:
            work.record(tx, final=False)
            self._turn.look_at_queue(tx)

    def _gives_way(self, work: Training | Bulk) -> bool:
        before = self._turn.lent_seconds
        try:
            return self._turn.gives_way(self._lease, work.checkpoint)
        finally:
            work.discount(self._turn.lent_seconds - before)

    def _end(self, outcome: str, **values: Any) -> str:
        def commit() -> None:
            progress = {"progress": self._turn.timed(self._work.progress())} if self._work else {}
            with (
                self._lease.store.reserve.borrowed(),
                self._lease.write(**values, **progress) as tx,
            ):
                if self._work:
                    self._work.record(tx, final=True)

        self._retry_outages(commit)
        return outcome

    def _retry_outages(self, action: Callable[[], T]) -> T:
        """Wait out an outage however long it is, and a full disk for the length of a lease."""
        start = time.monotonic()
        while True:
            try:
                return action()
            except OUTAGES as error:
                overdue = time.monotonic() - start > self._settings.lease_seconds
                if self._is_stopping() or (overdue and isinstance(error, DiskFull)):
                    raise
                logger.warning(error.message, extra={"job_id": self._lease.job.id})
                time.sleep(heartbeat_seconds(self._lease.store))

    def _error(self, failure: Exception) -> dict[str, Any]:
        if isinstance(failure, DamagedFile):
            logger.error(failure.message, extra={"job_id": self._lease.job.id})
        if isinstance(failure, ChainruleError):
            return failure.as_json()
        logger.error("A job failed", exc_info=failure, extra={"job_id": self._lease.job.id})
        if isinstance(failure, MemoryError):
            message = "The worker ran out of memory. Use a smaller network or batch_size."
            return ChainruleError(message, code="out_of_memory").as_json()
        return ChainruleError("The worker failed. Its log has the cause, under this id.").as_json()
