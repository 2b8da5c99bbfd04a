"""Turning a job's model into a version: at once, or, for a trial, when its sweep has chosen it."""

from contextlib import AbstractContextManager

from sqlalchemy import Connection, Row

from chainrule.jobs.history import read_document
from chainrule.jobs.records import find_job
from chainrule.model.trained import TrainedModel
from chainrule.registry import SavedVersion, add_version, default_version, saved_version
from chainrule.store import Store
from chainrule.store.tables import jobs
from chainrule.training.reporting.flags import disqualifying_fault


def save_trial_model(store: Store, job: Row, model: TrainedModel) -> None:
    store.files.put_all(_model_folder(job), model.to_files())


def stage_trial_version(store: Store, job: Row) -> AbstractContextManager[SavedVersion]:
    """Copy a succeeded trial's model to where versions live, ahead of `add_job_version`."""
    model = TrainedModel.from_files(lambda name: store.files.read(f"{_model_folder(job)}/{name}"))
    return saved_version(store, model)


def add_job_version(
    tx: Connection, job_id: str, saved: SavedVersion, standby_reason: str | None = None
) -> Row:
    """Make the version of a job that has succeeded, perhaps in this very transaction.

    `standby_reason` says why it should not answer by default, if it lost a promotion.
    """
    job = find_job(tx, job_id)
    report, warnings = read_document(tx, job.id, "report"), job.warnings
    if fault := disqualifying_fault(report):
        standby_reason = fault
    kept = default_version(tx, job.model) if standby_reason else None
    if kept:
        outcome = f"Version {kept.number} still answers by default, and this one does not."
        message = f"{outcome} {standby_reason}"
        warnings = [*warnings, {"code": "not_default", "message": message}]
    version = add_version(
        tx,
        job.model_id,
        saved,
        job_id=job.id,
        dataset_id=job.dataset_id,
        settings=job.settings,
        metrics=job.progress["metrics"],
        standby=kept is not None,
        report=report,
        warnings=warnings,
    )
    tx.execute(
        jobs.update().where(jobs.c.id == job.id), {"version": version.number, "warnings": warnings}
    )
    return version


def _model_folder(job: Row) -> str:
    return f"jobs/{job.id}/model-{job.attempt}"
