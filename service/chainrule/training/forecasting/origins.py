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

# So many horizons, in all series together, are enough to judge a model and its intervals by.
ENOUGH_HORIZONS = 40
_MOST_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 5_000
# In units of a window's scale. A window that is nearly flat could ask for any size.
_FARTHEST = 30
_HEAVIEST = 10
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
    """At most about `most`, each series' latest. A series has a season's past first, if it can."""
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
    """Made as each batch needs them. A step past its series' limit, or in a gap, has no weight."""
    series, window = windows.series, windows.window
    # A designed network's error is in units of the seasonal naive one's, as MASE is.
    worth = np.ones((len(origins), 1))
    for start in range(0, len(origins) * window.is_flat, _CHUNK):
        scaled = windows.scaled(origins[start : start + _CHUNK])
        worth[start : start + _CHUNK] = scaled.scale / naive_error(scaled, window.season)
    worth = worth.clip(None, _HEAVIEST)
    made: dict[str, np.ndarray] = {"rows": origins[:0]}

    def part(key: str, rows: np.ndarray) -> np.ndarray:
        """The inputs, the targets and the weights of some rows are asked for one after another."""
        if not np.array_equal(made["rows"], rows):
            scaled, ahead = windows.scaled(origins[rows]), windows.ahead(origins[rows])
            y = (series.values[ahead, 0] - scaled.center) / scaled.scale
            counts = (ahead <= limits[series.owners[ahead]]) & ~np.isnan(y)
            made["rows"], made["x"] = rows.copy(), windows.inputs(origins[rows], scaled)
            made["y"] = (
                np.where(counts, y, 0).clip(-_FARTHEST, _FARTHEST).astype(np.float32)[..., None]
            )
            made["weights"] = (counts * worth[rows]).astype(np.float32)
        return made[key]

    x, y, weights = (computed(len(origins), partial(part, key)) for key in ("x", "y", "weights"))
    return Rows(x, y, weights=weights)
