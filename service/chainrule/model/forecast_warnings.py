"""What a caller should know about the history that a forecast continues."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from chainrule.errors import quoted
from chainrule.inputs import Category
from chainrule.inputs.pipeline import MOST_WARNINGS
from chainrule.inputs.window import Windows
from chainrule.model.forecaster import Forecaster
from chainrule.tabular.table import Table


def forecast_warnings(
    forecaster: Forecaster, windows: Windows, table: Table | None
) -> list[dict[str, Any]]:
    found = islice(_found(forecaster, windows, table), MOST_WARNINGS)
    return [{"code": code, "series": series, "message": message} for code, series, message in found]


def _found(
    forecaster: Forecaster, windows: Windows, table: Table | None
) -> Iterator[tuple[str, Any, str]]:
    window, series = windows.window, windows.series
    names = {column.name for column in window.columns} | set(window.unused)
    for name in table.spelt_as(names).names if table else ():
        if name not in names:
            yield (
                "unknown_column",
                None,
                f"The training table had no column {quoted(name)}, so it is unused.",
            )
    known = set(forecaster.latest.names)
    for name in series.names:
        if name not in known:
            yield (
                "unseen_series",
                name,
                f"The training table had no series {quoted(name)}, so only the rows that were sent "
                "count.",
            )
    steps = min(window.memory, 2 * max(2, window.season))
    counts = windows.scaled(series.ends, steps).is_seen.sum(axis=1)
    for place in np.flatnonzero(counts < steps / 2).tolist():
        message = (
            f"Only {counts[place]} of the last {steps} steps have a value, so the forecast is "
            "rough."
        )
        yield "short_history", series.names[place], message
    ahead = windows.ahead(series.ends)
    for feature, values in zip(window.known_columns, windows.known_values(ahead), strict=True):
        middle, reach = feature.usual()
        for place, step in np.argwhere(np.abs(values - middle) > reach).tolist():
            value = float(values[place, step])
            code, message = feature.warning(value, value)
            if isinstance(feature, Category):
                message = (
                    f"{quoted(feature.name)} has a category that no training row had. Known: "
                    f"{quoted(feature.categories)}."
                )
            yield code, series.names[place], message
