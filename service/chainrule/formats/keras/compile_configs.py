"""A file's `compile()` arguments, from any Keras, as defaults for jobs that train it further."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from chainrule.engine.fitting.losses import Loss
from chainrule.engine.fitting.metrics import Metric
from chainrule.engine.fitting.optimizers import Optimizer
from chainrule.engine.fitting.schedules import InverseTimeDecay, Schedule
from chainrule.errors import InvalidInput, quoted, within
from chainrule.formats.keras.documents import class_and_config

_MOST_METRICS = 32


def read_compile_config(
    given: object, outputs: Sequence[str] = ("",)
) -> tuple[dict[str, Any] | None, list[str]]:
    """The loss, optimizer and metrics that jobs can use, and a warning for each one left out.

    Nothing here changes a prediction, so nothing here is a reason to refuse the model.
    """
    if not isinstance(given, dict):
        return None, []
    unsupported: dict[str, list] = {"weighted_metrics": []} | (
        {} if outputs[1:] else {"loss_weights": [1]}
    )
    warnings = [
        f"The file's {key} is not supported, so jobs that start from it train without it."
        for key, neutral in unsupported.items()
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

    def for_outputs(key: str, read: Callable[[Any], Any]) -> Any:
        """Read one setting. With several outputs, give it by name for each output that has it."""
        if not outputs[1:]:
            return read(given.get(key))
        by_name = _by_output(given.get(key), outputs, key == "metrics")
        if unknown := sorted(by_name.keys() - set(outputs)):
            warnings.append(f"The file's {key} names {quoted(unknown)}, which are no outputs here.")
        found = {name: read(by_name.get(name)) for name in outputs}
        return {name: value for name, value in found.items() if value not in (None, [])}

    def first(what: str, read: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda value: next(iter(usable(what, read, value)), None)

    optimizer = given.get("optimizer", given.get("optimizer_config"))
    found = {
        "loss": for_outputs("loss", first("loss", _loss)),
        "loss_weights": outputs[1:] and for_outputs("loss_weights", first("loss weight", _weight)),
        "optimizer": first("optimizer", read_optimizer)(optimizer),
        "metrics": for_outputs("metrics", partial(usable, "metric", _metric)),
    }
    if outputs[1:]:
        found["metrics"] = {
            name: [_unprefixed(name, each) for each in own]
            for name, own in found["metrics"].items()
        }
    return {key: value for key, value in found.items() if value} or None, warnings


def _by_output(value: Any, outputs: Sequence[str], takes_lists: bool) -> dict[str, Any]:
    """Keras takes a dict, a list with an entry for each output, or one setting for all."""
    if isinstance(value, dict) and "class_name" not in value:
        return value
    is_each = isinstance(value, list) and len(value) == len(outputs)
    if is_each and (not takes_lists or all(isinstance(item, list | None) for item in value)):
        return dict(zip(outputs, value, strict=True))
    return dict.fromkeys(outputs, value)


def _unprefixed(output: str, metric: dict[str, Any]) -> dict[str, Any]:
    """Remove the output's name that Keras 2 puts before a metric's name. A job adds it again."""
    return metric | {
        "config": metric["config"] | {"name": metric["config"]["name"].removeprefix(f"{output}_")}
    }


def _flattened(value: object) -> list[Any]:
    """The settings as a flat list. Even with one output, they may come in a list or a dict."""
    if isinstance(value, dict) and "class_name" not in value:
        value = list(value.values())
    if isinstance(value, list):
        return [leaf for item in value for leaf in _flattened(item)]
    return [] if value is None else [value]


def _weight(given: Any) -> float:
    if type(given) not in (int, float) or not 0 <= given < 1e38:
        raise InvalidInput("A loss weight is a number from 0 up.")
    return given


def _loss(given: Any) -> Any:
    return Loss.from_keras(given).to_keras()


def _metric(given: Any) -> Any:
    if isinstance(given, dict) and given["class_name"] == "MeanMetricWrapper":
        _, config = class_and_config(given, "metric")
        given = {"class_name": config.get("fn"), "config": {"name": config.get("name")}}
    return Metric.from_keras(given).to_keras()


def read_optimizer(given: Any) -> dict[str, Any]:
    """An optimizer in the terms of any Keras, rewritten in those of Keras 3."""
    decay = None
    if isinstance(given, dict) and isinstance(given.get("class_name"), str):
        class_name, config = class_and_config(given, "optimizer")
        config = {
            key: _shortest_decimal(value) for key, value in config.items() if value is not None
        }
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


def _shortest_decimal(value: object) -> object:
    """Undo float32 rounding: 0.0010000000474974513 becomes the 0.001 that the user typed."""
    if isinstance(value, float) and abs(value) < 1e38 and float(np.float32(value)) == value:
        return float(str(np.float32(value)))
    return value
