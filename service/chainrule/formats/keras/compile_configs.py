"""A file's `compile()` arguments, from any Keras, as defaults for the jobs that train it on."""

from collections.abc import Callable
from typing import Any

import numpy as np

from chainrule.engine.losses import Loss
from chainrule.engine.metrics import Metric
from chainrule.engine.optimizers import Optimizer
from chainrule.errors import InvalidInput, quoted
from chainrule.formats.keras.documents import class_and_config

_MOST_METRICS = 32
# Keras 2 records the function that it chose for the word "accuracy".
_ACCURACIES = ("binary_accuracy", "categorical_accuracy", "sparse_categorical_accuracy")


def read_compile_config(given: object) -> tuple[dict[str, Any] | None, list[str]]:
    """The loss, optimizer and metrics that jobs can use, and a warning for each one left out.

    Nothing here changes a prediction, so nothing here is a reason to refuse the model.
    """
    if not isinstance(given, dict):
        return None, []
    warnings = [
        f"The file's {key} is not supported, so jobs that start from it train without it."
        for key, inert in (("weighted_metrics", []), ("loss_weights", [1]))
        if _flattened(given.get(key)) not in ([], inert)
    ]

    if len(_flattened(given.get("metrics"))) > _MOST_METRICS:
        warnings.append(f"Only the file's first {_MOST_METRICS} metrics are defaults for jobs.")

    def usable(what: str, read: Callable[[Any], Any], value: object) -> list[Any]:
        results = []
        for item in _flattened(value)[:_MOST_METRICS]:
            try:
                results.append(read(item))
            except InvalidInput as error:
                name = item["class_name"] if isinstance(item, dict) else item
                warnings.append(
                    f"The file's {what} {quoted(name)} is not a default for jobs. {error.message}"
                )
        return results

    optimizer = given.get("optimizer", given.get("optimizer_config"))
    found = {
        "loss": next(iter(usable("loss", _loss, given.get("loss"))), None),
        "optimizer": next(iter(usable("optimizer", _optimizer, optimizer)), None),
        "metrics": usable("metric", _metric, given.get("metrics")),
    }
    return {key: value for key, value in found.items() if value} or None, warnings


def _flattened(value: object) -> list[Any]:
    """Settings may come in a list or a dict with an entry for each output. We have one output."""
    if isinstance(value, dict) and "class_name" not in value:
        value = list(value.values())
    if isinstance(value, list):
        return [leaf for item in value for leaf in _flattened(item)]
    return [] if value is None else [value]


def _loss(given: Any) -> Any:
    return Loss.from_keras(given).to_keras()


def _metric(given: Any) -> Any:
    if isinstance(given, dict) and given["class_name"] == "MeanMetricWrapper":
        _, config = class_and_config(given, "metric")
        given = "accuracy" if config.get("fn") in _ACCURACIES else config.get("fn")
        given = {"class_name": given, "config": {"name": config.get("name")}}
    return Metric.from_keras(given).to_keras()


def _optimizer(given: Any) -> Any:
    if isinstance(given, dict):
        class_name, config = class_and_config(given, "optimizer")
        config = {key: _as_typed(value) for key, value in config.items() if value is not None}
        # Before 2.11, Nadam's fixed momentum schedule was a setting, under either name.
        for key in ("decay", "schedule_decay"):
            if class_name == "Nadam" and config.get(key) == 0.004:
                del config[key]
        if config.get("decay") and class_name != "Nadam":
            config["learning_rate"] = _take_decaying_rate(config)
        if not config.get("use_ema"):
            config.pop("ema_overwrite_frequency", None)
        # From 2.11, Keras 2 registered its own optimizers as custom ones.
        given = {"class_name": class_name.removeprefix("Custom>"), "config": config}
    return Optimizer.from_keras(given).to_keras()


def _take_decaying_rate(config: dict[str, Any]) -> dict[str, Any]:
    """Before 2.11, `decay` divided the rate by 1 + decay × steps."""
    rate = config.pop("lr", config.get("learning_rate"))
    settings = {"initial_learning_rate": rate, "decay_steps": 1, "decay_rate": config.pop("decay")}
    return {"class_name": "InverseTimeDecay", "config": settings}


def _as_typed(value: object) -> object:
    """0.001 for the 0.0010000000474974513 that comes back from a float32 variable."""
    if isinstance(value, float) and abs(value) < 1e38 and float(np.float32(value)) == value:
        return float(str(np.float32(value)))
    return value
