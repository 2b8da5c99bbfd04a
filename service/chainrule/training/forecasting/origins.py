"""Where in its series a job's windows end: those that train, and those that are held out."""

from functools import partial

import numpy as np

from chainrule.computed import computed
from chainrule.data import sample_of
from chainrule.engine.fitting.rows import Rows
from chainrule.inputs.series import Series
from chainrule.inputs.window import Windows
from chainrule.model.backtest import last_horizon
from chainrule.model.smoothing import naive_error

# This many held-out horizons, over all series, are enough to judge a model and its intervals.
ENOUGH_HORIZONS = 40
_MOST_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 5_000
# Targets are clipped to this many times the window's scale. After a nearly flat window, they could
# otherwise be of any size.
_TARGET_CLIP = 30
_MOST_WEIGHT = 10
_CHUNK = 1_024


def training_limits(series: Series, horizon: int) -> np.ndarray:
    """The last place of each series that the backtest's networks learn from."""
    wanted = horizon * -(-ENOUGH_HORIZONS // len(series.names))
    spare = np.minimum(wanted, _MOST_HELD_OUT_SHARE * series.lengths) // horizon * horizon
    return series.ends - np.maximum(last_horizon(series, horizon), spare.astype(np.int64))


def _ranges(firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
    counts = (lasts - firsts + 1).clip(0)
    return np.arange(counts.sum()) + np.repeat(firsts - (counts.cumsum() - counts), counts)


def training_origins(series: Series, limits: np.ndarray, season: int, most: int) -> np.ndarray:
    """The origins of the training windows: at most about `most`, the latest of each series.

    A series' first origin comes after one season of history, if the series is long enough.
    """
    firsts = series.starts + np.minimum(max(3, season), (limits - series.starts) // 2)
    counts = np.sort((limits - firsts).clip(0))
    # The longest series give up their earliest windows.
    totals = counts.cumsum() + counts * np.arange(len(counts))[::-1]
    cut = int(totals.searchsorted(most))
    longest = (
        max(1, (most - counts[:cut].sum()) // (len(counts) - cut)) if cut < len(counts) else most
    )
    return _ranges(np.maximum(firsts, limits - longest), limits - 1)


def held_out_origins(series: Series, limits: np.ndarray, horizon: int) -> np.ndarray:
    lasts = np.where(limits < series.ends, np.maximum(limits, series.ends - horizon), limits - 1)
    return sample_of(_ranges(limits, lasts), _MOST_HELD_OUT)


def window_rows(windows: Windows, origins: np.ndarray, limits: np.ndarray) -> Rows:
    """The windows as training rows, which are computed for each batch on demand.

    A target step that is missing, or lies past its series' limit, has the weight 0.
    """
    series, window = windows.series, windows.window
    # Weight a designed network's errors by the inverse of the seasonal naive error, as MASE does.
    window_weights = np.ones((len(origins), 1))
    for start in range(0, len(origins) * window.is_flat, _CHUNK):
        scaled = windows.scaled(origins[start : start + _CHUNK])
        window_weights[start : start + _CHUNK] = scaled.scale / naive_error(scaled, window.season)
    window_weights = window_weights.clip(None, _MOST_WEIGHT)
    last_batch: dict[str, np.ndarray] = {"rows": origins[:0]}

    def part(key: str, rows: np.ndarray) -> np.ndarray:
        """The rows' "x", "y" or "weights". The three are requested in turn, so they are cached."""
        if not np.array_equal(last_batch["rows"], rows):
            scaled, ahead = windows.scaled(origins[rows]), windows.ahead(origins[rows])
            y = (series.values[ahead, 0] - scaled.center) / scaled.scale
            counts = (ahead <= limits[series.owners[ahead]]) & ~np.isnan(y)
            last_batch["rows"], last_batch["x"] = rows.copy(), windows.inputs(origins[rows], scaled)
            last_batch["y"] = (
                np.where(counts, y, 0)
                .clip(-_TARGET_CLIP, _TARGET_CLIP)
                .astype(np.float32)[..., None]
            )
            last_batch["weights"] = (counts * window_weights[rows]).astype(np.float32)
        return last_batch[key]

    x, y, weights = (computed(len(origins), partial(part, key)) for key in ("x", "y", "weights"))
    return Rows(x, y, weights=weights)
