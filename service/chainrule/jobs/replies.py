"""A job as users see it. The OpenAPI document is made from this type."""

from typing import Any, Literal

from typing_extensions import TypedDict

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Json = dict[str, Any]


class Job(TypedDict):
    id: str
    """The job's id, for `job_id` in a path."""
    kind: Literal["train", "predict", "evaluate"]
    """`train`, or `predict` or `evaluate` for work on a stored dataset."""
    status: Status
    """The job's state. Only a training job that has `succeeded` makes a version."""
    model: str
    """The model's name."""
    version: int | None
    """The number of the version that the job made, or null if it has made none."""
    dataset: str
    """The dataset's id."""
    sweep: str | None
    """The id of the sweep that the job is a trial of, or null."""
    queue_position: int | None
    """While queued, its place in order of submission: 1 is the oldest."""
    epoch: int
    """How many epochs are done."""
    epochs: int | None
    """The most epochs that it will run, once that is known."""
    progress: float
    """The fraction of the work that is done, from 0 to 1."""
    metrics: dict[str, float | None]
    """The latest epoch's scores while it runs, and the kept epoch's at the end."""
    eta_seconds: float | None
    """While running, the seconds left at the present pace. Early stopping can beat it."""
    seconds: float | None
    """How many seconds it has run, or null before it reports any."""
    can_resume: bool
    """Whether the job is a cancelled or failed one that can be resumed."""
    attempt: int
    """How many times a worker has started it."""
    threads: int | None
    """How many threads it uses, once that is decided."""
    error: Json | None
    """Why it failed, with `code`, `message` and `details`. Otherwise null."""
    warnings: list[Json]
    """What the service left out, changed or found, each with a `code` and a `message`."""
    settings: Json
    """Every setting, with the defaults filled in."""
    promotion: Json | None
    """The outcome of `promote`: whether it was `promoted`, the `reason` and the scores."""
    result: Json | None
    """The outcome of a `predict` or `evaluate` job. Null for training."""
    created_at: str
    """When it was submitted, in ISO 8601 and UTC."""
    started_at: str | None
    """When a worker started it, or null."""
    finished_at: str | None
    """When it ended, or null."""
