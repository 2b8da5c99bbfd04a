"""Recovery that needs only the database: expired leases, waiting sweeps and leftover files."""

import logging
import time
from collections.abc import Callable

from sqlalchemy import Row, select

from chainrule.jobs import record_ends
from chainrule.maintenance.audit import set_aside_unknown
from chainrule.store import NOW, Store
from chainrule.store.disk import remove_abandoned_scratch
from chainrule.store.tables import jobs
from chainrule.sweeps import advance_sweeps
from chainrule_workers.checkpoints import drop_checkpoints, made_progress
from chainrule_workers.leases import OUTAGES, heartbeat_seconds

logger = logging.getLogger(__name__)

MOST_CRASHES = 3
_TIDYING_SECONDS = 3600
_EXPIRED = (jobs.c.status == "running") & (jobs.c.lease_expires_at < NOW)


class Janitor:
    """Every worker process runs a janitor, and several can safely work at the same time."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._suspects: set[tuple[str, int]] = set()

    def recover_forever(self) -> None:
        while True:
            self.recover()
            time.sleep(heartbeat_seconds(self._store))

    def recover(self) -> None:
        survive(self._expire_leases)
        survive(lambda: advance_sweeps(self._store))
        survive(self._store.files.remove_discarded)

    def _expire_leases(self) -> None:
        """Take back the jobs whose leases are found expired in two rounds in a row.

        One round is not enough, since a database outage stops healthy workers' heartbeats too.
        """
        suspects, self._suspects = self._suspects, set()
        query = select(jobs.c.id, jobs.c.attempt).where(_EXPIRED)
        with self._store.read() as tx:
            if not tx.execute(query).first():
                return
        # A frozen writer holds up heartbeats too, so a round counts only once writes get through.
        with self._store.write() as tx:
            expired = {(job.id, job.attempt) for job in tx.execute(query)}
        for job_id, attempt in expired & suspects:
            self._take_back(job_id, attempt)
        self._suspects = expired

    def _take_back(self, job_id: str, attempt: int) -> None:
        with self._store.write() as tx:
            query = select(jobs).where(jobs.c.id == job_id, jobs.c.attempt == attempt, _EXPIRED)
            if job := tx.execute(query).first():
                outcome = _after_crash(job)
                tx.execute(jobs.update().where(jobs.c.id == job_id).values(outcome))
                record_ends(tx, [job_id])
                extra = {"job_id": job_id, "attempt": attempt, "status": outcome["status"]}
                logger.warning("A job's lease expired", extra=extra)
        self._store.wake_workers()


def _after_crash(job: Row) -> dict:
    if job.cancel_requested:
        return {"status": "cancelled", "finished_at": NOW}
    if made_progress(job):
        return {"status": "queued"}
    if job.crashes + 1 < MOST_CRASHES:
        return {"status": "queued", "crashes": job.crashes + 1}
    message = (
        f"The job's worker crashed or froze {MOST_CRASHES} times in a row with no progress. "
        "The usual cause is lack of memory: use a smaller network or batch_size, or give the "
        "worker more memory and resume the job."
    )
    error = {"code": "worker_crashed", "message": message, "details": []}
    return {"status": "failed", "crashes": MOST_CRASHES, "error": error, "finished_at": NOW}


def tidy_forever(store: Store) -> None:
    while True:
        remove_abandoned_scratch(store.settings.data_dir)
        store.reserve.fill()
        survive(lambda: set_aside_unknown(store))
        survive(lambda: remove_spent_checkpoints(store))
        time.sleep(_TIDYING_SECONDS)


def remove_spent_checkpoints(store: Store) -> None:
    spent = select(jobs.c.id).where(jobs.c.status == "succeeded", jobs.c.checkpoint.is_not(None))
    with store.read() as tx:
        job_ids = tx.scalars(spent).all()
    for job_id in job_ids:
        drop_checkpoints(store, job_id)


def survive(duty: Callable[[], object]) -> None:
    """Run a recurring task, and log its error instead of raising it."""
    try:
        duty()
    except OUTAGES as error:
        logger.debug("A duty will be tried again: %s", error)
    except Exception:
        logger.exception("A duty failed, and will be tried again")
