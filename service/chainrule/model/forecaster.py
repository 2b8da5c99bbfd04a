"""What a version needs besides its network to continue series, with intervals."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import orjson

from chainrule.engine.graph import Graph
from chainrule.engine.graph.builder import Builder
from chainrule.engine.graph.network import Network
from chainrule.errors import InvalidInput, quoted
from chainrule.inputs.series import Observations, Series
from chainrule.inputs.window import Scaled, Window, Windows
from chainrule.model import smoothing
from chainrule.model.graph_edits import chained
from chainrule.steps import Pauses
from chainrule.tabular.table import Table, match_spelling

_CHUNK_VALUES = 1 << 19
# A series with fewer observed steps than this is given at least this multiple of the usual noise.
_FEWEST_STEPS, _SHORT_SERIES_FACTOR = 5, 3


class Forecasts(NamedTuple):
    """A row for each origin, and a column for each step ahead."""

    values: np.ndarray
    naive: np.ndarray
    # The size of each window's recent changes. Prediction intervals are proportional to it.
    noise: np.ndarray


def with_units(head: Graph, horizon: int) -> Graph:
    """Wrap `head`, which forecasts scaled values, so that it forecasts in the target's units.

    The result takes one flat row: the window, its scale, and an offset for each step ahead.
    """
    size, net = int(np.prod(head.input_shape)), Builder()
    row = net.add("InputLayer", "forecast_input", shape=(size + 1 + horizon,))
    row = net.add("Reshape", "forecast_values", row, target_shape=(size + 1 + horizon, 1))
    scale = net.part("forecast_scale", row, size + 1 + horizon, size, size + 1)
    offsets = net.part("forecast_offsets", row, size + 1 + horizon, size + 1, size + 1 + horizon)
    others = net.nodes[2:]
    window = net.part("forecast_window", row, size + 1 + horizon, 0, size)
    net.add("Reshape", "forecast_steps", window, target_shape=head.input_shape)
    net.nodes = [*chained(net.graph(head.name), head).nodes, *others]
    scaled = net.add("Flatten", "forecast_scaled", head.outputs[0])
    net.add("Add", "forecast", net.add("Multiply", "forecast_in_units", scaled, scale), offsets)
    return Graph(head.name, net.nodes, ["forecast"], masks_like=head.masks_like)


@dataclass(frozen=True, eq=False)
class Forecaster:
    window: Window
    # The last steps of each training series.
    latest: Observations
    # The share of a forecast that comes from the network, and the method behind the rest.
    share: float = 1.0
    method: str = "theta"
    # Each quantile's distance from the forecast at each step, in units of the noise.
    quantiles: Sequence[float] = ()
    distances: Sequence[Sequence[float]] = ()
    # Whether no training value was below zero, so that no forecast is.
    is_nonnegative: bool = False
    # The typical noise of the training series, in absolute terms and as a share of the level. It
    # serves for a series too short to estimate its own.
    usual_noise: Sequence[float] = (0.0, 0.0)

    def encode(self, windows: Windows, origins: np.ndarray) -> tuple[np.ndarray, Scaled]:
        """Float64 rows for a `with_units` graph, and each one's last `window.memory` steps."""
        window, scaled = self.window, windows.scaled(origins)
        offsets = np.repeat(self.share * scaled.center, window.horizon, axis=1)
        past = scaled if window.memory == window.length else windows.scaled(origins, window.memory)
        if self.share < 1:
            method = smoothing.theta if self.method == "theta" else smoothing.seasonal_naive
            offsets += (1 - self.share) * method(past, window.season, window.horizon)
        inputs = windows.inputs(origins, scaled).reshape(len(origins), -1)
        return np.hstack([inputs, self.share * scaled.scale, offsets]), past

    def forecast(
        self, network: Network, windows: Windows, origins: np.ndarray
    ) -> Pauses[Forecasts]:
        window, parts = self.window, []
        step = max(1, _CHUNK_VALUES // network.graph.input_shape[0])
        for start in range(0, len(origins), step):
            x, scaled = self.encode(windows, origins[start : start + step])
            # Added in float64, since a level may be far larger than what moves around it.
            offsets, x[:, -window.horizon :] = x[:, -window.horizon :].copy(), 0
            naive = smoothing.seasonal_naive(scaled, window.season, window.horizon)
            parts.append((network.predict(x) + offsets, naive, self._noise(scaled)))
            yield
        values, naive, noise = map(np.concatenate, zip(*parts, strict=True))
        if not np.isfinite(values).all():
            raise InvalidInput(
                "The forecast overflows. Check the size of the values.", code="not_finite"
            )
        return Forecasts(self.bounded(values, windows, origins), naive, noise)

    def _noise(self, past: Scaled) -> np.ndarray:
        noise, (size, share) = smoothing.recent_noise(past, self.window.season), self.usual_noise
        # So short a history also hides the trend and the season, so the noise is scaled up.
        usual = _SHORT_SERIES_FACTOR * (
            share * np.abs(past.center) if self.is_nonnegative else size
        )
        is_short = past.is_seen.sum(axis=1, keepdims=True) < _FEWEST_STEPS
        return np.where(is_short, np.maximum(noise, np.where(usual, usual, size)), noise)

    def bounded(self, values: np.ndarray, windows: Windows, origins: np.ndarray) -> np.ndarray:
        if not self.is_nonnegative:
            return values
        return np.where(
            windows.scaled(origins).values.min(axis=1, keepdims=True) < 0, values, values.clip(0)
        )

    def history(self, table: Table | None) -> Series:
        """The training series, or those of the table, with what the version has of their past."""
        window, stored = self.window, self.latest
        if table is None:
            return Series.of(stored, window.frequency, window.horizon)
        given = window.observations(table)
        if all(isinstance(name, str) for name in given.names):
            given = given._replace(names=match_spelling(given.names, set(stored.names)))
        places = {name: place for place, name in enumerate(given.names)}
        owners = np.array([places.get(name, -1) for name in stored.names])[stored.series]
        stored = stored._replace(series=owners).some(owners >= 0)
        # If the given history ends before the stored one, hide the stored targets that come after
        # it.
        last = given.last_times()[stored.series]
        stored.values[np.isfinite(last) & (stored.times > last), 0] = np.nan
        # Rows for the future alone add to what is stored, and erase no target.
        is_informative = ~np.isnan(given.values[:, 0]) | (
            given.times
            > np.maximum(given.last_times(), stored._replace(names=given.names).last_times())[
                given.series
            ]
        )
        joined = Observations(
            given.names,
            *map(np.concatenate, zip(stored[1:], given.some(is_informative)[1:], strict=True)),
        )
        if len(empty := np.flatnonzero(np.isinf(joined.last_times()))):
            name = "" if given.names[empty[0]] is None else f" {quoted(given.names[empty[0]])}"
            message = (
                f"The series{name} has no value of {quoted(window.target.name)}. Send its history."
            )
            raise InvalidInput(message, code="no_targets")
        return Series.of(joined, window.frequency, window.horizon)

    @cached_property
    def stored_windows(self) -> Windows:
        return Windows(self.window, self.history(None))

    def windows(self, table: Table | None) -> Windows:
        """Windows for forecasting from each series' end. Known columns must cover the horizon."""
        window = self.window
        windows = self.stored_windows if table is None else Windows(window, self.history(table))
        series, ahead = windows.series, windows.ahead(windows.series.ends)
        for feature, values in zip(window.known_columns, windows.known_values(ahead), strict=True):
            if len(missing := ahead[np.isnan(values)]):
                name = series.names[series.owners[missing[0]]]
                time = window.frequency.written(
                    series.times_at(missing[:1])[0], window.time[0].zone
                )
                raise InvalidInput(
                    f"The known column {quoted(feature.name)} has no value for {quoted(time)}"
                    f"{'' if name is None else f' in the series {quoted(name)}'}. Send a row for "
                    f"each of the next {window.horizon} times, with the known columns and no "
                    "target.",
                    code="missing_future",
                )
        return windows

    def describe(self) -> dict[str, Any]:
        return describe_window(self.window) | {"quantiles": list(self.quantiles)}

    def to_files(self) -> dict[str, bytes]:
        facts = {
            key: getattr(self, key)
            for key in (
                "share",
                "method",
                "quantiles",
                "distances",
                "is_nonnegative",
                "usual_noise",
            )
        }
        facts |= {"window": self.window.as_json(), "series": self.latest.names}
        np.savez(file := io.BytesIO(), *self.latest[1:])
        return {"forecast.json": orjson.dumps(facts), "series.npz": file.getvalue()}

    @classmethod
    def from_files(cls, read: Callable[[str], bytes]) -> Self:
        facts = orjson.loads(read("forecast.json"))
        with np.load(io.BytesIO(read("series.npz"))) as arrays:
            latest = Observations(facts.pop("series"), *arrays.values())
        return cls(Window.from_json(facts.pop("window")), latest, **facts)


def describe_window(window: Window) -> dict[str, Any]:
    times, series = ([column.name for column in each] for each in (window.time, window.series))
    return {
        "horizon": window.horizon,
        "time": times if times[1:] else times[0],
        "series": series if series[1:] else next(iter(series), None),
        "known": [each.name for each in window.known_columns],
        "window": window.length,
        "season": window.season,
        "frequency": str(window.frequency),
    }
