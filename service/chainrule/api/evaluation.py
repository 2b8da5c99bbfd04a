"""Scoring one version, or several side by side, on a stored dataset."""

from contextlib import suppress
from typing import Any

from flask import Blueprint
from pydantic import Field
from sqlalchemy import Row

from chainrule import jobs, load, registry
from chainrule.api._inference import served, sibling_numbers
from chainrule.api.jobs import IDEMPOTENCY_HEADER, SuccessQuery, accepted, idempotency_key
from chainrule.data import Data
from chainrule.datasets import find_dataset, open_dataset
from chainrule.errors import Overloaded, Schema, Unavailable, within
from chainrule.jobs.replies import Job
from chainrule.serving import bulk
from chainrule.serving.predicting import stored_instances
from chainrule.serving.replies import Comparison, Evaluation
from chainrule.steps import completed
from chainrule.web import (
    Reply,
    current_call,
    current_store,
    read_json,
    route,
    waiting_slot,
)
from chainrule.web.access import check_access

blueprint = Blueprint("evaluation", __name__, url_prefix="/api/v1")

Json = dict[str, Any]


class CompareQuery(SuccessQuery):
    wait: float | None = Field(None, ge=0, le=86_400)
    """Seconds to wait if the work runs as a job. Default: 60, or 0 with `background`."""


class EvaluateQuery(CompareQuery):
    version: str | None = None
    """A version's number or alias. Default: the alias `production`, or else the model's default
    version."""


@route(
    blueprint,
    "POST /models/<name>/evaluate",
    scope="read",
    query=EvaluateQuery,
    body=bulk.EvaluateRequest,
    reply=Evaluation,
    queued_reply=Job,
    headers=IDEMPOTENCY_HEADER,
)
def evaluate(name: str, query: EvaluateQuery) -> Json | Reply:
    """Score a version on a dataset.

    A large dataset is scored by a job. If that outlasts `wait`, the reply is 202 with the job.
    """
    request = bulk.EvaluateRequest.parse(read_json())
    version = served(name, query.version)
    dataset, data = find_data(request.dataset)
    if request.background or bulk.is_large(version.model, stored_instances(data, request.split)[0]):
        bulk.check_evaluation(version.model, data, request)
        return _outcome(
            queue("evaluate", version.row, query.version, dataset, request), request, query
        )
    load.hand_off(load.LARGE)
    return completed(bulk.evaluation(version.row, version.model, dataset, data, request))


@route(
    blueprint,
    "POST /models/<name>/compare",
    scope="read",
    query=CompareQuery,
    body=bulk.CompareRequest,
    reply=Comparison,
    queued_reply=Job,
    headers=IDEMPOTENCY_HEADER,
)
def compare(name: str, query: CompareQuery) -> Json | Reply:
    """Score versions on those rows of a dataset that none of them has used, best first.

    A large dataset is scored by a job. If that outlasts `wait`, the reply is 202 with the job.
    """
    request = bulk.CompareRequest.parse(read_json())
    versions = _find_versions(name, request.versions)
    dataset, data = find_data(request.dataset)
    instances, numbers = stored_instances(data, request.split)[0], [row.number for row in versions]
    if request.background or any(
        bulk.is_large(served(name, number).model, instances, len(numbers)) for number in numbers
    ):
        job = queue("evaluate", versions[0], None, dataset, request, versions=numbers)
        return _outcome(job, request, query)
    load.hand_off(load.LARGE)
    return completed(bulk.comparison(current_store(), versions, dataset, data, request))


def _find_versions(name: str, references: list[int | str] | None) -> list[Row]:
    if references is None:
        references = [*sibling_numbers(served(name, None).row)[-bulk.MOST_COMPARED :]]
    with current_store().read() as tx:
        found = [registry.resolve_version(tx, name, reference) for reference in references]
    return list({version.id: version for version in found}.values())


def find_data(name_or_id: str) -> tuple[Row, Data]:
    check_access(current_call(), "read")
    store = current_store()
    with within("dataset"), store.read() as tx:
        dataset = find_dataset(tx, name_or_id)
    return dataset, open_dataset(store, dataset)


def queue(
    kind: str,
    version: Row,
    reference: str | None,
    dataset: Row,
    request: Schema,
    work_per_step: int = 0,
    **resolved: Any,
) -> Row:
    """Queue a bulk job.

    `reference` is the number or alias that the request gave. A retry is matched by it, since an
    alias may point at another version by then.
    """
    check_access(current_call(), "write")
    asked = request.model_dump(mode="json", exclude_defaults=True) | resolved
    named = [kind, version.model, asked, *filter(None, [reference])]
    identity = jobs.retry_identity(idempotency_key(), named)
    return jobs.submit_bulk_job(
        current_store(), kind, version, dataset, asked, identity, work_per_step
    )


def _outcome(job: Row, request: bulk.DatasetRequest, query: CompareQuery) -> Json | Reply:
    """A client that did not ask for a job gets the scores themselves, if they come in time."""
    if request.background:
        return accepted(job, query.wait or 0, query)
    with suppress(Overloaded, Unavailable), waiting_slot():
        job = jobs.wait_for_job(current_store(), job.id, 60 if query.wait is None else query.wait)
    return job.result if job.status == "succeeded" else accepted(job, 0, query)
