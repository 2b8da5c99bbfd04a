"""Datasets as users see them. The OpenAPI document is made from these types."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from chainrule.errors import Explained
from chainrule.tabular.table import ColumnType


class ValueCount(TypedDict):
    value: str | bool
    """A value of the column."""
    count: int
    """How many rows have it."""


class DatasetWarning(Explained):
    code: str
    """A stable name for the kind of warning."""
    column: str | None
    """The column that it is about, or null for the whole dataset."""


class Column(TypedDict):
    name: str
    """The column's name."""
    type: ColumnType
    """How its cells were read. The upload's `types` option overrides it."""
    missing: int
    """How many rows have no value."""
    distinct: int | None
    """How many different values it has, or null if they were not all counted."""
    unit: NotRequired[str]
    """The unit that its numbers were written with, such as `%`. It is not applied."""
    min: NotRequired[float | str]
    """The smallest number, or the earliest date or time."""
    max: NotRequired[float | str]
    """The largest number, or the latest date or time."""
    mean: NotRequired[float | None]
    """The mean of a column of numbers."""
    whole: NotRequired[bool]
    """Whether all its numbers are integers."""
    height: NotRequired[int]
    """The photos' median height, in pixels."""
    width: NotRequired[int]
    """The photos' median width, in pixels."""
    top: NotRequired[list[ValueCount]]
    """The most frequent values of a category or boolean column."""


class Array(TypedDict):
    shape: list[int]
    """The size of each dimension, rows first."""
    dtype: str
    """The NumPy type of its values."""
    min: float
    """The smallest value."""
    max: float
    """The largest value."""


class Dataset(TypedDict):
    id: str
    """The id of this upload."""
    name: str
    """Its name. Where uploads share a name, the name refers to the newest."""
    kind: Literal["table", "arrays"]
    """`table` has named columns, and `arrays` has tensors such as `x` and `y`."""
    rows: int
    """How many rows it has."""
    created_at: str
    """When it was uploaded, in ISO 8601 and UTC."""
    warnings: list[DatasetWarning]
    """What the reader guessed or left out."""
    columns: NotRequired[list[Column]]
    """For a table, each column's type and statistics."""
    reading: NotRequired[dict[str, Any]]
    """For a table, how the file was read, such as its format."""
    options: NotRequired[dict[str, Any]]
    """For a table, the reading options that the upload gave."""
    arrays: NotRequired[dict[str, Array]]
    """For arrays, each one's shape and range, by name."""
    val_rows: NotRequired[int]
    """How many rows its validation part has."""
    test_rows: NotRequired[int]
    """How many rows its test part has."""
    x_shape: NotRequired[list[int]]
    """The shape of the training inputs."""
    y_shape: NotRequired[list[int]]
    """The shape of the training targets."""
    x_test_shape: NotRequired[list[int]]
    """The shape of the test inputs."""
    y_test_shape: NotRequired[list[int]]
    """The shape of the test targets."""
