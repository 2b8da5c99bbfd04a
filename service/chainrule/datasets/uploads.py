"""Detecting whether an upload holds arrays or a table, and converting it to files to store."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from chainrule.formats.arrays import uploads as arrays
from chainrule.formats.arrays.npy import is_single_array
from chainrule.formats.arrays.stored import NAMES
from chainrule.formats.unpacking import ZIP_SIGNATURE, first_bytes, gunzipped, open_zip
from chainrule.tabular.reading import ReadOptions, read_table
from chainrule.tabular.reading.records import is_json_lines, read_document, too_deep
from chainrule.tabular.reading.retyping import retype_table
from chainrule.tabular.reading.text import read_text
from chainrule.tabular.table import Table

ArrayReader = Callable[[Path], dict[str, Any]]


def read_upload(
    upload: Path | dict[str, Path] | Table, table_path: Path, options: ReadOptions
) -> tuple[str, int, dict[str, Any]]:
    """Return the dataset's kind, row count and details. Arrays are written beside `table_path`."""
    folder = table_path.parent
    if isinstance(upload, Table):
        table = retype_table(upload, table_path, options)
        return "table", table.rows, table.describe()
    if isinstance(upload, dict):
        return _read_arrays(partial(arrays.read_parts, upload), folder, options)
    source = gunzipped(upload, folder)
    if reader := _array_reader(source, folder, options):
        return _read_arrays(reader, folder, options)
    table = read_table(source, table_path, options)
    return "table", table.rows, table.describe()


def _read_arrays(
    reader: ArrayReader, folder: Path, options: ReadOptions
) -> tuple[str, int, dict[str, Any]]:
    options.refuse("arrays", *ReadOptions.model_fields)
    try:
        profiles = reader(folder)
    except RecursionError:
        raise too_deep() from None
    details: dict[str, Any] = {f"{name}_shape": array["shape"] for name, array in profiles.items()}
    details |= {"arrays": profiles, "warnings": []}
    rows = {name.partition(".")[0]: array["shape"][0] for name, array in profiles.items()}
    if "x_test" in rows:
        details["test_rows"] = rows["x_test"]
    if "y" not in rows:
        message = "There is no y, so this dataset can be predicted but not trained on."
        details["warnings"].append({"code": "no_targets", "column": None, "message": message})
    return "arrays", rows["x"], details


def _array_reader(source: Path, folder: Path, options: ReadOptions) -> ArrayReader | None:
    start = first_bytes(source, 4096)
    if is_single_array(start):
        return partial(arrays.read_parts, {"x": source})
    if start.startswith(b"\x89HDF"):
        return partial(arrays.read_hdf5, source)
    if start.startswith(ZIP_SIGNATURE):
        with open_zip(source) as archive:
            is_npz = any(name.endswith(".npy") for name in archive.namelist())
        return partial(arrays.read_npz, source) if is_npz else None
    # Look for a JSON object, past any byte order mark, UTF-16 zero bytes and white space.
    if not start.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{"):
        return None
    text = read_text(source, folder, options.encoding).path
    if is_json_lines(text):
        return None
    document = read_document(text)
    return partial(arrays.read_json, document) if _holds_arrays(document) else None


def _holds_arrays(document: dict[str, Any]) -> bool:
    """Whether a JSON object holds arrays, rather than a list of records or one flat record."""
    lists = [value for value in document.values() if isinstance(value, list)]
    if any(name.partition(".")[0].lower() in NAMES for name in document):
        return bool(lists) or all(name in NAMES for name in document)
    return not document or (
        bool(lists) and not any(isinstance(item, dict) for item in lists[0][:1])
    )
