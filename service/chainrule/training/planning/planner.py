"""Checking a job against its data and resolving every setting, before anything is queued."""

import secrets
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from chainrule.data import Data, has_test_part, part_of
from chainrule.engine.fitting.losses import (
    CategoricalCrossentropy,
    Loss,
    SparseCategoricalCrossentropy,
    is_crossentropy,
)
from chainrule.engine.fitting.recipe import Recipe
from chainrule.engine.graph import Graph
from chainrule.errors import InvalidInput, quoted, within
from chainrule.formats.arrays import ArrayData
from chainrule.formats.keras import write_architecture
from chainrule.model import origins
from chainrule.model.classifier import Decision
from chainrule.model.evaluation import stored_loss
from chainrule.model.trained import TrainedModel
from chainrule.tabular.preprocessing import Preprocessing
from chainrule.tabular.preprocessing.fitting import fit_preprocessing
from chainrule.tabular.table import Table
from chainrule.training.plan import Plan
from chainrule.training.planning import architecture, default_network, fit_settings
from chainrule.training.planning.checks import DataCheck, check_promotion, estimate_costs
from chainrule.training.planning.decisions import plan_decision
from chainrule.training.planning.holding_out import HoldingOut
from chainrule.training.planning.problem import read_problem
from chainrule.training.request import JobRequest

_LEFT_OUT = {
    "constant": "it has one value in every training row",
    "identifier": "it looks like an identifier",
    "group": "it names the groups that are held out, and tells nothing about a new one",
    "text": "it holds free text",
}


class Trial(NamedTuple):
    """What a sweep asks of each of its jobs."""

    # The score that ranks the trials, once the sweep has settled it.
    metric: str | None
    # Whether there are other trials, so that choosing the best flatters it.
    competes: bool


def make_plan(
    request: JobRequest,
    data: Data,
    *,
    graph: Graph | None = None,
    start: TrainedModel | None = None,
    validation: Data | None = None,
    trial: Trial | None = None,
) -> Plan:
    """`start` is the version named by from_version, and overrides `graph`."""
    if start and start.preprocessing and isinstance(data, Table):
        data = start.preprocessing.aligned(data)
    graph = start.network.graph if start else graph
    return _Planner(request, data, graph, start, validation, trial or Trial(None, False)).plan()


class _Planner:
    def __init__(
        self,
        request: JobRequest,
        data: Data,
        graph: Graph | None,
        start: TrainedModel | None,
        validation: Data | None,
        trial: Trial,
    ) -> None:
        self.request, self.data, self.start, self.validation = request, data, start, validation
        self.trial = trial
        self.designed = graph is None
        self.inherited = (start.compile_config if start else None) or {}
        self.seed = secrets.randbelow(2**31) if request.seed is None else request.seed
        with within("loss", "loss"):
            self.asked_loss = None if request.loss is None else Loss.from_keras(request.loss)
        if start and request.loss is None:
            y = data.y if isinstance(data, ArrayData) else None
            self.asked_loss = stored_loss(self.inherited, start.network.graph, y)
        if graph and isinstance(data, ArrayData) and not (start and start.preprocessing):
            graph = _fitted_to_arrays(graph, data.x)
        self.problem = read_problem(request, data, graph, self.asked_loss, start)
        self.decision = plan_decision(request, self.problem, start)
        self.holding_out = HoldingOut(
            request,
            data,
            self.problem,
            self.seed,
            designed=self.designed,
            fits_threshold=bool(self.decision.goal),
            competes=trial.competes,
        )
        self.split, division = self.holding_out.choose()
        self.parts = division.parts
        self.has_validation = validation is not None or len(self.parts[0].validation) > 0
        self.regularised = self.designed and bool(self.split.folds) and request.folds is None
        self.refits = self.holding_out.refits(self.split)
        training_rows = division.training
        if self.refits:
            rows = self.problem.rows
            training_rows = division.without_test(rows) if request.promote else rows
        self.preprocessing = self._preprocessing(graph, training_rows)
        # A version that was compiled for one-hot rows may go on with class numbers.
        widens = request.loss is None and isinstance(self.asked_loss, CategoricalCrossentropy)
        self.has_labels = bool(
            self.problem.classes and (self.designed or self.preprocessing or widens)
        )
        self.graph = self._graph(graph, training_rows)

    def _preprocessing(self, graph: Graph | None, rows: np.ndarray) -> Preprocessing | None:
        if self.start and self.start.preprocessing:
            return self.start.preprocessing
        if not isinstance(self.data, Table):
            return None
        assert self.problem.target
        structure = self.split.structure
        return fit_preprocessing(
            self.data,
            rows,
            self.problem.target,
            features=self.request.features,
            ignore=self.request.ignore,
            scaled=self.designed,
            width=architecture.fixed_width(graph),
            centred=bool(graph and not self.start and architecture.takes_any_origin(graph)),
            groups=structure.group if structure.hides_group else (),
            times=structure.time,
        )

    def _graph(self, graph: Graph | None, rows: np.ndarray) -> Graph:
        problem, loss, preprocessing = self.problem, self.asked_loss, self.preprocessing
        if graph is None:
            if isinstance(self.data, ArrayData):
                shape, scaling = (
                    self.data.x.shape[1:],
                    default_network.array_scaling(self.data.x, rows),
                )
            else:
                shape, scaling = (preprocessing.encoder.width if preprocessing else 0,), []
            graph = architecture.design_graph(
                problem, shape, scaling, loss, rows=len(rows), sparse=self.regularised
            )
        elif preprocessing:
            graph = architecture.graph_for_table(graph, preprocessing, is_trained=bool(self.start))
            architecture.check_outputs(graph, problem)
        is_ours_to_scale = (self.designed or preprocessing) and not self.start
        if is_ours_to_scale and not problem.classes and not (loss and is_crossentropy(loss)):
            graph = architecture.with_target_units(graph, problem.y, rows)
        return graph

    def plan(self) -> Plan:
        request, problem, graph = self.request, self.problem, self.graph
        loss = self.asked_loss or fit_settings.default_loss(graph, problem)
        self._check_data(loss)
        if request.task == "regression" and isinstance(loss, SparseCategoricalCrossentropy):
            raise InvalidInput(
                "The network has a unit for each class and the targets are class numbers, so this "
                "is classification. Leave out task, or end the network in one linear unit.",
                field="task",
            )
        smooths = self.regularised and not (self.asked_loss or request.class_weight)
        given = fit_settings.Context(
            problem,
            graph,
            self.parts[0].training,
            self.has_validation,
            self.designed,
            bool(self.split.structure.time),
            self.inherited,
        )
        fit = fit_settings.fit_settings(
            request, fit_settings.smoothed(loss, problem) if smooths else loss, given
        )
        # A designed network's probabilities are put right afterwards, so its weights may count in
        # the choice of epoch too.
        is_reweighted = self.designed and bool(fit["class_weight"])
        ours = {"positive_class": self.decision.positive, "weigh_validation": is_reweighted}
        written = fit | ours | {"seed": self.seed}
        recipe = Recipe.parse(written)
        self._check_recipe(recipe)
        resolved = fit_settings.resolved(fit, recipe, problem)
        # A designed schedule is cut to this job's length, and would not suit a later one.
        optimizer = "adam" if self.designed and not request.optimizer else resolved["optimizer"]
        return Plan(
            architecture=write_architecture(graph),
            preprocessing=self.preprocessing.as_json() if self.preprocessing else None,
            task=problem.task,
            split=self.split,
            recipe=written,
            compile_config={
                "loss": fit_settings.written_loss(loss),
                "optimizer": optimizer,
                "metrics": fit["metrics"],
            },
            has_labels=self.has_labels,
            regularised=self.regularised,
            max_seconds=request.max_seconds,
            decision=self._decision(recipe),
            target_origin=problem.origin,
            refits=self.refits,
            refits_on_test=self.refits and not request.promote,
            has_default_schedule=self.designed
            and not (request.optimizer or recipe.reduce_lr_on_plateau),
            rank_by=self.trial.metric,
            competes=self.trial.competes,
            settings=self._settings(resolved),
            warnings=self._warnings(),
            epochs=recipe.epochs,
            metric_names=self._metric_names(recipe),
            **estimate_costs(
                graph,
                recipe,
                self.data,
                self.split.networks,
                len(self.parts[0].training),
                1 + self.refits,
            ),
        )

    def _decision(self, recipe: Recipe) -> Decision:
        """Weights that no longer bend the probabilities still decide the class."""
        if not (recipe.weigh_validation and recipe.class_weight):
            return self.decision
        weights = tuple(recipe.class_weight.get(i, 1.0) for i in range(self.problem.classes))
        return self.decision.model_copy(update={"weights": weights})

    def _check_recipe(self, recipe: Recipe) -> None:
        recipe.check(self.graph, has_validation=self.has_validation)
        check_promotion(self.request.promote, recipe, self.problem.task)
        origins.check_scores(recipe, self.problem.origin)
        if self.decision.goal and not self.has_validation:
            raise InvalidInput(
                "A threshold for a recall or a precision is fitted on held-out rows, and this job "
                "has none. Give a validation_split, or a probability as the threshold.",
                field="threshold",
            )

    def _check_data(self, loss: Loss) -> None:
        data = self.data
        check = DataCheck(
            self.graph, loss, self.preprocessing, self.problem.classes * self.has_labels
        )
        y = check.passed(data, self.problem.y)
        if self.asked_loss is None and not is_crossentropy(loss):
            architecture.check_reach(self.graph, y)
        if has_test_part(data):
            with within("", "The test part"):
                check.passed(part_of(data, "test")[0])
        if self.validation is not None:
            try:
                check.passed(self.validation)
            except InvalidInput as error:  # The job's settings suit its own data, so this is off.
                message = f"validation_dataset: {error.message}"
                raise InvalidInput(message, code=error.code, field="validation_dataset") from None

    def _metric_names(self, recipe: Recipe) -> list[str]:
        has_test = has_test_part(self.data) or self.split.test_fraction > 0
        prefixes = ["", *["val_"] * self.has_validation, *["test_"] * has_test]
        names = ["loss", *(metric.name for metric in recipe.metrics)]
        return [prefix + name for prefix in prefixes for name in names]

    def _settings(self, resolved: dict[str, Any]) -> dict[str, Any]:
        preprocessing, decision = self.preprocessing, self.decision
        positive = None if decision.positive is None else self.problem.labels[decision.positive]
        return (
            self.request.model_dump(mode="json", exclude={"architecture"})
            | resolved
            | {
                "designed": self.designed,
                "task": self.problem.task,
                "target": preprocessing.target.column.name if preprocessing else None,
                "features": preprocessing.names if preprocessing else None,
                "validation_split": None if self.split.folds else self.split.fraction,
                "folds": self.split.folds or None,
                "networks": self.split.networks,
                "refit": self.refits,
                "positive_class": positive,
                "threshold": decision.goal or decision.threshold,
                "split_by": self.split.as_asked(),
                "seed": self.seed,
                "split_seed": self.split.seed,
            }
        )

    def _warnings(self) -> list[dict[str, Any]]:
        warnings: list[dict[str, Any]] = []
        left_out = self.preprocessing.left_out if self.preprocessing and not self.start else {}
        for name, reason in [pair for pair in left_out.items() if pair[1] in _LEFT_OUT][:100]:
            message = (
                f"{quoted(name)} was left out, because {_LEFT_OUT[reason]}. "
                "To use it, name it in features."
            )
            warnings.append({"code": "column_left_out", "column": name, "message": message})
        if dropped := len(self.problem.y) - len(self.problem.rows):
            message = f"{dropped:,} row(s) have no target, and were dropped."
            warnings.append({"code": "rows_dropped", "rows": dropped, "message": message})
        if frozen := [] if self.start else architecture.frozen_at_random(self.graph):
            message = (
                f"The layers {quoted(frozen)} are frozen, so they keep their random first weights. "
                "To keep trained ones, name their version in from_version."
            )
            warnings.append({"code": "frozen_at_random", "layers": frozen, "message": message})
        request = self.request
        wanted = request.validation_split or self.holding_out.wants_validation
        if wanted and not self.has_validation and request.validation_split != 0:
            message = (
                f"{len(self.problem.rows)} rows are too few to split, so all of them train, and "
                "callbacks watch the training scores."
            )
            warnings.append({"code": "too_small_to_split", "message": message})
        return warnings


def _fitted_to_arrays(graph: Graph, x: np.ndarray) -> Graph:
    with within("architecture"):
        graph = graph if graph.has_input_shape else _with_row_shape(graph, x.shape[1:])
        graph.check_input(x)
    return graph


def _with_row_shape(graph: Graph, shape: tuple[int, ...]) -> Graph:
    """Grey images and plain series come without the channel axis that a convolution needs."""
    try:
        return graph.with_input_shape(shape)
    except InvalidInput:
        with suppress(InvalidInput):
            return graph.with_input_shape((*shape, 1))
        raise
