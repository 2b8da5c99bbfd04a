"""The examples on /docs. They build on each other, and a test sends every one as it stands.

Operations are named by their `operationId`. Swagger UI prefills the first example of each.
"""

import json
from datetime import date, timedelta
from typing import Any

Json = dict[str, Any]

JSON = "application/json"
FILE = "application/octet-stream"
FORM = "multipart/form-data"


def _cafe_day(number: int) -> Json:
    """A made-up day at a café, which sells more when it is warm and dry."""
    temperature, rain = 8 + number * 7 % 23, number * 5 % 11
    sales = 60 + 4 * temperature - 5 * rain
    return {
        "day": str(date(2025, 3, 1) + timedelta(number)),
        "temperature": temperature,
        "rain": rain,
        "sales": sales,
        "busy": "yes" if sales > 115 else "no",
    }


def _csv(rows: list[Json]) -> str:
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


def _example(summary: str, value: Any, description: str = "") -> Json:
    return {"summary": summary, "value": value} | (
        {"description": description} if description else {}
    )


def _as_files(summary: str, rows: list[Json]) -> Json:
    return {
        FILE: {"csv": _example(summary, _csv(rows))},
        FORM: {"csv": _example(summary, {"file": _csv(rows)})},
    }


_CAFE = [_cafe_day(number) for number in range(60)]
_NEWER_DAYS = [{key: _cafe_day(number)[key] for key in ("day", "sales")} for number in (60, 61)]
_ROWS = [{"temperature": 27, "rain": 0}, {"temperature": 10, "rain": 8}]
_INSTANCES = _example("Two days' weather", {"instances": _ROWS})
_ROW_FILES = _as_files("Two days' weather as CSV", _ROWS)

_BUSY = {"model": "busy", "dataset": "cafe", "target": "busy", "features": ["temperature", "rain"]}
_SALES = {
    "model": "sales",
    "dataset": "cafe",
    "target": "sales",
    "ignore": ["temperature", "rain", "busy"],
    "forecast": {"horizon": 3},
}
_NETWORK = {
    "class_name": "Sequential",
    "config": {
        "layers": [
            {"class_name": "Dense", "config": {"units": 8, "input_dim": 2, "activation": "tanh"}},
            {"class_name": "Dense", "config": {"units": 1, "activation": "sigmoid"}},
        ]
    },
}
_LONG_JOB = _BUSY | {"model": "slow", "epochs": 100_000, "batch_size": 1, "max_seconds": 300}
_SET_WAIT_TO_0 = "Set `wait` to 0, so that the reply gives you the id while it still runs."
_TENSORS = {
    "inputs": [
        {"name": "temperature", "shape": [2], "datatype": "FP32", "data": [27, 10]},
        {"name": "rain", "shape": [2], "datatype": "FP32", "data": [0, 8]},
    ]
}
_TF_EXAMPLES = {JSON: {"rows": _example("Two days' weather", {"examples": _ROWS})}}

# By operation, then by media type, then by the example's name.
BODIES: dict[str, dict[str, Json]] = {
    "datasets_upload_dataset": {
        JSON: {"cafe": _example("Sixty days at a café", _CAFE)},
        **_as_files("The same days as CSV", _CAFE),
    },
    "jobs_submit_job": {
        JSON: {
            "classifier": _example(
                "Predict busy days from the weather",
                _BUSY | {"promote": {"alias": "production"}},
                "The service designs the network. `promote` names the new version `production`.",
            ),
            "own_network": _example(
                "Train your own Keras architecture",
                _BUSY
                | {
                    "model": "my-network",
                    "architecture": _NETWORK,
                    "optimizer": {"class_name": "Adam", "config": {"learning_rate": 0.01}},
                    "epochs": 50,
                },
            ),
            "forecast": _example("Forecast three days of sales", _SALES),
            "long": _example("A long job to cancel", _LONG_JOB, _SET_WAIT_TO_0),
        }
    },
    "predictions_predict": {
        JSON: {
            "rows": _INSTANCES,
            "dataset": _example("Every row of a stored dataset", {"dataset": "cafe"}),
            "background": _example(
                "A stored dataset, as a job", {"dataset": "cafe", "background": True}
            ),
        },
        **_ROW_FILES,
    },
    "predictions_encode": {JSON: {"rows": _INSTANCES}, **_ROW_FILES},
    "evaluation_evaluate": {JSON: {"cafe": _example("Score the café's days", {"dataset": "cafe"})}},
    "evaluation_compare": {
        JSON: {
            "cafe": _example(
                "Rank the versions by accuracy",
                {"dataset": "cafe", "metric": "accuracy", "held_out": False},
                "With newer data than the versions trained on, leave out `held_out`.",
            )
        }
    },
    "models_create_model": {
        JSON: {"network": _example("Two dense layers", {"name": "tiny", "architecture": _NETWORK})},
        FORM: {
            "architecture": _example(
                "An architecture file", {"name": "imported", "architecture": json.dumps(_NETWORK)}
            )
        },
    },
    "versions_create_version": {
        JSON: {"seed": _example("Version 1 with fresh weights", {"from_version": 1, "seed": 7})},
        FORM: {
            "keras": _example(
                "A whole Keras model",
                {"file": "model.keras"},
                "Attach a file such as the `model.keras` that a version's download gives.",
            )
        },
    },
    "aliases_set_alias": {JSON: {"number": _example("Point it at version 2", {"version": 2})}},
    "sweeps_submit_sweep": {
        JSON: {
            "grid": _example(
                "Try two windows for a sales forecast",
                {"job": _SALES, "grid": {"forecast.window": [7, 14]}},
            ),
            "search": _example(
                "Search for a learning rate",
                {
                    "job": _BUSY | {"model": "tuned", "architecture": _NETWORK, "epochs": 20},
                    "space": {
                        "optimizer.config.learning_rate": {"low": 0.001, "high": 0.1, "log": True}
                    },
                    "trials": 4,
                },
            ),
            "long": _example(
                "A long sweep to cancel",
                {"job": _LONG_JOB, "grid": {"optimizer": ["sgd", "adam"]}},
                _SET_WAIT_TO_0,
            ),
        }
    },
    "forecasts_forecast": {
        JSON: {
            "continue": _example("Continue the training series", {}),
            "newer": _example("Continue after two newer days", {"instances": _NEWER_DAYS}),
        },
        **_as_files("Two newer days as CSV", _NEWER_DAYS),
    },
    "trace_trace_step": {
        JSON: {"row": _example("One step on one day", {"x": _ROWS[0], "y": "yes"})}
    },
    "tf_serving_predict_tensors": {
        JSON: {
            "rows": _INSTANCES,
            "columns": _example(
                "The same by column", {"inputs": {"temperature": [27, 10], "rain": [0, 8]}}
            ),
        }
    },
    "tf_serving_classify": _TF_EXAMPLES,
    "tf_serving_regress": _TF_EXAMPLES,
    "open_inference_infer": {
        JSON: {"columns": _example("A tensor for each column", _TENSORS)},
        FILE: {"columns": _example("The JSON, with no bytes after it", json.dumps(_TENSORS))},
    },
}

# What a path parameter is prefilled with, unless `PARAMETERS` has another value.
PATH_VALUES: Json = {
    "dataset": "cafe",
    "row": 0,
    "name": "busy",
    "version": 1,
    "alias": "production",
    "label": "production",
    "job_id": "PASTE-THE-JOB-ID",
    "sweep_id": "PASTE-THE-SWEEP-ID",
}

PARAMETERS: dict[str, Json] = {
    # A prefilled `name` would conflict with a name typed into the form, and `filename` does not.
    "datasets_upload_dataset": {"filename": "cafe.json"},
    "datasets_get_thumbnail": {"dataset": "photos"},
    "datasets_delete_dataset": {"dataset": "PASTE-THE-DATASET-ID"},
    "jobs_submit_job": {"wait": 60},
    "sweeps_submit_sweep": {"wait": 60},
    "forecasts_forecast": {"name": "sales"},
    "versions_delete_version": {"version": 2},
    "models_delete_model": {"name": "tiny"},
}

# Where to copy an id from: the operation, and the name of the example whose reply has it.
ID_SOURCES = {
    "job_id": ("jobs_submit_job", "classifier"),
    "sweep_id": ("sweeps_submit_sweep", "grid"),
}
ID_SOURCES_BY_OPERATION = {
    "predictions_download_result": ("predictions_predict", "background"),
    "jobs_cancel_job": ("jobs_submit_job", "long"),
    "jobs_resume_job": ("jobs_submit_job", "long"),
    "sweeps_cancel_sweep": ("sweeps_submit_sweep", "long"),
    "datasets_delete_dataset": ("datasets_upload_dataset", "cafe"),
}

# What a newcomer has to know to make an operation's example work.
NOTES = {
    "datasets_get_thumbnail": "To try it, first upload a zip of your photos named `photos`.",
    "forecasts_forecast": "The example uses the model `sales`, which the first sweep above made.",
    "aliases_set_alias": "The example uses version 2, which the example under versions made.",
    "jobs_resume_job": "Cancel the long job again afterwards, or its dataset stays in use.",
}
