"""Forecasting time series, and writing the forecast as JSON or as a file."""

from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import orjson
import pyarrow as pa

from chainrule import load
from chainrule.errors import InvalidInput
from chainrule.inputs.window import Windows
from chainrule.model.forecaster import Forecaster
from chainrule.model.trained import TrainedModel
from chainrule.serving.table_files import table_writer
from chainrule.steps import completed
from chainrule.tabular.table import Table

_CHUNK_ROWS = 20_000


def forecaster_of(model: TrainedModel) -> Forecaster:
    if not model.forecaster:
        message = (
            'This version makes no forecasts. Use predict, or train with "forecast": {"horizon": '
            "…}."
        )
        raise InvalidInput(message, code="not_a_forecast")
    return model.forecaster


def windows_for(forecaster: Forecaster, history: Table | None) -> Windows:
    """The input windows for a direct reply. A large request is handed off to a helper process."""
    if history is not None and history.rows > _CHUNK_ROWS:
        load.hand_off(load.LARGE)
    windows = forecaster.windows(history)
    if len(windows.series.names) * max(windows.window.horizon, windows.window.length) > _CHUNK_ROWS:
        load.hand_off(load.LARGE)
    return windows


def forecast_rows(
    model: TrainedModel, windows: Windows, series_slice: slice = slice(None)
) -> list[dict[str, Any]]:
    """One record for each future step of each series in `series_slice`."""
    forecaster, series = forecaster_of(model), windows.series
    origins, window = series.ends[series_slice], forecaster.window
    values, _, noise = completed(forecaster.forecast(model.network, windows, origins))
    bounds = (
        forecaster.bounded(values + noise * np.array(each), windows, origins)
        for each in forecaster.distances
    )
    keys, places = list(map(str, forecaster.quantiles)), windows.ahead(origins).ravel()
    times = series.times_at(places).tolist()
    written = {time: window.frequency.written(time, window.time[0].zone) for time in set(times)}
    numbers = np.stack([values, *bounds], axis=2).reshape(len(places), -1).tolist()
    return [
        {
            "series": series.names[owner],
            "time": written[time],
            "prediction": value,
            "quantiles": dict(zip(keys, others, strict=True)),
        }
        for owner, time, (value, *others) in zip(
            series.owners[places].tolist(), times, numbers, strict=True
        )
    ]


def write_forecast(
    model: TrainedModel, windows: Windows, form: str, file: IO[bytes]
) -> Iterator[float]:
    """Write the forecast to `file` in the format `form`, and yield the fraction done."""
    count, step = len(windows.series.names), max(1, _CHUNK_ROWS // windows.window.horizon)
    with table_writer(form, file) as write:
        for first in range(0, count, step):
            rows = forecast_rows(model, windows, slice(first, first + step))
            if form == "jsonl":
                file.writelines(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE) for row in rows)
            else:
                for row in rows:
                    row |= {f"quantile_{key}": each for key, each in row.pop("quantiles").items()}
                write(pa.Table.from_pylist(rows))
            yield first / count
