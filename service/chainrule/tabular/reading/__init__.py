"""Reading a table file, whatever its format, into a stored table."""

import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from chainrule.errors import InvalidInput
from chainrule.formats.arrays import NPY_SIGNATURE
from chainrule.formats.images import is_image
from chainrule.formats.unpacking import (
    GZIP_SIGNATURE,
    ZIP_SIGNATURE,
    first_bytes,
    gunzipped,
    open_zip,
)
from chainrule.tabular.cells import Cells
from chainrule.tabular.reading.delimited import open_delimited
from chainrule.tabular.reading.options import ReadOptions
from chainrule.tabular.reading.parquet import open_parquet
from chainrule.tabular.reading.photos import holds_photos, write_photos
from chainrule.tabular.reading.records import open_records
from chainrule.tabular.reading.sheets import open_sheet
from chainrule.tabular.reading.source import Source, check_request_size
from chainrule.tabular.reading.text import read_text
from chainrule.tabular.reading.writing import write_table
from chainrule.tabular.table import Column, Table, loose_key, open_table

__all__ = ["PACKED_SIGNATURES", "ReadOptions", "read_table"]

_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
PACKED_SIGNATURES = (GZIP_SIGNATURE, ZIP_SIGNATURE, b"PAR1", _XLS_SIGNATURE)
# Matches the start of JSON, even after a // comment or a Markdown code fence. It does not match a
# CSV header such as "[id],name".
_JSON_START = re.compile(rb'\s*(?:(?://|```).*\s*)?(?:\{|\[\s*(?:[\[\]{"]|-?[0-9.]+\s*[,\]]|\Z))')
_OTHER_FORMATS = {
    rb"(?i)(?:\xef\xbb\xbf)?(?:%[^\n]*\n|\s)*@(?:relation|attribute)\s": "ARFF",
    rb"ARROW1\0|FEA1": "Arrow or Feather",
    rb"SQLite format 3": "SQLite",
    rb"\$FL[23]": "SPSS",
    rb"<stata_dta>": "Stata",
}
_CONTROL_BYTES = bytes(set(range(1, 32)) - set(b"\t\n\r\x1b"))


def read_table(
    source: Path,
    destination: Path,
    options: ReadOptions | None = None,
    known: Sequence[Column] = (),
    is_for_model: bool = False,
) -> Table:
    """Read the table file `source`, and store it at `destination`.

    `known` holds a model's columns, with its target last. If it is given, those columns keep their
    names and types, and all others are read as text. `is_for_model` says that the file came with a
    request to a model, and is not being uploaded as a dataset.
    """
    options = options or ReadOptions()
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        plain = gunzipped(source, Path(scratch))
        if first_bytes(plain).startswith(ZIP_SIGNATURE):
            with open_zip(plain) as archive:
                if holds_photos(archive):
                    options.refuse("photos", *ReadOptions.model_fields)
                    write_photos(archive, destination, is_for_model)
                    return open_table(destination)
        names = {loose_key(column.name) for column in known}
        opened = _open(plain, Path(scratch), options, names, is_for_model)
        if opened.reading["format"] in ("xls", "ods") and any(each.unit == "%" for each in known):
            raise InvalidInput(
                "This model takes percentages, and in this kind of workbook 50% cannot be told "
                "from 0.5. Save it as xlsx or CSV.",
                code="unknown_format",
            )
        write_table(
            _within_request_limits(opened) if is_for_model else opened, destination, options, known
        )
    return open_table(destination)


def _within_request_limits(source: Source) -> Source:
    def blocks() -> Iterator[list[Cells]]:
        rows = 0
        for block in source.blocks():
            rows += len(block[0]) if block else 0
            check_request_size(rows, len(block))
            yield block

    return replace(source, blocks=blocks)


def _open(
    path: Path, scratch: Path, options: ReadOptions, known: Collection[str], is_request: bool
) -> Source:
    start = first_bytes(path)
    if start.startswith(b"PAR1\x15"):  # The fifth byte opens a page header or the footer.
        return open_parquet(path, scratch, options, is_request)
    if start.startswith(_XLS_SIGNATURE):
        return open_sheet(path, "xls", options, known)
    if start.startswith(ZIP_SIGNATURE):
        return open_sheet(path, _workbook_kind(path), options, known)
    _refuse_other_formats(path, options)
    text = read_text(path, scratch, options.encoding)
    if _JSON_START.match(first_bytes(text.path, 4096)):
        source = open_records(text.path, options)
    else:
        options.refuse("a text file", "sheet")
        source = open_delimited(text, scratch, options, known)
    source.reading["encoding"] = text.encoding
    source.warnings += text.warnings
    return source


def _workbook_kind(path: Path) -> str:
    with open_zip(path) as archive:
        names = archive.namelist()
    if "content.xml" in names or any(name.startswith("xl/") for name in names):
        return "ods" if "content.xml" in names else "xlsx"
    if "model.weights.h5" in names:
        raise InvalidInput(
            "The file is a Keras model, and no data. Import it under models.",
            code="unknown_format",
            advice="POST /api/v1/models takes it as the part `file`.",
        )
    raise InvalidInput(
        "The zip archive is not a workbook, and holds no photos. Unpack it and send the table "
        "inside, plain or gzipped.",
        code="unknown_format",
    )


def _refuse_other_formats(path: Path, options: ReadOptions) -> None:
    start = first_bytes(path, 32_768)
    if start.startswith(NPY_SIGNATURE):
        raise InvalidInput(
            "The file holds a gzipped NPY array, not a table. Unpack it, or send it as the body "
            "with Content-Encoding: gzip.",
            code="unknown_format",
        )
    if is_image(start):
        message = (
            "The file is one picture. For a dataset, zip pictures with a folder for each class."
        )
        raise InvalidInput(message, code="unknown_format")
    for signature, name in _OTHER_FORMATS.items():
        if re.match(signature, start):
            raise InvalidInput(
                f"The file is in the {name} format, which is not read. Save it as CSV or Parquet.",
                code="unknown_format",
            )
    if start.startswith((b"\xff\xfe", b"\xfe\xff")) or options.encoding or options.delimiter:
        return
    is_binary = len(start) - len(start.translate(None, _CONTROL_BYTES)) > max(2, len(start) / 25)
    is_page = start.lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml", b"%pdf"))
    # A Python pickle starts with the byte 0x80.
    if is_binary or is_page or start.startswith(b"\x80"):
        raise InvalidInput(
            "The file is in none of the formats that are read. Send a table as CSV, TSV, xlsx, "
            "Parquet, JSON or JSON Lines, or arrays as JSON, NPZ, HDF5, NPY or IDX.",
            code="unknown_format",
        )
