"""Datasets as users see them. The OpenAPI document is made from these types."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from chainrule.errors import Explained
from chainrule.tabular.table import ColumnType


class ValueCount(TypedDict):
    value: str | bool
    count: int


class DatasetWarning(Explained):
    code: str
    column: str | None


class Column(TypedDict):
    name: str
    type: ColumnType
    missing: int
    distinct: int | None
    unit: NotRequired[str]
    min: NotRequired[float | str]
    max: NotRequired[float | str]
    mean: NotRequired[float | None]
    whole: NotRequired[bool]
    height: NotRequired[int]
    width: NotRequired[int]
    top: NotRequired[list[ValueCount]]


class Array(TypedDict):
    shape: list[int]
    dtype: str
    min: float
    max: float


class Dataset(TypedDict):
    id: str
    name: str
    kind: Literal["table", "arrays"]
    rows: int
    created_at: str
    warnings: list[DatasetWarning]
    columns: NotRequired[list[Column]]
    reading: NotRequired[dict[str, Any]]
    options: NotRequired[dict[str, Any]]
    arrays: NotRequired[dict[str, Array]]
    val_rows: NotRequired[int]
    test_rows: NotRequired[int]
    x_shape: NotRequired[list[int]]
    y_shape: NotRequired[list[int]]
    x_test_shape: NotRequired[list[int]]
    y_test_shape: NotRequired[list[int]]
