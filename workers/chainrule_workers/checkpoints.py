"""A run's whole state as one NPZ file. The job's row names the current file."""

import itertools
import logging

import numpy as np
from sqlalchemy import Row

from chainrule.errors import DamagedFile, NotFound, check_format
from chainrule.store import Store
from chainrule.store.files import checkpoint_folder
from chainrule.store.storage import DAMAGE_ADVICE
from chainrule.store.tables import jobs
from chainrule_workers.leases import Lease, LeaseLost

logger = logging.getLogger(__name__)

_FORMAT = 1
State = dict[str, np.ndarray]


class Checkpoints:
    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._files = lease.store.files
        self._folder = checkpoint_folder(lease.job.id)
        self._numbers = itertools.count(1)
        self._fraction = 0.0
        self.may_exist = lease.job.attempt > 1

    def load(self) -> State | None:
        """The state that an earlier attempt left, if there is one."""
        if not (name := self._lease.job.checkpoint):
            return None
        try:
            with np.load(self._files.path(f"{self._folder}/{name}"), allow_pickle=False) as archive:
                check_format(int(archive["format"]), _FORMAT, "checkpoint")
                keys = [key for key in archive if key.startswith("state/")]
                state = {key.removeprefix("state/"): archive[key] for key in keys}
                self._fraction = float(archive["fraction"])
                return state
        except (DamagedFile, NotFound) as fault:
            # Starting over gives the same weights.
            extra = {
                "job_id": self._lease.job.id,
                "cause": fault.message.removesuffix(DAMAGE_ADVICE),
            }
            logger.warning("The checkpoint is unusable, so the job starts again", extra=extra)
            self._lease.update(checkpoint=None)
            self._files.delete(f"{self._folder}/{name}")
            return None

    def save(self, state: State, fraction: float) -> bool:
        """Publish the file, then point the row at it, then remove the files before it."""
        # Saving resets the count of crashes, so it needs progress. Otherwise a job that always
        # dies at one point would be retried for ever.
        if fraction <= self._fraction:
            return False
        name = f"{self._lease.job.attempt}-{next(self._numbers)}.npz"
        self.may_exist = True
        arrays: dict = {f"state/{key}": array for key, array in state.items()}
        with self._files.scratch() as scratch:
            np.savez(scratch / name, format=_FORMAT, fraction=fraction, **arrays)
            self._files.move_in(f"{self._folder}/{name}", scratch / name)
        try:
            self._lease.update(checkpoint=name, crashes=0)
        except LeaseLost:
            self._files.delete(f"{self._folder}/{name}")
            raise
        self._fraction = fraction
        for other in self._files.names(self._folder):
            attempt = other.partition("-")[0]
            if other != name and attempt.isdigit() and int(attempt) <= self._lease.job.attempt:
                self._files.delete(f"{self._folder}/{other}")
        return True


def made_progress(job: Row) -> bool:
    """Whether the job's latest attempt saved a checkpoint."""
    return (job.checkpoint or "").startswith(f"{job.attempt}-")


def drop_checkpoints(store: Store, job_id: str) -> None:
    """Delete the checkpoints of a job that has succeeded.

    The row's `checkpoint` is cleared last, so that the janitor can finish an interrupted deletion.
    """
    store.files.delete(checkpoint_folder(job_id))
    with store.write() as tx:
        tx.execute(jobs.update().where(jobs.c.id == job_id).values(checkpoint=None))
