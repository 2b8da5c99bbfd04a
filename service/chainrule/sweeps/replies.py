"""A sweep as users see it. The OpenAPI document is made from these types."""

from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from chainrule.jobs.replies import Json, Status


class Trial(TypedDict):
    number: int
    """The trial's number within the sweep."""
    job: str | None
    """The id of the job that runs it, or null if it has none."""
    status: Status
    """The trial's state."""
    settings: Json
    """The value that it tries for each path."""
    score: float | None
    """Its value of the sweep's `metric`, or null if it has none."""
    metrics: dict[str, float | None]
    """Its scores, by name."""
    error: Json | None
    """Why it failed, or null."""


class SweepSummary(TypedDict):
    id: str
    """The sweep's id, for `sweep_id` in a path."""
    status: Status
    """The sweep's state. It fails only if no trial succeeds."""
    model: str
    """The model's name."""
    version: int | None
    """The number of the version made from the best trial, or null until then."""
    dataset: str
    """The dataset's id."""
    search: Literal["grid", "random", "adaptive"]
    """How the trials' settings are chosen."""
    metric: str
    """The score that the trials are ranked by."""
    direction: Literal["minimize", "maximize"]
    """Whether a lower or a higher `metric` is better."""
    score: float | None
    """The best trial's score, or null if there is none yet."""
    budget: int
    """The most trials that it will run."""
    trial_counts: dict[str, int]
    """How many trials are in each state."""
    error: Json | None
    """Why it failed, or null."""
    created_at: str
    """When it was submitted, in ISO 8601 and UTC."""
    finished_at: str | None
    """When it ended, or null."""


class Sweep(SweepSummary):
    trials: list[Trial]
    """The trials, best first."""
    # Under its plain title, a generated client would take it for the SweepRequest that is sent.
    request: Annotated[Json, Field(title="Resolved request")]
    """The sweep's request, with the defaults filled in."""
