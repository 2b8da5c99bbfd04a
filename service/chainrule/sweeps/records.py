"""Finding sweeps, and ranking their trials.

A sweep's `state` has `format`, `maximize`, `budget`, `trials` and, once it has succeeded, the best
`score`. A trial has `settings`, its search `point`, and either a `job` or the `error` that kept it
from being queued.
"""

import math
from typing import Any

from sqlalchemy import Connection, Row, func, select

from chainrule.errors import NotFound, check_format, quoted, suggest
from chainrule.jobs import read_history
from chainrule.jobs.replies import Status
from chainrule.names import timestamp
from chainrule.store import NOW
from chainrule.store.events import record_events
from chainrule.store.pagination import page
from chainrule.store.tables import jobs, sweeps
from chainrule.sweeps.replies import Sweep, SweepSummary, Trial

# The version of the stored state. In format 1, trials split their rows at random and set no test
# rows aside.
FORMAT = 2
# A trial as it is stored in a sweep's `state`.
StoredTrial = dict[str, Any]

# Trials of equal cost are ranked in this order.
_STATUSES = ("succeeded", "running", "queued", "cancelled", "failed")
_MOST_CURVES = 100


def find_sweep(tx: Connection, sweep_id: str) -> Row:
    if sweep := tx.execute(select(sweeps).filter_by(id=sweep_id)).first():
        check_format(sweep.state["format"], FORMAT, "sweep")
        return sweep
    raise NotFound(
        f"There is no sweep {quoted(sweep_id)}.",
        advice="GET /api/v1/sweeps lists them.",
        code="sweep_not_found",
    )


def list_sweeps(
    tx: Connection, limit: int, cursor: str | None, **filters: str | None
) -> tuple[list[Row], str | None]:
    given = {column: value for column, value in filters.items() if value is not None}
    return page(
        tx, select(sweeps).filter_by(**given), limit, cursor, sweeps.c.request, sweeps.c.state
    )


def cost(sweep: Row, trial: Trial) -> float:
    """Lower is better. A trial without a final score is worse than all others."""
    if trial["score"] is None:
        return math.inf
    return -trial["score"] if sweep.state["maximize"] else trial["score"]


def read_trials(tx: Connection, sweep: Row) -> list[Trial]:
    """A sweep's trials, in the order in which they were created."""
    query = select(jobs.c.id, jobs.c.status, jobs.c.progress, jobs.c.error)
    by_id = {job.id: job for job in tx.execute(query.filter_by(sweep_id=sweep.id))}
    trials: list[Trial] = []
    for number, stored in enumerate(sweep.state["trials"], 1):
        job = by_id.get(stored.get("job"))
        metrics = job.progress.get("metrics", {}) if job else {}
        status: Status = job.status if job else "failed"
        trials.append(
            {
                "number": number,
                "job": stored.get("job"),
                "status": status,
                "settings": stored["settings"],
                "score": metrics.get(sweep.request["metric"]) if status == "succeeded" else None,
                "metrics": metrics,
                "error": job.error if job else stored.get("error"),
            }
        )
    return trials


def ranked_trials(tx: Connection, sweep: Row) -> list[Trial]:
    """Best first. Of two equal trials, the earlier wins."""
    return sorted(
        read_trials(tx, sweep),
        key=lambda trial: (cost(sweep, trial), _STATUSES.index(trial["status"])),
    )


def summarize_sweep(tx: Connection, sweep: Row) -> SweepSummary:
    request = sweep.request
    query = select(jobs.c.status, func.count()).filter_by(sweep_id=sweep.id).group_by(jobs.c.status)
    counts = dict.fromkeys(_STATUSES, 0) | dict(tx.execute(query).all())
    counts["failed"] += sum("error" in trial for trial in sweep.state["trials"])
    return {
        "id": sweep.id,
        "status": sweep.status,
        "model": sweep.model,
        "version": sweep.version,
        "dataset": sweep.dataset_id,
        "search": request.get("search", "grid"),
        "metric": request["metric"],
        "direction": "maximize" if sweep.state["maximize"] else "minimize",
        "score": sweep.state.get("score"),
        "budget": sweep.state["budget"],
        "trial_counts": counts,
        "error": sweep.error,
        "created_at": timestamp(sweep.created_at),
        "finished_at": sweep.finished_at and timestamp(sweep.finished_at),
    }


def describe_sweep(tx: Connection, sweep: Row) -> Sweep:
    summary = summarize_sweep(tx, sweep)
    return {**summary, "trials": ranked_trials(tx, sweep), "request": sweep.request}


def charted_metric(tx: Connection, sweep: Sweep) -> str:
    """The metric to plot: the sweep's own, or `val_loss` if that is not recorded by epoch.

    A PR AUC, for example, is computed only at the end of training.
    """
    jobs = (trial["job"] for trial in sweep["trials"] if trial["job"] and trial["metrics"])
    history = next((read_history(tx, job, rows=1) for job in jobs), None)
    return "val_loss" if history and sweep["metric"] not in history else sweep["metric"]


def trial_curves(
    tx: Connection, trials: list[Trial], metric: str
) -> list[tuple[Trial, list[float]]]:
    """The first trials that have a history, each with that metric's values by epoch."""
    curves, recorded = [], set[str]()
    for trial in [trial for trial in trials if trial["metrics"]][:_MOST_CURVES]:
        history = read_history(tx, trial["job"]) if trial["job"] else {}
        recorded |= history.keys()
        curves.append((trial, history.get(metric, [])))
    if recorded and metric not in recorded:
        message = f"No trial records {quoted(metric)}. {suggest(metric, sorted(recorded))}"
        raise NotFound(message, field="metric")
    return curves


def end_sweep(tx: Connection, sweep_id: str, **values: Any) -> None:
    """Mark a running sweep as ended, and record an event. An ended sweep is left as it is."""
    running = sweeps.update().filter_by(id=sweep_id, status="running")
    ended = tx.execute(running.values(finished_at=NOW, **values).returning(sweeps)).all()
    record_events(tx, (("sweep.ended", summarize_sweep(tx, sweep)) for sweep in ended))
