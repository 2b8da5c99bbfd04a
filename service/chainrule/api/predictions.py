"""Our own prediction routes: JSON, NPY, table files and stored datasets."""

import io
import math
from typing import Any

import numpy as np
from flask import Blueprint, Response, send_file
from pydantic import Field

from chainrule import jobs, load
from chainrule.api._forms import file_reply, wanted_form
from chainrule.api._rows import (
    RowsQuery,
    RowsRequest,
    checked_rows,
    history_in,
    keys_in,
    refuse_read_options,
    with_rows,
)
from chainrule.api.evaluation import find_data, queue
from chainrule.api.jobs import IDEMPOTENCY_HEADER, WaitQuery, accepted
from chainrule.errors import Conflict, InvalidInput
from chainrule.inputs import Instances
from chainrule.inputs.pipeline import MOST_WARNINGS
from chainrule.jobs.replies import Job
from chainrule.model.explanations import Explainer
from chainrule.records import as_objects
from chainrule.serving import bulk, predicting
from chainrule.serving.cache import Served
from chainrule.serving.encoding import as_lists, encode_for_export, input_names
from chainrule.serving.forecasts import windows_for
from chainrule.serving.kept import Kept, split_off_kept_columns
from chainrule.serving.replies import Encoded, Prediction
from chainrule.serving.results import MEDIA_TYPES, WarningTally, check_form, write_chunks
from chainrule.web import (
    BINARY,
    Reply,
    current_call,
    current_store,
    file_part,
    json_reply,
    route,
)

blueprint = Blueprint("predictions", __name__, url_prefix="/api/v1")


class PredictQuery(RowsQuery, WaitQuery):
    keep: list[str] = Field([])
    """Columns of the input to copy into the reply, such as `id,date`."""
    explain: bool = False
    """Add each column's contribution to the prediction."""


FILES = {
    "application/octet-stream": BINARY,
    "multipart/form-data": {
        "type": "object",
        "properties": {"file": file_part("The rows: a table file, an NPY array or photos.")},
    },
}
_RESULT_FILES = {media.partition(";")[0]: BINARY for media in MEDIA_TYPES.values()}


@route(
    blueprint,
    "POST /models/<name>/predict",
    scope="predict",
    query=PredictQuery,
    body={"application/json": RowsRequest | bulk.PredictDatasetRequest, **FILES},
    reply={"application/json": Prediction, **_RESULT_FILES},
    queued_reply=Job,
    headers=IDEMPOTENCY_HEADER,
    direct=True,
)
def predict(name: str, query: PredictQuery) -> Reply:
    """Predict for rows given as JSON, NPY or a table file, or for a stored dataset.

    `Accept` chooses JSON, CSV, Parquet, JSON Lines or NPY. A large dataset answers 202 with a
    job, whose result is in that form.
    """

    def answer(version: Served, given: Any, body: bytes) -> Reply:
        if type(given) is dict and "dataset" in given:
            return _predict_dataset(version, bulk.PredictDatasetRequest.parse(given), query)
        kept = None
        if query.keep:
            given, kept = keys_in(version.model, given, body, query, query.keep)
        instances, strict = checked_rows(version.model, given, query)
        explainer = Explainer(version.model) if query.explain else None
        return _prediction_reply(version, instances, strict, kept, explainer)

    return with_rows(name, query, answer)


@route(
    blueprint,
    "POST /models/<name>/encode",
    scope="predict",
    query=RowsQuery,
    body={"application/json": RowsRequest, **FILES},
    reply={"application/json": Encoded, MEDIA_TYPES["npy"]: BINARY},
    direct=True,
)
def encode(name: str, query: RowsQuery) -> Reply:
    """The matrix that the network takes for these rows, which is what an exported one needs."""

    def answer(version: Served, given: Any, _body: bytes) -> Reply:
        model = version.model
        if model.forecaster:
            windows = windows_for(model.forecaster, history_in(model, given, query))
            predicting.check_reply_size(
                len(windows.series.names) * model.network.graph.input_shape[0]
            )
            x = model.forecaster.encode(windows, windows.series.ends)[0]
            return _encoded_reply(version, x, {"columns": None, "series": windows.series.names}, [])
        instances, strict = checked_rows(model, given, query)
        values = sum(map(math.prod, predicting.sized_graph(model, instances).input_shapes))
        predicting.check_reply_size(predicting.row_count(instances) * values)
        if predicting.row_count(instances) * values >= load.LARGE_REPLY_VALUES:
            load.hand_off(load.LARGE)
        x, warnings = encode_for_export(model, instances, strict)
        return _encoded_reply(version, x, {"columns": input_names(model)}, warnings)

    return with_rows(name, query, answer)


@route(blueprint, "GET /jobs/<job_id>/result", reply=_RESULT_FILES)
def download_result(job_id: str) -> Response | dict[str, Any]:
    """Download the predictions of a bulk job, or get the scores of an evaluation job."""
    store = current_store()
    with store.read() as tx:
        job = jobs.find_job(tx, job_id)
    if job.kind == "train":
        raise Conflict("A training job's result is its version. Read the job.", code="no_result")
    if job.status != "succeeded":
        message = f"The job is {job.status}, and has a result only once it has succeeded."
        raise Conflict(message, code="no_result")
    if job.kind == "evaluate":
        return job.result
    form, wanted = job.request["format"], wanted_form()
    # Download tools ask for an octet stream, whatever the file.
    if wanted not in ("json", form) and "octet-stream" not in current_call().environ["HTTP_ACCEPT"]:
        raise Conflict(
            f"This job wrote {form}, not {wanted}. Download it without Accept, or predict again "
            "with this Accept, which chooses the form of a job's result.",
            code="other_format",
        )
    path = store.files.path(bulk.result_key(job))
    media = MEDIA_TYPES[form].partition(";")[0]
    return send_file(path, media, as_attachment=True, download_name=f"predictions.{form}")


def _encoded_reply(version: Served, x: np.ndarray, fields: dict[str, Any], warnings: list) -> Reply:
    if wanted_form(("json", "npy")) == "json":
        encoded = as_lists(x) if x.dtype.hasobject else as_objects(x)
        return _json_reply(version, fields | {"encoded": encoded}, warnings)
    if x.dtype.hasobject:
        raise InvalidInput("This network takes its texts as they are. Ask for JSON.")
    np.save(file := io.BytesIO(), x)
    return file_reply(version, file, "npy", WarningTally(warnings))


def _predict_dataset(
    version: Served, request: bulk.PredictDatasetRequest, query: PredictQuery
) -> Reply:
    refuse_read_options(query)
    version.model.refuse_forecaster()
    dataset, data = find_data(request.dataset)
    instances, _ = predicting.stored_instances(data, request.split)
    instances, kept = split_off_kept_columns(version.model, instances, query.keep)
    strict = request.strict or query.strict
    explainer = Explainer(version.model) if query.explain else None
    # A pass for an explanation reads no cells, which makes it about a tenth of a row's work.
    passes = explainer.passes // 10 + 1 if explainer else 1
    if not (request.background or bulk.is_large(version.model, instances, passes)):
        return _prediction_reply(version, instances, strict, kept, explainer)
    # Rows that do not fit the version are refused now, not by a job that fails.
    version.model.encode(predicting.some_rows(instances, 0, 1))
    check_form(form := wanted_form(), kept, query.explain)
    settings = {
        "strict": strict,
        **query.model_dump(include={"pixels", "keep", "explain"}, exclude_defaults=True),
        "format": "jsonl" if form == "json" else form,
    }
    rows = min(predicting.row_count(instances), predicting.CHUNK_ROWS)
    work = rows * passes * predicting.sized_graph(version.model, instances).multiply_adds
    job = queue("predict", version.row, query.version, dataset, request, work, **settings)
    return accepted(job, query.wait, query)


def _prediction_reply(
    version: Served,
    instances: Instances,
    strict: bool,
    kept: Kept | None,
    explainer: Explainer | None,
) -> Reply:
    model, form = version.model, wanted_form()
    predicting.hand_off_if_large(model, instances, explainer.passes if explainer else 1)
    if form != "json":
        check_form(form, kept, explainer is not None)
        chunks = predicting.predict_in_chunks(model, instances, strict, explainer)
        file, rows, warnings = io.BytesIO(), predicting.row_count(instances), WarningTally()
        for _, chunk in write_chunks(form, chunks, rows, file, kept):
            warnings.add(chunk.warnings)
        return file_reply(version, file, form, warnings)
    prediction = predicting.predict_in_process(model, instances, strict)
    fields: dict[str, Any] = {"predictions": as_objects(prediction.predictions)}
    if kept:
        fields["kept"] = kept.records(0, len(prediction.predictions))
    if prediction.files:
        fields["files"] = prediction.files
    if prediction.class_names is not None:
        fields["classes"] = prediction.classes
        fields["class_names"] = prediction.class_names
        fields["probabilities"] = prediction.probabilities
    if explainer:
        fields["explanations"] = predicting.explain(explainer, instances, prediction.predictions)
    return _json_reply(version, fields, prediction.warnings)


def _json_reply(version: Served, fields: dict[str, Any], warnings: list) -> Reply:
    reply = {"model": version.name, "version": version.number, **fields, "warnings": warnings}
    if len(warnings) >= MOST_WARNINGS:
        reply["warnings_truncated"] = True
    return json_reply(reply)
