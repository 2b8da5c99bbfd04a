"""The forms in which arrays arrive. Each reader stores them in `folder` and profiles them."""

import shutil
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from chainrule.errors import InvalidInput, quoted, within
from chainrule.formats.arrays.npy import MOST_AXES, map_array
from chainrule.formats.arrays.stored import stored_names, write_arrays
from chainrule.formats.isolation import disposable_process
from chainrule.formats.unpacking import gunzipped, open_zip
from chainrule.limits import MB

# A null becomes NaN here, and `write_arrays` then refuses it.
_NUMBER_TYPES = {int, float, bool, type(None)}


def read_parts(parts: Mapping[str, Path], folder: Path) -> dict[str, Any]:
    """One NPY or IDX file for each array, plain or gzipped."""
    arrays = {}
    for name in stored_names(parts):
        with within(name, name):
            arrays[name] = map_array(gunzipped(parts[name], folder))
    return write_arrays(arrays, folder)


def read_npz(source: Path, folder: Path) -> dict[str, Any]:
    parts = {}
    with open_zip(source) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        if "arr_0" in members:
            raise InvalidInput("The arrays have no names. Use numpy.savez(path, x=x, y=y).")
        for name, stored in stored_names(members).items():
            parts[name] = folder / f"{stored}.member"
            with archive.open(members[name]) as member, parts[name].open("wb") as copy:
                shutil.copyfileobj(member, copy, MB)
    return read_parts(parts, folder)


def read_hdf5(source: Path, folder: Path) -> dict[str, Any]:
    from chainrule.formats.arrays.hdf5 import copy_arrays  # h5py is slow to import.

    with disposable_process(seconds=30 + source.stat().st_size // MB) as call:
        return call(copy_arrays, source, folder)


def read_json(document: dict[str, Any], folder: Path) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for part, values in document.items():
        members = values.items() if isinstance(values, dict) and values else [(None, values)]
        named |= {part if member is None else f"{part}.{member}": each for member, each in members}
    arrays = {name: _from_lists(named[name], name) for name in stored_names(named)}
    return write_arrays(arrays, folder)


def _from_lists(values: Any, name: str) -> np.ndarray:
    """Convert nested lists to an array, and say where any fault is.

    NumPy alone would accept the string "1.5" as a number, and its errors give no position.
    """
    level: list[Any] = [values]
    shape: list[int] = []
    while level and type(level[0]) is list and len(shape) < MOST_AXES:
        size = len(level[0])
        for index, item in enumerate(level):
            if type(item) is not list or len(item) != size:
                raise InvalidInput(
                    f"{_place(name, index, shape)} is {quoted(item)}, but {_place(name, 0, shape)} "
                    f"is a list of {size}. Give every row the same shape.",
                    code="shape_mismatch",
                    field=name,
                )
        shape.append(size)
        level = list(chain.from_iterable(level))
    if set(map(type, level)) - _NUMBER_TYPES:
        index = next(index for index, item in enumerate(level) if type(item) not in _NUMBER_TYPES)
        raise InvalidInput(
            f"{_place(name, index, shape)} is {quoted(level[index])}, and arrays hold only "
            "numbers. Number the labels from 0, or upload a table.",
            code="not_numeric",
            field=name,
        )
    try:
        return np.array(level, np.float64).reshape(shape)
    except OverflowError:
        message = f"{name} holds a number beyond float32's range. Scale it down."
        raise InvalidInput(message, code="not_finite", field=name) from None


def _place(name: str, index: int, shape: list[int]) -> str:
    return name + "".join(f"[{position}]" for position in np.unravel_index(index, shape))
