"""What makes the OpenAPI document a tutorial: an introduction, an order, examples and links."""

import re
from typing import Any

from chainrule.api import examples

Json = dict[str, Any]

_INTRODUCTION = """\
Train Keras-style networks on your data, and serve their predictions. It takes three calls:

1. **Upload** a dataset with `POST /api/v1/datasets`. The example is a table of 60 days at a café.
2. **Train** with `POST /api/v1/jobs`. The example learns from the weather whether a day is busy, \
and makes version 1 of the model `busy`.
3. **Predict** with `POST /api/v1/models/{name}/predict`. The example asks about two new days.

Open an operation and press **Execute**. The examples build on each other from the top of the \
page down: datasets, jobs and predictions come first, the sweep makes the model that the \
forecast uses, and whatever cancels or deletes comes last. Where a field says `PASTE-THE-…-ID`, \
its description names the reply to copy the id from.

If the service has API keys, enter one under **Authorize**.
"""

_CLEAN_UP = "clean_up"
# In the order of a user's job, which is also the order in which the examples work.
_TAGS = {
    "datasets": "Step 1. Upload tables, arrays or photos, and see how they were read.",
    "jobs": "Step 2. Train a model on a dataset, and follow its progress.",
    "predictions": "Step 3. Predict for new rows, a file or a stored dataset.",
    "evaluation": "Score a version on a dataset, or compare several on the same rows.",
    "models": "A model is a name for a series of versions. Define one, or import it from Keras.",
    "versions": "A version is one set of weights, and never changes. Add, read or download one.",
    "aliases": "An alias is a movable name for a version. Use it to promote and roll back.",
    "sweeps": "Tune hyperparameters: run a job with many settings, and keep the best.",
    "forecasts": "Continue time series with a model that was trained with `forecast`.",
    "trace": "See every value and gradient of one training step.",
    "charts": "Learning curves and other charts, as SVG.",
    "tf_serving": "Predict through TensorFlow Serving's REST API.",
    "open_inference": "Predict through the Open Inference Protocol of KServe and Triton.",
    "service": "Health checks, metrics and this document.",
    _CLEAN_UP: "Cancel, resume and delete. These come last, since they undo the examples above.",
}
# A resource is deleted only after whatever would keep it in use.
_CLEAN_UP_OPERATIONS = (
    "jobs_cancel_job",
    "jobs_resume_job",
    "jobs_delete_job",
    "sweeps_cancel_sweep",
    "sweeps_delete_sweep",
    "aliases_delete_alias",
    "versions_delete_version",
    "models_delete_model",
    "datasets_delete_dataset",
)

_PATH_PARAMETERS = {
    "dataset": "A dataset's id, or a name, which refers to its newest upload.",
    "row": "The photo's row, counted from 0.",
    "name": "The model's name.",
    "version": "A version's number or alias.",
    "alias": "The alias's name, such as `production`. It cannot be all digits.",
    "label": "An alias of the model, such as `production`.",
    "job_id": "The job's id.",
    "sweep_id": "The sweep's id.",
}


def add_guide(document: Json) -> Json:
    """Complete a document that `openapi_document` has made."""
    document["info"]["description"] = _INTRODUCTION
    document["tags"] = [{"name": name, "description": text} for name, text in _TAGS.items()]
    operations = {
        operation["operationId"]: (f"{method.upper()} {path}", operation)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }
    for operation_id, (_, operation) in operations.items():
        # The routes of one handler are numbered, and share its examples.
        handler = re.sub(r"_\d+$", "", operation_id)
        if handler in _CLEAN_UP_OPERATIONS:
            operation["tags"] = [_CLEAN_UP]
            # Swagger UI would list them by path. The page sorts by this instead.
            operation["x-order"] = _CLEAN_UP_OPERATIONS.index(handler)
        if note := examples.NOTES.get(handler):
            operation["description"] = f"{note}\n\n{operation['description']}"
        for media_type, named in examples.BODIES.get(handler, {}).items():
            operation["requestBody"]["content"][media_type]["examples"] = named
        for parameter in operation["parameters"]:
            _prefill(parameter, handler)
            if parameter["in"] == "path":
                _link_to_source(parameter, operation_id, operations)
    return document


def _prefill(parameter: Json, handler: str) -> None:
    name, values = parameter["name"], examples.PARAMETERS.get(handler, {})
    if parameter["in"] == "path":
        is_number = parameter["schema"]["type"] == "integer"
        value = values.get(name, examples.PATH_VALUES[name])
        parameter["example"] = value if is_number else str(value)
        parameter["description"] = (
            "A version's number." if is_number and name == "version" else _PATH_PARAMETERS[name]
        )
    elif name in values:
        parameter["example"] = values[name]


def _link_to_source(
    parameter: Json, operation_id: str, operations: dict[str, tuple[str, Json]]
) -> None:
    """For an id, say which reply has it: in words, and as an OpenAPI link from that reply."""
    name = parameter["name"]
    source = examples.ID_SOURCES_BY_OPERATION.get(operation_id) or examples.ID_SOURCES.get(name)
    if source is None:
        return
    source_id, example = source
    route, operation = operations[source_id]
    summary = examples.BODIES[source_id][examples.JSON][example]["summary"]
    parameter["description"] += f' Copy `id` from the reply to `{route}`, example "{summary}".'
    # Only a reply that creates or queues something has an id.
    for status in operation["responses"].keys() & {"201", "202"}:
        operation["responses"][status].setdefault("links", {})[operation_id] = {
            "operationId": operation_id,
            "parameters": {name: "$response.body#/id"},
        }
