"""Values over time: a table's series, and a forecast with its interval."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from chainrule.charts import svg
from chainrule.charts.curves import thinned
from chainrule.inputs.series import Series
from chainrule.inputs.window import Window

MOST_SERIES = 6
_POINTS_PER_SERIES = 500
_FEWEST_PAST_STEPS = 36


def series_chart(window: Window, series: Series) -> Markup:
    drawn = range(min(MOST_SERIES, len(series.names)))
    lines = [_points(series, series.starts[each], series.ends[each]) for each in drawn]
    labels = [window.target.name if name is None else name for name in series.names[:MOST_SERIES]]
    across, up = _scales(np.concatenate(lines))
    parts = [svg.polyline(line.tolist(), across, up, svg.colour(i)) for i, line in enumerate(lines)]
    return _chart(f"{window.target.name} over time", window, across, up, parts, labels)


def forecast_chart(
    window: Window, series: Series, index: int, steps: Sequence[Mapping[str, Any]]
) -> Markup:
    """`steps` are the forecast's rows for the series at `index`."""
    end, horizon = series.ends[index], len(steps)
    start = max(series.starts[index], end - max(3 * horizon, _FEWEST_PAST_STEPS))
    past, times = _points(series, start, end), series.times_at(end + 1 + np.arange(horizon))
    values = np.array([[step["prediction"], *step["quantiles"].values()] for step in steps])
    # Each line starts at the last known value, so that a single step shows too.
    middle, low, high = (
        np.vstack([past[-1], np.column_stack([times, each])])
        for each in (values[:, 0], values.min(axis=1), values.max(axis=1))
    )
    across, up = _scales(np.concatenate([past, low, high]))
    outline = svg.coordinates([*low, *high[::-1]], across, up)
    parts = [
        svg.element("polygon", points=outline, fill=svg.colour(1), opacity="0.25"),
        svg.polyline(past.tolist(), across, up, svg.colour(0)),
        svg.polyline(middle.tolist(), across, up, svg.colour(1)),
    ]
    labels = ["so far", "forecast" + ", with its interval" * (values.shape[1] > 1)]
    return _chart(f"Forecast of {window.target.name}", window, across, up, parts, labels)


def _points(series: Series, start: int, end: int) -> np.ndarray:
    """Rows of (time, value), without the gaps."""
    points = thinned(series.values[start : end + 1, 0].tolist(), _POINTS_PER_SERIES)
    points[:, 0] = series.times_at(start - 1 + points[:, 0].astype(np.intp))
    return points


def _scales(points: np.ndarray) -> tuple[svg.Scale, svg.Scale]:
    (first, low), (last, high) = points.min(axis=0), points.max(axis=0)
    up = svg.Scale(*svg.padded(low, high, 0.06), svg.BOTTOM, svg.TOP)
    return svg.Scale(first, last, svg.LEFT, svg.RIGHT), up


def _chart(
    title: str,
    window: Window,
    across: svg.Scale,
    up: svg.Scale,
    drawn: list[Markup],
    labels: Sequence[object],
) -> Markup:
    legend, height = svg.legend(labels, svg.BOTTOM + 30)
    ends = [
        svg.note(across(time), svg.BOTTOM + 17, window.frequency.written(time), anchor)
        for time, anchor in ((across.low, "start"), (across.high, "end"))
    ]
    axes = [*svg.vertical_axis(up, across), *svg.horizontal_axis(across, svg.BOTTOM, ()), *ends]
    return svg.document(title, height, [*axes, *drawn, *legend])
