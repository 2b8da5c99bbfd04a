"""Moving a sweep on once all its trials have ended: to another round, or to its end.

Any number of workers may do this at once. Each does the slow part outside a transaction, and
commits only if the sweep is still as it found it.
"""

import logging

from sqlalchemy import Connection, Row, exists, select

from chainrule.errors import ChainruleError, DiskFull, Overloaded, Unavailable
from chainrule.jobs import add_job_version, find_job, queue_job, stage_trial_version
from chainrule.store import Store
from chainrule.store.tables import jobs, sweeps
from chainrule.store.usage import LIVE
from chainrule.sweeps.records import (
    FORMAT,
    StoredTrial,
    cost,
    end_sweep,
    ranked_trials,
    read_trials,
)
from chainrule.sweeps.request import SweepRequest
from chainrule.sweeps.search import next_round
from chainrule.sweeps.submission import prepare_trial

logger = logging.getLogger(__name__)

_TRANSIENT_ERRORS = (Unavailable, DiskFull, Overloaded, OSError)
_HAS_LIVE_TRIAL = exists().where(jobs.c.sweep_id == sweeps.c.id, jobs.c.status.in_(LIVE))
_READY_TO_ADVANCE = select(sweeps).where(sweeps.c.status == "running", ~_HAS_LIVE_TRIAL)


def advance_sweeps(store: Store) -> None:
    with store.read() as tx:
        waiting = tx.execute(_READY_TO_ADVANCE).all()
    # A sweep stored by a newer release of chainrule is left for that release's workers.
    for sweep in (each for each in waiting if each.state["format"] <= FORMAT):
        try:
            _advance(store, sweep)
        except _TRANSIENT_ERRORS as error:
            logger.warning("The sweep %s will be tried again: %s", sweep.id, error)
        except Exception as error:
            logger.exception("The sweep %s failed", sweep.id)
            unexpected = ChainruleError("The sweep failed. The worker's log has the cause.")
            _fail(store, sweep, error if isinstance(error, ChainruleError) else unexpected)


def _advance(store: Store, sweep: Row) -> None:
    request = SweepRequest.parse(sweep.request)
    with store.read() as tx:
        costs = [cost(sweep, trial) for trial in read_trials(tx, sweep)]
    most = min(store.settings.max_queued_jobs, sweep.state.get("round_size", request.round_size))
    if trials := next_round(request, sweep.state["trials"], costs, most):
        _queue_round(store, sweep, request, trials)
    else:
        _finish(store, sweep)


def _queue_round(
    store: Store, sweep: Row, request: SweepRequest, trials: list[StoredTrial]
) -> None:
    accepted = []
    for trial in trials:
        try:
            accepted.append(
                (trial, prepare_trial(store, request, trial["settings"], sweep.state["format"]))
            )
        except _TRANSIENT_ERRORS:
            raise
        except ChainruleError as error:
            trial["error"] = error.as_json()
    with store.write() as tx:
        if _is_unchanged(tx, sweep):
            for trial, prepared in accepted:
                trial["job"] = queue_job(tx, prepared, sweep.id).id
            state = {**sweep.state, "trials": sweep.state["trials"] + trials}
            tx.execute(sweeps.update().filter_by(id=sweep.id).values(state=state))
    store.wake_workers()


def _finish(store: Store, sweep: Row) -> None:
    with store.read() as tx:
        trials = ranked_trials(tx, sweep)
        best = trials[0]
        job = find_job(tx, best["job"]) if best["job"] and best["score"] is not None else None
    if job is None:
        reason = next((trial["error"]["message"] for trial in trials if trial["error"]), "")
        message = f"No trial ended with a score for {sweep.request['metric']}. {reason}"
        _fail(store, sweep, ChainruleError(message.strip(), code="no_trial_succeeded"))
        return
    with stage_trial_version(store, job) as saved, store.write() as tx:
        if _is_unchanged(tx, sweep):
            version = add_job_version(tx, job.id, saved).number
            state = {**sweep.state, "score": best["score"]}
            end_sweep(tx, sweep.id, status="succeeded", version=version, state=state)


def _fail(store: Store, sweep: Row, error: ChainruleError) -> None:
    with store.write() as tx:
        if _is_unchanged(tx, sweep):
            end_sweep(tx, sweep.id, status="failed", error=error.as_json())


def _is_unchanged(tx: Connection, sweep: Row) -> bool:
    """Whether the sweep is still running, and no other worker has added a round to it."""
    state = tx.scalar(select(sweeps.c.state).filter_by(id=sweep.id, status="running"))
    return state is not None and len(state["trials"]) == len(sweep.state["trials"])
