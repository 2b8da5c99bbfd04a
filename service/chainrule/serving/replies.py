"""Predictions, forecasts and scores as users see them, and as the OpenAPI document has them."""

from typing import Annotated, Any, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from chainrule.inputs import Label


class Evaluation(TypedDict):
    version: int
    """The number of the version that was used."""
    metrics: dict[str, float]
    """The scores, by name."""
    model: str
    """The model's name."""
    dataset: str
    """The dataset's id."""
    split: str
    """The part of the dataset that was scored."""
    rows: int
    """How many rows were scored."""
    confusion_matrix: NotRequired[dict[str, Any]]
    """`labels`, and `counts` with true classes down and predicted ones across."""
    per_class: NotRequired[dict[str, Any]]
    """Precision, recall and other scores for each class, by label."""
    calibration: NotRequired[dict[str, Any]]
    """The predicted probabilities against the observed rates, overall and in `bins`."""
    pr_curve: NotRequired[dict[str, list[float]]]
    """Points of the precision-recall curve for the positive class."""
    positive_class: NotRequired[Label | None]
    """The class that precision, recall and the threshold refer to."""
    threshold: NotRequired[float | None]
    """The probability from which a row gets the positive class."""
    residuals: NotRequired[dict[str, float]]
    """For regression, statistics of target minus prediction."""


class Compared(TypedDict):
    version: int
    """The version's number."""
    metrics: dict[str, float]
    """Its scores on the compared rows, by name."""
    trained_rows: int
    """How many of those rows it trained on. It is 0 unless `held_out` is false."""
    difference: float
    """Its score minus the best version's."""
    interval: list[float] | None
    """The confidence interval of `difference`, or null with too few rows. If it includes 0, the
    order could be luck."""


class Comparison(TypedDict):
    metric: str
    """The score that the versions are ranked by."""
    best: int
    """The number of the best version."""
    confidence: float
    """The confidence level of each `interval`, from 0 to 1."""
    versions: list[Compared]
    """The versions, best first."""
    model: str
    """The model's name."""
    dataset: str
    """The dataset's id."""
    split: str
    """The part of the dataset that was scored."""
    rows: int
    """How many rows every version was scored on."""


class RowWarning(TypedDict):
    row: int
    """The row's position in the request, counted from 0."""
    column: str
    """The column that it is about."""
    code: str
    """The kind of warning, such as `imputed`, `unseen_category` or `out_of_range`."""
    message: str
    """What was found, in plain words."""


class WordContribution(TypedDict):
    word: str
    """A word of the text."""
    contribution: float
    """How far it moved the prediction."""


# `class` is a keyword, so this type is made by a call, which has no place for docstrings.
Explanation = TypedDict(
    "Explanation",
    {
        "base": Annotated[float, Field(description="The prediction for an average row.")],
        "contributions": Annotated[
            dict[str, float],
            Field(description="By column. With `base`, they add up to the prediction."),
        ],
        "class": NotRequired[
            Annotated[Label, Field(description="The class whose probability is explained.")]
        ],
        "words": NotRequired[
            Annotated[
                dict[str, list[WordContribution]],
                Field(description="For each text column, the ten words that mattered most."),
            ]
        ],
    },
)


class Prediction(TypedDict):
    predictions: list[Any]
    """The model's output for each row, in the order of the request."""
    model: str
    """The model's name."""
    version: int
    """The number of the version that was used."""
    warnings: list[RowWarning]
    """What was unusual in the rows, such as a missing value or an unseen category."""
    files: NotRequired[list[str]]
    """For a zip of photos, the file that each row came from."""
    kept: NotRequired[list[dict[str, Any]]]
    """For each row, the columns that `keep` asked for."""
    explanations: NotRequired[list[Explanation]]
    """With `explain`, what each column contributed to each row's prediction."""
    classes: NotRequired[list[Label]]
    """For a classifier, each row's predicted class."""
    class_names: NotRequired[list[Label]]
    """For a classifier, its classes in the order of `probabilities`."""
    probabilities: NotRequired[list[list[float]]]
    """For a classifier, each row's probability of each class."""
    warnings_truncated: NotRequired[bool]
    """Present and true if `warnings` reached its limit of 1,000."""


class Encoded(TypedDict):
    columns: list[str] | None
    """The name of each value in an encoded row, or null if they have no names."""
    encoded: list[Any]
    """The network's input for each row."""
    model: str
    """The model's name."""
    version: int
    """The number of the version that was used."""
    warnings: list[RowWarning]
    """What was unusual in the rows, such as a missing value or an unseen category."""
    warnings_truncated: NotRequired[bool]
    """Present and true if `warnings` reached its limit of 1,000."""
    series: NotRequired[list[Label | None]]
    """For a forecasting model, the series that each encoded row belongs to."""


class ForecastStep(TypedDict):
    series: str | float | None
    """The series that the step belongs to, or null if the table has only one."""
    time: str | float
    """The step's date or number."""
    prediction: float
    """The forecast value."""
    quantiles: dict[str, float]
    """The bounds of the prediction interval, keyed by quantile."""


class ForecastWarning(TypedDict):
    code: str
    """The kind of warning, such as `unseen_series` or `short_history`."""
    series: str | float | None
    """The series that it is about, or null."""
    message: str
    """What was found, in plain words."""


class Forecast(TypedDict):
    model: str
    """The model's name."""
    version: int
    """The number of the version that was used."""
    forecast: list[ForecastStep]
    """One entry for each series and future step."""
    warnings: list[ForecastWarning]
    """What may make the forecast less reliable."""
