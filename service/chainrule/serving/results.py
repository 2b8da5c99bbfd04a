"""Predictions as files: CSV, JSON Lines and NPY, written a chunk at a time."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import IO, Any

import numpy as np
import orjson
import pyarrow as pa
from numpy.lib import format as npy

from chainrule.inputs import Label
from chainrule.model.classifier import label_text
from chainrule.model.trained import Prediction
from chainrule.records import as_matrix, as_objects, fields_of

MEDIA_TYPES = {
    "jsonl": "application/jsonl",
    "csv": "text/csv; charset=utf-8",
    "npy": "application/x-npy",
}
_FORMULA_START = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_PLAIN_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")

# The number of a chunk's first row, and the chunk's prediction.
Chunk = tuple[int, Prediction]


def write_chunks(form: str, chunks: Iterable[Chunk], rows: int, file: IO[bytes]) -> Iterator[Chunk]:
    """Yields each chunk once it is written. They have `rows` rows in all."""
    write = {"jsonl": _write_lines, "csv": _write_csv, "npy": _write_npy}[form]
    for first, prediction in chunks:
        if form == "npy" and not first:
            outputs = prediction.predictions
            file.write(_npy_header((rows, *outputs.shape[1:]), outputs.dtype))
        write(first, prediction, file)
        yield first, prediction


@lru_cache(maxsize=64)
def _npy_header(shape: tuple[int, ...], dtype: np.dtype) -> bytes:
    """Cached, because writing one takes a good part of a small prediction's time."""
    header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue()


def _write_npy(_: int, prediction: Prediction, file: IO[bytes]) -> None:
    file.write(prediction.predictions.tobytes())


def _write_lines(first: int, prediction: Prediction, file: IO[bytes]) -> None:
    warnings, classes = _warnings_by_row(prediction), prediction.classes
    probabilities = prediction.probabilities if classes else prediction.predictions
    for row, outputs in enumerate(as_objects(prediction.predictions), first):
        line = {"row": row, "prediction": outputs, "warnings": warnings.get(row, [])}
        if prediction.files:
            line["file"] = prediction.files[row - first]
        if classes is not None:
            line |= {"class": classes[row - first], "probabilities": probabilities[row - first]}
        file.write(
            orjson.dumps(line, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)
        )


def _write_csv(first: int, prediction: Prediction, file: IO[bytes]) -> None:
    from pyarrow import csv

    rows = range(first, first + len(prediction.predictions))
    warnings = _warnings_by_row(prediction)
    # Each starts with our own code, so a column's name cannot start a formula.
    notes = [
        "; ".join(f"{warning['code']}: {warning['column']}" for warning in warnings.get(row, ()))
        for row in rows
    ]
    names, columns = zip(*_output_columns(prediction), strict=True)
    table = pa.table([*columns, pa.array(notes)], names=[*names, "warnings"])
    # Arrow quotes all text, which keeps "a;=1" one cell where spreadsheets split on semicolons.
    csv.write_csv(table, file, csv.WriteOptions(include_header=not first))


def _output_columns(prediction: Prediction) -> Iterator[tuple[str, Any]]:
    names, classes = prediction.class_names, prediction.classes
    if prediction.files:
        yield "file", pa.array(map(as_cell, prediction.files))
    if names is not None and classes is not None:
        cells = {name: as_cell(name) for name in names}
        yield "class", pa.array([cells[label] for label in classes])
        for name, scores in zip(names, prediction.probabilities.T, strict=True):
            yield f"probability_{label_text(name)}", scores
        return
    for name, field in fields_of(prediction.predictions).items():
        outputs, name = as_matrix(field), name or "prediction"
        if outputs.shape[1] == 1:
            yield name, np.ascontiguousarray(outputs[:, 0])
        else:
            yield from ((f"{name}_{index}", values) for index, values in enumerate(outputs.T))


def as_cell(label: Label) -> Label:
    if (
        isinstance(label, str)
        and _FORMULA_START.match(label)
        and not _PLAIN_NUMBER.fullmatch(label)
    ):
        return f"'{label}"
    return label


def _warnings_by_row(prediction: Prediction) -> dict[int, list[dict[str, Any]]]:
    by_row = defaultdict(list)
    for warning in prediction.warnings:
        by_row[warning["row"]].append(warning)
    return by_row
