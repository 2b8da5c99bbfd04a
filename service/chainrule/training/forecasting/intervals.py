"""How far forecasts miss, from the errors of a backtest: conformal prediction."""

from collections.abc import Sequence

import numpy as np

from chainrule.model.backtest import Backtest


def distances(
    backtests: Sequence[Backtest], quantiles: Sequence[float], horizons: float
) -> list[list[float]]:
    """For each quantile and step, in units of a window's noise.

    `horizons` is how many separate ones the errors come from. They are taken to lie evenly on both
    sides, since the side that one period favours says little about the next.
    """
    errors = np.concatenate(
        [np.abs(each.truth - each.forecasts.values) / each.forecasts.noise for each in backtests]
    )
    is_seen, steps = ~np.isnan(errors), np.log(np.arange(1, errors.shape[1] + 1))
    # Errors grow with a power of the distance, at most as fast as a wrong trend makes them.
    most = np.nanquantile(errors, 0.98)
    sizes = np.nansum(errors.clip(None, most), axis=0) / is_seen.sum(axis=0).clip(1)
    has_size = sizes > 0
    power = (
        np.polyfit(steps[has_size], np.log(sizes[has_size]), 1)[0] if has_size.sum() > 1 else 0.0
    )
    growth = np.exp(np.clip(power, 0, 1) * steps)
    levels = np.array(quantiles) - 0.5
    widths = np.quantile((errors / growth)[is_seen], 2 * np.abs(levels))
    # A few horizons show less of what can happen than the next one will.
    caution = 1 + 1 / (1 + horizons)
    return np.outer(np.sign(levels) * widths * caution, growth).tolist()
