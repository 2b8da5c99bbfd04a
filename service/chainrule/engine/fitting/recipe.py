"""How to train: the arguments of Keras's `compile` and `fit`."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from chainrule import limits
from chainrule.engine.fitting.callbacks import EarlyStopping, ReduceLROnPlateau
from chainrule.engine.fitting.losses import Loss, PerOutput
from chainrule.engine.fitting.metrics import Metric
from chainrule.engine.fitting.optimizers import Optimizer, SparseUpdates
from chainrule.engine.fitting.schedules import Schedule
from chainrule.engine.graph import Graph
from chainrule.errors import InvalidInput, Schema, quoted, suggest, within

DtypePolicy = Literal["float32", "mixed_bfloat16"]


class Recipe(Schema):
    loss: Loss
    optimizer: Optimizer = Field(default="adam", validate_default=True)
    metrics: list[Metric] = Field(default_factory=list)
    epochs: Annotated[int, Field(ge=1, le=limits.EPOCHS)] = 1
    batch_size: PositiveInt = 32
    shuffle: bool = True
    class_weight: dict[NonNegativeInt, NonNegativeFloat] | None = None
    # Keras leaves validation rows unweighted.
    weigh_validation: bool = False
    # The class that precision, recall and AUC treat as positive. With None, they follow Keras.
    positive_class: NonNegativeInt | None = None
    early_stopping: EarlyStopping | None = None
    reduce_lr_on_plateau: ReduceLROnPlateau | None = None
    # Keras has no sparse updates, so only networks that the service designs use them.
    sparse_updates: SparseUpdates | None = None
    seed: int = 0
    dtype_policy: DtypePolicy = "float32"

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        """For several outputs, `loss`, `loss_weights` and `metrics` are keyed by their names."""
        if is_keyed(given.get("loss")):
            given["loss"] = read_loss(given["loss"], given.pop("loss_weights", None))
        if isinstance(keyed := given.get("metrics"), dict):
            with within("metrics", "metrics"):
                pairs = ((name, each) for name, metrics in keyed.items() for each in metrics)
                given["metrics"] = [Metric.from_keras(each).of_output(name) for name, each in pairs]
        return given

    @property
    def score_names(self) -> list[str]:
        outputs = self.loss.losses if isinstance(self.loss, PerOutput) else ()
        return ["loss", *(f"{name}_loss" for name in outputs), *(m.name for m in self.metrics)]

    def check(self, graph: Graph, *, has_validation: bool) -> None:
        """Refuse settings that could not be honoured for this network."""
        keys = self.score_names
        keys += [f"val_{key}" for key in keys]
        if len({*keys, "learning_rate"}) <= len(keys):
            raise InvalidInput("Two scores share a name. Rename or drop one.", field="metrics")
        for metric in self.metrics:
            metric.totals_size(_columns(graph.heads.get(metric.output, graph)))
        for field in ("early_stopping", "reduce_lr_on_plateau"):
            if callback := getattr(self, field):
                _check_monitor(callback.monitor, keys, has_validation, f"{field}.monitor")
        if self.reduce_lr_on_plateau and isinstance(self.optimizer.learning_rate, Schedule):
            raise InvalidInput(
                "The learning rate follows a schedule, so reduce_lr_on_plateau cannot set it. "
                "Use one of the two.",
                field="reduce_lr_on_plateau",
            )
        if self.class_weight and max(self.class_weight) >= (classes := max(_columns(graph), 2)):
            raise InvalidInput(
                f"There is no class {max(self.class_weight)}: the network's classes run from 0 "
                f"to {classes - 1}.",
                field="class_weight",
            )
        if not graph.trainable_count:
            raise InvalidInput(
                "The network has no trainable weights. Add a layer that has some, or set "
                "trainable to true, or name one in unfreeze.",
                field="architecture",
            )


def read_loss(given: Any, weights: Any = None) -> Loss:
    """Parse one Keras loss, or a dict with a loss for each output."""
    if not is_keyed(given):
        with within("loss", "loss"):
            return Loss.from_keras(given)
    losses = {}
    for name, loss in given.items():
        with within(f"loss.{name}", f"The loss of {quoted(name)}"):
            losses[name] = Loss.from_keras(loss)
    return PerOutput.parse({"losses": losses, "weights": weights or {}})


def is_keyed(setting: object) -> bool:
    """Whether a setting is a dict keyed by output name, rather than a serialized Keras object."""
    return isinstance(setting, dict) and setting.keys().isdisjoint(("class_name", "config"))


def _columns(graph: Graph) -> int:
    return (graph.output_shape or (1,))[-1] or 1


def _check_monitor(monitor: str, keys: list[str], has_validation: bool, field: str) -> None:
    if monitor not in keys:
        message = (
            f"No score is named {quoted(monitor)}. Add it to metrics. {suggest(monitor, keys)}"
        )
        raise InvalidInput(message, field=field)
    if monitor.startswith("val_") and not has_validation:
        raise InvalidInput(
            f"{monitor} needs validation rows. Give a validation_split or a validation_dataset, "
            f"or monitor {monitor.removeprefix('val_')}.",
            field=field,
        )
