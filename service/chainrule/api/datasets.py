"""Routes for uploading, listing, reading and deleting datasets."""

from pathlib import Path
from typing import Any

from flask import Blueprint
from pydantic import Field
from typing_extensions import TypedDict

from chainrule import datasets, load
from chainrule.datasets.replies import Dataset
from chainrule.errors import InvalidInput, NotFound, Schema
from chainrule.formats.arrays.stored import NAMES, WEIGHTS
from chainrule.formats.images import thumbnail
from chainrule.limits import check_limit
from chainrule.names import check_name, name_from_file
from chainrule.tabular.reading import ReadOptions
from chainrule.tabular.table import Table
from chainrule.web import (
    BINARY,
    PageQuery,
    Reply,
    Upload,
    current_store,
    file_part,
    json_reply,
    page_of,
    receive_upload,
    route,
    text_part,
)
from chainrule.web.bodies import refuse_body

blueprint = Blueprint("datasets", __name__, url_prefix="/api/v1")

_MOST_VALUES_SHOWN = 2_000_000
_MOST_VALUES_WITHOUT_HELPER = 20_000
_FILE_PARTS = ("file", *NAMES, WEIGHTS)

_ARRAYS = {
    "x": "The inputs",
    "y": "The targets",
    "x_train": "The training inputs, in place of `x`",
    "y_train": "The training targets, in place of `y`",
    "x_test": "The test inputs",
    "y_test": "The test targets",
    WEIGHTS: "Each training row's weight in the loss",
}
# Swagger UI shows the first media type, and only JSON can be prefilled.
_BODIES = {
    # An object of arrays, or a list of records. Generated Python clients fail on that as a union.
    "application/json": {
        "title": "Arrays",
        "properties": {
            name: {"description": f"{_ARRAYS[name]}: nested lists, or an object of them by name."}
            for name in ("x", "y", WEIGHTS)
        },
        "items": {"type": "object"},
    },
    "application/octet-stream": BINARY,
    "multipart/form-data": {
        "type": "object",
        "properties": {
            "name": text_part("The dataset's name. Default: as the query says, or else the id."),
            "file": file_part("A whole dataset: a table, a zip of photos, NPZ or HDF5."),
            **{
                name: file_part(f"{_ARRAYS[name]}, as an NPY or IDX file. Not with `file`.")
                for name in (*NAMES, WEIGHTS)
            },
        },
    },
}


class Rows(TypedDict):
    items: list[dict[str, Any]]
    """The rows, each keyed by column or by array name."""
    next: str | None
    """The `cursor` of the next page, or null on the last."""


class UploadQuery(ReadOptions):
    name: str | None = None
    """The dataset's name. A name refers to its newest upload. Default: taken from `filename`, or
    else the id."""
    filename: str | None = Field(None, max_length=1000)
    """Without `name`, the dataset is named after this file: `cafe.json` gives `cafe`."""
    from_dataset: str | None = None
    """The id or name of a stored table to copy with other `types`. Send no body and no `filename`
    with it."""


class DatasetsQuery(PageQuery):
    name: str | None = None
    """Only the uploads with this name."""


class RowsQuery(Schema):
    limit: int = Field(10, ge=1, le=1000)
    """The most rows to return."""
    cursor: int = Field(0, ge=0)
    """The first row, counted from 0."""


@route(blueprint, "POST /datasets", query=UploadQuery, body=_BODIES, reply=Dataset, status=201)
def upload_dataset(query: UploadQuery) -> Reply:
    """Upload a table or arrays.

    A table is CSV, TSV, xlsx, Parquet, JSON records or JSON Lines, as the body or the part `file`.
    Photos are a zip with a folder for each class.
    Arrays are JSON, NPZ or HDF5 holding `x` and `y` (or `x_train`, `y_train`, `x_test` and
    `y_test`), or parts with those names, each NPY or IDX. Several inputs or targets are named as
    in `x.user`, and `sample_weight` weighs the rows. Any of them may be gzipped. The options
    are for tables, and a refusal names the one that is needed. With `from_dataset` and `types`,
    and no body, a stored table is copied with those columns read anew.
    """
    if query.name is not None:
        check_name(query.name)
    options = ReadOptions.model_construct(
        **{k: v for k, v in query if k in ReadOptions.model_fields}
    )
    if query.from_dataset is None:
        upload = receive_upload(("name", *_FILE_PARTS), families=NAMES)
        name, files = _name(query, upload), _files(upload)
        load.hand_off_upload(upload.size)
        row = datasets.create_dataset(current_store(), name, files, options)
    else:
        refuse_body("from_dataset names the table")
        query.refuse("a stored dataset", "filename")
        load.hand_off(load.UPLOADS)
        row = datasets.retype_dataset(current_store(), query.name, query.from_dataset, options)
    location = ("Location", f"/api/v1/datasets/{row.id}")
    return json_reply(datasets.describe_dataset(row), 201, [location])


def _name(query: UploadQuery, upload: Upload) -> str | None:
    name = upload.text("name")
    # A form sends its blank name field even when the query names the dataset.
    if name is None or (not name and (query.name or query.filename)):
        return query.name or name_from_file(query.filename or "") or None
    check_name(name)
    if query.name not in (None, name):
        raise InvalidInput("The query and the form give different names. Give one.", field="name")
    return name


def _files(upload: Upload) -> Path | dict[str, Path]:
    parts = {name: path for name, path in upload.parts.items() if name != "name"}
    if not upload.body and (not parts or ("file" in parts and len(parts) > 1)):
        raise InvalidInput("Send either the part `file`, or the parts `x` and `y`.", field="file")
    return upload.body or parts.get("file") or parts


@route(blueprint, "GET /datasets", query=DatasetsQuery, reply=page_of(Dataset))
def list_datasets(query: DatasetsQuery) -> dict[str, Any]:
    """List datasets, newest first."""
    with current_store().read() as tx:
        rows, cursor = datasets.list_datasets(tx, query.limit, query.cursor, query.name)
    return {"items": list(map(datasets.describe_dataset, rows)), "next": cursor}


@route(blueprint, "GET /datasets/<dataset>", reply=Dataset)
def get_dataset(dataset: str) -> Dataset:
    """A dataset by id or name: how it was read, and the profile of each column or array."""
    with current_store().read() as tx:
        return datasets.describe_dataset(datasets.find_dataset(tx, dataset))


@route(
    blueprint,
    "GET /datasets/<dataset>/rows",
    query=RowsQuery,
    reply=Rows,
)
def get_rows(dataset: str, query: RowsQuery) -> Rows:
    """A dataset's first rows, as they were read.

    A page holds fewer rows than `limit` when they are very large.
    """
    store = current_store()
    with store.read() as tx:
        row = datasets.find_dataset(tx, dataset)
    data = datasets.open_dataset(store, row)
    check_limit(data.row_size, _MOST_VALUES_SHOWN, "The size of a row", "It cannot be shown.")
    if data.row_size * query.limit > _MOST_VALUES_WITHOUT_HELPER:
        load.hand_off(load.ORDINARY)
    start = min(query.cursor, data.rows)
    items = data.records(start, min(query.limit, _MOST_VALUES_SHOWN // data.row_size))
    end = start + len(items)
    return {"items": items, "next": str(end) if end < data.rows else None}


@route(blueprint, "GET /datasets/<dataset>/photos/<int:row>.jpg", reply={"image/jpeg": BINARY})
def get_thumbnail(dataset: str, row: int) -> Reply:
    """A small copy of one photo in a dataset."""
    load.hand_off(load.ORDINARY)
    store = current_store()
    with store.read() as tx:
        found = datasets.find_dataset(tx, dataset)
    table = datasets.open_dataset(store, found)
    if not (isinstance(table, Table) and table.photo_column and row < table.rows):
        raise NotFound(f"The dataset has no photo in row {row}.", code="photo_not_found")
    photo = table.arrow[table.photo_column.name][row].as_py()
    return thumbnail(photo, f"the photo in row {row}"), 200, [("Content-Type", "image/jpeg")]


@route(blueprint, "DELETE /datasets/<dataset>", status=204)
def delete_dataset(dataset: str) -> None:
    """Delete a dataset.

    409 while a queued or running job needs it, and for a name that several datasets share.
    """
    datasets.delete_dataset(current_store(), dataset)
