"""The route that continues series."""

import io
from typing import Any

from flask import Blueprint

from chainrule import limits
from chainrule.api._forms import file_reply, wanted_form
from chainrule.api._rows import NewerRows, RowsQuery, history_in, refuse_read_options, with_rows
from chainrule.api.evaluation import find_data, queue
from chainrule.api.jobs import IDEMPOTENCY_HEADER, WaitQuery, accepted
from chainrule.api.predictions import FILES
from chainrule.data import part_of
from chainrule.errors import InvalidInput
from chainrule.jobs.replies import Job
from chainrule.model.backtest import as_history
from chainrule.model.forecast_warnings import forecast_warnings
from chainrule.serving import bulk
from chainrule.serving.cache import Served
from chainrule.serving.forecasts import forecast_rows, forecaster_of, windows_for, write_forecast
from chainrule.serving.replies import Forecast
from chainrule.serving.results import MEDIA_TYPES, WarningTally
from chainrule.tabular.table import Table
from chainrule.web import BINARY, Reply, json_reply, route

blueprint = Blueprint("forecasts", __name__, url_prefix="/api/v1")

# A dataset with more rows goes to a worker.
_MOST_ROWS = 1_000_000


class ForecastQuery(RowsQuery, WaitQuery):
    pass


@route(
    blueprint,
    "POST /models/<name>/forecast",
    scope="predict",
    query=ForecastQuery,
    body={"application/json": NewerRows | bulk.DatasetRequest, **FILES},
    reply={
        "application/json": Forecast,
        "text/csv": BINARY,
        MEDIA_TYPES["parquet"]: BINARY,
        MEDIA_TYPES["jsonl"]: BINARY,
    },
    queued_reply=Job,
    headers=IDEMPOTENCY_HEADER,
    direct=True,
)
def forecast(name: str, query: ForecastQuery) -> Reply:
    """Continue the training series, or newer history given as JSON, a file or a stored dataset.

    `Accept` chooses JSON, CSV, Parquet or JSON Lines. A large dataset answers 202 with a job.
    """

    def answer(version: Served, given: Any, _body: bytes) -> Reply:
        model, form = version.model, wanted_form(("json", "csv", "parquet", "jsonl"))
        forecaster = forecaster_of(model)
        if type(given) is dict and "dataset" in given:
            refuse_read_options(query)
            request = bulk.DatasetRequest.parse(given)
            dataset, data = find_data(request.dataset)
            table: Table | None = as_history(part_of(data, request.split)[0])
            if query.strict and (request.background or data.rows > _MOST_ROWS):
                raise InvalidInput("A forecast that runs as a job has no strict. Leave it out.")
            if request.background or data.rows > _MOST_ROWS:
                job = queue(
                    "predict",
                    version.row,
                    query.version,
                    dataset,
                    request,
                    format="jsonl" if form == "json" else form,
                )
                return accepted(job, query.wait, query)
        else:
            table = history_in(model, given, query)
        windows = windows_for(forecaster, table)
        fix = "Send fewer series, or a dataset with background."
        limits.check_limit(
            len(windows.series.names) * windows.window.horizon,
            limits.FORECAST_ROWS,
            "The number of rows to return",
            fix,
        )
        warnings = forecast_warnings(forecaster, windows, table)
        if warnings and query.strict:
            message = f"{warnings[0]['message']} With strict, every warning is an error."
            raise InvalidInput(message, code=warnings[0]["code"])
        if form == "json":
            return json_reply(
                {
                    "model": version.name,
                    "version": version.number,
                    "forecast": forecast_rows(model, windows),
                    "warnings": warnings,
                }
            )
        list(write_forecast(model, windows, form, file := io.BytesIO()))
        return file_reply(version, file, form, WarningTally(warnings))

    return with_rows(name, query, answer)
