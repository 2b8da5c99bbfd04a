"""What a user may ask of a sweep."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, StrictFloat, StrictInt, model_validator

from chainrule import limits
from chainrule.errors import Schema, quoted
from chainrule.training.request import Seed

# Trials that differ in these would be scored on different rows, or on different prediction tasks.
_SHARED_BY_TRIALS = (
    "model", "dataset", "target", "task", "shuffle",
    "validation_split", "validation_dataset", "split_seed", "split_by", "folds", "fold",
    "positive_class", "forecast.horizon", "forecast.time", "forecast.series", "forecast.season",
)  # fmt: skip

# A round is queued in one transaction, for which all other writers wait.
_LARGEST_ROUND = 100

Bound = Annotated[StrictInt, Field(ge=-(2**53), le=2**53)] | StrictFloat
Choices = Annotated[list[Any], Field(min_length=1, max_length=limits.SWEEP_TRIALS)]


class Range(Schema):
    """Numbers from `low` to `high`. They are whole if both ends are written as integers."""

    low: Bound
    """The smallest value."""
    high: Bound
    """The largest value."""
    log: StrictBool = False
    """Draw on a logarithmic scale, as suits a learning rate. Default: false."""

    @model_validator(mode="after")
    def _refuse_an_empty_range(self) -> Self:
        if not 0 < self.high - self.low < math.inf:
            raise ValueError("low must be below high, and a finite distance from it.")
        if self.log and self.low <= 0:
            raise ValueError("A log range holds only positive numbers. Raise low above 0.")
        return self


def _range_or_choices(given: Any) -> Range | list[Any]:
    # Left to pick the union's member itself, pydantic would report one mistake once for each.
    if isinstance(given, dict):
        return Range.model_validate(given)
    if not isinstance(given, list) or not 0 < len(given) <= limits.SWEEP_TRIALS:
        raise ValueError(
            f"Give a list of 1 to {limits.SWEEP_TRIALS:,} choices, "
            'or a range such as {"low": 0.001, "high": 0.1, "log": true}.'
        )
    return given


Dimension = Annotated[Range | list[Any], BeforeValidator(_range_or_choices)]


class SweepRequest(Schema):
    job: dict[str, Any]
    """What the trials share: any field of a training job but `promote`."""
    grid: dict[str, Choices] = Field(default_factory=dict)
    """Dotted paths into `job`, each with a list of values. Every combination is tried."""
    space: dict[str, Dimension] = Field(default_factory=dict, max_length=100)
    """In place of `grid`: dotted paths into `job`, each with a list or a range to draw from."""
    search: Literal["random", "adaptive"] | None = None
    """How to search a `space`. Default: `adaptive`, which learns from earlier trials' scores."""
    trials: Annotated[StrictInt, Field(ge=1, le=limits.SWEEP_TRIALS)] | None = None
    """How many combinations to draw. Required with `space`."""
    trials_per_round: Annotated[StrictInt, Field(ge=1, le=_LARGEST_ROUND)] | None = None
    """How many trials are queued together. Default: 100, or 4 for an adaptive search."""
    metric: str | None = None
    """The score to rank by. Default: `val_loss`, or `loss` if no rows are held out, or `val_mase`
    for a forecast."""
    seed: Seed | None = None
    """Seeds the search and, unless `job` has its own seeds, the split and the weights. Default:
    chosen for you."""

    @property
    def paths(self) -> list[str]:
        return list(self.grid or self.space)

    @property
    def budget(self) -> int:
        return self.trials or math.prod(map(len, self.grid.values()))

    @property
    def round_size(self) -> int:
        """How many trials are queued together. Between rounds, other jobs get their turn."""
        return self.trials_per_round or (4 if self.search == "adaptive" else _LARGEST_ROUND)

    @property
    def random_trials(self) -> int:
        """How many trials an adaptive search draws at random before it uses their scores."""
        return min(max(self.budget // 3, 3), 10)

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        if "folds" in given and isinstance(given.get("job"), dict) and "folds" not in given["job"]:
            given["job"] = {**given["job"], "folds": given.pop("folds")}
        if given.get("space") and given.get("search") is None:
            given["search"] = "adaptive"
        return given

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.grid and self.space:
            raise ValueError("grid and space exclude each other. A space can hold lists too.")
        if self.space and self.trials is None:
            raise ValueError('A space needs a budget. Add, for example, "trials": 20.')
        if not self.space and (self.trials or self.search):
            raise ValueError("trials and search apply to a space. Write space in place of grid.")
        if not self.paths and not self.job.get("folds"):
            raise ValueError("There is nothing to try. Give a grid, a space or folds.")
        if (self.metric or "").startswith("test_"):
            raise ValueError("The test part must not choose the winner. Rank by a val_ metric.")
        for path in self.paths:
            if path == "forecast" or f"{path}.".startswith(
                tuple(f"{each}." for each in _SHARED_BY_TRIALS)
            ):
                raise ValueError(
                    f"{quoted(path)} must be the same in every trial, so that their scores can "
                    "be compared. Set it in job."
                )
        return self
