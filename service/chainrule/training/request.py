"""What a user may ask of a training job. `plan` resolves whatever is left out."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    model_validator,
)

from chainrule import limits
from chainrule.engine.fitting.recipe import DtypePolicy
from chainrule.errors import InvalidInput, Schema, UnknownField, quoted, within
from chainrule.formats.pretrained import BASES, BaseName
from chainrule.inputs.image import Pixels
from chainrule.model.outputs import Metrics
from chainrule.model.task import KerasObject, OutputTask

MOST_FOLDS = 20

Seed = Annotated[StrictInt, Field(ge=0, lt=2**63)]
Share = Annotated[StrictFloat, Field(gt=0, le=1)]
Steps = Annotated[StrictInt, Field(ge=1, le=limits.FORECAST_STEPS)]
Weight = Annotated[StrictFloat, Field(ge=0)]

# What people bring from Keras, where the nearest field name is no help.
_RATE = 'Set it in the optimizer: {"class_name": "Adam", "config": {"learning_rate": 0.01}}.'
_GIVEN_ELSEWHERE = {
    "learning_rate": _RATE,
    "lr": _RATE,
    "callbacks": "Give their arguments as early_stopping and reduce_lr_on_plateau.",
    "verbose": "Leave it out, and follow the job at /jobs/{id}/log.",
}
_SPLIT_BY = 'split_by is "random", {"time": COLUMN} or {"group": COLUMN}.'
_LAYERS = '{} is a list of layer names, {{"until": NAME}} or {{"from": NAME}}.'
_THRESHOLD = 'threshold is a probability from 0 to 1, {"recall": 0.8} or {"precision": 0.9}.'


class Promotion(Schema):
    """Take an alias, if the new version clearly beats its holder on rows that neither used."""

    alias: str
    dataset: str | None = None
    metric: str | None = None
    min_improvement: Annotated[StrictFloat, Field(ge=0)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _accept_a_bare_alias(cls, given: Any) -> Any:
        return {"alias": given} if isinstance(given, str) else given


class SplitBy(Schema):
    time: str | None = Field(None, description="A date or number column. The latest are held out.")
    group: str | None = Field(None, description="Rows that share its value stay on one side.")


class ThresholdGoal(Schema):
    recall: Share | None = None
    precision: Share | None = None


class LayerRange(Schema):
    """Layers in the order of the model's summary. Both ends are included."""

    model_config = ConfigDict(serialize_by_alias=True)

    first: str | None = Field(None, alias="from")
    until: str | None = None


Layers = list[str] | LayerRange


class ForecastRequest(Schema):
    horizon: Steps = Field(description="How many steps to forecast.")
    time: str | Annotated[list[str], Field(min_length=1, max_length=5)] | None = Field(
        None, description="A column, or those with the year, month, day, hour and minute."
    )
    series: str | Annotated[list[str], Field(min_length=1, max_length=5)] | None = Field(
        None, description="The column, or the columns, that tell series apart."
    )
    known: list[str] = Field([], description="Columns that have values for the future.")
    window: Steps | None = Field(None, description="How many steps of the past the network sees.")
    season: Steps | None = Field(None, description="The steps in a cycle, such as 12 for months.")
    quantiles: Annotated[list[Annotated[StrictFloat, Field(gt=0, lt=1)]], Field(max_length=99)] = (
        Field([0.1, 0.9])
    )


class JobRequest(Schema):
    model: str
    dataset: str
    architecture: dict[str, Any] | str | None = None
    from_version: StrictInt | str | None = None
    from_model: str | None = Field(
        None, description="Whose from_version is meant, if not this model's."
    )
    freeze: Layers | None = None
    unfreeze: Layers | None = None

    base: Literal["auto"] | BaseName | None = Field(
        "auto", description="For photos: a pretrained network, or null to train from scratch."
    )
    pixels: Pixels | None = Field(None, description="What your own network expects of a photo.")
    forecast: ForecastRequest | None = None

    target: str | None = None
    features: Annotated[list[str], Field(min_length=1)] | None = None
    ignore: list[str] | None = None
    task: OutputTask | None = None
    positive_class: StrictBool | StrictInt | StrictFloat | StrictStr | None = None
    threshold: Annotated[StrictFloat, Field(ge=0, le=1)] | ThresholdGoal | None = None

    loss: KerasObject | list[KerasObject] | None = None
    loss_weights: dict[str, Weight] | list[Weight] | None = None
    optimizer: KerasObject | None = None
    metrics: Metrics | None = None
    epochs: Annotated[StrictInt, Field(ge=1, le=limits.EPOCHS)] | None = None
    batch_size: Annotated[StrictInt, Field(ge=1, lt=2**31)] | None = None
    shuffle: StrictBool = True
    dtype_policy: DtypePolicy | None = None
    class_weight: Literal["balanced"] | dict[str, Weight] | None = None
    sample_weight: str | None = Field(
        None, description="A column of a table. Arrays hold their own."
    )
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
    split_by: Literal["random"] | SplitBy | None = None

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
        _check_choice(given, "split_by", SplitBy, lambda value: value == "random", _SPLIT_BY)
        _check_choice(given, "threshold", ThresholdGoal, _is_probability, _THRESHOLD)
        for name in ("freeze", "unfreeze"):
            _check_choice(given, name, LayerRange, _are_names, _LAYERS.format(name))
        if given.get("base") not in (None, "auto", *BASES):
            message = (
                f"There is no base {quoted(given['base'])}. Choose null or one of {list(BASES)}."
            )
            raise InvalidInput(message, field="base")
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
            ("class_weight", "sample_weight"),
        ):
            given = [name for name in exclusive if getattr(self, name) is not None]
            if len(given) > 1:
                message = f"{' and '.join(given)} exclude each other. Give one of them."
                raise InvalidInput(message, field=given[0])
        if isinstance(goal := self.threshold, ThresholdGoal) and goal.recall and goal.precision:
            raise InvalidInput(f"One threshold cannot set both. {_THRESHOLD}", field="threshold")
        if self.from_model is not None and self.from_version is None:
            raise InvalidInput(
                "from_model needs from_version: a number or an alias.", field="from_model"
            )
        if self.fold is not None and self.fold >= (self.folds or 0):
            message = "fold counts from 0 and must be below folds. Give both, or neither."
            raise InvalidInput(message, field="fold")
        return self


def _are_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _is_probability(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= 1


def _check_choice(
    given: dict[str, Any], name: str, form: type[Schema], is_plain: Callable[[Any], bool], fix: str
) -> None:
    """For a plain value or an object. Pydantic would report a mistake once for each form."""
    value = given.get(name)
    if isinstance(value, dict):
        with within(name, name):
            if any(part is not None for part in form.parse(value).model_dump().values()):
                return
    if value is not None and not is_plain(value):
        raise InvalidInput(fix, field=name)
