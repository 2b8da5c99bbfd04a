"""Scoring forecasts of what has since been observed, beside the seasonal naive forecast."""

from typing import Any, NamedTuple

import numpy as np

from chainrule.data import Data
from chainrule.engine.graph.network import Network
from chainrule.errors import InvalidInput, within
from chainrule.inputs.series import Series
from chainrule.inputs.window import Windows
from chainrule.model.forecaster import Forecaster, Forecasts
from chainrule.steps import Pauses
from chainrule.tabular.table import Table

_FEWEST_STEPS = 4


def last_horizon(series: Series, horizon: int) -> np.ndarray:
    """How many of each series' last steps are held out. A short one keeps its first half."""
    steps = np.minimum(horizon, series.lengths // 2) * (series.lengths >= _FEWEST_STEPS)
    if not steps.any():
        message = f"No series has {_FEWEST_STEPS} steps, which is the least that can be tested."
        raise InvalidInput(message, code="too_few_rows", field="dataset")
    return steps


class Backtest(NamedTuple):
    forecasts: Forecasts
    # NaN where nothing was observed.
    truth: np.ndarray
    # The scale for MASE: for each origin, the mean error of the seasonal naive forecast in its
    # series' past.
    naive_errors: np.ndarray

    @classmethod
    def of(
        cls,
        forecaster: Forecaster,
        network: Network,
        windows: Windows,
        origins: np.ndarray,
        limits: np.ndarray,
    ) -> Pauses["Backtest"]:
        """Forecast from these origins. The scale for MASE uses each series only up to its limit."""
        series = windows.series
        naive_errors = series.mean_absolute_change(windows.window.season, limits)
        naive_errors = np.where(naive_errors, naive_errors, series.mean_absolute_change(1, limits))[
            series.owners[origins]
        ]
        forecasts = yield from forecaster.forecast(network, windows, origins)
        return cls(forecasts, series.values[windows.ahead(origins), 0], naive_errors)

    @property
    def rows(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.truth)))

    def metrics(self, of_naive: bool = False) -> dict[str, float]:
        """MASE, MAE and RMSE. A series that never changed has no scale, and is left out of MASE."""
        errors = np.abs(self.truth - (self.forecasts.naive if of_naive else self.forecasts.values))
        counts = np.count_nonzero(~np.isnan(errors), axis=1)
        is_scaled = (self.naive_errors > 0) & (counts > 0)
        scaled = np.nansum(errors, axis=1)[is_scaled] / (counts * self.naive_errors)[is_scaled]
        found = {"mae": np.nanmean(errors), "rmse": np.sqrt(np.nanmean(np.square(errors)))}
        found = ({"mase": scaled.mean()} if len(scaled) else {}) | found
        return {key: float(value) for key, value in found.items()}

    @property
    def beats_naive(self) -> bool:
        own, naive = self.metrics(), self.metrics(of_naive=True)
        key = next(iter(own))
        return own[key] < naive[key]

    def describe(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "metrics": self.metrics(),
            "baseline": self.metrics(of_naive=True),
        }


def backtest_on(forecaster: Forecaster, network: Network, data: Data) -> Pauses[Backtest]:
    """Backtest on the last horizon of each series. The dataset may continue the training series."""
    with within("dataset"):
        series = forecaster.history(as_history(data))
    limits = series.ends - last_horizon(series, forecaster.window.horizon)
    windows = Windows(forecaster.window, series)
    return Backtest.of(forecaster, network, windows, limits[limits < series.ends], limits)


def as_history(data: Data) -> Table:
    if not isinstance(data, Table):
        message = "A forecast takes a table, and this dataset holds arrays."
        raise InvalidInput(message, code="wrong_dataset_kind", field="dataset")
    return data
