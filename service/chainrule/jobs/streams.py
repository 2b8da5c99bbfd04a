"""A job's progress as server-sent events, and as lines of text."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson
from sqlalchemy import Row

from chainrule.errors import ChainruleError, NotFound, Unavailable
from chainrule.jobs.following import follow_job
from chainrule.jobs.records import describe_job
from chainrule.jobs.replies import Job
from chainrule.store import Store
from chainrule.store.usage import LIVE

_LONGEST_STREAM_SECONDS = 24 * 3600
# The status is repeated this often, since a disconnected client is noticed only on a write.
_STATUS_EVENT_SECONDS = 1
_STATUS_LINE_SECONDS = 15


def event_stream(store: Store, job_id: str, after: int) -> Iterator[bytes]:
    """Yield the job's events. Only epochs have an id, which a client sends back to reconnect."""
    status, sent_at = None, 0.0
    with suppress(NotFound, Unavailable):
        for update in follow_job(store, job_id, after, _LONGEST_STREAM_SECONDS):
            job = update.job
            if update.epochs:
                yield b"".join(
                    b"id: %d\n" % epoch + _event("epoch", {"epoch": epoch, "metrics": metrics})
                    for epoch, metrics in update.epochs
                )
            elif job.status != status or time.monotonic() - sent_at > _STATUS_EVENT_SECONDS:
                yield _event("status" if job.status in LIVE else "end", _describe(store, job))
                status, sent_at = job.status, time.monotonic()


def _event(name: str, data: Any) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), orjson.dumps(data))


def log_stream(store: Store, job_id: str, after: int) -> Iterator[str]:
    sent_at = time.monotonic()
    try:
        for update in follow_job(store, job_id, after, _LONGEST_STREAM_SECONDS):
            job = update.job
            if update.epochs:
                yield "".join(_epoch_line(job, epoch, metrics) for epoch, metrics in update.epochs)
                sent_at = time.monotonic()
            elif job.status not in LIVE or time.monotonic() - sent_at > _STATUS_LINE_SECONDS:
                yield _status_line(_describe(store, job))
                sent_at = time.monotonic()
        if job.status in LIVE:
            yield "The log stops after a day, and the job goes on. Ask again with ?after=EPOCH.\n"
    except ChainruleError as error:
        yield f"The log broke off. {error.message}\n"


def _epoch_line(job: Row, epoch: int, metrics: dict[str, float]) -> str:
    scores = (f"{name}: {value:.4g}" for name, value in metrics.items() if value is not None)
    return f"Epoch {epoch}/{job.progress['epochs']} - {' - '.join(scores)}\n"


def _status_line(job: Job) -> str:
    if job["error"]:
        return f"Job failed: {job['error']['message']}\n"
    if job["version"]:
        return f"Job succeeded: version {job['version']} of {job['model']}\n"
    if job["queue_position"]:
        return f"Job queued at position {job['queue_position']}\n"
    return f"Job {job['status']}, {job['progress']:.0%} done\n"


def _describe(store: Store, job: Row) -> Job:
    with store.read() as tx:
        return describe_job(tx, job)
