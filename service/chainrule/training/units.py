"""Training on standardised targets, while users see only their own units.

The stored network ends in a Rescaling layer that restores the units. Training leaves that layer
off, so that one learning rate suits targets of any size, and converts the scores instead.
"""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from chainrule.engine.fitting.losses import Huber
from chainrule.engine.fitting.recipe import Recipe
from chainrule.engine.graph import Graph
from chainrule.engine.layers import Rescaling

_LAYER_NAME = "target_units"
# A score grows with this power of the target's unit.
_POWERS = {
    "MeanSquaredError": 2,
    "Huber": 2,
    "Tweedie": 0.5,
    "MeanAbsoluteError": 1,
    "RootMeanSquaredError": 1,
    "R2Score": 0,
}


def units_layer(y: np.ndarray, is_ratio: bool) -> Rescaling:
    """The layer that restores the target's units. With `is_ratio`, it multiplies by the mean.

    All outputs share one scale, since the loss weighs them alike.
    """
    mean = y.mean(axis=0, dtype=float)
    if is_ratio:
        return Rescaling(name=_LAYER_NAME, scale=mean.item() or 1.0)
    deviation = float(np.sqrt(np.square(y - mean).mean()))
    offset = mean.item() if mean.size == 1 else mean.tolist()
    return Rescaling(name=_LAYER_NAME, scale=deviation if deviation > 1e-30 else 1.0, offset=offset)


@dataclass(frozen=True)
class Units:
    """Converts between the target's own units and standardised ones, if there is a `layer`."""

    layer: Rescaling | None = None
    factors: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, graph: Graph, recipe: Recipe) -> Self:
        layer = graph.nodes[-1].layer
        if not isinstance(layer, Rescaling) or layer.name != _LAYER_NAME:
            return cls()
        scores = {"loss": recipe.loss, **{metric.name: metric for metric in recipe.metrics}}
        powers = {name: _POWERS.get(type(score).__name__) for name, score in scores.items()}
        if None in powers.values() or isinstance(layer.scale, list) or layer.scale <= 0:
            return cls()
        factors = {name: layer.scale ** (power or 0) for name, power in powers.items()}
        return cls(layer, factors | {f"val_{name}": factor for name, factor in factors.items()})

    def standardised(self, y: np.ndarray) -> np.ndarray:
        if not self.layer:
            return y
        offset, scale = np.array(self.layer.offset), np.array(self.layer.scale)
        return ((y - offset) / scale).astype(np.float32)

    def recipe(self, recipe: Recipe) -> Recipe:
        """The recipe, with the settings that are in the target's units standardised."""
        if not self.layer:
            return recipe
        changes: dict[str, Any] = {}
        if isinstance(recipe.loss, Huber):
            changes["loss"] = Huber(delta=recipe.loss.delta / self.factors["loss"] ** 0.5)
        for name in ("early_stopping", "reduce_lr_on_plateau"):
            if callback := getattr(recipe, name):
                amounts = callback.model_fields_set & {"min_delta", "baseline"}
                given = {key: getattr(callback, key) for key in amounts}
                factor = self.factors[callback.monitor]
                scaled = {key: value / factor for key, value in given.items() if value}
                changes[name] = callback.model_copy(update=scaled)
        return recipe.model_copy(update=changes)

    def factor(self, score: str) -> float:
        return self.factors.get(score, 1.0)
