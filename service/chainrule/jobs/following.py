"""Waiting for a job, and following its epochs, by polling its row."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import Row, bindparam, select

from chainrule.jobs.history import History, count_epochs, read_history
from chainrule.jobs.records import find_job
from chainrule.store import Store
from chainrule.store.tables import jobs
from chainrule.store.usage import LIVE

_SHORTEST_PAUSE = 0.002
_LONGEST_PAUSE = 0.1
_STATUS = select(jobs.c.status).where(jobs.c.id == bindparam("id"))


def polls(seconds: float) -> Iterator[None]:
    """Yield at once, then until the time is up, pausing for a twentieth of the time so far."""
    start = time.monotonic()
    yield
    while (waited := time.monotonic() - start) < seconds:
        time.sleep(min(max(waited / 20, _SHORTEST_PAUSE), _LONGEST_PAUSE, seconds - waited))
        yield


def wait_for_job(store: Store, job_id: str, seconds: float) -> Row:
    """The job, once it has ended or the time is up."""
    for _ in polls(seconds):
        with store.read() as tx:
            if tx.scalar(_STATUS, {"id": job_id}) not in LIVE:
                break
    with store.read() as tx:
        return find_job(tx, job_id)


@dataclass(frozen=True)
class Update:
    """The job as it is now, and the epochs that came after epoch `after`."""

    job: Row
    after: int
    history: History

    def epochs(self) -> Iterator[tuple[int, dict[str, float]]]:
        for epoch, values in enumerate(zip(*self.history.values(), strict=True), self.after + 1):
            yield epoch, dict(zip(self.history, values, strict=True))


def follow_job(store: Store, job_id: str, after: int, seconds: float) -> Iterator[Update]:
    """Updates until the job has ended or the time is up. No epoch comes twice."""
    for _ in polls(seconds):
        with store.read() as tx:
            # In this order, an ended job's history is complete.
            job = find_job(tx, job_id)
            history = read_history(tx, job_id, after)
        yield Update(job, after, history)
        if job.status not in LIVE:
            return
        after += count_epochs(history)
