"""Models and versions as users see them. The OpenAPI document is made from these types."""

from typing import Any, NotRequired

from typing_extensions import TypedDict


class InputOrOutput(TypedDict):
    name: str
    shape: list[int | None]
    dtype: str


class Version(TypedDict):
    id: str
    model: str
    version: int
    origin: str
    aliases: list[str]
    default: bool
    job: str | None
    dataset: str | None
    parameters: int
    settings: dict[str, Any] | None
    metrics: dict[str, Any]
    report: dict[str, Any] | None
    warnings: list[dict[str, Any]]
    compatibility: dict[str, Any]
    created_at: str
    inputs: NotRequired[list[InputOrOutput]]
    outputs: NotRequired[list[InputOrOutput]]


class Ranking(TypedDict):
    metric: str
    dataset: str
    versions: list[int]
    leaking: list[int]


class Model(TypedDict):
    id: str
    name: str
    parameters: int | None
    input_shape: list[int | None] | None
    output_shape: list[int | None] | None
    version_count: int
    latest_version: int | None
    aliases: dict[str, int]
    created_at: str
    architecture: NotRequired[dict[str, Any] | None]
    default_version: NotRequired[int | None]
    ranking: NotRequired[Ranking | None]
    version: NotRequired[int]
    compatibility: NotRequired[dict[str, Any]]
    warnings: NotRequired[list[dict[str, Any]]]
