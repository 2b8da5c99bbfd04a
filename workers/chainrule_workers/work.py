"""The kinds of work that an attempt steps through: training, and bulk prediction or evaluation."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select

from chainrule.datasets import DatasetCache, find_dataset, open_dataset
from chainrule.formats.pretrained import load_base
from chainrule.jobs.history import (
    append_history,
    count_epochs,
    read_document,
    rewind_history,
    write_document,
)
from chainrule.jobs.results import add_job_version, save_trial_model
from chainrule.limits import MB, check_limit
from chainrule.machine import job_memory
from chainrule.registry import SavedVersion, load_version, saved_version, set_alias
from chainrule.serving.bulk import BulkRun
from chainrule.serving.promotion import Challenge, Verdict
from chainrule.store import NOW
from chainrule.store.tables import jobs, versions
from chainrule.training.forecasting.run import ForecastRun
from chainrule.training.plan import Plan
from chainrule.training.request import Promotion
from chainrule.training.run import Run
from chainrule_workers.checkpoints import Checkpoints, drop_checkpoints
from chainrule_workers.leases import Lease
from chainrule_workers.turns import Turn

_DIAGNOSTICS_SECONDS = 2


class Training:
    def __init__(self, lease: Lease, scratch: Path) -> None:
        self._lease, self._store, self._job = lease, lease.store, lease.job
        fix = "Use a smaller network or batch_size, or give the worker more memory and resume it."
        what = "The job's estimated memory in MB"
        check_limit(lease.job.memory_bytes // MB, job_memory() // MB, what, fix)
        self._run = self._open_run(scratch)
        self._checkpoints = Checkpoints(lease)
        self._diagnosed = time.monotonic()
        self._saved: SavedVersion | None = None
        if state := self._checkpoints.load():
            self._run.restore(state)
        if self._job.attempt > 1:
            with lease.write() as tx:
                rewind_history(tx, self._job.id, count_epochs(self._run.history))
                append_history(tx, self._job.id, self._run.history)

    def _open_run(self, scratch: Path) -> Run:
        store, job = self._store, self._job
        with store.read() as tx:
            plan = Plan.model_validate(read_document(tx, job.id, "plan"))
            dataset = find_dataset(tx, job.dataset_id)
            validation = job.validation_dataset_id and find_dataset(tx, job.validation_dataset_id)
            source = tx.execute(select(versions).filter_by(id=job.source_version_id)).first()
        settings, downloads = store.settings, store.settings.data_dir / "pretrained"
        return (ForecastRun if plan.forecast else Run)(
            plan,
            open_dataset(store, dataset),
            start=load_version(store, source) if source else None,
            validation=open_dataset(store, validation) if validation else None,
            scratch=scratch,
            base=load_base(plan.base, settings.pretrained_dir, downloads) if plan.base else None,
            cache=DatasetCache(store, dataset),
        )

    def steps(self) -> Iterator[object]:
        return self._run.steps()

    def progress(self) -> dict[str, Any]:
        return self._run.progress()

    def checkpoint(self) -> bool:
        """Save a checkpoint if there is new progress, and return whether one was saved."""
        return self._checkpoints.save(self._run.state(), self.progress()["fraction"])

    def discount(self, seconds: float) -> None:
        self._run.discount(seconds)

    def record(self, tx: Connection, *, final: bool) -> None:
        append_history(tx, self._job.id, self._run.history)
        if final or time.monotonic() - self._diagnosed >= _DIAGNOSTICS_SECONDS:
            write_document(tx, self._job.id, "diagnostics", self._run.diagnostics)
            self._diagnosed = time.monotonic()

    def succeed(self, attempt: ExitStack, turn: Turn) -> None:
        """Save the model's files, then end the job and create its version in one transaction.

        This is called again after an outage. When `attempt` closes, it deletes any saved files
        that no version owns.
        """
        store, job = self._store, self._job
        model, metrics, report = self._run.result()
        verdict = self._judge()
        if job.sweep_id:
            save_trial_model(store, job, model)
        elif not self._saved:
            self._saved = attempt.enter_context(saved_version(store, model))
        saved = self._saved
        with self._lease.write(
            status="succeeded",
            finished_at=NOW,
            progress=turn.timed({**self.progress(), "metrics": metrics, "fraction": 1.0}),
            warnings=self._run.warnings,
        ) as tx:
            self.record(tx, final=True)
            write_document(tx, job.id, "report", report)
            if saved and verdict:
                self._promote(tx, saved, verdict.at_commit(tx))
            elif saved:
                add_job_version(tx, job.id, saved)
        if self._checkpoints.may_exist:
            drop_checkpoints(store, job.id)

    def _judge(self) -> Verdict | None:
        if not (asked := self._job.request.get("promote")):
            return None
        promotion = Promotion.parse({**asked, "dataset": self._job.promotion_dataset_id})
        run = self._run
        structure = run.plan.split.structure
        return Challenge(self._store, self._job, promotion, run.result(), structure).judge()

    def _promote(self, tx: Connection, saved: SavedVersion, verdict: Verdict) -> None:
        version = add_job_version(tx, self._job.id, saved, verdict.standby_reason)
        if verdict.for_alias.is_won:
            set_alias(tx, version, verdict.alias)
        result = {"promotion": verdict.describe()}
        tx.execute(jobs.update().filter_by(id=self._job.id).values(result=result))


class Bulk:
    """Bulk prediction or evaluation. It has no checkpoints, so a retry starts at the first row."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._run = BulkRun(lease.store, lease.job)
        self._fraction = 0.0

    def steps(self) -> Iterator[object]:
        for fraction in self._run.steps():
            self._fraction = fraction
            yield fraction

    def progress(self) -> dict[str, Any]:
        return {"fraction": self._fraction}

    def checkpoint(self) -> bool:
        return False

    def discount(self, seconds: float) -> None:
        pass

    def record(self, tx: Connection, *, final: bool) -> None:
        pass

    def succeed(self, attempt: ExitStack, turn: Turn) -> None:
        result = self._run.result
        progress = turn.timed({"fraction": 1.0, "metrics": result.get("metrics", {})})
        self._lease.update(status="succeeded", finished_at=NOW, progress=progress, result=result)
