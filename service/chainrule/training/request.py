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

# Keras arguments that go elsewhere here. Suggesting the nearest field name would mislead.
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
    """The alias to take, such as `production`."""
    dataset: str | None = None
    """The dataset to judge on. Default: the `validation_dataset` if it did not steer training, else
    the test part, else a fifth of the rows set aside."""
    metric: str | None = None
    """The score to compare. Default: `log_loss` for a classifier, and otherwise `rmse`."""
    min_improvement: Annotated[StrictFloat, Field(ge=0)] | None = None
    """A margin that the gain's whole confidence interval must clear. 0 accepts any real gain.
    Default: the gain must exceed what another seed often brings."""

    @model_validator(mode="before")
    @classmethod
    def _accept_a_bare_alias(cls, given: Any) -> Any:
        return {"alias": given} if isinstance(given, str) else given


class SplitBy(Schema):
    time: str | None = None
    """A date or number column. The latest rows are held out."""
    group: str | None = None
    """A column such as a customer's id. Rows that share a value are held out together."""


class ThresholdGoal(Schema):
    recall: Share | None = None
    """Fit the threshold to reach this recall on the validation rows."""
    precision: Share | None = None
    """Fit the threshold to reach this precision on the validation rows."""


class LayerRange(Schema):
    """Layers in the order of the model's summary. Both ends are included."""

    model_config = ConfigDict(serialize_by_alias=True)

    first: str | None = Field(None, alias="from")
    """The name of the first layer in the range. Default: the model's first."""
    until: str | None = None
    """The name of the last layer in the range. Default: the model's last."""


Layers = list[str] | LayerRange


class ForecastRequest(Schema):
    horizon: Steps
    """How many steps to forecast."""
    time: str | Annotated[list[str], Field(min_length=1, max_length=5)] | None = None
    """The column of dates or numbers, or a list of columns such as year, month and day. Default:
    the only date column, or such a list."""
    series: str | Annotated[list[str], Field(min_length=1, max_length=5)] | None = None
    """The column, or columns, that tell series apart. Default: found from the data where times
    repeat."""
    known: list[str] = Field([])
    """Columns that have values for the future, such as a planned price. Default: none."""
    window: Steps | None = None
    """How many past steps the network sees. Default: chosen from `horizon` and `season`."""
    season: Steps | None = None
    """The steps in a cycle. Default: chosen from the time step, such as 12 for months and 7 for
    days."""
    quantiles: Annotated[list[Annotated[StrictFloat, Field(gt=0, lt=1)]], Field(max_length=99)] = (
        Field([0.1, 0.9])
    )
    """The bounds of the prediction intervals. Default: 0.1 and 0.9."""


class JobRequest(Schema):
    model: str
    """The name of the model that gets the new version. It is created if it does not exist."""
    dataset: str
    """The id or name of the dataset to train on."""
    architecture: dict[str, Any] | str | None = None
    """The output of Keras's `to_json()`. Default: the model's architecture, or else a network
    designed for the data."""
    from_version: StrictInt | str | None = None
    """Start from the weights, preprocessing and compile settings of the version with this number or
    alias. With `architecture`, only layers of the same name and shape are copied. Default: fresh
    weights."""
    from_model: str | None = None
    """The model that `from_version` belongs to. Default: `model`."""
    freeze: Layers | None = None
    """Layers whose weights stay fixed: a list of names, or a range."""
    unfreeze: Layers | None = None
    """Frozen layers to train again: a list of names, or a range."""

    base: Literal["auto"] | BaseName | None = "auto"
    """For photos, the pretrained network to build on, or null to train from scratch. Default:
    `auto`, which lets the service choose."""
    pixels: Pixels | None = None
    """For photos, the range of pixel values that your own network expects."""
    forecast: ForecastRequest | None = None
    """Train a model that continues time series, with these settings."""

    target: str | None = None
    """For a table, the column to predict."""
    features: Annotated[list[str], Field(min_length=1)] | None = None
    """For a table, the only columns to use as inputs. Default: the usable columns other than the
    target."""
    ignore: list[str] | None = None
    """For a table, columns to leave out of the inputs. Default: none."""
    task: OutputTask | None = None
    """The kind of problem. Default: inferred from the targets and the output layer."""
    positive_class: StrictBool | StrictInt | StrictFloat | StrictStr | None = None
    """The class that precision, recall and `threshold` refer to. Default: chosen for you between
    two classes, and none among more."""
    threshold: Annotated[StrictFloat, Field(ge=0, le=1)] | ThresholdGoal | None = None
    """The probability from which a row gets the positive class, or a recall or precision to fit it
    for."""

    loss: KerasObject | list[KerasObject] | None = None
    """A Keras loss, by name or as `{"class_name": …, "config": …}`, or one for each output.
    Default: inferred from the output layer and the targets."""
    loss_weights: dict[str, Weight] | list[Weight] | None = None
    """With several outputs, the weight of each one's loss, by name or in order. Default: 1 each."""
    optimizer: KerasObject | None = None
    """A Keras optimizer, by name or as `{"class_name": "SGD", "config": {"learning_rate": 0.1}}`.
    Default: Adam, or chosen from the data for a designed network."""
    metrics: Metrics | None = None
    """Keras metrics to record each epoch. Default: `accuracy` for a classifier, and `mae` and
    `rmse` for a table's regression."""
    epochs: Annotated[StrictInt, Field(ge=1, le=limits.EPOCHS)] | None = None
    """How many passes to make over the training rows. Default: stop early, and keep the best
    epoch."""
    batch_size: Annotated[StrictInt, Field(ge=1, lt=2**31)] | None = None
    """How many rows each gradient step uses. Default: 32, or chosen from the data for a designed
    network."""
    shuffle: StrictBool = True
    """Shuffle the training rows before each epoch. Default: true."""
    dtype_policy: DtypePolicy | None = None
    """The precision to train in. Default: `float32`."""
    class_weight: Literal["balanced"] | dict[str, Weight] | None = None
    """Loss weights keyed by label, or `balanced`. It excludes `sample_weight`. Default: equal
    weights."""
    sample_weight: str | None = None
    """The table's column that weighs each row's loss. A dataset of arrays holds its own weights."""
    early_stopping: StrictBool | dict[str, Any] | None = None
    """The arguments of Keras's `EarlyStopping`, true for defaults, or false. Default: on if
    `epochs` is left out."""
    reduce_lr_on_plateau: StrictBool | dict[str, Any] | None = None
    """The arguments of Keras's `ReduceLROnPlateau`, true for defaults, or false."""
    seed: Seed | None = None
    """The same seed gives the same weights. Default: chosen for you, and reported in the job's
    `settings`."""
    max_seconds: Annotated[StrictFloat, Field(gt=0)] | None = None
    """Stop training after this many seconds, and keep the result. Default: no limit."""

    validation_split: Annotated[StrictFloat, Field(ge=0, lt=1)] | None = None
    """The fraction of the rows to hold out. It excludes `validation_dataset` and `folds`. Default:
    a fifth, where rows need to be held out."""
    validation_dataset: str | None = None
    """The id or name of another dataset to validate on."""
    folds: Annotated[StrictInt, Field(ge=2, le=MOST_FOLDS)] | None = None
    """Cross-validate: train a network for each of this many folds, and store their average."""
    fold: Annotated[StrictInt, Field(ge=0)] | None = None
    """With `folds`, train one network and validate it on this fold, counted from 0."""
    split_seed: Seed | None = None
    """Jobs that share this seed hold out the same rows, whatever their `seed`."""
    split_by: Literal["random"] | SplitBy | None = None
    """Which rows are held out: random ones, the latest by a column, or whole groups. Default:
    chosen from the data."""

    promote: Promotion | None = None
    """Give the new version an alias if it clearly beats the version that has it. An alias's name
    alone is accepted too."""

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
