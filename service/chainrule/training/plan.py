"""All that a worker needs besides the data. Every attempt at a job follows the same plan."""

from typing import Any

from pydantic import Field

from chainrule.errors import Schema, check_format
from chainrule.holdout.split import Split
from chainrule.inputs.image import Pixels
from chainrule.model.classifier import Decision
from chainrule.model.origins import Origin
from chainrule.model.task import Task

FORMAT = 2


class ForecastPlan(Schema):
    window: dict[str, Any]
    quantiles: list[float]
    networks: int
    most_windows: int
    # How much of the forecast comes from the networks.
    share: float


class Plan(Schema):
    """The fields with defaults came with format 2, and the defaults are what format 1 did."""

    format: int = FORMAT
    architecture: str
    preprocessing: dict[str, Any] | None
    task: Task
    split: Split
    recipe: dict[str, Any]
    compile_config: dict[str, Any]
    # Whether y holds class positions that a loss may need as one-hot rows.
    has_labels: bool
    # Whether training uses a designed network's L1 penalty and label smoothing. The stored model
    # has neither.
    regularised: bool
    max_seconds: float | None
    decision: Decision = Decision()
    target_origin: Origin = None
    # Whether the stored networks are trained anew, with the held-out rows too, once the first
    # ones have been scored. The test rows join them unless a promotion needs those.
    refits: bool = False
    refits_on_test: bool = False
    # Whether the service chose the learning rate schedule, so that a refit may change its length.
    has_default_schedule: bool = False
    # Whether training follows the Tweedie deviance in place of the recipe's squared error.
    fits_ratios: bool = False
    # The name of the table's column of sample weights.
    sample_weight: str | None = None
    # For a new architecture, the layers that start from the weights of from_version.
    transferred: list[str] | None = None
    # The pretrained network to start from, and the pixel range of a network that takes arrays.
    base: str | None = None
    pixels: Pixels | None = None
    forecast: ForecastPlan | None = None
    # Each output's task, by name, if there are several outputs.
    tasks: dict[str, Task] = Field(default_factory=dict)
    # For a sweep's trial: the score that ranks it, and whether the sweep has other trials.
    rank_by: str | None = None
    competes: bool = False

    settings: dict[str, Any]
    warnings: list[dict[str, Any]]
    epochs: int
    metric_names: list[str]
    memory_bytes: int
    # Work is counted in multiply-adds.
    work_per_step: int
    work: int

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        check_format(given.get("format", FORMAT), FORMAT, "job")
        return given
