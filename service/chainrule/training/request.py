"""What a user may ask of a training job. `plan` resolves whatever is left out."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, StrictFloat, StrictInt, model_validator

from chainrule import limits
from chainrule.errors import InvalidInput, Schema, UnknownField

MOST_FOLDS = 20

# A name, or {"class_name": ..., "config": {...}}.
KerasObject = str | dict[str, Any]
Seed = Annotated[StrictInt, Field(ge=0, lt=2**63)]
Task = Literal["classification", "regression"]

# What people bring from Keras, where the nearest field name is no help.
_RATE = 'Set it in the optimizer: {"class_name": "Adam", "config": {"learning_rate": 0.01}}.'
_GIVEN_ELSEWHERE = {
    "learning_rate": _RATE,
    "lr": _RATE,
    "callbacks": "Give their arguments as early_stopping and reduce_lr_on_plateau.",
    "verbose": "Leave it out, and follow the job at /jobs/{id}/log.",
}


class Promotion(Schema):
    """Take an alias, if the new version beats its holder on rows that neither trained on."""

    alias: str
    dataset: str | None = None
    metric: str | None = None
    min_improvement: Annotated[StrictFloat, Field(ge=0)] = 0.0

    @model_validator(mode="before")
    @classmethod
    def _accept_a_bare_alias(cls, given: Any) -> Any:
        return {"alias": given} if isinstance(given, str) else given


class JobRequest(Schema):
    model: str
    dataset: str
    architecture: dict[str, Any] | str | None = None
    from_version: StrictInt | str | None = None

    target: str | None = None
    features: Annotated[list[str], Field(min_length=1)] | None = None
    ignore: list[str] | None = None
    task: Task | None = None

    loss: KerasObject | None = None
    optimizer: KerasObject | None = None
    metrics: Annotated[list[KerasObject], Field(max_length=32)] | None = None
    epochs: Annotated[StrictInt, Field(ge=1, le=limits.EPOCHS)] | None = None
    batch_size: Annotated[StrictInt, Field(ge=1, lt=2**31)] | None = None
    shuffle: StrictBool = True
    class_weight: Literal["balanced"] | dict[str, Annotated[StrictFloat, Field(ge=0)]] | None = None
    early_stopping: StrictBool | dict[str, Any] | None = None
    reduce_lr_on_plateau: StrictBool | dict[str, Any] | None = None
    seed: Seed | None = None
    max_seconds: Annotated[StrictFloat, Field(gt=0)] | None = None

    validation_split: Annotated[StrictFloat, Field(ge=0, lt=1)] | None = None
    validation_dataset: str | None = None
    # With `fold`, one network is validated on that fold; without, one per fold, averaged.
    folds: Annotated[StrictInt, Field(ge=2, le=MOST_FOLDS)] | None = None
    fold: Annotated[StrictInt, Field(ge=0)] | None = None
    # Jobs that share this seed hold out the same rows, whatever their `seed`.
    split_seed: Seed | None = None

    promote: Promotion | None = None

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        for name, fix in _GIVEN_ELSEWHERE.items():
            if name in given:
                raise UnknownField(name, f"Unknown field {name!r}. {fix}")
        if not isinstance(given.get("class_weight"), dict | str | None):
            raise InvalidInput(
                'class_weight is keyed by label, as in {"0": 1, "1": 5}, or is "balanced".',
                field="class_weight",
            )
        if isinstance(given.get("architecture"), list):
            raise InvalidInput(
                "architecture is a bare list. Put the layers in "
                '{"class_name": "Sequential", "config": {"layers": […]}}.',
                field="architecture",
            )
        return given

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        for exclusive in (
            ("validation_split", "validation_dataset", "folds"),
            ("architecture", "from_version"),
        ):
            given = [name for name in exclusive if getattr(self, name) is not None]
            if len(given) > 1:
                message = f"{' and '.join(given)} exclude each other. Give one of them."
                raise InvalidInput(message, field=given[0])
        if self.fold is not None and self.fold >= (self.folds or 0):
            message = "fold counts from 0 and must be below folds. Give both, or neither."
            raise InvalidInput(message, field="fold")
        return self
