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
# The final networks and their windows have more of each series, and miss by a little less.
_AFTER_REFIT = 0.94
# A model's lead counts for half once this many horizons have shown it.
_HALF_TRUST = 3
# The largest errors would decide a mean by themselves.
_COUNTED_SHARE = 0.98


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
        return _distances(_AFTER_REFIT * own, quantiles, horizons)
    earlier = training_origins(series, limits, 2 * window.season, 20 * _MOST_EARLIER_ORIGINS)
    chosen = (
        held_out_origins(series, limits, window.horizon),
        sample_of(earlier, _MOST_EARLIER_ORIGINS),
    )
    others = []
    for origins in chosen:
        others.append(_errors((yield from Backtest.of(plain, network, windows, origins, limits))))
    ratio = (np.mean(_sizes(own)) + 1e-9) / (np.mean(_sizes(others[0])) + 1e-9)
    ratio = max(ratio, ratio ** (horizons / (horizons + _HALF_TRUST)))
    errors = _AFTER_REFIT * np.concatenate([own, ratio * others[1]])
    return _distances(errors, quantiles, horizons + len(earlier) / window.horizon)


def _errors(backtest: Backtest) -> np.ndarray:
    return np.abs(backtest.truth - backtest.forecasts.values) / backtest.forecasts.noise


def _sizes(errors: np.ndarray) -> np.ndarray:
    """The usual error at each step."""
    counted = errors.clip(None, np.nanquantile(errors, _COUNTED_SHARE))
    return np.nansum(counted, axis=0) / np.count_nonzero(~np.isnan(errors), axis=0).clip(1)


def _distances(
    errors: np.ndarray, quantiles: Sequence[float], horizons: float
) -> list[list[float]]:
    """Errors are taken to lie evenly on both sides: the side that one period favours may change."""
    sizes, steps = _sizes(errors), np.log(np.arange(1, errors.shape[1] + 1))
    # Errors grow with a power of the distance, at most as fast as a wrong trend makes them.
    power = (
        np.polyfit(steps[sizes > 0], np.log(sizes[sizes > 0]), 1)[0]
        if np.count_nonzero(sizes) > 1
        else 0
    )
    growth, levels = np.exp(np.clip(power, 0, 1) * steps), np.array(quantiles) - 0.5
    widths = np.quantile((errors / growth)[~np.isnan(errors)], 2 * np.abs(levels))
    # A few horizons show less of what can happen than the next one will.
    caution = 1 + 1 / (1 + horizons)
    return np.outer(np.sign(levels) * widths * caution, growth).tolist()
