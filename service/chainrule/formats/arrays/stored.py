"""Checking uploaded arrays and storing them, a block at a time, in the types that training uses."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from chainrule.errors import InvalidInput, quoted, suggest
from chainrule.limits import VALUES_PER_ROW, check_limit

# What users call an array, and what it is stored as.
NAMES = {"x": "x", "y": "y", "x_train": "x", "y_train": "y", "x_test": "x_test", "y_test": "y_test"}

_BLOCK_VALUES = 1 << 20
# A range under this share of the values' size leaves float32 too few digits for it.
_NARROW = 1e-3
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class ArrayData:
    """x is uint8 where that is exact and y is int32 where that is; otherwise they are float32.

    Targets that float32 would blur are float64.
    """

    x: np.ndarray
    y: np.ndarray | None = None
    x_test: np.ndarray | None = None
    y_test: np.ndarray | None = None

    @property
    def rows(self) -> int:
        return len(self.x)

    @property
    def row_size(self) -> int:
        return sum(part[0].size for part in (self.x, self.y) if part is not None)

    def records(self, start: int, count: int) -> list[dict[str, Any]]:
        """Rows of the training part, as JSON objects."""
        parts = {"x": self.x} if self.y is None else {"x": self.x, "y": self.y}
        rows = range(start, min(start + count, self.rows))
        return [{name: _as_json(part[row]) for name, part in parts.items()} for row in rows]


def _as_json(values: np.ndarray) -> Any:
    # Through text, so that 0.1 does not come back as 0.10000000149.
    return (values.astype(str).astype(float) if values.dtype.kind == "f" else values).tolist()


def open_arrays(names: Collection[str], locate: Callable[[str], Path]) -> ArrayData:
    """Memory-map stored arrays. `locate` gives the path of a file such as `x.npy`."""
    return ArrayData(**{name: np.load(locate(f"{name}.npy"), mmap_mode="r") for name in names})


def stored_names(given: Collection[str]) -> dict[str, str]:
    """The name that each given array is stored under. X_train counts as x_train."""
    names: dict[str, str] = {}
    for name in given:
        stored = NAMES.get(name.lower())
        if stored is None:
            message = f"Unknown array {quoted(name)}. {suggest(name, NAMES)}"
            raise InvalidInput(message, code="unknown_field", field=quoted(name)[1:-1])
        if stored in names.values():
            raise InvalidInput(f"{name} repeats the array {stored}. Send only one.", field=name)
        names[name] = stored
    present = set(names.values())
    needed = {"x"}
    if "y_test" in present:
        needed |= {"x_test", "y"}
    if {"x_test", "y"} <= present:
        needed.add("y_test")
    if absent := sorted(needed - present):
        raise InvalidInput(
            f"The array {absent[0]} is absent. "
            "Send x and y, or x_train, y_train, x_test and y_test.",
            field=absent[0],
        )
    return names


def write_arrays(given: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Store anything that has a shape and can be sliced by rows, and profile each array."""
    names = stored_names(given)
    _check_shapes({names[name]: (name, array.shape) for name, array in given.items()})
    return {
        stored: _write(given[name], name, stored.startswith("x"), folder / f"{stored}.npy")
        for name, stored in names.items()
    }


def _check_shapes(shapes: dict[str, tuple[str, tuple[int, ...]]]) -> None:
    for name, shape in shapes.values():
        if not shape or 0 in shape:
            message = f"{name} has the shape {list(shape)}. Send at least one row of values."
            raise InvalidInput(message, code="shape_mismatch", field=name)
        fix = "Put the rows on the first axis."
        check_limit(math.prod(shape[1:]), VALUES_PER_ROW, f"The size of a row of {name}", fix)
    rows, row_shape = slice(0, 1), slice(1, None)
    pairs = [("x", "y", rows), ("x_test", "y_test", rows)]
    pairs += [("x", "x_test", row_shape), ("y", "y_test", row_shape)]
    for first, second, axes in pairs:
        if first in shapes and second in shapes:
            (name, shape), (other, other_shape) = shapes[first], shapes[second]
            if shape[axes] != other_shape[axes]:
                need = "the same number of rows" if axes == rows else "rows of the same shape"
                raise InvalidInput(
                    f"{name} has the shape {list(shape)} and {other} has {list(other_shape)}. "
                    f"They need {need}.",
                    code="shape_mismatch",
                    field=other,
                )


def _blocks(array: Any) -> Iterator[tuple[int, np.ndarray]]:
    step = max(1, _BLOCK_VALUES // math.prod(array.shape[1:]))
    # HDF5 unpacks a chunk again for every read that touches it.
    chunk_rows = (getattr(array, "chunks", None) or (1,))[0]
    step = -(-step // chunk_rows) * chunk_rows
    for start in range(0, array.shape[0], step):
        yield start, array[start : start + step]


def _write(array: Any, name: str, is_input: bool, path: Path) -> dict[str, Any]:
    low, high, whole = _survey(array, name)
    exact = np.iinfo(np.uint8 if is_input else np.int32)
    dtype: np.dtype = np.dtype(
        exact.dtype if whole and exact.min <= low <= high <= exact.max else "float32"
    )
    is_blurred = 0 < high - low < _NARROW * max(-low, high) and array.dtype.itemsize > 4
    if is_blurred and dtype.kind == "f" and not is_input:
        dtype = np.dtype("float64")
    shape = tuple(map(int, array.shape))
    if is_input and len(shape) == 1:
        shape += (1,)
    with path.open("wb") as file:
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        npy.write_array_header_1_0(file, header)
        for _, block in _blocks(array):
            file.write(np.ascontiguousarray(block, dtype).data)
    bounds = (int(low), int(high)) if dtype.kind != "f" else (low, high)
    return {"shape": list(shape), "dtype": dtype.name, "min": bounds[0], "max": bounds[1]}


def _survey(array: Any, name: str) -> tuple[float, float, bool]:
    """The least and greatest value, and whether all are whole."""
    low, high, whole = math.inf, -math.inf, True
    for start, block in _blocks(array):
        least, greatest = float(block.min()), float(block.max())
        if not -_LARGEST <= least <= greatest <= _LARGEST:
            raise _not_finite(block, start, name)
        low, high = min(low, least), max(high, greatest)
        whole = whole and (block.dtype.kind != "f" or bool((np.rint(block) == block).all()))
    return low, high, whole


def _not_finite(block: np.ndarray, start: int, name: str) -> InvalidInput:
    index = np.unravel_index(np.argmin(np.abs(block) <= np.float64(_LARGEST)), block.shape)
    place = "".join(f"[{position}]" for position in (index[0] + start, *index[1:]))
    value = "NaN or null" if np.isnan(block[index]) else f"{block[index]}, beyond float32's range"
    return InvalidInput(
        f"{name}{place} is {value}. Arrays reach the network as they are, so replace such values "
        "or drop their rows. A table may have missing values.",
        code="not_finite",
        field=name,
    )
