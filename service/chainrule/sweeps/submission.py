"""Checking a sweep, and queueing it together with its first trials."""

import secrets
from contextlib import suppress
from typing import Any

import orjson
from sqlalchemy import Connection, Row

from chainrule import limits
from chainrule.datasets import find_dataset
from chainrule.engine.fitting.metrics import Metric, higher_is_better
from chainrule.engine.fitting.recipe import Recipe
from chainrule.errors import InvalidInput, quoted, suggest, within
from chainrule.jobs import PreparedJob, find_earlier, prepare_job, queue_job, retry_identity
from chainrule.limits import check_limit
from chainrule.model.scores import KINDS
from chainrule.registry import ensure_model, lookup_model, resolve_version
from chainrule.store import Store, insert_row, new_id
from chainrule.store.tables import sweeps
from chainrule.sweeps.paths import job_with
from chainrule.sweeps.records import FORMAT, StoredTrial, find_sweep
from chainrule.sweeps.request import Range, SweepRequest
from chainrule.sweeps.search import Settings, next_round
from chainrule.training.plan import Plan
from chainrule.training.planning import planner
from chainrule.training.request import JobRequest

_PARTS_OF_LOSS = {"loss", "loss_weights"}
_SMALLEST_ROUND_LIMIT, _PLAN_BYTES_PER_ROUND = 4, 2 * limits.MB
# A longer list of numbers is checked at its ends, like a range.
_LONG_LIST = 20


def submit_sweep(store: Store, request: SweepRequest, idempotency_key: str | None = None) -> Row:
    _check_size(request)
    # The first trial's job stores the idempotency key, so a retry finds the sweep through that job.
    identity = retry_identity(idempotency_key, request.model_dump(mode="json"))
    with store.read() as tx:
        if earlier := _earlier_sweep(tx, identity):
            return earlier
        with within("job"):
            request = _pin_shared_inputs(tx, request)
    trials = next_round(request, [], [], store.settings.max_queued_jobs)
    plan = prepare_trial(
        store, request.model_copy(update={"metric": None}), trials[0]["settings"]
    ).plan
    # Large plans are slow to make, and storing them blocks other writers, so fewer go in a round.
    round_limit = max(_SMALLEST_ROUND_LIMIT, _PLAN_BYTES_PER_ROUND // len(plan.model_dump_json()))
    request, trials = _with_metric(request, plan), trials[:round_limit]
    prepared = [prepare_trial(store, request, trial["settings"]) for trial in trials]
    for number, settings in enumerate(_still_to_check(request, trials)):
        if number < round_limit:
            prepare_trial(store, request, settings)
        else:
            with within("job", f"The trial {quoted(settings)}"):
                JobRequest.parse(job_with(request.job, settings))
    with store.write() as tx:
        sweep = _earlier_sweep(tx, identity) or _insert(
            tx, request, trials, prepared, identity, round_limit
        )
    store.wake_workers()
    return sweep


def _earlier_sweep(tx: Connection, identity: dict[str, str]) -> Row | None:
    trial = find_earlier(tx, identity)
    return find_sweep(tx, trial.sweep_id) if trial else None


def _insert(
    tx: Connection,
    request: SweepRequest,
    trials: list[StoredTrial],
    prepared: list[PreparedJob],
    identity: dict[str, str],
    round_size: int,
) -> Row:
    sweep_id, first = new_id(), prepared[0]
    model = ensure_model(tx, first.request.model, first.graph)
    for trial, job in zip(trials, prepared, strict=True):
        trial["job"] = queue_job(tx, job, sweep_id, **(identity if job is first else {})).id
    metric, recipe_metrics = str(request.metric), Recipe.parse(first.plan.recipe).metrics
    rises = KINDS[first.plan.task].rises
    maximize = rises.get(metric.removeprefix("val_"), higher_is_better(metric, recipe_metrics))
    return insert_row(
        tx,
        sweeps,
        id=sweep_id,
        status="running",
        model=model.name,
        model_id=model.id,
        dataset_id=request.job["dataset"],
        request=request.model_dump(mode="json", exclude_defaults=True),
        state={
            "format": FORMAT,
            "maximize": maximize,
            "budget": request.budget,
            "round_size": round_size,
            "trials": trials,
        },
    )


def prepare_trial(
    store: Store, request: SweepRequest, settings: Settings, sweep_format: int = FORMAT
) -> PreparedJob:
    subject = f"The trial {quoted(settings)}" if settings else ""
    role = planner.Trial(request.metric, competes=request.budget > 1)
    with within("job", subject):
        job = job_with(request.job, settings)
        if sweep_format == 1:
            # A sweep begun in format 1 keeps its random split, so its trials stay comparable.
            job, role = job | {"split_by": "random"}, planner.Trial(None, competes=False)
        prepared = prepare_job(store, JobRequest.parse(job), role)
    reported = prepared.plan.metric_names
    if "val_loss" in reported:
        reported = [*reported, *(f"val_{name}" for name in KINDS[prepared.plan.task].rises)]
    if request.metric and request.metric not in reported:
        raise InvalidInput(
            f"The trials will not report {quoted(request.metric)}: that takes the metric in "
            f"job.metrics, and held-out rows for a val_ score. {suggest(request.metric, reported)}",
            field="metric",
        )
    return prepared


def _check_size(request: SweepRequest) -> None:
    fix = "Try fewer values, or give a space with a smaller budget of trials."
    check_limit(request.budget, limits.SWEEP_TRIALS, "The number of trials", fix)
    choices = sum(len(values) for values in request.space.values() if isinstance(values, list))
    check_limit(choices, limits.SWEEP_TRIALS, "The number of choices in the space", fix)
    size = request.budget * len(orjson.dumps(request.job))
    check_limit(size, limits.JSON_BYTES, "The size of all trials' jobs in bytes", fix)


def _pin_shared_inputs(tx: Connection, request: SweepRequest) -> SweepRequest:
    """Fix the seed, datasets and starting version that all trials share.

    Otherwise a new upload or a moved alias could give later trials different inputs.
    """
    given = JobRequest.parse(request.job)
    seed = next(s for s in (request.seed, given.seed, secrets.randbelow(2**31)) if s is not None)
    stated = {name: value for name, value in request.job.items() if value is not None}
    job: dict[str, Any] = {"seed": seed, "split_seed": seed, **stated}
    for field in ("dataset", "validation_dataset"):
        if field in job:
            with within(field):
                job[field] = find_dataset(tx, job[field]).id
    if given.from_version is not None:
        with within("from_version"):
            job["from_version"] = resolve_version(
                tx, given.from_model or given.model, given.from_version
            ).number
    if "architecture" not in job and any(p.startswith("architecture.") for p in request.paths):
        model = lookup_model(tx, given.model)
        job["architecture"] = model and model.architecture
    return request.model_copy(update={"job": job, "seed": seed})


def _still_to_check(request: SweepRequest, first_round: list[StoredTrial]) -> list[Settings]:
    """Settings that use each value left untried by the first round, so mistakes show at once.

    Checking a trial reads its dataset, which is too slow to do for every combination.
    """
    tried = [trial["settings"] for trial in first_round]
    return [
        {**tried[0], path: value}
        for path, values in (request.grid or request.space).items()
        for value in _values_to_check(values)
        # The reprs are compared, since 1, 1.0 and True are equal in Python.
        if repr(value) not in (repr(settings[path]) for settings in tried)
    ]


def _values_to_check(values: Range | list[Any]) -> list[Any]:
    if isinstance(values, Range):
        return [values.low, values.high]
    if len(values) > _LONG_LIST and {type(value) for value in values} in ({int}, {float}):
        return [min(values), max(values)]
    return values


def _with_metric(request: SweepRequest, plan: Plan) -> SweepRequest:
    """Choose the metric to rank by, or have the trials report the one that was chosen."""
    reported = plan.metric_names
    name = (request.metric or ("mase" if plan.forecast else "loss")).removeprefix("val_")
    if name == "loss" and {path.partition(".")[0] for path in request.paths} & _PARTS_OF_LOSS:
        raise InvalidInput(
            "Different losses cannot be ranked against each other. Name a metric that all "
            'trials share, such as "val_mae" or "val_accuracy".',
            field="metric",
        )
    job = request.job
    if name not in reported:
        # An unknown name is refused later, with a list of the valid ones.
        with suppress(InvalidInput):
            Metric.from_keras(name)
            job = {**job, "metrics": [*job.get("metrics", plan.compile_config["metrics"]), name]}
    # Rank by a training score only if no rows are held out, or if the request names "loss".
    is_held_out = "val_loss" in reported and request.metric != "loss"
    metric = f"val_{name}" if is_held_out else request.metric or "loss"
    return request.model_copy(update={"job": job, "metric": metric})
