"""Waiting for a job, and following its epochs, by polling its row."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import Row, bindparam, select

from chainrule.jobs.history import read_history
from chainrule.jobs.records import find_job
from chainrule.store import Store
from chainrule.store.tables import jobs
from chainrule.store.usage import LIVE

_SHORTEST_PAUSE = 0.002
_LONGEST_PAUSE = 0.1
# History rows per query. It keeps a stream's memory small, however long the history is.
_ROWS_AT_ONCE = 8
_STATUS = select(jobs.c.status).where(jobs.c.id == bindparam("id"))


def polls(seconds: float) -> Iterator[None]:
    """Yield once for each poll until `seconds` have passed. The first comes at once.

    The pause between polls is a fiftieth of the time waited so far, within fixed bounds.
    """
    start = time.monotonic()
    yield
    while (waited := time.monotonic() - start) < seconds:
        time.sleep(min(max(waited / 50, _SHORTEST_PAUSE), _LONGEST_PAUSE, seconds - waited))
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
    """A job's row and its next epochs. No epochs means that the reader has caught up."""

    job: Row
    epochs: list[tuple[int, dict[str, float]]]


def follow_job(store: Store, job_id: str, after: int, seconds: float) -> Iterator[Update]:
    """Updates past epoch `after`, until the job has ended or the time is up."""
    for _ in polls(seconds):
        # The job is read before its history, so that no epoch of an ended job is missed.
        with store.read() as tx:
            job = find_job(tx, job_id)
        while epochs := _next_epochs(store, job_id, after):
            yield Update(job, epochs)
            after += len(epochs)
        yield Update(job, [])
        if job.status not in LIVE:
            return


def _next_epochs(store: Store, job_id: str, after: int) -> list[tuple[int, dict[str, float]]]:
    with store.read() as tx:
        history = read_history(tx, job_id, after, rows=_ROWS_AT_ONCE)
    scores = (dict(zip(history, row, strict=True)) for row in zip(*history.values(), strict=True))
    return list(enumerate(scores, after + 1))
