"""Jobs, from submission to their end. A job's state is its SQL row, which workers act on."""

from chainrule.jobs.control import cancel_job, delete_job, request_cancel, resume_job
from chainrule.jobs.following import polls, wait_for_job
from chainrule.jobs.history import read_diagnostics, read_document, read_history
from chainrule.jobs.records import (
    JOBS,
    describe_job,
    describe_jobs,
    describe_row,
    find_job,
    list_jobs,
    record_ends,
)
from chainrule.jobs.results import add_job_version, stage_trial_version
from chainrule.jobs.submission import (
    PreparedJob,
    find_earlier,
    prepare_job,
    queue_job,
    retry_identity,
    submit_bulk_job,
    submit_job,
)

__all__ = [
    "JOBS",
    "PreparedJob",
    "add_job_version",
    "cancel_job",
    "delete_job",
    "describe_job",
    "describe_jobs",
    "describe_row",
    "find_earlier",
    "find_job",
    "list_jobs",
    "polls",
    "prepare_job",
    "queue_job",
    "read_diagnostics",
    "read_document",
    "read_history",
    "record_ends",
    "request_cancel",
    "resume_job",
    "retry_identity",
    "stage_trial_version",
    "submit_bulk_job",
    "submit_job",
    "wait_for_job",
]
