"""Models and versions as users see them. The OpenAPI document is made from these types."""

from typing import Any, NotRequired

from typing_extensions import TypedDict


class InputOrOutput(TypedDict):
    name: str
    """The input's or output's name in the architecture."""
    shape: list[int | None]
    """The size of each dimension. Null stands for any size."""
    dtype: str
    """The type of its values, such as `float32`."""


class Version(TypedDict):
    id: str
    """The version's id. Paths take its number or an alias instead."""
    model: str
    """The model's name."""
    version: int
    """Its number, counted from 1. A deleted number is not used again."""
    origin: str
    """How it was made: `trained`, `imported`, `weights` or `initial`."""
    aliases: list[str]
    """The aliases that point at it."""
    default: bool
    """Whether it answers requests that name no version."""
    job: str | None
    """The id of the job that trained it, or null."""
    dataset: str | None
    """The id of the dataset that it was trained on, or null."""
    parameters: int
    """How many weight values the network has."""
    settings: dict[str, Any] | None
    """The settings that made it, with the defaults filled in."""
    metrics: dict[str, Any]
    """The final scores of its training, by name."""
    report: dict[str, Any] | None
    """How good it is on held-out rows: a `summary`, `metrics`, a `baseline` and more. Null if it
    was not trained here."""
    warnings: list[dict[str, Any]]
    """What to know before using it, each with a `code` and a `message`."""
    compatibility: dict[str, Any]
    """Which Keras releases reproduce it, and what its ONNX file takes."""
    created_at: str
    """When it was made, in ISO 8601 and UTC."""
    inputs: NotRequired[list[InputOrOutput]]
    """The network's inputs."""
    outputs: NotRequired[list[InputOrOutput]]
    """The network's outputs."""


class Ranking(TypedDict):
    metric: str
    """The score that the versions are ranked by."""
    dataset: str
    """The id of the dataset that the ranked versions were scored on."""
    versions: list[int]
    """Version numbers, best first."""
    leaking: list[int]
    """The versions whose score may come from a column that leaks the target. They rank last."""


class Model(TypedDict):
    id: str
    """The model's id. Paths take its name instead."""
    name: str
    """The model's name."""
    parameters: int | None
    """How many weight values the network has, or null while its input shape is unknown."""
    input_shape: list[int | None] | None
    """The shape of the input. Null if it is unknown, or if there are several."""
    output_shape: list[int | None] | None
    """The shape of the output. Null if it is unknown, or if there are several."""
    version_count: int
    """How many versions it has."""
    latest_version: int | None
    """The number of its newest version, or null."""
    aliases: dict[str, int]
    """Each alias, with the number of the version that it points at."""
    created_at: str
    """When it was created, in ISO 8601 and UTC."""
    architecture: NotRequired[dict[str, Any] | None]
    """Its Keras architecture, or null if it has none of its own."""
    default_version: NotRequired[int | None]
    """The version that answers requests that name none."""
    ranking: NotRequired[Ranking | None]
    """Its versions from best to worst, or null if they cannot be ranked."""
    version: NotRequired[int]
    """After an import, the number of the version that was made."""
    compatibility: NotRequired[dict[str, Any]]
    """After an import, which Keras releases reproduce that version."""
    warnings: NotRequired[list[dict[str, Any]]]
    """After an import, what was left out or changed."""
