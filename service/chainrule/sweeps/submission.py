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
_FEWEST_AT_ONCE, _PLAN_BYTES_AT_ONCE = 4, 2 * limits.MB
# A longer list of numbers is checked at its ends, like a range.
_LONG_LIST = 20


def submit_sweep(store: Store, request: SweepRequest, idempotency_key: str | None = None) -> Row:
    _check_size(request)
    # The first trial carries the key, so a retry finds the sweep as it would find a job.
    identity = retry_identity(idempotency_key, request.model_dump(mode="json"))
    with store.read() as tx:
        if earlier := _earlier_sweep(tx, identity):
            return earlier
        with within("job"):
            request = _pinned(tx, request)
    trials = next_round(request, [], [], store.settings.max_queued_jobs)
    plan = prepare_trial(
        store, request.model_copy(update={"metric": None}), trials[0]["settings"]
    ).plan
    # A plan's size shows how long it takes to make, and how long storing it holds up others.
    affordable = max(_FEWEST_AT_ONCE, _PLAN_BYTES_AT_ONCE // len(plan.model_dump_json()))
    request, trials = _with_metric(request, plan), trials[:affordable]
    prepared = [prepare_trial(store, request, trial["settings"]) for trial in trials]
    for number, settings in enumerate(_still_to_check(request, trials)):
        if number < affordable:
            prepare_trial(store, request, settings)
        else:
            with within("job", f"The trial {quoted(settings)}"):
                JobRequest.parse(job_with(request.job, settings))
    with store.write() as tx:
        sweep = _earlier_sweep(tx, identity) or _insert(
            tx, request, trials, prepared, identity, affordable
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
    metric, own = str(request.metric), Recipe.parse(first.plan.recipe).metrics
    rises = KINDS[first.plan.task].rises
    maximize = rises.get(metric.removeprefix("val_"), higher_is_better(metric, own))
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
            # Its later trials have to be scored on the rows of its earlier ones.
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


def _pinned(tx: Connection, request: SweepRequest) -> SweepRequest:
    """Settle what all trials share, so that a later upload or alias cannot come between them."""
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
    """Each value that the first round leaves untried, once, so that mistakes show now.

    Checking a trial reads its dataset, which is too slow to do for every combination.
    """
    tried = [trial["settings"] for trial in first_round]
    return [
        {**tried[0], path: value}
        for path, values in (request.grid or request.space).items()
        for value in _telling_values(values)
        # To Python, 1, 1.0 and true are equal.
        if repr(value) not in (repr(settings[path]) for settings in tried)
    ]


def _telling_values(values: Range | list[Any]) -> list[Any]:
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
        # An unknown name is refused later, with the names that would do.
        with suppress(InvalidInput):
            Metric.from_keras(name)
            job = {**job, "metrics": [*job.get("metrics", plan.compile_config["metrics"]), name]}
    # Training scores rank only where nothing is held out, or where the loss is asked for by name.
    is_held_out = "val_loss" in reported and request.metric != "loss"
    metric = f"val_{name}" if is_held_out else request.metric or "loss"
    return request.model_copy(update={"job": job, "metric": metric})
