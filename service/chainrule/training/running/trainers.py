"""The trainers of a job: one for each part of its rows, and then one for each refit."""

import math
from collections.abc import Collection

import numpy as np

from chainrule.engine.fitting.adaptation import adapt
from chainrule.engine.fitting.optimizers import Optimizer
from chainrule.engine.fitting.recipe import Recipe
from chainrule.engine.fitting.rows import Rows
from chainrule.engine.graph import Graph
from chainrule.engine.graph.network import Network
from chainrule.engine.training import Trainer
from chainrule.model.evaluation import targets_for_loss
from chainrule.model.examples import Examples
from chainrule.model.graph_edits import rebuilt, without_last_layer
from chainrule.steps import Pauses
from chainrule.training.planning import default_network
from chainrule.training.running.job_rows import JobRows
from chainrule.training.units import Units


class Trainers:
    def __init__(
        self,
        rows: JobRows,
        graph: Graph,
        recipe: Recipe,
        units: Units,
        start: Network | None,
        transferred: Collection[str] | None,
    ) -> None:
        """The `transferred` layers take the weights of `start`. None means every layer."""
        self._transferred = transferred
        self._rows, self._units, self._start = rows, units, start
        self._graph = without_last_layer(graph) if units.layer else graph
        self._recipe = units.recipe(recipe)
        self._y = self._targets(rows.examples)

    def _targets(self, examples: Examples) -> np.ndarray:
        y = self._units.standardised(examples.y)
        return targets_for_loss(y, self._graph, self._recipe.loss, self._rows.plan.has_labels)

    def for_folds(self) -> Pauses[list[Trainer]]:
        trainers = []
        for number, (own, part) in enumerate(self._rows.parts()):
            examples, watched = self._rows.watched(own, part)
            y = self._y if examples is own else self._targets(examples)
            recipe = self._recipe.model_copy(update={"seed": self._recipe.seed + number})
            validation = Rows(examples.x, y, watched, examples.weights) if len(watched) else None
            trainers.append(self._trainer(recipe, own, part.training, validation))
            yield
        return trainers

    def for_refits(self, finished: list[Trainer]) -> Pauses[list[Trainer]]:
        """A trainer to refit each network on all the rows, for as many epochs as it kept."""
        trainers, examples, rows = [], self._rows.examples, self._rows.final_training
        for first in finished:
            recipe = refit_recipe(first, len(rows), self._rows.plan.has_default_schedule)
            trainers.append(self._trainer(recipe, examples, rows, None))
            yield
        return trainers

    def _trainer(
        self, recipe: Recipe, examples: Examples, rows: np.ndarray, validation: Rows | None
    ) -> Trainer:
        transferred = self._transferred
        training = Rows(examples.x, self._y, rows, examples.weights)
        if self._start and transferred is None:
            network = rebuilt(self._graph, self._start)
        else:
            network = Network.initial(self._graph, recipe.seed)
            for layer in network.weights.keys() & set(transferred or ()):
                assert self._start
                for name, values in self._start.weights[layer].items():
                    network.weights[layer][name][...] = values
            adapt(network, training, transferred or ())
        return Trainer(network, recipe, training, validation)


def refit_recipe(first: Trainer, rows: int, has_default_schedule: bool) -> Recipe:
    """The recipe for training the same network again on more rows, with no validation rows."""
    recipe, epochs = first.recipe, first.kept_epoch
    changes: dict[str, object] = {"epochs": epochs, "early_stopping": None}
    if plateau := recipe.reduce_lr_on_plateau:
        monitor = plateau.monitor.removeprefix("val_")
        changes["reduce_lr_on_plateau"] = plateau.model_copy(update={"monitor": monitor})
    if has_default_schedule:
        # There is no early stopping, so the learning rate has to finish its decay by the end.
        own, steps = recipe.optimizer.config(), epochs * math.ceil(rows / recipe.batch_size)
        peak = own["learning_rate"]["config"]["warmup_target"]
        changes["optimizer"] = Optimizer.from_keras(
            default_network.scheduled(peak, own["weight_decay"], steps)
        )
    return recipe.model_copy(update=changes)
