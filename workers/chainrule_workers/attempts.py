"""One attempt at a job: step it, report by the clock, and end it in one guarded transaction."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Row, case

from chainrule.errors import ChainruleError, DiskFull, Unavailable
from chainrule.store import NOW, Store
from chainrule.store.tables import jobs
from chainrule.sweeps import advance_sweeps
from chainrule_workers.leases import OUTAGES, Lease, LeaseLost, heartbeat_seconds
from chainrule_workers.work import Bulk, Training

logger = logging.getLogger(__name__)

# Each report also learns of a cancel, which has to take effect within a second.
_REPORT_SECONDS = 0.25
T = TypeVar("T")

_RELEASED = {
    "status": case((jobs.c.cancel_requested, "cancelled"), else_="queued"),
    "finished_at": case((jobs.c.cancel_requested, NOW), else_=None),
}


def run_attempt(store: Store, job: Row, is_stopping: Callable[[], bool]) -> None:
    lease = Lease(store, job)
    log = {"job_id": job.id, "attempt": job.attempt}
    logger.info("A job started", extra={**log, "threads": job.threads})
    try:
        with lease.kept_alive():
            outcome = _Attempt(lease, is_stopping).run()
    except LeaseLost:
        outcome = "superseded"
    logger.info("An attempt ended", extra={**log, "outcome": outcome})
    if job.sweep_id:
        advance_sweeps(store)


class _Attempt:
    def __init__(self, lease: Lease, is_stopping: Callable[[], bool]) -> None:
        self._lease = lease
        self._settings = lease.store.settings
        self._is_stopping = is_stopping
        self._work: Training | Bulk | None = None
        self._first_report: tuple[float, float] | None = None

    def run(self) -> str:
        files = self._lease.store.files
        try:
            with ExitStack() as stack:
                scratch = self._patiently(lambda: stack.enter_context(files.scratch()))
                self._work = work = self._patiently(partial(self._open, scratch))
                if self._step_to_the_end(work):
                    self._patiently(work.succeed)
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
        """False if the job was interrupted. An outage delays reports, and not the work."""
        reported = saved = time.monotonic()
        for _ in work.steps():
            if time.monotonic() - saved >= self._settings.checkpoint_seconds:
                with suppress(*OUTAGES):
                    work.checkpoint()
                saved = time.monotonic()
            if time.monotonic() - reported >= _REPORT_SECONDS:
                with suppress(*OUTAGES), self._lease.write(progress=self._progress(work)) as tx:
                    work.record(tx, final=False)
                reported = time.monotonic()
            if self._lease.cancel_requested or self._is_stopping():
                return False
        return True

    def _progress(self, work: Training | Bulk) -> dict[str, Any]:
        """The time left follows from the pace since the first report, which is past the set-up."""
        progress, now = work.progress(), time.monotonic()
        self._first_report = self._first_report or (now, progress["fraction"])
        since, fraction_then = self._first_report
        if (gained := progress["fraction"] - fraction_then) <= 0:
            return progress
        left = (1 - progress["fraction"]) * (now - since) / gained
        return {**progress, "eta_seconds": round(left, 2)}

    def _end(self, outcome: str, **values: Any) -> str:
        def commit() -> None:
            progress = {"progress": self._work.progress()} if self._work else {}
            with self._lease.write(**values, **progress) as tx:
                if self._work:
                    self._work.record(tx, final=True)

        self._patiently(commit)
        return outcome

    def _patiently(self, action: Callable[[], T]) -> T:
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
        if isinstance(failure, ChainruleError):
            return failure.as_json()
        logger.error("A job failed", exc_info=failure, extra={"job_id": self._lease.job.id})
        if isinstance(failure, MemoryError):
            message = "The worker ran out of memory. Use a smaller network or batch_size."
            return ChainruleError(message, code="out_of_memory").as_json()
        return ChainruleError("The worker failed. Its log has the cause, under this id.").as_json()
