"""One tensor of the Open Inference Protocol, as JSON or as little-endian bytes."""

import math
from itertools import chain
from typing import Any

import numpy as np

from chainrule.errors import InvalidInput, quoted, suggest
from chainrule.serving.tensors import check_finite, innermost_lists, nested_shape, to_array

_DTYPES = {
    "BOOL": np.dtype(bool),
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    "BYTES": np.dtype(object),
}
_DATATYPES = {dtype: datatype for datatype, dtype in _DTYPES.items()}
# What JSON may hold for each kind of dtype.
_JSON_TYPES: dict[str, set[type]] = {
    "b": {bool},
    "u": {int},
    "i": {int},
    "f": {int, float},
    "O": {str},
}
_LENGTH_BYTES = 4


def dtype_of(datatype: str, name: str) -> np.dtype:
    if datatype not in _DTYPES:
        hint = suggest(datatype, _DTYPES)
        raise InvalidInput(f"{name} has the unknown datatype {quoted(datatype)}. {hint}")
    return _DTYPES[datatype]


def datatype_of(tensor: np.ndarray) -> str:
    return _DATATYPES[tensor.dtype]


def from_json(name: str, dtype: np.dtype, shape: list[int], data: Any, cells: bool) -> np.ndarray:
    """Read a tensor from JSON.

    With `cells`, the values are table cells, texts or photos: they stay Python objects as they were
    written, and may be null.
    """
    if dtype.kind == "f" and not cells:
        tensor = to_array(data, name, np.promote_types(dtype, np.float32))
        check_finite(tensor, name)
    else:
        tensor = _typed_values(name, dtype, data, cells)
    if list(tensor.shape) not in (shape, [math.prod(shape)]):
        raise InvalidInput(
            f"{name} declares the shape {shape}, but its data has the shape {list(tensor.shape)}. "
            "Send that many values, flat or nested in that shape."
        )
    return tensor.reshape(shape)


def _typed_values(name: str, dtype: np.dtype, data: Any, cells: bool) -> np.ndarray:
    shape = nested_shape(data, name)
    rows = innermost_lists(data, shape, name)
    if any(type(row) is not list or len(row) != shape[-1] for row in rows):
        raise InvalidInput(f"{name} has rows of different lengths. Give them all the same shape.")
    allowed = _JSON_TYPES[dtype.kind]
    for value in chain.from_iterable(rows):
        if type(value) not in allowed and not (cells and value is None):
            raise InvalidInput(
                f"{name} holds {quoted(value)}, which is not {_DATATYPES[dtype]}. Correct the "
                "value or the datatype."
            )
    try:
        return np.array(rows, object if cells else dtype).reshape(shape)
    except OverflowError as error:
        raise InvalidInput(f"{name}: {error}. Use a wider datatype.") from None


def from_bytes(
    name: str, dtype: np.dtype, shape: list[int], data: memoryview, are_files: bool = False
) -> np.ndarray:
    count = math.prod(shape)
    if dtype.kind == "O":
        return np.array(_elements(name, data, count, are_files), object).reshape(shape)
    if len(data) != count * dtype.itemsize:
        raise InvalidInput(
            f"{name} has {len(data):,} bytes of binary data, but {_DATATYPES[dtype]} in the shape "
            f"{shape} takes {count * dtype.itemsize:,}."
        )
    # The bytes follow JSON of any length, so they may be unaligned. The copy is aligned.
    tensor = np.frombuffer(data, dtype).reshape(shape).copy()
    check_finite(tensor, name)
    return tensor


def _elements(name: str, data: memoryview, count: int, are_files: bool) -> list[str | bytes]:
    """Split a BYTES tensor into its length-prefixed elements: bytes if `are_files`, else text."""
    texts: list[str | bytes] = []
    end = 0
    while end < len(data) and len(texts) < count:
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(data[end:start], "little")
        try:
            texts.append(bytes(data[start:end]) if are_files else str(data[start:end], "utf-8"))
        except UnicodeDecodeError:
            raise InvalidInput(f"Element {len(texts)} of {name} must be UTF-8 text.") from None
    if len(texts) != count or end != len(data):
        raise InvalidInput(
            f"The binary data of {name} must be exactly {count:,} elements, each after its length "
            "in four bytes."
        )
    return texts


def to_json(tensor: np.ndarray) -> Any:
    return tensor.tolist() if tensor.dtype.kind == "O" else tensor.ravel()


def to_bytes(tensor: np.ndarray) -> bytes:
    if tensor.dtype.kind != "O":
        return tensor.tobytes()
    encoded = map(str.encode, tensor)
    return b"".join(len(text).to_bytes(_LENGTH_BYTES, "little") + text for text in encoded)
