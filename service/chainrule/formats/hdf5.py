"""Reading untrusted HDF5 files without following their references to other files.

These checks cannot cover bugs in libhdf5, so uploads are opened only in a disposable process.
"""

import math
from itertools import count
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from chainrule.errors import InvalidInput, quoted
from chainrule.limits import GB, check_limit

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"

_MOST_MEMBERS = 10_000
_DEEPEST_PATH = 64
_CHUNK_BYTES = 1 * GB
_BUILT_IN_FILTERS = (
    h5py.h5z.FILTER_DEFLATE,
    h5py.h5z.FILTER_SHUFFLE,
    h5py.h5z.FILTER_FLETCHER32,
    h5py.h5z.FILTER_LZF,
)


def open_hdf5(source: str | Path | IO[bytes]) -> h5py.File:
    return h5py.File(source, "r", locking=False)


def _unsafe(path: str, what: str, fix: str = "Save the file with its data inside.") -> InvalidInput:
    return InvalidInput(f"{quoted(path)} in the HDF5 file {what}. {fix}", code="unsafe_file")


def member(group: h5py.Group, path: str) -> Any:
    """The group or dataset at `path`, reached through hard links alone, or None."""
    parts = [part for part in path.split("/") if part]
    check_limit(len(parts), _DEEPEST_PATH, "The depth of an HDF5 path", "Use shorter names.")
    found = group
    for part in parts:
        name = part.encode()
        if not isinstance(found, h5py.Group) or not found.id.links.exists(name):
            return None
        if found.id.links.get_info(name).type != h5py.h5l.TYPE_HARD:
            raise _unsafe(path, "is a soft or external link, and those are never followed")
        found = found[part]
    return found


def member_names(group: h5py.Group) -> list[str]:
    check_limit(len(group), _MOST_MEMBERS, "The size of an HDF5 group", "Leave out what is unused.")
    return list(group)


def numeric_dataset(group: h5py.Group, path: str) -> h5py.Dataset:
    """The numeric dataset at `path`, unread. Callers should check its shape before reading it."""
    dataset = member(group, path)
    if not isinstance(dataset, h5py.Dataset) or dataset.shape is None:
        raise InvalidInput(f"The HDF5 file has no array {quoted(path)}. Save it again.")
    storage = dataset.id.get_create_plist()
    if dataset.is_virtual or storage.get_external_count():
        raise _unsafe(path, "is virtual or stored in another file, and those are never read")
    filters = [storage.get_filter(index)[0] for index in range(storage.get_nfilters())]
    if any(number not in _BUILT_IN_FILTERS for number in filters):
        raise _unsafe(path, "needs a filter plugin", "Save it with gzip, lzf or no compression.")
    if dataset.dtype.kind not in "biuf":
        raise InvalidInput(
            f"{quoted(path)} in the HDF5 file has the type {quoted(str(dataset.dtype))}. "
            "Save it as numbers."
        )
    chunk_bytes = math.prod(dataset.chunks or ()) * dataset.dtype.itemsize
    check_limit(chunk_bytes, _CHUNK_BYTES, "The size of an HDF5 chunk", "Use smaller chunks.")
    return dataset


def _text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def text_attribute(group: h5py.Group, name: str) -> str | None:
    return _text(group.attrs[name]) if name in group.attrs else None


def list_attribute(group: h5py.Group, name: str) -> list[str]:
    """A list of strings. Keras splits a long one into `name0`, `name1` and so on."""
    if name in group.attrs:
        return [_text(item) for item in np.ravel(group.attrs[name])]
    items = []
    for index in count():
        if f"{name}{index}" not in group.attrs:
            break
        items += [_text(item) for item in np.ravel(group.attrs[f"{name}{index}"])]
    return items
