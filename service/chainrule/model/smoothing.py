"""Forecasts that need no training (seasonal naive and Theta), and estimates of their error."""

import numpy as np

from chainrule.inputs.window import Scaled

# The smoothing factors that `theta` tries. Each window uses the one with the least squared error.
_SMOOTHING_FACTORS = np.array([0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 1.0])


def seasonal_naive(window: Scaled, season: int, horizon: int) -> np.ndarray:
    """The last season again. Where a series is shorter than that, its last value."""
    season = min(season, window.values.shape[1])
    is_whole = window.is_seen[:, : 1 - season or None].any(axis=1, keepdims=True)
    return np.where(
        is_whole, window.values[:, np.arange(horizon) % season - season], window.values[:, -1:]
    )


def _changes(window: Scaled, lag: int) -> tuple[np.ndarray, np.ndarray]:
    """The changes over `lag` steps, and whether both ends of each were observed."""
    is_seen = window.is_seen[:, lag:] & window.is_seen[:, :-lag]
    return (window.values[:, lag:] - window.values[:, :-lag]) * is_seen, is_seen


def naive_error(window: Scaled, season: int) -> np.ndarray:
    """The mean change over a season, or where a window is too short for that, over a step."""
    error = window.scale
    for lag in sorted({1, season}):
        changes, is_seen = _changes(window, lag)
        total, count = (each.sum(axis=1, keepdims=True) for each in (np.abs(changes), is_seen))
        error = np.where((count >= 3) & (total > 0), total / count.clip(1), error)
    return error


def recent_noise(window: Scaled, season: int) -> np.ndarray:
    """Like `naive_error`, but recent changes weigh more, and most of their trend is removed."""
    usual, (changes, is_seen) = naive_error(window, season), _changes(window, season)
    weights = is_seen * 0.5 ** (np.arange(changes.shape[1])[::-1] / max(3, 0.6 * season))
    weights = weights / weights.sum(axis=1, keepdims=True).clip(1e-300)
    trend = (changes * weights).sum(axis=1, keepdims=True)
    recent = (np.abs(changes - 0.7 * trend) * weights).sum(axis=1, keepdims=True)
    return np.where(is_seen.sum(axis=1, keepdims=True) >= 3, 0.9 * recent + 0.1 * usual, usual)


def theta(window: Scaled, season: int, horizon: int) -> np.ndarray:
    """Exponential smoothing with half the trend, between seasonal adjustments.

    That is the Theta method of Assimakopoulos and Nikolopoulos (2000).
    """
    is_seen, length = window.is_seen, window.values.shape[1]
    # Values well above zero are modelled as logarithms, so that the seasonal effect grows with the
    # level.
    is_multiplicative = window.values.min(axis=1, keepdims=True) > 0.1 * window.center.clip(0)
    values = np.where(
        is_multiplicative, np.log(np.where(is_multiplicative, window.values, 1)), window.values
    )
    seasons = _seasons(values, is_seen, season)[:, np.arange(length + horizon) % season]
    values = values - seasons[:, :length]
    times = np.where(is_seen, np.arange(length), 0.0)
    counts = is_seen.sum(axis=1, keepdims=True).clip(1)
    times = (times - times.sum(axis=1, keepdims=True) / counts) * is_seen
    drift = (
        0.5
        * (times * values).sum(axis=1, keepdims=True)
        / np.square(times).sum(axis=1, keepdims=True).clip(1)
    )
    levels = np.repeat(values[:, -1:], len(_SMOOTHING_FACTORS), axis=1)
    errors, count = np.zeros_like(levels), np.zeros((len(values), 1))
    for step in range(length):
        seen = is_seen[:, step, None]
        residual = (values[:, step, None] - levels - drift) * seen
        errors += np.square(residual) * (count > 0)
        count += seen
        levels += drift + residual * np.maximum(_SMOOTHING_FACTORS, 1 / count.clip(1))
    level = np.take_along_axis(levels, errors.argmin(axis=1)[:, None], axis=1)
    forecast = level + drift * np.arange(1, horizon + 1) + seasons[:, length:]
    return np.where(
        is_multiplicative, np.exp(np.where(is_multiplicative, forecast, 0).clip(None, 88)), forecast
    )


def _seasons(values: np.ndarray, is_seen: np.ndarray, season: int) -> np.ndarray:
    """What each step of the season adds to a moving average, shrunk as far as it may be noise."""
    length = values.shape[1]
    if season == 1 or length <= season:
        return np.zeros((len(values), season))
    sums = np.pad(values, ((0, 0), (1, 0))).cumsum(axis=1)
    starts = (np.arange(length) - season // 2).clip(0, length - season)
    excess = (values - (sums[:, starts + season] - sums[:, starts]) / season) * is_seen
    by_step = [
        np.pad(each, ((0, 0), (0, -length % season))).reshape(len(values), -1, season)
        for each in (excess, is_seen)
    ]
    counts = by_step[1].sum(axis=1)
    means = by_step[0].sum(axis=1) / counts.clip(1)
    freedom = (counts - 1).clip(0).sum(axis=1, keepdims=True)
    noise = (np.square(by_step[0] - means[:, None]) * by_step[1]).sum(axis=(1, 2))[
        :, None
    ] / freedom.clip(1)
    spread = (counts * np.square(means)).mean(axis=1, keepdims=True)
    return (means - means.mean(axis=1, keepdims=True)) * (1 - noise / (spread + 1e-300)).clip(0)
