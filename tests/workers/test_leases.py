import os

import numpy as np
import pytest
from sqlalchemy import select

from chainrule.jobs import cancel_job, find_job
from chainrule.settings import Settings
from chainrule.store import insert_row
from chainrule.store.tables import datasets, jobs
from chainrule_workers.checkpoints import Checkpoints
from chainrule_workers.cores import Machine
from chainrule_workers.janitor import Janitor, remove_orphans, remove_spent_checkpoints
from chainrule_workers.leases import Lease, LeaseLost, claim

TWO_CORES = Machine("here", 2)
LARGE = {"work_per_step": 1e9, "work": 1e13}
LONG = {"work_per_step": 1e4, "work": 1e13}


def queue(store, **values):
    names = {"kind": "train", "model": "m", "model_id": "m", "dataset_id": "d"}
    empty = {"progress": {"fraction": 0}, "request": {}, "settings": {}, "warnings": []}
    with store.write() as tx:
        return insert_row(tx, jobs, status="queued", **names, **empty, **values).id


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
    queue(store, **LONG)
    brief = queue(store, work_per_step=100, work=10_000)
    claimed = [claim(store, Machine("here", 4)) for _ in range(3)]
    assert [job and (job.id, job.threads) for job in claimed] == [(first, 4), (brief, 1), None]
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


def test_only_old_folders_without_a_row_are_removed(open_store):
    store = open_store({})
    with store.write() as tx:
        owned = insert_row(tx, datasets, name="d", kind="arrays", rows=1, details={}).id
    for name in (owned, "old", "recent"):
        store.files.put(f"datasets/{name}/x", b"1")
        path = store.files.path(f"datasets/{name}/x")
        for aged in [] if name == "recent" else [path, path.parent]:
            os.utime(aged, (0, 0))
    remove_orphans(store)
    assert set(store.files.names("datasets")) == {owned, "recent"}


def test_checkpoints_that_outlive_a_succeeded_job_are_removed(store):
    job_id = queue(store)
    lease = next_lease(store)
    Checkpoints(lease).save({"step": np.array(1)}, 0.5)
    lease.update(status="succeeded")
    remove_spent_checkpoints(store)
    assert store.files.names(f"jobs/{job_id}") == []
    with store.read() as tx:
        assert tx.scalar(select(jobs.c.checkpoint)) is None
