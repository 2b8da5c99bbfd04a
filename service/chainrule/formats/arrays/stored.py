"""Checking uploaded arrays and storing them, a block at a time, in the types that training uses."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from chainrule.errors import InvalidInput, quoted, suggest
from chainrule.limits import MB, NAMED_ARRAYS, VALUES_PER_LAYER, check_limit
from chainrule.records import fields_of, record_type, row_size

# What users call an array, and what it is stored as.
NAMES = {"x": "x", "y": "y", "x_train": "x", "y_train": "y", "x_test": "x_test", "y_test": "y_test"}
WEIGHTS = "sample_weight"
# One of several inputs or targets, such as x.user.
_MEMBER = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}")

_MEMBER_HINT = "Name one of several as in x.user or y.price, with letters, digits, _, . and -."

_BLOCK_VALUES = 1 << 20
# Targets whose range is less than this share of their magnitude are stored as float64, because
# float32 would leave too few digits to tell them apart.
_NARROW_RANGE = 1e-3
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class ArrayData:
    """The arrays of a stored dataset.

    They are float32, with these exceptions. x is uint8 and y is int32 where that is exact. Targets
    that need more precision than float32 are float64, and integer inputs too large for float32 to
    hold exactly are int32. Several inputs or targets are the fields of one structured array.
    """

    x: np.ndarray
    y: np.ndarray | None = None
    x_test: np.ndarray | None = None
    y_test: np.ndarray | None = None
    sample_weight: np.ndarray | None = None

    @property
    def rows(self) -> int:
        return len(self.x)

    @property
    def row_size(self) -> int:
        return sum(row_size(part) for part in (self.x, self.y) if part is not None)

    def records(self, start: int, count: int) -> list[dict[str, Any]]:
        """Rows of the training part, as JSON objects."""
        parts = {"x": self.x, "y": self.y, WEIGHTS: self.sample_weight}
        given = {name: part for name, part in parts.items() if part is not None}
        rows = range(start, min(start + count, self.rows))
        return [{name: _as_json(part[row]) for name, part in given.items()} for row in rows]


def _as_json(values: np.ndarray) -> Any:
    if values.dtype.names:
        return {name: _as_json(values[name]) for name in values.dtype.names}
    # Floats are converted through text, so that 0.1 does not become 0.10000000149.
    return (values.astype(str).astype(float) if values.dtype.kind == "f" else values).tolist()


def file_names(arrays: Collection[str]) -> dict[str, str]:
    """The file for each part, from the stored names of a dataset's arrays."""
    return {part: f"{part}.npy" for part, _, _ in (name.partition(".") for name in arrays)}


def open_arrays(names: Collection[str], locate: Callable[[str], Path]) -> ArrayData:
    """Memory-map stored arrays. `locate` gives the path of a file such as `x.npy`."""
    files = file_names(names).items()
    return ArrayData(
        **{part: np.load(locate(file), "r", max_header_size=MB) for part, file in files}
    )


def stored_name(name: str) -> str | None:
    """The name that an array is stored under, or None if the name is unknown.

    The letter case before the dot is ignored: X_train.user counts as x_train.user.
    """
    part, dot, member = name.partition(".")
    if part.lower() not in NAMES or (dot and not _MEMBER.fullmatch(member)):
        return WEIGHTS if name.lower() == WEIGHTS else None
    return NAMES[part.lower()] + dot + member


def stored_names(given: Collection[str]) -> dict[str, str]:
    """The name that each given array is stored under."""
    check_limit(len(given), 4 * NAMED_ARRAYS, "The number of arrays", "Join some.")
    names: dict[str, str] = {}
    for name in given:
        stored = stored_name(name)
        if stored is None:
            hint = suggest(name, [*NAMES, WEIGHTS]) if "." not in name else _MEMBER_HINT
            message = f"Unknown array {quoted(name)}. {hint}"
            raise InvalidInput(message, code="unknown_field", field=quoted(name)[1:-1])
        if stored in names.values():
            raise InvalidInput(f"{name} repeats the array {stored}. Send only one.", field=name)
        names[name] = stored
    present = set(file_names(names.values()))
    for part in present & set(names.values()):
        if any(stored.startswith(f"{part}.") for stored in names.values()):
            message = f"There is both {part} and a named {part}.…. Send one, or name them all."
            raise InvalidInput(message, field=part)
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
    profiles = {stored: _profile(given[name], name, stored) for name, stored in names.items()}
    members: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, stored in sorted(names.items(), key=lambda pair: pair[1]):
        part, _, member = stored.partition(".")
        members[part][member] = given[name], profiles[stored]
    for part, file in file_names(members).items():
        _write(members[part], folder / file)
    return profiles


def _check_shapes(shapes: dict[str, tuple[str, tuple[int, ...]]]) -> None:
    for name, shape in shapes.values():
        if not shape or 0 in shape:
            message = f"{name} has the shape {list(shape)}. Send at least one row of values."
            raise InvalidInput(message, code="shape_mismatch", field=name)
        fix = "Put the rows on the first axis."
        check_limit(math.prod(shape[1:]), VALUES_PER_LAYER, f"The size of a row of {name}", fix)
    rows, row_shape = slice(0, 1), slice(1, None)
    tested = [name for name in shapes if name.partition(".")[0].endswith("_test")]
    trained = [name for name in shapes if name not in tested]
    test_names = {name.replace("_test", "", 1): name for name in tested}
    if tested and (unpaired := test_names.keys() ^ set(trained) - {WEIGHTS}):
        message = (
            f"Only one of the training part and the test part has {min(unpaired)}. Give it to both."
        )
        raise InvalidInput(message, field=min(unpaired))
    pairs = [(min(part, key=_x_first), name, rows) for part in (trained, tested) for name in part]
    pairs += [(name, test_name, row_shape) for name, test_name in test_names.items()]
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


def _x_first(name: str) -> bool:
    """A sort key that puts the inputs before the other arrays."""
    return not name.startswith("x")


def _blocks(array: Any) -> Iterator[tuple[int, np.ndarray]]:
    step = max(1, _BLOCK_VALUES // math.prod(array.shape[1:]))
    # Blocks are whole chunks, because HDF5 decompresses a chunk again on every read.
    chunk_rows = (getattr(array, "chunks", None) or (1,))[0]
    step = -(-step // chunk_rows) * chunk_rows
    for start in range(0, array.shape[0], step):
        yield start, array[start : start + step]


def _profile(array: Any, name: str, stored: str) -> dict[str, Any]:
    low, high, whole = _summarize(array, name)
    is_input, dtype = stored.startswith("x"), "float32"
    if stored == WEIGHTS:
        check_weights(low, high, name)
    elif whole and is_input and 0 <= low <= high <= 255:
        dtype = "uint8"
    elif whole and -(2**31) <= low <= high < 2**31 and (not is_input or high > 2**24):
        dtype = "int32"
    elif (
        not is_input
        and 0 < high - low < _NARROW_RANGE * max(-low, high)
        and array.dtype.itemsize > 4
    ):
        dtype = "float64"
    shape = [*map(int, array.shape), *[1] * (is_input and len(array.shape) == 1)]
    bounds = (low, high) if dtype.startswith("float") else (int(low), int(high))
    return {"shape": shape, "dtype": dtype, "min": bounds[0], "max": bounds[1]}


def check_weights(low: float, high: float, name: str) -> None:
    if not 0 <= low <= high <= _FLOAT32_MAX or high == 0:
        raise InvalidInput(
            f"{quoted(name)} runs from {low:g} to {high:g}. Give every row a weight from 0 up, and "
            "some more than 0.",
            field=WEIGHTS,
        )


def _write(members: dict[str, tuple[Any, dict[str, Any]]], path: Path) -> None:
    """Write one NPY file. `members` maps each name to an array and its profile.

    A single member with an empty name is stored as a plain array. Named members become the fields
    of a structured array.
    """
    fields = {
        name: (each["dtype"], tuple(each["shape"][1:])) for name, (_, each) in members.items()
    }
    _, profile = next(iter(members.values()))
    dtype = np.dtype(profile["dtype"]) if "" in members else record_type(fields)
    shape = tuple(profile["shape"] if "" in members else profile["shape"][:1])
    with path.open("wb") as file:
        header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
        (npy.write_array_header_2_0 if dtype.names else npy.write_array_header_1_0)(file, header)
        largest = max(
            (each for each, _ in members.values()), key=lambda each: math.prod(each.shape)
        )
        for start, block in _blocks(largest):
            rows = np.zeros((len(block), *shape[1:]), dtype)
            for name, target in fields_of(rows).items():
                array = members[name][0]
                values = block if array is largest else array[start : start + len(block)]
                target[...] = values.reshape(target.shape)
            file.write(rows.reshape(-1).view(np.uint8).data)


def _summarize(array: Any, name: str) -> tuple[float, float, bool]:
    """The minimum, the maximum, and whether all values are whole numbers."""
    low, high, whole = math.inf, -math.inf, True
    for start, block in _blocks(array):
        least, greatest = float(block.min()), float(block.max())
        if not -_FLOAT32_MAX <= least <= greatest <= _FLOAT32_MAX:
            raise _not_finite(block, start, name)
        low, high = min(low, least), max(high, greatest)
        whole = whole and (block.dtype.kind != "f" or bool((np.rint(block) == block).all()))
    return low, high, whole


def _not_finite(block: np.ndarray, start: int, name: str) -> InvalidInput:
    index = np.unravel_index(np.argmin(np.abs(block) <= np.float64(_FLOAT32_MAX)), block.shape)
    place = "".join(f"[{position}]" for position in (index[0] + start, *index[1:]))
    value = "NaN or null" if np.isnan(block[index]) else f"{block[index]}, beyond float32's range"
    return InvalidInput(
        f"{name}{place} is {value}. Arrays reach the network as they are, so replace such values "
        "or drop their rows. A table may have missing values.",
        code="not_finite",
        field=name,
    )
