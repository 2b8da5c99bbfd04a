"""Which queued job starts next: the oldest, unless another is far shorter."""

from sqlalchemy import ColumnElement, Connection, Row, false, func, select, true

from chainrule.store import NOW, Store
from chainrule.store.tables import jobs
from chainrule_workers.cores import ONE_THREAD_WORK, Machine

# Estimates are rough, so only a job that is this many times shorter goes first.
SHORTER = 4
# A job this many times shorter than a running one's time left goes first even if that running
# job's estimate proved too low.
_SURELY_SHORTER = 20
# Below this many seconds, a job is brief: it never gives way, and need not wait for a core.
BRIEF_SECONDS = 10
# Jobs that are estimated at less than this count as equally short.
_LEAST_SECONDS = 1

_IS_QUEUED = jobs.c.status == "queued"
_OLDEST = (
    select(jobs.c.id, jobs.c.threads, jobs.c.work_per_step, jobs.c.memory_bytes)
    .where(_IS_QUEUED)
    .order_by(jobs.c.position)
    .limit(1)
)
IS_BRIEF = jobs.c.expected_seconds < BRIEF_SECONDS


def oldest_queued(tx: Connection, which: ColumnElement[bool] | None = None) -> Row | None:
    return tx.execute(_OLDEST if which is None else _OLDEST.where(which)).first()


def far_shorter(job: Row, seconds_left: float) -> ColumnElement[bool]:
    """The jobs that a running one gives way to. Trials of one sweep never pre-empt each other."""
    # If this job's estimate proved too low, so may that of a job like it.
    most = max(min(seconds_left, job.expected_seconds) / SHORTER, seconds_left / _SURELY_SHORTER)
    is_shorter = jobs.c.expected_seconds <= most if most >= _LEAST_SECONDS else false()
    return (
        is_shorter & jobs.c.sweep_id.is_distinct_from(job.sweep_id) if job.sweep_id else is_shorter
    )


def claim(
    store: Store,
    tx: Connection,
    machine: Machine,
    which: ColumnElement[bool] | None = None,
    instead_of: Row | None = None,
) -> Row | None:
    """Mark the next job that matches `which` as running, unless it must wait for cores or memory.

    The cores and memory of the running job `instead_of` count as free.
    """
    if not (chosen := _choose(tx, machine, true() if which is None else which, instead_of)):
        return None
    return tx.execute(
        jobs.update()
        .where(jobs.c.id == chosen.id)
        .values(
            status="running",
            attempt=jobs.c.attempt + 1,
            lease_expires_at=NOW + store.settings.lease_seconds,
            started_at=func.coalesce(jobs.c.started_at, NOW),
            threads=_threads(chosen, machine),
            machine=machine.name,
        )
        .returning(jobs)
    ).one()


def _choose(
    tx: Connection, machine: Machine, which: ColumnElement[bool], instead_of: Row | None
) -> Row | None:
    least = tx.scalar(select(func.min(jobs.c.expected_seconds)).where(_IS_QUEUED, which))
    if least is None:
        return None
    is_short = jobs.c.expected_seconds <= SHORTER * max(least, _LEAST_SECONDS)
    first = oldest_queued(tx, which & is_short)
    assert first
    here = select(jobs.c.threads, jobs.c.memory_bytes).filter_by(
        status="running", machine=machine.name
    )
    others = tx.execute(here.where(jobs.c.id != instead_of.id) if instead_of else here).all()
    free_bytes = machine.memory_bytes - sum(job.memory_bytes for job in others)
    has_cores = machine.has_room(_threads(first, machine), [job.threads for job in others])
    if not others or (has_cores and first.memory_bytes <= free_bytes):
        return first
    is_small = (jobs.c.work_per_step <= ONE_THREAD_WORK) & (jobs.c.memory_bytes <= free_bytes)
    return oldest_queued(tx, which & IS_BRIEF & is_small)


def _threads(job: Row, machine: Machine) -> int:
    """Later attempts keep the first one's thread count, so that their sums round the same way."""
    return job.threads or machine.threads_for(job.work_per_step)
