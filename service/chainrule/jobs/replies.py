"""A job as users see it. The OpenAPI document is made from this type."""

from typing import Any, Literal

from typing_extensions import TypedDict

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Json = dict[str, Any]


class Job(TypedDict):
    id: str
    kind: Literal["train", "predict", "evaluate"]
    status: Status
    model: str
    version: int | None
    dataset: str
    sweep: str | None
    queue_position: int | None
    epoch: int
    epochs: int | None
    progress: float
    metrics: dict[str, float | None]
    eta_seconds: float | None
    seconds: float | None
    can_resume: bool
    attempt: int
    threads: int | None
    error: Json | None
    warnings: list[Json]
    settings: Json
    promotion: Json | None
    result: Json | None
    created_at: str
    started_at: str | None
    finished_at: str | None
