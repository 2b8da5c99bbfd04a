"""Named arrays with the same rows, such as a network's several inputs, as one array of records.

Rows of such an array are picked, stored and joined like those of any other.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np


def record_type(fields: Mapping[str, tuple[Any, tuple[int, ...]]]) -> np.dtype:
    """A structured dtype, built from each field's dtype and the shape of one row of it."""
    return np.dtype([(name, *field) for name, field in fields.items()], align=True)


def as_records(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    dtype = record_type({name: (each.dtype, each.shape[1:]) for name, each in arrays.items()})
    records = np.zeros(len(next(iter(arrays.values()))), dtype)
    for name, array in arrays.items():
        records[name] = array
    return records


def fields_of(values: np.ndarray) -> dict[str, np.ndarray]:
    """A plain array is one field, with an empty name."""
    names = values.dtype.names
    return {name: values[name] for name in names} if names else {"": values}


def row_size(values: np.ndarray) -> int:
    return sum(math.prod(field.shape[1:]) for field in fields_of(values).values())


def as_matrix(values: np.ndarray) -> np.ndarray:
    """Each row's values side by side, in the order in which a record holds them."""
    if not (places := values.dtype.fields):
        return values.reshape(len(values), -1)
    names = sorted(places, key=lambda name: places[name][1])
    return np.hstack([values[name].reshape(len(values), -1) for name in names])


def as_objects(values: np.ndarray) -> Any:
    """For orjson: a plain array as it is, and records as an object for each row."""
    if not values.dtype.names:
        return values
    fields = {name: np.ascontiguousarray(field) for name, field in fields_of(values).items()}
    return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]
