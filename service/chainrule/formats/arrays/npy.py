"""Single arrays in NPY and IDX form. Only numbers are read, so nothing is ever unpickled."""

import io
import math
import struct
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from chainrule.errors import InvalidInput, quoted
from chainrule.formats.unpacking import damaged, first_bytes

NPY_SIGNATURE = b"\x93NUMPY"

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
MOST_AXES = 16
_HEADER_BYTES = 10_000

# An array's shape, whether it is in Fortran order, and its dtype.
Layout = tuple[tuple[int, ...], bool, np.dtype]


def is_single_array(start: bytes) -> bool:
    is_idx = len(start) >= 4 and start[:2] == b"\0\0" and start[2] in _IDX_TYPES
    return is_idx or start.startswith(NPY_SIGNATURE)


def read_npy(data: bytes) -> np.ndarray:
    """The numbers in an NPY file, as a read-only view of `data`."""
    stream = io.BytesIO(data[:_HEADER_BYTES])
    layout = _npy_layout(stream)
    return _view("NPY", layout, np.frombuffer(data, np.uint8)[stream.tell() :])


def map_array(path: Path) -> np.ndarray:
    """The numbers in an NPY or IDX file, memory-mapped."""
    start = first_bytes(path, _HEADER_BYTES)
    if not is_single_array(start):
        raise InvalidInput(
            "This is neither an NPY nor an IDX file. Save the array with numpy.save.",
            code="unreadable_file",
        )
    stream = io.BytesIO(start)
    kind = "NPY" if start.startswith(NPY_SIGNATURE) else "IDX"
    layout = _npy_layout(stream) if kind == "NPY" else _idx_layout(stream)
    return _view(kind, layout, np.asarray(np.memmap(path, np.uint8, "r"))[stream.tell() :])


def _npy_layout(stream: IO[bytes]) -> Layout:
    try:
        major, _ = npy.read_magic(stream)
        read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        layout = read_header(stream)
    # The header is a Python literal, so parsing it can raise almost any exception.
    except Exception as error:
        raise damaged("NPY", error) from None
    if layout[2].kind not in "biuf":
        raise InvalidInput(
            f"The array has the type {quoted(str(layout[2]))}, and only numbers are read. "
            "Convert it with astype('float32'), or upload text as a table.",
            code="not_numeric",
        )
    return layout


def _idx_layout(stream: IO[bytes]) -> Layout:
    _, _, code, axes = stream.read(4)
    try:
        return struct.unpack(f">{axes}I", stream.read(4 * axes)), False, np.dtype(_IDX_TYPES[code])
    except struct.error:
        raise damaged("IDX", "it ends inside its header") from None


def _view(kind: str, layout: Layout, data: np.ndarray) -> np.ndarray:
    shape, fortran_order, dtype = layout
    if len(shape) > MOST_AXES or any(type(size) is not int or size < 0 for size in shape):
        raise damaged(kind, f"it declares the shape {quoted(shape)}")
    if 0 in shape:
        raise InvalidInput(f"The array has the shape {quoted(shape)}. Send at least one value.")
    expected = math.prod(shape) * dtype.itemsize
    if expected != len(data):
        raise damaged(kind, f"it holds {len(data):,} bytes, which do not make {quoted(shape)}")
    return data.view(dtype).reshape(shape, order="F" if fortran_order else "C")
