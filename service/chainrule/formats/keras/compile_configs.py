"""A file's `compile()` arguments, from any Keras, as defaults for the jobs that train it on."""

from collections.abc import Callable
from typing import Any

import numpy as np

from chainrule.engine.fitting.losses import Loss
from chainrule.engine.fitting.metrics import Metric
from chainrule.engine.fitting.optimizers import Optimizer
from chainrule.engine.fitting.schedules import InverseTimeDecay, Schedule
from chainrule.errors import InvalidInput, quoted, within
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
        for key, neutral in (("weighted_metrics", []), ("loss_weights", [1]))
        if _flattened(given.get(key)) not in ([], neutral)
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
        "optimizer": next(iter(usable("optimizer", read_optimizer, optimizer)), None),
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


def read_optimizer(given: Any) -> dict[str, Any]:
    """An optimizer in the terms of any Keras, rewritten in those of Keras 3."""
    decay = None
    if isinstance(given, dict) and isinstance(given.get("class_name"), str):
        class_name, config = class_and_config(given, "optimizer")
        config = {key: _as_typed(value) for key, value in config.items() if value is not None}
        is_nadam = class_name.lower() == "nadam"
        # Before 2.11, Nadam's fixed momentum schedule was a setting, under either name.
        for key in ("decay", "schedule_decay"):
            if is_nadam and config.get(key) == 0.004:
                del config[key]
        if not config.get("use_ema"):
            config.pop("ema_overwrite_frequency", None)
        decay = None if is_nadam else config.pop("decay", None)
        # From 2.11, Keras 2 registered its own optimizers as custom ones.
        given = given | {"class_name": class_name.removeprefix("Custom>"), "config": config}
    optimizer = Optimizer.from_keras(given)
    if decay:
        optimizer = optimizer.model_copy(update={"learning_rate": _decaying(optimizer, decay)})
    return optimizer.to_keras()


def _decaying(optimizer: Optimizer, decay: object) -> Schedule:
    """Before 2.11, `decay` divided the rate by 1 + decay × steps."""
    rate = optimizer.learning_rate
    with within("config.decay", "decay"):
        if isinstance(rate, Schedule):
            raise InvalidInput("The learning rate already follows a schedule. Use one of the two.")
        return InverseTimeDecay.parse(
            {"initial_learning_rate": rate, "decay_steps": 1, "decay_rate": decay}
        )


def _as_typed(value: object) -> object:
    """0.001 for the 0.0010000000474974513 that comes back from a float32 variable."""
    if isinstance(value, float) and abs(value) < 1e38 and float(np.float32(value)) == value:
        return float(str(np.float32(value)))
    return value
