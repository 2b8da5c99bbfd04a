"""Checking a job and queueing it. Whatever can be refused is refused before a row exists."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import orjson
from sqlalchemy import Connection, Row

from chainrule.datasets import find_dataset, open_dataset
from chainrule.engine.fitting.recipe import Recipe
from chainrule.engine.graph import Graph
from chainrule.errors import Conflict, InvalidInput, quoted, within
from chainrule.formats.keras import read_architecture
from chainrule.jobs.control import require_inputs, require_queue_space
from chainrule.jobs.history import write_document
from chainrule.jobs.records import JOBS, find_job
from chainrule.limits import MB, check_limit
from chainrule.model import comparison
from chainrule.model.scores import KINDS
from chainrule.registry import (
    check_alias_name,
    check_model_name,
    describe_version,
    ensure_model,
    has_given_weights,
    load_version,
    lookup_model,
    model_graph,
    require_same_target,
    resolve_version,
    versions_to_beat,
)
from chainrule.store import Store, insert_row
from chainrule.store.tables import jobs
from chainrule.training.forecasting.planner import plan_forecast
from chainrule.training.plan import Plan
from chainrule.training.planning.planner import Trial, make_plan
from chainrule.training.request import JobRequest

_LONGEST_KEY = 255
# The speed assumed in estimating a job's time, in multiply-adds a second.
_WORK_A_SECOND = 2e10
_LEAST_STEP_SECONDS, _LEAST_EPOCH_SECONDS = 1e-5, 1e-4
_EPOCHS_UNTIL_STOPPED = 50
_BULK_ROW_SECONDS = 3e-6


@dataclass(frozen=True)
class PreparedJob:
    """A training job that has passed every check."""

    request: JobRequest
    plan: Plan
    # The request's own architecture, which a model that does not exist yet will keep.
    graph: Graph | None
    inputs: dict[str, str | None]
    max_queued_jobs: int


def submit_job(store: Store, request: JobRequest, idempotency_key: str | None = None) -> Row:
    identity = retry_identity(
        idempotency_key, request.model_dump(mode="json", exclude_defaults=True)
    )
    # A retry must get its job even if the checks would not pass any more.
    if identity:
        with store.read() as tx:
            if earlier := find_earlier(tx, identity):
                return earlier
    prepared = prepare_job(store, request)
    return _submit(store, identity, lambda tx: queue_job(tx, prepared, **identity))


def submit_bulk_job(
    store: Store,
    kind: str,
    version: Row,
    dataset: Row,
    request: dict[str, Any],
    identity: dict[str, str],
    work_per_step: int = 0,
) -> Row:
    """Queue a "predict" or "evaluate" job over a whole dataset."""
    inputs = {
        "model_id": version.model_id,
        "source_version_id": version.id,
        "dataset_id": dataset.id,
    }
    values = {
        "kind": kind,
        "work_per_step": work_per_step,
        "expected_seconds": dataset.rows * _BULK_ROW_SECONDS,
        "model": version.model,
        "request": request,
        "settings": {**request, "version": version.number},
        "warnings": [],
        "progress": {"fraction": 0.0},
    }
    limit = store.settings.max_queued_jobs
    return _submit(store, identity, lambda tx: _insert(tx, limit, **inputs, **values, **identity))


def _submit(store: Store, identity: dict[str, str], queue: Callable[[Connection], Row]) -> Row:
    with store.write() as tx:
        job = find_earlier(tx, identity) or queue(tx)
    store.wake_workers()
    return job


def prepare_job(store: Store, request: JobRequest, trial: Trial | None = None) -> PreparedJob:
    """Make every check and resolve every setting, writing nothing."""
    check_model_name(request.model, "model")
    if promote := request.promote:
        check_alias_name(promote.alias, "promote.alias")
    with store.read() as tx:
        model = lookup_model(tx, request.model)
        dataset = _find_dataset(tx, request.dataset, "dataset")
        validation = _find_dataset(tx, request.validation_dataset, "validation_dataset")
        contest = _find_dataset(tx, promote.dataset, "promote.dataset") if promote else None
        source = _find_source(tx, request)
        holder = versions_to_beat(tx, request.model, promote.alias).holder if promote else None
        request = _with_holders_split(tx, request, holder)
        has_weights = bool(model and has_given_weights(tx, model.id))
    with within("architecture"):
        graph = None if request.architecture is None else read_architecture(request.architecture)
    assert dataset
    data, own = open_dataset(store, dataset), graph or (model_graph(model) if model else None)
    if request.forecast:
        plan = plan_forecast(request, data, own, trial)
    else:
        plan = make_plan(
            request,
            data,
            graph=own,
            start=load_version(store, source) if source else None,
            validation=open_dataset(store, validation) if validation else None,
            trial=trial,
        )
    if has_weights:
        _refuse_frozen_random_weights(plan)
    if promote and holder:
        _check_promotion_metric(store, plan, promote.metric, holder)
    check_limit(
        plan.memory_bytes // MB,
        store.settings.max_job_memory_mb,
        "The job's estimated memory in MB",
        "Use a smaller network or batch_size. The limit is CHAINRULE_MAX_JOB_MEMORY_MB, or the "
        "machine's memory if that is less.",
    )
    found = {
        "dataset_id": dataset,
        "validation_dataset_id": validation,
        "promotion_dataset_id": contest,
        "source_version_id": source,
    }
    inputs = {column: row.id if row else None for column, row in found.items()}
    return PreparedJob(request, plan, graph, inputs, store.settings.max_queued_jobs)


def _find_dataset(tx: Connection, name_or_id: str | None, field: str) -> Row | None:
    with within(field):
        return None if name_or_id is None else find_dataset(tx, name_or_id)


def _find_source(tx: Connection, request: JobRequest) -> Row | None:
    if request.from_version is None:
        return None
    with within("from_version"):
        return resolve_version(tx, request.from_model or request.model, request.from_version)


def _with_holders_split(tx: Connection, request: JobRequest, holder: Row | None) -> JobRequest:
    """A challenger holds out the holder's rows, which leaves the most to compare them on."""
    if not holder or request.split_seed is not None:
        return request
    settings = describe_version(tx, holder)["settings"] or {}
    return request.model_copy(update={"split_seed": settings.get("split_seed")})


def _refuse_frozen_random_weights(plan: Plan) -> None:
    """In a model that has weights of the user's, a frozen layer is meant to keep those."""
    for warning in plan.warnings:
        if warning["code"] == "frozen_at_random":
            raise InvalidInput(warning["message"], code=warning["code"], field="from_version")


def _check_promotion_metric(store: Store, plan: Plan, metric: str | None, holder: Row) -> None:
    """A loss, or a metric of Keras's, has to mean the same for both versions."""
    if metric is None or metric in KINDS[plan.task].rises:
        return
    rival = load_version(store, holder)
    sides = [(read_architecture(plan.architecture), plan.compile_config)]
    if (rival.compile_config or {}).get("loss"):
        sides.append((rival.network.graph, rival.compile_config or {}))
    with within("promote"):
        meanings = {comparison.definition(graph, Recipe.parse(c), metric) for graph, c in sides}
        comparison.require_same_definition(meanings, metric)


def queue_job(
    tx: Connection, prepared: PreparedJob, sweep_id: str | None = None, **identity: str
) -> Row:
    """Add the job, and its model if that is new. Wake the workers after the commit."""
    request, plan = prepared.request, prepared.plan
    if sweep_id and request.promote:
        raise InvalidInput(
            "A sweep's trials cannot take an alias. Leave out `promote`, and set the alias once "
            "the sweep has its version.",
            field="job.promote",
        )
    require_same_target(tx, request.model, plan.settings["target"])
    job = _insert(
        tx,
        prepared.max_queued_jobs,
        kind="train",
        model=request.model,
        model_id=ensure_model(tx, request.model, prepared.graph).id,
        sweep_id=sweep_id,
        request=request.model_dump(mode="json", exclude_defaults=True, exclude={"architecture"}),
        settings=plan.settings,
        warnings=plan.warnings,
        progress={"epoch": 0, "epochs": plan.epochs, "fraction": 0.0},
        work_per_step=plan.work_per_step,
        expected_seconds=_expected_seconds(plan),
        memory_bytes=plan.memory_bytes,
        **prepared.inputs,
        **identity,
    )
    write_document(tx, job.id, "plan", plan.model_dump(mode="json"))
    if request.architecture is not None:
        write_document(tx, job.id, "architecture", request.architecture)
    return job


def _expected_seconds(plan: Plan) -> float:
    """Roughly. Once the job runs, its worker measures the pace."""
    steps = plan.work / max(1, plan.work_per_step)
    seconds = (
        plan.work / _WORK_A_SECOND
        + steps * _LEAST_STEP_SECONDS
        + plan.epochs * _LEAST_EPOCH_SECONDS
    )
    if plan.recipe.get("early_stopping"):
        seconds *= min(1, _EPOCHS_UNTIL_STOPPED / plan.epochs)
    return min(seconds, plan.max_seconds or seconds)


def _insert(tx: Connection, max_queued_jobs: int, **values: Any) -> Row:
    require_inputs(tx, values)
    require_queue_space(tx, max_queued_jobs)
    return find_job(tx, insert_row(tx, jobs, status="queued", **values).id)


def retry_identity(key: str | None, request: Any) -> dict[str, str]:
    """The columns by which a retry is recognised."""
    if key is None:
        return {}
    if not 0 < len(key) <= _LONGEST_KEY:
        raise InvalidInput(
            f"An Idempotency-Key has 1 to {_LONGEST_KEY} characters. Send a UUID, for example.",
            field="Idempotency-Key",
        )
    digest = hashlib.sha256(orjson.dumps(request, option=orjson.OPT_SORT_KEYS)).hexdigest()
    return {"idempotency_key": key, "request_digest": digest}


def find_earlier(tx: Connection, identity: dict[str, str]) -> Row | None:
    if not identity:
        return None
    key = identity["idempotency_key"]
    job = tx.execute(JOBS.where(jobs.c.idempotency_key == key)).first()
    if job and job.request_digest != identity["request_digest"]:
        raise Conflict(
            f"The Idempotency-Key {quoted(key)} belongs to the job {job.id}, whose request was "
            "different. Use a new key for a new job.",
            code="idempotency_key_reused",
            field="Idempotency-Key",
        )
    return job
