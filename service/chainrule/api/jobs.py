"""Jobs: submitting, watching and controlling them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, TypeVar, cast

from flask import Blueprint, Response, request
from pydantic import Field
from sqlalchemy import Row
from typing_extensions import TypedDict

from chainrule import jobs, limits, load
from chainrule.datasets import find_dataset
from chainrule.errors import Conflict, InvalidInput, Overloaded, Schema, Unavailable, quoted
from chainrule.jobs.replies import Job, Json, Status
from chainrule.jobs.streams import event_stream, log_stream
from chainrule.store import Store
from chainrule.store.usage import LIVE
from chainrule.training.request import JobRequest
from chainrule.web import (
    PageQuery,
    Reply,
    current_call,
    current_store,
    here_or_in_helper,
    json_reply,
    page_of,
    read_json,
    route,
    stream_reply,
    waiting_slot,
)

blueprint = Blueprint("jobs", __name__, url_prefix="/api/v1")


class History(TypedDict):
    history: Mapping[str, Sequence[float | None]]
    """The loss and each metric by name, with one value per epoch. A value that is not finite is
    null."""


class Diagnostics(TypedDict):
    snapshots: list[Json]
    """Each layer's outputs and gradients, sampled at points during training."""
    findings: list[Json]
    """What went wrong, each with a `code`, a `message` and a `fix`. A healthy run has none."""


IDEMPOTENCY_HEADER = {"Idempotency-Key": "A retry with the same key and body gets the same job."}
WorkT = TypeVar("WorkT", bound=Mapping[str, Any])
_MANY_EPOCHS = 10_000
_TEXT = {"type": "string"}


class SuccessQuery(Schema):
    require_success: bool = False
    """Answer 409 unless the job or sweep has succeeded by the end of `wait`."""

    def check(self, described: WorkT, what: str = "job") -> WorkT:
        """Return the job or sweep, or refuse if it had to succeed and has not."""
        status, error = described["status"], described["error"]
        if not self.require_success or status == "succeeded":
            return described
        subject, code = f"The {what} {described['id']}", f"{what}_{status}"
        if status in LIVE:
            message = f"{subject} is still {status}. Get it again, with a longer wait."
            code = "not_finished"
        else:
            message = (
                f"{subject} failed. {error['message']}" if error else f"{subject} was cancelled."
            )
        facts = {what: described["id"], "status": status, "error": error}
        detail = {"field": "require_success", "message": message, **facts}
        raise Conflict(message, code=code, details=[detail])


class WaitQuery(SuccessQuery):
    wait: float = Field(0, ge=0, le=86_400)
    """Hold the reply until the job or sweep ends, for at most this many seconds."""


class AfterQuery(Schema):
    after: int = Field(0, ge=0, lt=2**31)
    """Leave out the epochs up to this one."""


class JobsQuery(PageQuery):
    status: Status | None = None
    """Only jobs in this state."""
    kind: Literal["train", "predict", "evaluate"] | None = None
    """Only jobs of this kind."""
    model: str | None = None
    """Only jobs of the model with this name."""
    dataset: str | None = None
    """Only jobs on the dataset with this id or name."""
    sweep: str | None = None
    """Only the trials of the sweep with this id."""


def idempotency_key() -> str | None:
    return current_call().environ.get("HTTP_IDEMPOTENCY_KEY")


def accepted(job: Row, wait: float, query: SuccessQuery) -> Reply:
    """The reply for a job that is queued. An error here would have the client submit it again."""
    try:
        with suppress(Overloaded):
            job = after_waiting(job, wait, jobs.wait_for_job)
        described = _describe(job)
    except Unavailable:
        described = jobs.describe_row(job)
    location = ("Location", f"{blueprint.url_prefix}/jobs/{job.id}")
    return json_reply(query.check(described), 202, [location])


def after_waiting(row: Row, seconds: float, wait_for: Callable[[Store, str, float], Row]) -> Row:
    """A job or a sweep, once it has ended or the time is up."""
    if not seconds or row.status not in LIVE:
        return row
    with waiting_slot():
        return wait_for(current_store(), row.id, seconds)


def _find(job_id: str) -> Row:
    with current_store().read() as tx:
        return jobs.find_job(tx, job_id)


def _describe(job: Row) -> Job:
    with current_store().read() as tx:
        return jobs.describe_job(tx, job)


@route(
    blueprint,
    "POST /jobs",
    query=WaitQuery,
    body=JobRequest,
    reply=Job,
    status=202,
    headers=IDEMPOTENCY_HEADER,
)
def submit_job(query: WaitQuery) -> Reply:
    """Train a model: check a job and queue it.

    The reply is 202 whatever becomes of the job. Read its `status`, or set `require_success`.
    """
    return accepted(here_or_in_helper(_submit), query.wait, query)


def _submit() -> Row:
    """Separate from the waiting, so that a long wait does not hold a helper process."""
    request = read_json(limits.DEFINITION_BYTES)
    load.hand_off(load.ORDINARY)
    return jobs.submit_job(current_store(), JobRequest.parse(request), idempotency_key())


@route(blueprint, "GET /jobs", query=JobsQuery, reply=page_of(Job))
def list_jobs(query: JobsQuery) -> Json:
    """List jobs, newest first."""
    with current_store().read() as tx:
        rows, cursor = jobs.list_jobs(
            tx,
            query.limit,
            query.cursor,
            status=query.status,
            kind=query.kind,
            model=query.model,
            dataset_id=query.dataset and find_dataset(tx, query.dataset).id,
            sweep_id=query.sweep,
        )
        return {"items": jobs.describe_jobs(tx, rows), "next": cursor}


@route(blueprint, "GET /jobs/<job_id>", query=WaitQuery, reply=Job)
def get_job(job_id: str, query: WaitQuery) -> Job:
    """Get a job, at once or when it has ended."""
    return query.check(_describe(after_waiting(_find(job_id), query.wait, jobs.wait_for_job)))


@route(blueprint, "DELETE /jobs/<job_id>", status=204)
def delete_job(job_id: str) -> None:
    """Delete an ended job. Its version stays."""
    jobs.delete_job(current_store(), job_id)


@route(blueprint, "POST /jobs/<job_id>/cancel", reply=Job)
def cancel_job(job_id: str) -> Job:
    """Cancel a job. A running one saves a checkpoint first."""
    return _describe(jobs.cancel_job(current_store(), job_id))


@route(blueprint, "POST /jobs/<job_id>/resume", query=WaitQuery, reply=Job, status=202)
def resume_job(job_id: str, query: WaitQuery) -> Reply:
    """Continue a cancelled or failed job from its checkpoint."""
    return accepted(jobs.resume_job(current_store(), job_id), query.wait, query)


@route(blueprint, "GET /jobs/<job_id>/history", query=AfterQuery, reply=History)
def get_history(job_id: str, query: AfterQuery) -> History:
    """Get the loss and each metric, one value per epoch."""
    return {"history": history_of(job_id, query.after)}


def history_of(job_id: str, after: int = 0) -> dict[str, list[float]]:
    if _find(job_id).progress.get("epoch", 0) - after > _MANY_EPOCHS:
        load.hand_off(load.ORDINARY)
    with current_store().read() as tx:
        return jobs.read_history(tx, job_id, after)


@route(blueprint, "GET /jobs/<job_id>/diagnostics", reply=Diagnostics)
def get_diagnostics(job_id: str) -> Diagnostics:
    """Get snapshots of every layer, and findings about the run, each with a fix."""
    with current_store().read() as tx:
        return cast(Diagnostics, jobs.read_diagnostics(tx, jobs.find_job(tx, job_id).id))


@route(
    blueprint,
    "GET /jobs/<job_id>/events",
    query=AfterQuery,
    reply={"text/event-stream": _TEXT},
    headers={"Last-Event-ID": "The last epoch that was received. It overrides `after`."},
)
def follow_events(job_id: str, query: AfterQuery) -> Response:
    """Follow a job as server-sent events: epoch, status, and at last end."""
    last = request.headers.get("Last-Event-ID") or str(query.after)
    if not (last.isascii() and last.isdigit() and len(last) < 10):
        raise InvalidInput(
            f"Last-Event-ID is {quoted(last)}. Send the id of the last event, an epoch's number.",
            field="Last-Event-ID",
        )
    events = event_stream(current_store(), _find(job_id).id, int(last))
    return stream_reply(events, "text/event-stream")


@route(blueprint, "GET /jobs/<job_id>/log", query=AfterQuery, reply={"text/plain": _TEXT})
def follow_log(job_id: str, query: AfterQuery) -> Response:
    """Follow a job as text for curl -N, a line per epoch."""
    lines = log_stream(current_store(), _find(job_id).id, query.after)
    return stream_reply(lines, "text/plain; charset=utf-8")
