"""Reads the rows of a request. Their format is detected from the body, not from Content-Type."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
from pydantic import Field, StrictBool

from chainrule import limits, load
from chainrule.api._inference import answer_body, parse_rows, served, with_body
from chainrule.errors import BadRequest, InvalidInput, Schema, quoted, within
from chainrule.formats.arrays import NPY_SIGNATURE, read_npy
from chainrule.formats.images import is_image
from chainrule.inputs import Instances
from chainrule.inputs.image import Pixels
from chainrule.model.trained import TrainedModel
from chainrule.serving.bulk import PredictDatasetRequest
from chainrule.serving.cache import Served
from chainrule.serving.inputs import from_rows
from chainrule.serving.kept import Kept, kept_from_objects, kept_from_table, without_kept_columns
from chainrule.serving.tensors import check_finite
from chainrule.tabular.reading import PACKED_SIGNATURES, ReadOptions, read_table
from chainrule.tabular.reading.photos import photo_table
from chainrule.tabular.table import Column, Table, loose_key
from chainrule.web import (
    Reply,
    current_store,
    is_multipart,
    receive_upload,
)
from chainrule.web.call import SMALL_BODY_BYTES

# Skips white space, a byte order mark and the zero bytes of UTF-16.
_OBJECT_START = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*\{")
_NEXT_RECORD = re.compile(rb"\}[ \t\r\0]*\n[\s\0]*\{")
_BARE_ROWS = re.compile(rb"\s*\[\s*[-\d\[\]]")
# Text with neither a delimiter nor a line end is no table, but an attempt at JSON.
_BARE_WORDS = re.compile(rb"[^,;|\0-\x1f]*")
_DATASET_FIELDS = set(PredictDatasetRequest.model_fields)


class RowsQuery(ReadOptions):
    version: str | None = None
    """A version's number or alias. Default: the alias `production`, or else the model's default
    version."""
    strict: bool = False
    """Refuse a row that would get a warning."""
    pixels: Pixels | None = None
    """The range of pixel values that an imported network expects of a photo."""


class RowsRequest(Schema):
    instances: Any
    """The rows: arrays of values or, for a model trained on a table, objects keyed by column."""
    strict: StrictBool = False
    """Refuse a row that would get a warning. Default: false."""


class NewerRows(Schema):
    instances: list[dict[str, Any]] | None = Field(None, min_length=1)
    """Newer rows keyed by column, and future rows for the `known` columns. Default: continue the
    training series."""


def with_rows(name: str, query: RowsQuery, answer: Callable[[Served, Any, bytes], Reply]) -> Reply:
    """Call `answer` with what the body turns out to be (JSON, an array or a table) and the body."""

    def from_body(body: bytes) -> Reply:
        version = served(name, query.version)
        if query.pixels:
            version = version._replace(model=_with_pixels(version.model, query.pixels))
        return answer(version, _read(version.model, body, query), body)

    if not is_multipart():
        return with_body(from_body)
    upload = receive_upload(["file"], limits.JSON_BYTES)
    if "file" not in upload.parts:
        raise InvalidInput("Send the rows as the part `file`.", field="file")
    if upload.size > load.LARGE_BODY_BYTES:
        load.hand_off(load.LARGE)
    return answer_body(from_body, upload.parts["file"].read_bytes())


def _with_pixels(model: TrainedModel, pixels: Pixels) -> TrainedModel:
    if model.preprocessing and pixels != model.pixels:
        takes = f"pixels of {model.pixels}" if model.pixels else "no photos"
        raise InvalidInput(f"This version takes {takes}. Leave out pixels.", field="pixels")
    return model if model.preprocessing else replace(model, stated_pixels=pixels)


def _read(model: TrainedModel, body: bytes, query: RowsQuery) -> Any:
    if is_image(body):
        refuse_read_options(query)
        return photo_table([body])
    if body.startswith(NPY_SIGNATURE):
        array = read_npy(body)
        check_finite(array, "instances")
        return array
    if _OBJECT_START.match(body) or _BARE_WORDS.fullmatch(body):
        try:
            request = parse_rows(body)
        except BadRequest:
            if not _NEXT_RECORD.search(body):
                raise
        else:
            if type(request) is not dict:
                raise _not_in_an_object()
            # One line of JSON Lines is a whole JSON object too.
            if "instances" in request or not _is_record(model, request):
                return request
    elif _BARE_ROWS.match(body):
        raise _not_in_an_object()
    # A small compressed file can unpack to any size.
    if body.startswith(PACKED_SIGNATURES) or len(body) > SMALL_BODY_BYTES:
        load.hand_off(load.ORDINARY)
    with _scratch() as folder:
        return _read_table(model, body, query, folder)


def _scratch() -> AbstractContextManager[Path]:
    """A scratch folder. Large bodies go to a helper process, so any that stays here is small."""
    return current_store().files.scratch(is_small=load.can_hand_off.get())


def _not_in_an_object() -> InvalidInput:
    return InvalidInput('Put the rows in an object: {"instances": […]}.', field="instances")


def _is_record(model: TrainedModel, request: dict[str, Any]) -> bool:
    features = set(map(loose_key, model.features or ()))
    return not features.isdisjoint(map(loose_key, request.keys() - _DATASET_FIELDS))


def _read_table(model: TrainedModel, body: bytes, query: RowsQuery, folder: Path) -> Table:
    """The table is memory-mapped, so it outlives its folder."""
    (folder / "body").write_bytes(body)
    table = read_table(folder / "body", folder / "table", query, model.columns, is_for_model=True)
    return table if model.forecaster else table.with_empty_rows()


def keys_in(
    model: TrainedModel, given: Any, body: bytes, query: RowsQuery, asked: list[str]
) -> tuple[Any, Kept]:
    """The rows without the keys that the version does not take, and the kept columns."""
    if type(given) is dict:
        rows = RowsRequest.parse(given).instances
        kept = kept_from_objects(rows, asked)
        return given | {"instances": without_kept_columns(model, rows, kept)}, kept
    kept = kept_from_table(given, asked)
    if not given.photo_column:
        kept = _as_written(model, body, query, kept)
    return without_kept_columns(model, given, kept), kept


def _as_written(model: TrainedModel, body: bytes, query: RowsQuery, kept: Kept) -> Kept:
    """The file is read again with these columns as text, so that 007, 1.50 and NA stay so."""
    names = kept.cells.column_names
    texts = {name: Column(name, "text", markers=("",)) for name in names}
    known = [texts.pop(column.name, column) for column in model.columns]
    plain = query.model_copy(update={"types": [], "missing": []})
    with _scratch() as folder:
        (folder / "body").write_bytes(body)
        table = read_table(
            folder / "body", folder / "table", plain, [*texts.values(), *known], True
        )
    cells = table.with_empty_rows().arrow
    # A file with no header line can give other rows or names when it is read as text.
    if len(cells) != len(kept.cells) or not set(names) <= set(cells.column_names):
        return kept
    own = _parquet_types(body) if body.startswith(b"PAR1") else {}
    types = {name: own.get(loose_key(name), pa.string()) for name in kept.schema.names}
    return Kept(cells.select(names), pa.schema(types))


def _parquet_types(body: bytes) -> dict[str, pa.DataType]:
    """The file's column types that every reply format can keep: integers, floats, booleans."""
    from pyarrow import parquet

    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
    fields = parquet.read_schema(pa.BufferReader(body))
    return {
        loose_key(each.name): each.type for each in fields if any(fits(each.type) for fits in kinds)
    }


def checked_rows(model: TrainedModel, given: Any, query: RowsQuery) -> tuple[Instances, bool]:
    """The rows, and whether warnings are errors."""
    model.refuse_forecaster()
    if isinstance(given, Table):
        if given.photo_column and model.preprocessing and not model.preprocessing.photo:
            raise InvalidInput(
                f"This version takes the columns {quoted(model.features)}, and no photos."
            )
        return _checked_pixels(given, query), query.strict
    refuse_read_options(query)
    strict = query.strict
    if type(given) is dict:
        # The usual request has only `instances`, and skips validation to save time.
        if len(given) != 1 or "instances" not in given:
            strict |= RowsRequest.parse(given).strict
        given = given["instances"]
    return _checked_pixels(from_rows(model, given, "instances"), query), strict


def _checked_pixels(rows: Instances, query: RowsQuery) -> Instances:
    if query.pixels and not (isinstance(rows, Table) and rows.photo_column):
        raise InvalidInput("pixels is for photos, and arrays go in as they are.", field="pixels")
    return rows


def history_in(model: TrainedModel, given: Any, query: RowsQuery) -> Table | None:
    """The history that a forecast continues, or None to continue the training series."""
    if query.pixels or not isinstance(given, Table | dict):
        raise InvalidInput("A forecast takes rows keyed by column, and no pixels.")
    if isinstance(given, Table):
        return given
    refuse_read_options(query)
    if (rows := NewerRows.parse(given).instances) is None:
        return None
    with within("instances"), _scratch() as folder:
        return _read_table(model, orjson.dumps(rows), query, folder)


def refuse_read_options(query: RowsQuery) -> None:
    if query.model_fields_set:
        query.refuse("rows that are not in a table file", *ReadOptions.model_fields)
