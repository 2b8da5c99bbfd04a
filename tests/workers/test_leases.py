import numpy as np
import pytest
from sqlalchemy import select

from chainrule.jobs import cancel_job, find_job
from chainrule.settings import Settings
from chainrule.store import insert_row
from chainrule.store.tables import jobs
from chainrule_workers import queue as job_queue
from chainrule_workers import runner
from chainrule_workers.checkpoints import Checkpoints
from chainrule_workers.cores import Machine
from chainrule_workers.janitor import Janitor, remove_spent_checkpoints
from chainrule_workers.leases import Lease, LeaseLost

TWO_CORES = Machine("here", 2)
LARGE = {"work_per_step": 1e9, "expected_seconds": 500}
LONG = {"work_per_step": 1e4, "expected_seconds": 500}


def queue(store, **values):
    names = {"kind": "train", "model": "m", "model_id": "m", "dataset_id": "d"}
    empty = {"progress": {"fraction": 0}, "request": {}, "settings": {}, "warnings": []}
    with store.write() as tx:
        return insert_row(tx, jobs, status="queued", **names, **empty, **values).id


def claim(store, machine):
    with store.write() as tx:
        return job_queue.claim(store, tx, machine)


def stored(store, job_id):
    with store.read() as tx:
        return find_job(tx, job_id)


def let_leases_run_out(store):
    with store.write() as tx:
        tx.execute(jobs.update().values(lease_expires_at=0))


def crash(store):
    let_leases_run_out(store)
    janitor = Janitor(store)
    janitor.recover()
    janitor.recover()


def next_lease(store):
    return Lease(store, claim(store, TWO_CORES))


def test_jobs_are_claimed_oldest_first_and_once_each(store):
    queued = [queue(store) for _ in range(3)]
    assert [claim(store, TWO_CORES).id for _ in queued] == queued
    assert claim(store, TWO_CORES) is None


def test_only_a_far_shorter_job_goes_before_an_older_one(store):
    hour, other_hour, minute, two_seconds, second = (
        queue(store, expected_seconds=seconds) for seconds in (3600, 2000, 60, 2, 0.1)
    )
    claimed = [claim(store, TWO_CORES).id for _ in range(5)]
    assert claimed == [two_seconds, second, minute, hour, other_hour]


def test_a_job_that_outruns_its_estimate_does_not_give_way_to_its_twin(store):
    first, twin = (queue(store, expected_seconds=3) for _ in range(2))

    def wanted(seconds_left):
        with store.read() as tx:
            which = job_queue.far_shorter(find_job(tx, first), seconds_left)
            return getattr(job_queue.oldest_queued(tx, which), "id", None)

    claim(store, TWO_CORES)
    assert (wanted(30), wanted(3600)) == (None, twin)


def test_jobs_run_together_only_while_they_fit_in_memory(store):
    first, _ = (queue(store, memory_bytes=600, **LONG) for _ in range(2))
    small = Machine("here", 2, memory_bytes=1000)
    assert claim(store, small).id == first
    assert claim(store, small) is None


def test_a_stream_of_short_jobs_does_not_starve_a_long_one(open_store, monkeypatch):
    store, order = open_store({}), []
    long = queue(store, **LONG)
    short = [queue(store) for _ in range(3)]
    monkeypatch.setattr(runner, "_MOST_OVERTAKING_SECONDS", 0)
    monkeypatch.setattr(runner, "run_attempt", lambda lease, *_: order.append(lease.job.id))
    runner.Runner(store, TWO_CORES).handle_wake_up()
    assert order == [short[0], long, *short[1:]]


def test_a_stale_attempt_can_neither_write_nor_move_the_checkpoint(store):
    job_id = queue(store)
    stale = next_lease(store)
    crash(store)
    Checkpoints(next_lease(store)).save({"step": np.array(9)}, 0.9)
    with pytest.raises(LeaseLost):
        Checkpoints(stale).save({"step": np.array(1)}, 0.1)
    with pytest.raises(LeaseLost):
        stale.update(status="succeeded")
    assert Checkpoints(Lease(store, stored(store, job_id))).load() == {"step": 9}
    assert len(store.files.names(f"jobs/{job_id}/checkpoints")) == 1


def test_a_lease_that_is_renewed_just_after_an_outage_is_kept(store):
    job_id = queue(store)
    lease, janitor = next_lease(store), Janitor(store)
    let_leases_run_out(store)
    janitor.recover()
    lease.update()
    janitor.recover()
    assert stored(store, job_id).status == "running"


def test_a_job_fails_after_three_crashes_in_a_row_that_made_no_progress(store):
    job_id = queue(store)
    statuses = []
    for fraction in (0.1, 0.1, 0.1, 0.3, 0.3, 0.3, 0.3):
        checkpoints = Checkpoints(next_lease(store))
        checkpoints.load()
        checkpoints.save({"step": np.array(1)}, fraction)
        crash(store)
        statuses.append(stored(store, job_id).status)
    assert statuses == ["queued"] * 6 + ["failed"]
    assert stored(store, job_id).error["code"] == "worker_crashed"
    assert len(store.files.names(f"jobs/{job_id}/checkpoints")) == 1


def test_a_job_whose_worker_does_not_answer_is_cancelled_without_it(store):
    job_id = queue(store)
    silent = next_lease(store)
    assert cancel_job(store, job_id).status == "cancelled"
    with pytest.raises(LeaseLost):
        silent.update(status="succeeded")


def test_a_large_job_waits_for_cores_and_only_brief_jobs_pass_it(store):
    first, second = queue(store, **LARGE), queue(store, **LARGE)
    assert claim(store, Machine("here", 4)).id == first
    queue(store, **LONG)
    brief = queue(store, work_per_step=100, expected_seconds=0.1)
    claimed = [claim(store, Machine("here", 4)) for _ in range(2)]
    assert [job and (job.id, job.threads) for job in claimed] == [(brief, 1), None]
    assert claim(store, Machine("elsewhere", 4)).id == second


def test_jobs_of_one_or_two_threads_share_cores(store):
    for work in (LARGE, LONG, LARGE):
        queue(store, **work)
    assert [claim(store, TWO_CORES).threads for _ in range(3)] == [2, 1, 2]


def test_a_later_attempt_keeps_the_first_ones_threads(store):
    queue(store, **LARGE)
    claim(store, TWO_CORES)
    crash(store)
    assert claim(store, Machine("larger", 16)).threads == 2


def test_workers_share_a_machine_unless_they_are_given_cores_of_their_own():
    assert Machine.detect(Settings()) == Machine.detect(Settings())
    own = Machine.detect(Settings(worker_cores=3))
    assert (own.cores, own.threads_for(1e12), own.threads_for(1e5)) == (3, 3, 1)


def test_checkpoints_that_outlive_a_succeeded_job_are_removed(store):
    job_id = queue(store)
    lease = next_lease(store)
    Checkpoints(lease).save({"step": np.array(1)}, 0.5)
    lease.update(status="succeeded")
    remove_spent_checkpoints(store)
    assert store.files.names(f"jobs/{job_id}") == []
    with store.read() as tx:
        assert tx.scalar(select(jobs.c.checkpoint)) is None
