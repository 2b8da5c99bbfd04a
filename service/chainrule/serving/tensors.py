"""Nested JSON lists as arrays. NumPy alone would read "1", true and null as numbers."""

import math
import struct
from collections.abc import Iterator
from itertools import chain, starmap
from typing import Any

import numpy as np
import orjson

from chainrule.errors import InvalidInput, quoted

_MOST_AXES = 16
_FLOAT32 = np.dtype(np.float32)
_FLOAT32_MAX = float(np.finfo(np.float32).max)

# About how many numbers `json_pieces` serializes at a time.
_PIECE_VALUES = 50_000


def to_array(values: Any, field: str, dtype: np.dtype = _FLOAT32) -> np.ndarray:
    """An array of finite floats, or an error that points at the first value at fault."""
    shape = nested_shape(values, field)
    rows = innermost_lists(values, shape, field)
    try:
        # Packing checks each row's length and types, and is twice as fast as `np.array`.
        packed = bytearray().join(starmap(struct.Struct(f"{shape[-1]}{dtype.char}").pack, rows))
    except (struct.error, TypeError, OverflowError):
        raise _first_fault(values, shape, field) from None
    array = np.frombuffer(packed, dtype)
    # Booleans pack as 0 and 1, so only arrays that hold one of those need a second look.
    # Counting costs a fraction of `any` or `all` on a small array.
    has_zero_or_one = np.count_nonzero(array == array.astype(bool))
    has_booleans = has_zero_or_one and bool in set(map(type, chain(*rows)))
    if has_booleans or np.count_nonzero(np.isfinite(array)) < array.size:
        raise _first_fault(values, shape, field)
    return array.reshape(shape)


def nested_shape(values: Any, field: str) -> list[int]:
    """The shape of nested lists, judging only by the first element at each depth."""
    shape = []
    while type(values) is list and values:
        shape.append(len(values))
        values = values[0]
    if not shape or values == []:
        raise InvalidInput(
            f"{field} must be a list of rows, none of them empty, such as [[0.5, 1.5]].",
            field=field,
        )
    if len(shape) > _MOST_AXES:
        raise InvalidInput(f"{field} is nested more than {_MOST_AXES} lists deep.", field=field)
    return shape


def innermost_lists(values: list, shape: list[int], field: str) -> list:
    """Flatten nested lists to the innermost ones, checking the length of those in between."""
    rows = values if len(shape) > 1 else [values]
    for size in shape[1:-1]:
        if any(type(row) is not list or len(row) != size for row in rows):
            raise _first_fault(values, shape, field)
        rows = list(chain.from_iterable(rows))
    return rows


def check_finite(array: np.ndarray, field: str) -> None:
    if array.dtype.kind != "f":
        return
    finite = np.isfinite(array) if array.itemsize <= 4 else np.abs(array) <= _FLOAT32_MAX
    if not finite.all():
        position = np.unravel_index(finite.argmin(), array.shape)
        place = field + "".join(f"[{index}]" for index in position)
        raise InvalidInput(
            f"{place} is not a finite number that float32 can hold. Replace it or drop its row.",
            code="not_finite",
            field=field,
        )


def _first_fault(values: list, shape: list[int], field: str) -> InvalidInput:
    position, code, problem = next(_faults(values, shape))
    return InvalidInput(f"{field}{position} {problem}", code=code, field=field)


def _faults(value: Any, shape: list[int]) -> Iterator[tuple[str, str, str]]:
    """Yield the position, error code and description of each value that is at fault."""
    if not shape:
        if type(value) not in (int, float):
            shown = {None: "null", True: "true", False: "false"}
            text = shown[value] if value is None or type(value) is bool else quoted(value)
            yield (
                "",
                "not_numeric",
                f"is {text}, not a number. Write numbers as 2.5, and rows as [1, 2].",
            )
        elif not abs(value) <= _FLOAT32_MAX:
            yield "", "not_finite", f"is {value}, which float32 cannot hold. Scale it down."
    elif type(value) is not list or len(value) != shape[0]:
        problem = f"is not a list of {shape[0]} like the first. Give every row the same shape."
        yield "", "shape_mismatch", problem
    else:
        for index, element in enumerate(value):
            for position, code, problem in _faults(element, shape[1:]):
                yield f"[{index}]{position}", code, problem


def json_pieces(values: list[np.ndarray] | np.ndarray) -> Iterator[bytes]:
    """Serialize arrays as nested JSON lists, in pieces that take a few milliseconds each."""
    yield b"["
    has_small_rows = isinstance(values, np.ndarray) and math.prod(values.shape[1:]) <= _PIECE_VALUES
    step = _PIECE_VALUES // max(1, np.size(values[:1])) if has_small_rows else 1
    for start in range(0, len(values), step):
        comma = b"," if start else b""
        if has_small_rows:
            yield comma + _dumps(values[start : start + step])[1:-1]
        elif values[start].ndim:
            pieces = json_pieces(values[start])
            yield comma + next(pieces)
            yield from pieces
        else:
            yield comma + _dumps(values[start][()])
    yield b"]"


def _dumps(values: Any) -> bytes:
    return orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)
