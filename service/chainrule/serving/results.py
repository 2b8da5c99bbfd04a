"""Predictions as files: CSV, Parquet, JSON Lines and NPY, written a chunk at a time."""

import io
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import IO, Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib import format as npy

from chainrule.errors import InvalidInput
from chainrule.limits import check_limit
from chainrule.model.classifier import label_text
from chainrule.model.prediction import Explanations, Prediction
from chainrule.records import as_matrix, as_objects, as_records, fields_of
from chainrule.serving.kept import Kept
from chainrule.serving.table_files import table_writer

MEDIA_TYPES = {
    "jsonl": "application/jsonl",
    "csv": "text/csv; charset=utf-8",
    "parquet": "application/vnd.apache.parquet",
    "npy": "application/x-npy",
}
_LINE_FIELDS = ("row", "prediction", "warnings", "class", "probabilities", "explanation")
# NPY pads every text in a column to the length of the longest.
_LONGEST_KEPT_NPY_TEXT = 256
_MOST_KINDS_OF_WARNING = 100

# The number of a chunk's first row, and the chunk's prediction.
Chunk = tuple[int, Prediction]


class WarningTally:
    """Counts warnings by code and column, and keeps the first of each as an example."""

    def __init__(self, warnings: Sequence[dict[str, Any]] = ()) -> None:
        self.count = 0
        self._kinds: dict[tuple[str, str | None], dict[str, Any]] = {}
        self.add(warnings)

    def add(self, warnings: Sequence[dict[str, Any]]) -> None:
        self.count += len(warnings)
        for each in warnings:
            key = each["code"], each.get("column")
            if key in self._kinds:
                self._kinds[key]["count"] += 1
            elif len(self._kinds) < _MOST_KINDS_OF_WARNING:
                self._kinds[key] = each | {"count": 1}

    def as_json(self) -> list[dict[str, Any]]:
        return sorted(self._kinds.values(), key=lambda kind: -kind["count"])


def check_form(form: str, kept: Kept | None, explains: bool) -> None:
    """Refuse a file format that cannot hold the reply. Call this before any work is queued."""
    if form == "npy" and explains:
        message = "NPY has no place for explanations. Ask for JSON, JSON Lines, CSV or Parquet."
        raise InvalidInput(message, field="explain")
    if form == "npy" and kept:
        _kept_npy_dtypes(kept)


def write_chunks(
    form: str, chunks: Iterable[Chunk], rows: int, file: IO[bytes], kept: Kept | None = None
) -> Iterator[Chunk]:
    """Write the chunks to `file`, and yield each once it is written. `rows` is their total."""
    if form == "npy":
        yield from _write_npy(chunks, rows, file, kept)
    elif form == "jsonl":
        for chunk in chunks:
            _write_lines(*chunk, file, kept)
            yield chunk
    else:
        with table_writer(form, file) as write:
            for chunk in chunks:
                write(_as_table(*chunk, kept))
                yield chunk


def _kept_names(kept: Kept, taken: Collection[str]) -> list[str]:
    """The kept columns' names, with a prefix on any that clashes with an output such as `class`."""
    names = kept.schema.names
    for index, name in enumerate(names):
        if name in taken:
            while name in taken or name in names:
                name = f"input_{name}"
            names[index] = name
    return names


def _write_npy(
    chunks: Iterable[Chunk], rows: int, file: IO[bytes], kept: Kept | None
) -> Iterator[Chunk]:
    kept_dtypes = _kept_npy_dtypes(kept) if kept else []
    for first, prediction in chunks:
        outputs = prediction.predictions
        if kept:
            outputs = _with_kept_columns(outputs, kept, first, kept_dtypes)
        if not first:
            file.write(_npy_header((rows, *outputs.shape[1:]), outputs.dtype))
        file.write(outputs.tobytes())
        yield first, prediction


def _kept_npy_dtypes(kept: Kept) -> list[np.dtype]:
    """Each kept column's dtype. Numbers with no missing values stay numbers. The rest are text."""
    types = []
    for field, cells in zip(kept.schema, kept.cells.columns, strict=True):
        if (
            pa.types.is_integer(field.type) or pa.types.is_floating(field.type)
        ) and not cells.null_count:
            types.append(pa.array([], field.type).to_numpy().dtype)
            continue
        texts = (chunk.cast(field.type).cast(pa.string()) for chunk in cells.chunks)
        longest = max((pc.max(pc.utf8_length(each)).as_py() or 1 for each in texts), default=1)
        check_limit(
            longest, _LONGEST_KEPT_NPY_TEXT, "The length of a kept text", "Ask for Parquet."
        )
        types.append(np.dtype(f"U{longest}"))
    return types


def _with_kept_columns(
    outputs: np.ndarray, kept: Kept, first: int, types: list[np.dtype]
) -> np.ndarray:
    fields = {name or "prediction": values for name, values in fields_of(outputs).items()}
    kept_columns = {
        name: (cells.cast(pa.string()).fill_null("") if dtype.kind == "U" else cells)
        .to_numpy()
        .astype(dtype)
        for name, cells, dtype in zip(
            _kept_names(kept, fields), kept.table(first, len(outputs)).columns, types, strict=True
        )
    }
    return as_records(kept_columns | fields)


@lru_cache(maxsize=64)
def _npy_header(shape: tuple[int, ...], dtype: np.dtype) -> bytes:
    """Cached, because writing one takes a good part of a small prediction's time."""
    header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    try:
        npy.write_array_header_1_0(file := io.BytesIO(), header)
    except ValueError:
        raise InvalidInput("NPY cannot hold these names. Ask for Parquet.") from None
    return file.getvalue()


def _write_lines(first: int, prediction: Prediction, file: IO[bytes], kept: Kept | None) -> None:
    warnings, classes = _warnings_by_row(prediction), prediction.classes
    probabilities = prediction.probabilities if classes else prediction.predictions
    explanations = prediction.explanations.as_json() if prediction.explanations else None
    kept_rows = kept.records(first, len(prediction.predictions)) if kept else None
    names = _kept_names(kept, _LINE_FIELDS) if kept else []
    for index, outputs in enumerate(as_objects(prediction.predictions)):
        line = dict(zip(names, kept_rows[index].values(), strict=True)) if kept_rows else {}
        row = first + index
        line |= {"row": row, "prediction": outputs, "warnings": warnings.get(row, [])}
        if prediction.files:
            line["file"] = prediction.files[index]
        if classes is not None:
            line |= {"class": classes[index], "probabilities": probabilities[index]}
        if explanations:
            line["explanation"] = explanations[index]
        file.write(
            orjson.dumps(line, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)
        )


def _as_table(first: int, prediction: Prediction, kept: Kept | None) -> pa.Table:
    rows = len(prediction.predictions)
    own = [*_output_columns(prediction), ("warnings", _warnings_column(prediction, first, rows))]
    if prediction.explanations:
        own[-1:-1] = _explanation_columns(prediction.explanations)
    if prediction.files and not (kept and "file" in kept.schema.names):
        own.insert(0, ("file", pa.array(prediction.files)))
    if kept:
        own[:0] = zip(_kept_names(kept, dict(own)), kept.table(first, rows).columns, strict=True)
    names, columns = zip(*own, strict=True)
    return pa.table(list(columns), names=list(names))


def _output_columns(prediction: Prediction) -> Iterator[tuple[str, Any]]:
    if classifier := prediction.classifier:
        yield "class", pa.array(classifier.names).take(classifier.choose(prediction.predictions))
        for name, scores in zip(classifier.names, prediction.probabilities.T, strict=True):
            yield f"probability_{label_text(name)}", scores
        return
    for name, field in fields_of(prediction.predictions).items():
        outputs, name = as_matrix(field), name or "prediction"
        if outputs.shape[1] == 1:
            yield name, np.ascontiguousarray(outputs[:, 0])
        else:
            yield from ((f"{name}_{index}", values) for index, values in enumerate(outputs.T))


def _explanation_columns(explanations: Explanations) -> Iterator[tuple[str, Any]]:
    if explanations.classes:
        yield "explained_class", pa.array(explanations.classes)
    yield "base", explanations.bases
    for name, values in zip(explanations.columns, explanations.contributions.T, strict=True):
        yield f"contribution_{name}", values
    for name, rows in explanations.words.items():
        texts = (
            "; ".join(f"{each['word']} {each['contribution']:+.3g}" for each in row) for row in rows
        )
        yield f"words_{name}", pa.array(texts, pa.string())


def _warnings_column(prediction: Prediction, first: int, rows: int) -> pa.Array:
    by_row = _warnings_by_row(prediction)
    notes = ["; ".join(f"{w['code']}: {w['column']}" for w in each) for each in by_row.values()]
    places = np.full(rows, len(notes))
    places[[row - first for row in by_row]] = np.arange(len(notes))
    return pa.array([*notes, ""]).take(places)


def _warnings_by_row(prediction: Prediction) -> dict[int, list[dict[str, Any]]]:
    by_row = defaultdict(list)
    for warning in prediction.warnings:
        by_row[warning["row"]].append(warning)
    return by_row
