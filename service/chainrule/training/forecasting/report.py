"""From a forecast's trained networks to a version: its backtest, its intervals and its report."""

from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from chainrule.engine.graph.network import Network
from chainrule.inputs.window import Windows
from chainrule.model.backtest import Backtest, last_horizon
from chainrule.model.forecaster import Forecaster, with_units
from chainrule.model.graph_edits import averaged, rebuilt
from chainrule.model.smoothing import naive_error
from chainrule.model.trained import TrainedModel
from chainrule.number_text import amount
from chainrule.steps import Pauses
from chainrule.training.forecasting import intervals
from chainrule.training.forecasting.origins import (
    held_out_origins,
)
from chainrule.training.plan import Plan
from chainrule.training.reporting.outcome import Outcome
from chainrule.training.running.ensemble import Ensemble

# With fewer held-out horizons, losing on the last one alone is enough to fall back to the naive
# forecast.
_FEWEST_HORIZONS = 3
_MOST_TYPICAL_SERIES = 1_000

_REFIT = "After this test, the networks were trained again with the held-out steps as well."
_CHOSE = "The held-out steps also chose {}, so their scores are slightly optimistic."
_FELL_BACK = (
    "The trained model lost to the seasonal naive forecast on the held-out steps, with a mean "
    "error "
    "of {} against {}. So this version gives the seasonal naive forecast."
)


def _joined(ensemble: Ensemble, horizon: int) -> Network:
    head = averaged([trainer.network for trainer in ensemble.trainers])
    return rebuilt(with_units(head.graph, horizon), head)


def conclude(
    plan: Plan,
    windows: Windows,
    limits: np.ndarray,
    tested: Ensemble,
    kept: list[dict[str, float]],
    refit: Ensemble,
) -> Pauses[Outcome]:
    """Backtest the networks, fit the prediction intervals, and build the model and its report.

    `tested` trained on each series up to its limit, and `refit` on all of it. `kept` has each
    tested network's scores at its kept epoch.
    """
    asked, series, window = plan.forecast, windows.series, windows.window
    assert asked
    network, notes = _joined(tested, window.horizon), [_REFIT]
    is_nonnegative = bool(np.nanmin(series.values[series.until(limits), 0]) >= 0)
    forecaster = Forecaster(
        window,
        series.latest(window.memory),
        asked.share,
        is_nonnegative=is_nonnegative,
        usual_noise=_usual_noise(windows, limits),
    )
    last_limits = series.ends - last_horizon(series, window.horizon)
    rolling = held_out_origins(series, limits, window.horizon)
    horizons = float((series.ends - limits).sum() / window.horizon)

    def backtests(of: Forecaster) -> Pauses[tuple[Backtest, Backtest]]:
        last = yield from Backtest.of(
            of, network, windows, last_limits[last_limits < series.ends], last_limits
        )
        return last, (yield from Backtest.of(of, network, windows, rolling, limits))

    last, every = yield from backtests(forecaster)
    decisive = last if horizons < _FEWEST_HORIZONS and not last.beats_naive else every
    if is_naive := window.is_flat and not decisive.beats_naive:
        notes = [
            _FELL_BACK.format(*(amount(decisive.metrics(each)["mae"]) for each in (False, True)))
        ]
        forecaster = replace(forecaster, share=0.0, method="seasonal_naive")
        last, every = yield from backtests(forecaster)
    distances = yield from intervals.calibrate(
        forecaster, network, windows, limits, every, asked.quantiles
    )
    forecaster = replace(forecaster, quantiles=asked.quantiles, distances=distances)
    model = TrainedModel(
        _joined(refit, window.horizon),
        "forecast",
        compile_config=plan.compile_config,
        forecaster=forecaster,
    )
    recipe = tested.trainers[0].recipe
    callbacks = filter(None, (recipe.early_stopping, recipe.reduce_lr_on_plateau))
    choices = {
        "the epoch": any(each.monitor.startswith("val_") for each in callbacks),
        "the sweep's winner": plan.competes,
    }
    chose = [what for what, is_chosen in choices.items() if is_chosen]
    report = {
        "summary": _summary(last, every, is_naive),
        "task": plan.task,
        "series": len(series.names),
        "training_rows": int(np.count_nonzero(~np.isnan(series.values[:, 0]))),
        "gaps": int(series.lengths.sum() - np.count_nonzero(~np.isnan(series.values[:, 0]))),
        "kept_epochs": [trainer.kept_epoch for trainer in tested.trainers],
        "network_share": forecaster.share,
        "held_out": {
            "source": "backtest",
            "rows": last.rows,
            "chose_epoch": "the epoch" in chose,
            "split_by": {
                "method": "time",
                "time": plan.settings["forecast"]["time"],
                "reason": "The last horizon of each series was forecast from the steps before it.",
            },
        },
        "metrics": last.metrics(),
        "baseline": last.metrics(of_naive=True),
        **({"rolling": every.describe()} if every.rows > last.rows else {}),
        "importance": [],
        "flags": _flags(last, every, is_naive),
        "notes": notes + [_CHOSE.format(" and ".join(chose))] * bool(chose),
    }
    metrics = {key: fmean(scores[key] for scores in kept) for key in kept[0]}
    return Outcome(
        model, metrics | {f"val_{key}": value for key, value in every.metrics().items()}, report
    )


def _usual_noise(windows: Windows, limits: np.ndarray) -> list[float]:
    longest = limits[np.argsort(windows.series.starts - limits)[:_MOST_TYPICAL_SERIES]]
    past = windows.scaled(longest, windows.window.memory)
    noise = naive_error(past, 1)
    return [float(np.median(each)) for each in (noise, noise / np.abs(past.center).clip(noise))]


def _summary(last: Backtest, every: Backtest, is_naive: bool) -> str:
    """It leads with the rolling backtest, since one horizon can be easy or hard by luck."""
    steps = np.count_nonzero(~np.isnan(last.truth), axis=1).max()
    series = f" of {len(last.truth):,} series" * (len(last.truth) > 1)
    latest, is_rolling = f"the last {steps} steps{series}", every.rows > last.rows
    own, naive = _errors(every if is_rolling else last)
    start = (
        f"Over {len(every.truth):,} forecasts of steps that it had not trained on,"
        if is_rolling
        else f"On {latest}, which it had not trained on,"
    )
    if is_naive:
        return (
            f"{start} the model is off by {own} on average. It repeats the last season, since "
            "nothing that it learned did better."
        )
    text = (
        f"{start} the model is off by {own} on average, against {naive} for repeating the last "
        "season."
    )
    if is_rolling:
        own, naive = _errors(last)
        text += f" On {latest} alone, that is {own} against {naive}."
    return text + " It is no better than that." * (not (last.beats_naive or every.beats_naive))


def _errors(backtest: Backtest) -> tuple[str, str]:
    """The mean errors of the model and of the seasonal naive forecast, as text."""
    return amount(backtest.metrics()["mae"]), amount(backtest.metrics(of_naive=True)["mae"])


def _flags(last: Backtest, every: Backtest, is_naive: bool) -> list[dict[str, Any]]:
    if not every.beats_naive:
        cause = (
            "so this version repeats it"
            if is_naive
            else "so try the default network, or more training"
        )
        message = (
            "On the held-out steps, the model is no better than repeating the last season, "
            f"{cause}."
        )
        return [{"code": "no_better_than_baseline", "message": message}]
    message = (
        "On the last horizon the model loses to repeating the last season, though it wins over "
        "all the held-out steps."
    )
    return [{"code": "behind_baseline_lately", "message": message}] * (not last.beats_naive)
