"""How far forecasts miss, from the errors of backtests: conformal prediction."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from chainrule.data import sample_of
from chainrule.engine.graph.network import Network
from chainrule.inputs.window import Windows
from chainrule.model.backtest import Backtest
from chainrule.model.forecaster import Forecaster
from chainrule.steps import Pauses
from chainrule.training.forecasting.origins import (
    ENOUGH_HORIZONS,
    held_out_origins,
    training_origins,
)

_MOST_EARLIER_ORIGINS = 2_000
# Intervals shrink by this factor, since the refitted networks have seen more of each series and
# miss by a little less.
_REFIT_FACTOR = 0.94
# The model's advantage over the untrained method counts by half at this many held-out horizons.
_HORIZONS_FOR_HALF_WEIGHT = 3
# Errors are capped at this quantile, so that the largest do not dominate their mean.
_CAP_QUANTILE = 0.98


def calibrate(
    forecaster: Forecaster,
    network: Network,
    windows: Windows,
    limits: np.ndarray,
    held_out: Backtest,
    quantiles: Sequence[float],
) -> Pauses[list[list[float]]]:
    """For each quantile and step, its distance from the forecast in units of a window's noise.

    A few held-out horizons may be unusually calm or wild. The method that needs no training can be
    tried on earlier ones too, and its errors there are scaled by how the model compares with it.
    """
    series, window, plain = windows.series, windows.window, replace(forecaster, share=0.0)
    own, horizons = _errors(held_out), (series.ends - limits).sum() / window.horizon
    if horizons >= ENOUGH_HORIZONS:
        return _distances(_REFIT_FACTOR * own, quantiles, horizons)
    earlier = training_origins(series, limits, 2 * window.season, 20 * _MOST_EARLIER_ORIGINS)
    chosen = (
        held_out_origins(series, limits, window.horizon),
        sample_of(earlier, _MOST_EARLIER_ORIGINS),
    )
    others = []
    for origins in chosen:
        others.append(_errors((yield from Backtest.of(plain, network, windows, origins, limits))))
    ratio = (np.mean(_mean_errors(own)) + 1e-9) / (np.mean(_mean_errors(others[0])) + 1e-9)
    ratio = max(ratio, ratio ** (horizons / (horizons + _HORIZONS_FOR_HALF_WEIGHT)))
    errors = _REFIT_FACTOR * np.concatenate([own, ratio * others[1]])
    return _distances(errors, quantiles, horizons + len(earlier) / window.horizon)


def _errors(backtest: Backtest) -> np.ndarray:
    return np.abs(backtest.truth - backtest.forecasts.values) / backtest.forecasts.noise


def _mean_errors(errors: np.ndarray) -> np.ndarray:
    """The mean error at each step ahead, with the largest errors capped."""
    counted = errors.clip(None, np.nanquantile(errors, _CAP_QUANTILE))
    return np.nansum(counted, axis=0) / np.count_nonzero(~np.isnan(errors), axis=0).clip(1)


def _distances(
    errors: np.ndarray, quantiles: Sequence[float], horizons: float
) -> list[list[float]]:
    """Each quantile's distance from the forecast at each step ahead.

    Errors are taken as symmetric, since a bias in one period may reverse in the next.
    """
    sizes, steps = _mean_errors(errors), np.log(np.arange(1, errors.shape[1] + 1))
    # Errors grow as a power of the steps ahead, at most linearly, as they would with a wrong trend.
    power = (
        np.polyfit(steps[sizes > 0], np.log(sizes[sizes > 0]), 1)[0]
        if np.count_nonzero(sizes) > 1
        else 0
    )
    growth, levels = np.exp(np.clip(power, 0, 1) * steps), np.array(quantiles) - 0.5
    widths = np.quantile((errors / growth)[~np.isnan(errors)], 2 * np.abs(levels))
    # A few horizons understate the range of possible errors, so their intervals are widened.
    widening = 1 + 1 / (1 + horizons)
    return np.outer(np.sign(levels) * widths * widening, growth).tolist()
