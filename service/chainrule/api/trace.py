"""One step of backpropagation, shown and not stored."""

from typing import Any

import numpy as np
from flask import Blueprint
from typing_extensions import TypedDict

from chainrule import limits, load
from chainrule.engine.fitting.losses import Loss
from chainrule.engine.fitting.optimizers import Optimizer
from chainrule.engine.fitting.recipe import read_loss
from chainrule.engine.inspection.trace import trace
from chainrule.errors import InvalidInput, Schema, quoted, suggest, within
from chainrule.model.evaluation import targets_for_loss
from chainrule.model.examples import shifted_targets
from chainrule.model.outputs import compile_outputs, for_one_output
from chainrule.model.task import KerasObject
from chainrule.model.trained import TrainedModel
from chainrule.records import as_records
from chainrule.serving.cache import model_cache
from chainrule.serving.inputs import from_rows
from chainrule.serving.tensors import nested_shape, to_array
from chainrule.web import current_store, read_json, route

blueprint = Blueprint("trace", __name__, url_prefix="/api/v1")

_MANY_LAYERS = 100


class TracedLayer(TypedDict):
    name: str
    """The layer's name."""
    pre_activation: Any
    """The layer's values before its activation."""
    output: Any
    """The layer's output."""
    output_gradient: Any
    """The gradient of the loss with respect to the output."""
    weight_gradients: list[Any]
    """The gradient for each of the layer's trainable weights."""


class Trace(TypedDict):
    model: str
    """The model's name."""
    version: int
    """The number of the version that was used."""
    loss: float | None
    """The loss before the step."""
    loss_after: float | None
    """The loss after the step."""
    layers: list[TracedLayer]
    """Each layer's values and gradients. An array of over 5,000 values comes as a summary."""
    input_gradient: Any
    """The gradient with respect to the network's input, which for a table is the encoded row."""
    updated_weights: list[Any]
    """The weights after the step, in the order of `get_weights()`."""
    gradient_check: dict[str, Any]
    """The `max_relative_error` against central differences, and how many values were `checked`."""
    warnings: list[dict[str, Any]]
    """What was unusual in the rows, such as a missing value or an unseen category."""


class TraceQuery(Schema):
    version: str | None = None
    """A version's number or alias. Default: the alias `production`, or else the model's default
    version."""


class TraceRequest(Schema):
    x: Any
    """One row, or a list of rows, as for a prediction."""
    y: Any = None
    """The rows' targets. Without them, the sum of the outputs is differentiated in place of a
    loss."""
    loss: KerasObject | None = None
    """A Keras loss, by name or as an object. Default: the version's own, or else inferred from the
    output layer."""
    optimizer: KerasObject = "sgd"
    """A Keras optimizer, by name or as an object. Default: SGD at a learning rate of 0.01."""


@route(
    blueprint,
    "POST /models/<name>/trace",
    scope="read",
    query=TraceQuery,
    body=TraceRequest,
    reply=Trace,
)
def trace_step(name: str, query: TraceQuery) -> dict[str, Any]:
    """Take one training step in float64, and show every layer's values and gradients.

    The gradients are checked against central differences. Large arrays come as summaries. The
    version does not change.
    """
    request = TraceRequest.parse(read_json(16 * limits.MB))
    version = model_cache(current_store()).get(name, query.version)
    model, graph = version.model, version.model.network.graph
    is_large = len(graph.nodes) > _MANY_LAYERS or graph.parameter_count > load.LARGE_VALUES
    load.hand_off(load.LARGE if is_large else load.ORDINARY)
    x, warnings = model.encode(from_rows(model, _as_batch(model, request.x), "x"))
    with within("optimizer", "optimizer"):
        optimizer = Optimizer.from_keras(request.optimizer)
    named = request.loss
    if named is None and request.y is not None:
        named = (model.compile_config or {}).get("loss")
    if model.tasks and request.y is not None:
        y: Any = _named_targets(model, request.y, len(x))
        settings = compile_outputs(graph, y, model.compile_config or {}, loss=request.loss)
        loss: Loss | None = read_loss(settings["loss"], settings["loss_weights"])
    else:
        named = named if model.tasks else for_one_output(graph, named, "loss")
        loss = None if named is None else read_loss(named)
        y = None if request.y is None else _targets(model, request.y, len(x), loss)
    step = trace(model.network, x, y, loss, optimizer)
    return {"model": name, "version": version.number, **step, "warnings": warnings}


def _as_batch(model: TrainedModel, x: Any) -> Any:
    if not isinstance(x, list):
        return [x]
    if model.network.graph.inputs[1:] and not model.features:
        return x
    row_shape = (len(model.features),) if model.features else model.network.graph.input_shape
    is_flat = not any(isinstance(row, dict) for row in x[:1])
    is_one_row = is_flat and len(nested_shape(x, "x")) == len(row_shape) and row_shape != (1,)
    return [x] if is_one_row else x


def _named_targets(model: TrainedModel, y: Any, rows: int) -> np.ndarray:
    """Like predictions, each row is an object keyed by output. Or an object has all the rows."""
    if isinstance(y, list) and y and all(isinstance(row, dict) for row in y):
        y = {name: [row.get(name) for row in y] for name in y[0]}
    elif isinstance(y, dict) and rows == 1:
        y = {name: [values] for name, values in y.items()}
    if not isinstance(y, dict) or not y or not y.keys() <= model.tasks.keys():
        message = f"Give y for each row as an object keyed by output: {quoted(list(model.tasks))}."
        raise InvalidInput(message, field="y")
    arrays = {name: to_array(values, f"y.{name}") for name, values in y.items()}
    if any(len(array) != rows for array in arrays.values()):
        raise InvalidInput(f"x has {rows} rows, so every output needs as many targets.", field="y")
    return as_records(arrays)


def _targets(model: TrainedModel, y: Any, rows: int, loss: Loss | None) -> np.ndarray:
    if not isinstance(y, list) or (rows == 1 and len(y) > 1):
        y = [y]
    if not (model.preprocessing and model.class_names and loss):
        checked, origin = to_array(y, "y"), model.target_origin
        return checked if origin is None else shifted_targets(np.array(y, float), origin)
    for label in y:
        if label not in model.class_names:
            hint = suggest(label, map(str, model.class_names))
            raise InvalidInput(f"{quoted(label)} is not a class of this version. {hint}", field="y")
    positions = np.array([model.class_names.index(label) for label in y])
    return targets_for_loss(positions, model.network.graph, loss, are_labels=True)
