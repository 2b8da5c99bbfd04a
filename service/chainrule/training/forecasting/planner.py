"""Checking a forecast's job against its table and resolving every setting."""

import math
import secrets
from contextlib import suppress
from typing import Any

from chainrule.data import Data
from chainrule.engine.fitting.recipe import Recipe
from chainrule.engine.graph import Graph
from chainrule.engine.layers import Flatten, Reshape
from chainrule.errors import InvalidInput, quoted, within
from chainrule.formats.keras import write_architecture
from chainrule.holdout.split import Split
from chainrule.inputs.window import Window
from chainrule.model.forecaster import describe_window, with_units
from chainrule.model.graph_edits import with_first_layers, with_last_layer
from chainrule.model.origins import SHIFT_INVARIANT_SCORES
from chainrule.tabular.table import Table
from chainrule.training.forecasting import network
from chainrule.training.forecasting.columns import fit_window
from chainrule.training.forecasting.origins import training_limits, training_origins
from chainrule.training.plan import ForecastPlan, Plan
from chainrule.training.planning import checks, fit_settings
from chainrule.training.planning.planner import Trial
from chainrule.training.planning.warnings import left_out_warnings
from chainrule.training.request import JobRequest

# The fields of a job that a forecast can honour.
_HONOURED = {
    *("model", "dataset", "architecture", "forecast", "target", "features", "ignore"),
    *("loss", "optimizer", "metrics", "epochs", "batch_size", "shuffle", "dtype_policy"),
    *("early_stopping", "reduce_lr_on_plateau", "seed", "split_seed", "max_seconds"),
}
# The most windows in an epoch of the user's own network.
_MOST_WINDOWS = 1_000_000


def plan_forecast(
    request: JobRequest, data: Data, graph: Graph | None, trial: Trial | None = None
) -> Plan:
    asked, designed = request.forecast, graph is None
    assert asked
    for field in request.model_dump(exclude_defaults=True).keys() - _HONOURED:
        if (field, request.task) != ("task", "regression"):
            message = (
                f"A forecast trains anew and is tested on its last horizon, so {field} does not "
                "apply. Leave it out."
            )
            raise InvalidInput(message, field=field)
    if not isinstance(data, Table) or data.photo_column:
        message = "A forecast needs a table with a column of times."
        raise InvalidInput(message, code="wrong_dataset_kind", field="dataset")
    window, series, left_out = fit_window(request, asked, data, graph)
    most = network.MOST_WINDOWS if designed else _MOST_WINDOWS
    windows = len(
        training_origins(series, training_limits(series, asked.horizon), window.season, most)
    )
    with within("architecture"):
        graph = network.designed_graph(window, windows) if graph is None else _fitted(graph, window)
        graph = with_last_layer(
            graph, Reshape.parse({"name": "by_step", "target_shape": (asked.horizon, 1)})
        )
        with_units(graph, asked.horizon)
    seed = secrets.randbelow(2**31) if request.seed is None else request.seed
    fit = _fit_settings(request, windows, len(series.names), designed)
    recipe = Recipe.parse(fit | {"seed": seed})
    _check_scores(recipe)
    recipe.check(graph, has_validation=True)
    members = network.NETWORKS if designed else 1
    resolved = fit | recipe.model_dump(
        mode="json", include={"optimizer", "early_stopping", "reduce_lr_on_plateau"}
    )
    costs = checks.estimate_costs(graph, recipe, data, members, windows, 2)
    # Memory for each step of each series: its raw values, its gap-filled values and its channels.
    per_step = 24 * (2 + len(window.others)) + 4 * sum(map(len, window.channels))
    costs["memory_bytes"] += per_step * len(series.values)
    return Plan(
        architecture=write_architecture(graph),
        preprocessing=None,
        forecast=ForecastPlan(
            window=window.as_json(),
            quantiles=sorted(set(asked.quantiles)),
            networks=members,
            most_windows=most,
            share=network.network_share(windows, window) if designed else 1,
        ),
        task="forecast",
        split=Split(seed=seed),
        recipe=fit | {"seed": seed},
        compile_config={key: fit[key] for key in ("loss", "metrics")},
        has_labels=False,
        regularised=False,
        max_seconds=request.max_seconds,
        refits=True,
        has_default_schedule=designed and not (request.optimizer or recipe.reduce_lr_on_plateau),
        competes=bool(trial and trial.competes),
        settings=request.model_dump(mode="json", exclude={"architecture"})
        | resolved
        | {
            "forecast": describe_window(window) | {"quantiles": sorted(set(asked.quantiles))},
            "designed": designed,
            "task": "forecast",
            "target": window.target.name,
            "features": [each.name for each in window.others],
            "base": None,
            "networks": members,
            "refit": True,
            "seed": seed,
        },
        warnings=left_out_warnings(left_out),
        epochs=recipe.epochs,
        metric_names=[prefix + name for prefix in ("", "val_") for name in recipe.score_names]
        + ["val_mase"],
        **costs,
    )


def _fitted(graph: Graph, window: Window) -> Graph:
    """Adapt the user's network to the window's shape. A flat input gets the window flattened."""
    shape = graph.input_shapes[0] if graph.has_input_shape else (None, None)
    is_flat = shape == (math.prod(window.shape),)
    fits = len(shape) == 2 and shape[1] in (None, window.shape[1])
    if graph.inputs[1:] or graph.outputs[1:] or graph.vectorizers or not (is_flat or fits):
        past, ahead = window.channels
        raise InvalidInput(
            "A network for this forecast has one output, and one input shaped "
            f"{list(window.shape)}: "
            f"each step has {quoted([*past, *(f'{each} ahead' for each in ahead)])}. Leave out the "
            "input shape, or change it or the features.",
            code="shape_mismatch",
        )
    if not is_flat:
        graph = graph.with_input_shape(window.shape)
        # Dense layers alone were meant for a flat row.
        is_flat = graph.output_shape == (window.length, window.horizon)
    if is_flat:
        with suppress(InvalidInput):
            flat = graph.with_input_shape((math.prod(window.shape),))
            graph = with_first_layers(flat, window.shape, [Flatten(name="window_flatten")])
    if graph.output_shape not in ((window.horizon,), (window.horizon, 1)):
        raise InvalidInput(
            f"The network gives rows shaped {list(graph.output_shape)}, and the horizon is "
            f"{window.horizon}. End it in a Dense layer with {window.horizon} units.",
            code="shape_mismatch",
        )
    if graph.output_activation != "linear":
        message = (
            f"Windows are centred on zero, which {graph.output_activation} does not suit. Remove "
            "that last activation."
        )
        raise InvalidInput(message)
    return graph


def _fit_settings(request: JobRequest, windows: int, series: int, designed: bool) -> dict[str, Any]:
    batch_size = request.batch_size or (network.batch_size_for(windows) if designed else 32)
    steps = math.ceil(windows / batch_size)
    epochs = request.epochs or (
        network.epochs_for(windows, batch_size, series)
        if designed
        else min(500, max(10, 20_000 // steps))
    )
    has_plateau = request.reduce_lr_on_plateau not in (None, False)
    optimizer = (
        network.optimizer_for(None if has_plateau else epochs * steps) if designed else "adam"
    )
    stopping = request.early_stopping
    stopping = not (designed or request.epochs) if stopping is None else stopping
    patience = {"patience": min(50, max(3, 400 // steps)), "restore_best_weights": True}
    return {
        "loss": request.loss or "mae",
        "metrics": request.metrics or [],
        "optimizer": fit_settings.asked_optimizer(request) or optimizer,
        "epochs": epochs,
        "batch_size": batch_size,
        "shuffle": request.shuffle,
        "dtype_policy": request.dtype_policy or "float32",
        "early_stopping": _callback(stopping, patience),
        "reduce_lr_on_plateau": _callback(request.reduce_lr_on_plateau, {}),
    }


def _callback(
    asked: bool | dict[str, Any] | None, defaults: dict[str, Any]
) -> dict[str, Any] | None:
    if asked is None or asked is False:
        return None
    return {"monitor": "val_loss", **defaults, **({} if asked is True else asked)}


def _check_scores(recipe: Recipe) -> None:
    """Refuse a loss or metric that is not shift-invariant, since windows are centred on zero."""
    for score in (recipe.loss, *recipe.metrics):
        if type(score).__name__ not in SHIFT_INVARIANT_SCORES:
            message = (
                f"A forecast is trained on scaled windows, which {type(score).__name__} does not "
                "suit. Use mae, mse or huber."
            )
            raise InvalidInput(message, field="loss" if score is recipe.loss else "metrics")
