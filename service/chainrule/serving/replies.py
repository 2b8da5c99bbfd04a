"""Predictions, forecasts and scores as users see them, and as the OpenAPI document has them."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from chainrule.inputs import Label


class Evaluation(TypedDict):
    version: int
    metrics: dict[str, float]
    model: str
    dataset: str
    split: str
    rows: int
    confusion_matrix: NotRequired[dict[str, Any]]
    per_class: NotRequired[dict[str, Any]]
    calibration: NotRequired[dict[str, Any]]
    pr_curve: NotRequired[dict[str, list[float]]]
    positive_class: NotRequired[Label | None]
    threshold: NotRequired[float | None]
    residuals: NotRequired[dict[str, float]]


class Compared(TypedDict):
    version: int
    metrics: dict[str, float]
    trained_rows: int
    difference: float
    interval: list[float] | None


class Comparison(TypedDict):
    metric: str
    best: int
    confidence: float
    versions: list[Compared]
    model: str
    dataset: str
    split: str
    rows: int


class RowWarning(TypedDict):
    row: int
    column: str
    code: str
    message: str


class WordContribution(TypedDict):
    word: str
    contribution: float


Explanation = TypedDict(
    "Explanation",
    {
        "base": float,
        "contributions": dict[str, float],
        "class": NotRequired[Label],
        "words": NotRequired[dict[str, list[WordContribution]]],
    },
)


class Prediction(TypedDict):
    predictions: list[Any]
    model: str
    version: int
    warnings: list[RowWarning]
    files: NotRequired[list[str]]
    kept: NotRequired[list[dict[str, Any]]]
    explanations: NotRequired[list[Explanation]]
    classes: NotRequired[list[Label]]
    class_names: NotRequired[list[Label]]
    probabilities: NotRequired[list[list[float]]]
    warnings_truncated: NotRequired[bool]


class Encoded(TypedDict):
    columns: list[str] | None
    encoded: list[Any]
    model: str
    version: int
    warnings: list[RowWarning]
    warnings_truncated: NotRequired[bool]
    series: NotRequired[list[Label | None]]


class ForecastStep(TypedDict):
    series: str | float | None
    time: str | float
    prediction: float
    quantiles: dict[str, float]


class ForecastWarning(TypedDict):
    code: str
    series: str | float | None
    message: str


class Forecast(TypedDict):
    model: str
    version: int
    forecast: list[ForecastStep]
    warnings: list[ForecastWarning]
