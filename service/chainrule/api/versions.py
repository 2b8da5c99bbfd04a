"""Versions, and their downloads."""

from itertools import chain
from typing import Any, Literal, Self

import orjson
from flask import Blueprint
from pydantic import Field, StrictInt, model_validator
from sqlalchemy import Row
from typing_extensions import TypedDict

from chainrule import limits, load, registry
from chainrule.engine.graph import Graph
from chainrule.errors import InvalidInput, NotFound, Schema, within
from chainrule.formats.keras import (
    read_architecture,
    write_architecture,
    write_keras_zip,
    write_weights,
)
from chainrule.model.as_onnx import write_onnx
from chainrule.model.trained import TrainedModel
from chainrule.registry import untrained
from chainrule.registry.replies import Version
from chainrule.serving.cache import model_cache
from chainrule.serving.tensors import json_pieces, to_array
from chainrule.training.request import Seed
from chainrule.web import (
    BINARY,
    PageQuery,
    Reply,
    Upload,
    current_store,
    file_part,
    is_multipart,
    json_reply,
    page_of,
    read_json,
    receive_upload,
    route,
    stream_file,
    text_part,
)

blueprint = Blueprint("versions", __name__, url_prefix="/api/v1")

IMPORT_PARTS = ("name", "file", "architecture", "weights", "pixels")
_MANY_PARAMETERS = 10_000_000
_GET_VERSION = "GET /models/<name>/versions/<version>"


def import_form(name_part: dict[str, Any]) -> dict[str, Any]:
    """The schema of the form that imports Keras's files."""
    parts = {
        "name": name_part,
        "file": file_part(
            "A whole model: `.keras` or `.h5`. Not with `architecture` or `weights`."
        ),
        "architecture": file_part("A file with the output of Keras's `to_json()`."),
        "weights": file_part("The file that Keras's `save_weights()` wrote."),
        "pixels": text_part(
            "For a network that takes photos, the range of pixel values that it expects: "
            "`0..255`, `0..1` or `-1..1`. Otherwise leave it blank."
        ),
    }
    return {"type": "object", "properties": parts}


class Weights(TypedDict):
    weights: list[Any]
    """Each weight array as nested lists, in the order of `get_weights()`."""


class NewVersion(Schema):
    weights: list[Any] | None = None
    """Each weight array as nested lists, in the order of `get_weights()`. Give this or `seed`."""
    seed: Seed | None = None
    """Make fresh initial weights from this seed. Give this or `weights`."""
    architecture: dict[str, Any] | str | None = None
    """The output of Keras's `to_json()`. Default: the model's architecture."""
    from_version: StrictInt | str | None = None
    """Take the architecture and preprocessing of the version with this number or alias."""

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if (self.weights is None) == (self.seed is None):
            raise ValueError("Give either `weights`, or a `seed` for fresh initial weights.")
        if self.architecture is not None and self.from_version is not None:
            raise ValueError("architecture and from_version exclude each other. Give one of them.")
        return self


@route(
    blueprint,
    "POST /models/<name>/versions",
    body={
        "application/json": NewVersion,
        "multipart/form-data": import_form(text_part("Leave it blank: the path names the model.")),
    },
    reply=Version,
    status=201,
)
def create_version(name: str) -> Reply:
    """Add a version without training: from weights, from a seed, or from Keras's files.

    A multipart request has `file` (a whole `.h5` or `.keras`), or `weights` with or without
    `architecture`.
    """
    with current_store().read() as tx:
        model = registry.find_model(tx, name)
    if is_multipart():
        upload = receive_import()
        if upload.text("name") not in (None, "", name):
            raise InvalidInput("The URL names another model. Leave out 'name'.", field="name")
        created = import_upload(upload, model)
    else:
        request = NewVersion.parse(read_json(limits.JSON_BYTES, load.UPLOADS))
        load.hand_off(load.ORDINARY)
        created = _version_from_json(request, model)
    location = f"{blueprint.url_prefix}/models/{name}/versions/{created['version']}"
    return json_reply(created, 201, [("Location", location)])


def _version_from_json(request: NewVersion, model: Row) -> Version:
    store = current_store()
    if request.architecture is None:
        pattern = untrained.template_for(store, model, request.from_version)
    else:
        with within("architecture"):
            pattern = read_architecture(request.architecture)
            if not pattern.has_input_shape:
                raise InvalidInput(
                    "Weights need an input shape. Give the first layer `input_shape`."
                )
    if request.seed is not None:
        trained = untrained.from_seed(pattern, request.seed)
        return untrained.publish(store, model, trained, "initial", settings={"seed": request.seed})
    arrays = [
        to_array(values, f"weights.{index}") for index, values in enumerate(request.weights or ())
    ]
    return untrained.publish(store, model, untrained.from_weights(pattern, arrays), "weights")


def receive_import() -> Upload:
    upload = receive_upload(IMPORT_PARTS, limits.MODEL_FILE_BYTES)
    load.hand_off_upload(upload.size)
    return upload


def uploaded_architecture(upload: Upload) -> bytes:
    path, limit = upload.parts["architecture"], limits.ARCHITECTURE_BYTES
    fix = "Send what to_json() gives."
    limits.check_limit(path.stat().st_size, limit, "The architecture's size", fix)
    return path.read_bytes()


def import_upload(upload: Upload, model: Row | str) -> Version:
    """Make a version of uploaded Keras files, in a model or in a new one of that name."""
    store, parts = current_store(), upload.parts
    given = sorted(parts.keys() - {"name", "pixels"})
    if given == ["file"]:
        with within("file"):
            trained, warnings = untrained.from_model_file(parts["file"])
    elif given == ["architecture", "weights"]:
        architecture = uploaded_architecture(upload)
        trained, warnings = untrained.from_weights_file(architecture, parts["weights"])
    elif given == ["weights"] and not isinstance(model, str):
        pattern = untrained.template_for(store, model, None)
        trained, warnings = untrained.from_weights_file(pattern, parts["weights"])
    else:
        raise InvalidInput(
            "Send either the part 'file' (a whole .h5 or .keras), or the parts 'architecture' and "
            f"'weights'. This request has: {', '.join(given) or 'none of them'}.",
            field="file",
        )
    if (pixels := upload.text("pixels")) is not None:
        trained = untrained.with_pixels(trained, pixels.strip())
    notes = [{"code": "import", "message": warning} for warning in warnings]
    return untrained.publish(store, model, trained, "imported", warnings=notes)


@route(blueprint, "GET /models/<name>/versions", query=PageQuery, reply=page_of(Version))
def list_versions(name: str, query: PageQuery) -> dict[str, Any]:
    """List a model's versions, newest first."""
    with current_store().read() as tx:
        rows, following = registry.list_versions(tx, name, query.limit, query.cursor)
        return {"items": [registry.describe_version(tx, row) for row in rows], "next": following}


@route(blueprint, _GET_VERSION, reply=Version)
def get_version(name: str, version: str) -> Version:
    """Show a version, by number or alias: its settings, dataset, job, metrics and report."""
    with current_store().read() as tx:
        return registry.describe_version(tx, registry.resolve_version(tx, name, version))


@route(blueprint, "DELETE /models/<name>/versions/<version>", status=204)
def delete_version(name: str, version: str) -> None:
    """Delete a version. Its number is not used again.

    409 while an alias points at it, or a live job starts from it.
    """
    registry.delete_version(current_store(), name, version)


def _find(name: str, version: str) -> Row:
    with current_store().read() as tx:
        return registry.resolve_version(tx, name, version)


def _load_in_helper(name: str, version: str, most: int = limits.PARAMETERS) -> TrainedModel:
    with current_store().read() as tx:
        found = registry.resolve_version(tx, name, version)
        parameters = registry.describe_version(tx, found)["parameters"]
    limits.check_limit(parameters, most, "The parameter count", "Download it as model.keras.")
    load.hand_off(load.LARGE if parameters > _MANY_PARAMETERS else load.ORDINARY)
    return registry.load_version(current_store(), found)


def _stored(version: Row, filename: str) -> tuple[bytes, int, list[tuple[str, str]]]:
    content = registry.read_version_file(current_store(), version, filename)
    return content, 200, [("Content-Type", "application/json")]


class ExportQuery(Schema):
    keras: Literal["2", "3"] | None = None
    """The Keras release to write for: 2 is tf-keras. Needed only where the version's
    `compatibility` says that one file cannot serve both."""

    @property
    def release(self) -> Any:
        return self.keras and int(self.keras)


@route(blueprint, f"{_GET_VERSION}/architecture.json", query=ExportQuery)
def download_architecture(name: str, version: str, query: ExportQuery) -> Reply:
    """The architecture, for Keras's model_from_json()."""
    content, status, headers = _stored(_find(name, version), "architecture.json")
    if query.keras:
        content = write_architecture(read_architecture(content), query.release).encode()
    return content, status, headers


@route(
    blueprint, f"{_GET_VERSION}/weights.h5", query=ExportQuery, reply={"application/x-hdf5": BINARY}
)
def download_weights(name: str, version: str, query: ExportQuery) -> Reply:
    """The weights, for Keras's load_weights()."""
    headers = [("Content-Type", "application/x-hdf5")]
    if not query.keras:
        path = registry.version_file_path(current_store(), _find(name, version), "weights.h5")
        return stream_file(path, 200, headers)
    return _exported(name, version, query)[1], 200, headers


def _exported(name: str, version: str, query: ExportQuery) -> tuple[Graph, bytes]:
    trained = _load_in_helper(name, version)
    network = trained.exported()
    return network.graph, write_weights(network, trained.compile_config, query.release)


@route(blueprint, f"{_GET_VERSION}/weights.json", reply=Weights)
def download_weights_json(name: str, version: str) -> Reply:
    """The weights as nested lists, in the order of get_weights()."""
    network = model_cache(current_store()).get(name, version).model.network
    arrays = [network.weights[layer][spec.name] for layer, spec in network.specs()]
    chunks = chain([b'{"weights":'], json_pieces(arrays), [b"}"])
    return chunks, 200, [("Content-Type", "application/json")]


@route(
    blueprint, f"{_GET_VERSION}/model.keras", query=ExportQuery, reply={"application/zip": BINARY}
)
def download_model(name: str, version: str, query: ExportQuery) -> Reply:
    """The whole model, for Keras's load_model()."""
    archive = write_keras_zip(*_exported(name, version, query), query.release)
    attachment = ("Content-Disposition", "attachment; filename=model.keras")
    return archive, 200, [("Content-Type", "application/zip"), attachment]


class OnnxQuery(Schema):
    sizes: str = Field("", pattern=r"^([1-9][0-9]{0,5}(,[1-9][0-9]{0,5}){0,15})?$")
    """A value for each dimension that the inputs leave open, in order, as in `224,224`."""


@route(
    blueprint,
    f"{_GET_VERSION}/model.onnx",
    query=OnnxQuery,
    reply={"application/octet-stream": BINARY},
)
def download_onnx(name: str, version: str, query: OnnxQuery) -> Reply:
    """The model for any ONNX runtime. A table model takes its raw columns."""
    trained = _load_in_helper(name, version, limits.ONNX_PARAMETERS)
    content = write_onnx(trained, [int(size) for size in query.sizes.split(",") if size])
    attachment = ("Content-Disposition", "attachment; filename=model.onnx")
    return content, 200, [("Content-Type", "application/octet-stream"), attachment]


@route(blueprint, f"{_GET_VERSION}/preprocessing.json")
def download_preprocessing(name: str, version: str) -> Reply:
    """How a table's row becomes the network's input."""
    found = _find(name, version)
    if not orjson.loads(_stored(found, "model.json")[0])["has_preprocessing"]:
        raise NotFound(
            "This version takes arrays as they are. Only one trained on a table has preprocessing.",
            code="no_preprocessing",
        )
    return _stored(found, "preprocessing.json")
