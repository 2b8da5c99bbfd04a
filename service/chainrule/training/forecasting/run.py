"""Carrying out a forecast's plan: train without the last steps, test on them, and train again."""

import numpy as np

from chainrule.engine.fitting.adaptation import adapt
from chainrule.engine.fitting.recipe import Recipe
from chainrule.engine.fitting.rows import Rows
from chainrule.engine.graph.network import Network
from chainrule.engine.training import Trainer
from chainrule.inputs.series import Series
from chainrule.inputs.window import Window, Windows
from chainrule.steps import Pauses
from chainrule.tabular.table import Table
from chainrule.training.forecasting import origins
from chainrule.training.forecasting.report import conclude
from chainrule.training.reporting.outcome import Outcome
from chainrule.training.run import Run
from chainrule.training.running.trainers import refit_recipe


class ForecastRun(Run):
    def _work(self) -> Pauses[Outcome]:
        plan, asked = self.plan, self.plan.forecast
        assert asked and isinstance(self._data, Table)
        window = Window.from_json(asked.window)
        series = Series.of(window.observations(self._data), window.frequency, window.horizon)
        windows, limits = Windows(window, series), origins.training_limits(series, window.horizon)
        yield

        def rows_until(ends: np.ndarray) -> Rows:
            chosen = origins.training_origins(series, ends, window.season, asked.most_windows)
            return origins.window_rows(windows, chosen, ends)

        held_out = origins.held_out_origins(series, limits, window.horizon)
        rows, validation = rows_until(limits), origins.window_rows(windows, held_out, series.ends)
        recipes = (
            self._recipe.model_copy(update={"seed": self._recipe.seed + n})
            for n in range(asked.networks)
        )
        tested, kept = yield from self._train_first(
            [self._trainer(each, rows, validation) for each in recipes]
        )
        rows = rows_until(series.ends)
        again = (
            refit_recipe(each, len(rows), plan.has_default_schedule) for each in tested.trainers
        )
        refit = yield from self._train_again([self._trainer(each, rows, None) for each in again])
        return (yield from conclude(plan, windows, limits, tested, kept, refit))

    def _trainer(self, recipe: Recipe, rows: Rows, validation: Rows | None) -> Trainer:
        network = Network.initial(self._graph, recipe.seed)
        adapt(network, rows)
        return Trainer(network, recipe, rows, validation)
