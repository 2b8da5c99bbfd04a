"""A sweep as users see it. The OpenAPI document is made from these types."""

from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from chainrule.jobs.replies import Json, Status


class Trial(TypedDict):
    number: int
    job: str | None
    status: Status
    settings: Json
    score: float | None
    metrics: dict[str, float | None]
    error: Json | None


class SweepSummary(TypedDict):
    id: str
    status: Status
    model: str
    version: int | None
    dataset: str
    search: Literal["grid", "random", "adaptive"]
    metric: str
    direction: Literal["minimize", "maximize"]
    score: float | None
    budget: int
    trial_counts: dict[str, int]
    error: Json | None
    created_at: str
    finished_at: str | None


class Sweep(SweepSummary):
    trials: list[Trial]
    # Under its plain title, a generated client would take it for the SweepRequest that is sent.
    request: Annotated[Json, Field(title="Resolved request")]
