"""The loss, its weight and the metrics for each of a network's outputs, from what users give."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from chainrule.engine.fitting.losses import Loss
from chainrule.engine.fitting.recipe import is_keyed
from chainrule.engine.fitting.targets import infer_loss, targets_by_output
from chainrule.engine.graph import Graph, snake_case
from chainrule.errors import InvalidInput, quoted, suggest
from chainrule.model.task import KerasObject

_Listed = Annotated[list[KerasObject], Field(max_length=32)]
Metrics = _Listed | dict[str, _Listed | KerasObject]


def written_loss(loss: Loss) -> KerasObject:
    """The loss in Keras's notation: only its name, if all its settings are the defaults."""
    is_plain = loss.config() == type(loss)().config()
    return snake_case(type(loss).__name__) if is_plain else loss.to_keras()


def _by_output(graph: Graph, setting: Any, field: str) -> dict[str, Any]:
    """Key a setting by output. As in Keras, it is a dict, a list in order, or one for all."""
    names = graph.output_names
    if isinstance(setting, list) and field != "metrics":
        if len(setting) != len(names):
            message = (
                f"{field} has {len(setting)} entries, and the outputs are {quoted(list(names))}."
            )
            raise InvalidInput(message, field=field)
        return dict(zip(names, setting, strict=True))
    if not is_keyed(setting):
        return dict.fromkeys(names, setting)
    for name in setting.keys() - set(names):
        message = f"{field} names {quoted(name)}, which is no output. {suggest(name, names)}"
        raise InvalidInput(message, field=f"{field}.{name[:200]}")
    is_metrics = field == "metrics"
    return {
        n: [each] if is_metrics and not isinstance(each, list) else each
        for n, each in setting.items()
    }


def for_one_output(graph: Graph | None, setting: Any, field: str) -> Any:
    """The only output's setting, even if it is given under that output's name."""
    if setting is None or not (graph and setting != {}):
        return setting
    return _by_output(graph, setting, field)[graph.output_names[0]]


def compile_outputs(
    graph: Graph, y: np.ndarray, earlier: dict[str, Any], **given: Any
) -> dict[str, dict[str, Any]]:
    """`loss`, `loss_weights` and `metrics`, each keyed by the outputs that are trained.

    A setting that is not `given` comes from `earlier`. A missing loss is inferred from the targets.
    """
    losses, weights, metrics = (
        _by_output(graph, earlier.get(key, {}) if given.get(key) is None else given[key], key)
        for key in ("loss", "loss_weights", "metrics")
    )
    targets = targets_by_output(graph, y)
    may_omit = is_keyed(earlier.get("loss") if given.get("loss") is None else given["loss"])
    for name in graph.output_names:
        if name in targets and losses.get(name) is None:
            losses[name] = written_loss(infer_loss(graph.heads[name], targets[name]))
        elif name not in targets and (losses.get(name) or not may_omit):
            raise InvalidInput(
                f"The output {quoted(name)} has no targets. Add y.{name} to the dataset, or key "
                "loss by the other outputs to leave this one out.",
                code="no_targets",
                field="dataset",
            )
    for key in ("loss_weights", "metrics"):
        for name in given[key].keys() - targets.keys() if isinstance(given.get(key), dict) else ():
            raise InvalidInput(f"{key} names {quoted(name)}, which has no targets.", field=key)
    return {
        "loss": {name: losses[name] for name in targets},
        "loss_weights": {name: weights.get(name, 1.0) for name in targets},
        "metrics": {name: metrics[name] for name in targets if name in metrics},
    }
