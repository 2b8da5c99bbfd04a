"""Checking a job against its data and resolving every setting, before anything is queued."""

import secrets
from contextlib import suppress
from typing import Any

import numpy as np

from chainrule.engine.graph import Graph
from chainrule.engine.losses import (
    CategoricalCrossentropy,
    Loss,
    SparseCategoricalCrossentropy,
    is_crossentropy,
)
from chainrule.engine.recipe import Recipe
from chainrule.errors import InvalidInput, Schema, quoted, within
from chainrule.formats.arrays import ArrayData
from chainrule.formats.keras import write_architecture
from chainrule.tabular.preprocessing import Preprocessing
from chainrule.tabular.preprocessing.fitting import fit_preprocessing
from chainrule.tabular.table import Table
from chainrule.training import design, networks, recipes
from chainrule.training.checks import DataCheck, check_promotion, estimate_costs
from chainrule.training.evaluation import stored_loss
from chainrule.training.examples import Data, part_of
from chainrule.training.holdout import choose_split, wants_validation
from chainrule.training.model import TrainedModel
from chainrule.training.problem import read_problem
from chainrule.training.request import JobRequest, Task
from chainrule.training.splits import Split, training_rows_of

_LEFT_OUT = {
    "constant": "it has one value in every training row",
    "identifier": "it looks like an identifier",
    "text": "it holds free text",
}


class Plan(Schema):
    """All that a worker needs besides the data. Every attempt at a job follows the same plan."""

    format: int = 1
    architecture: str
    preprocessing: dict[str, Any] | None
    task: Task
    split: Split
    recipe: dict[str, Any]
    compile_config: dict[str, Any]
    # Whether y holds class positions that a loss may need as one-hot rows.
    has_labels: bool
    # Whether training uses the designed penalty and smoothing, which the result then sheds.
    regularised: bool
    max_seconds: float | None

    settings: dict[str, Any]
    warnings: list[dict[str, Any]]
    epochs: int
    metric_names: list[str]
    memory_bytes: int
    # In multiply-adds.
    work_per_step: int
    work: int


def make_plan(
    request: JobRequest,
    data: Data,
    *,
    graph: Graph | None = None,
    start: TrainedModel | None = None,
    validation: Data | None = None,
) -> Plan:
    """`start` is the version named by from_version, and overrides `graph`."""
    return _Planner(
        request, data, start.network.graph if start else graph, start, validation
    ).plan()


class _Planner:
    def __init__(
        self,
        request: JobRequest,
        data: Data,
        graph: Graph | None,
        start: TrainedModel | None,
        validation: Data | None,
    ) -> None:
        self.request, self.data, self.start, self.validation = request, data, start, validation
        self.designed = graph is None
        self.inherited = (start.compile_config if start else None) or {}
        self.seed = secrets.randbelow(2**31) if request.seed is None else request.seed
        self.has_test = isinstance(data, ArrayData) and data.y_test is not None
        with within("loss", "loss"):
            self.asked_loss = None if request.loss is None else Loss.from_keras(request.loss)
        if start and request.loss is None:
            y = data.y if isinstance(data, ArrayData) else None
            self.asked_loss = stored_loss(self.inherited, start.network.graph, y)
        if graph and isinstance(data, ArrayData) and not (start and start.preprocessing):
            graph = _fitted_to_arrays(graph, data.x)
        self.problem = read_problem(request, data, graph, self.asked_loss, start)
        width = len(data.columns) if isinstance(data, Table) else data.x[0].size
        self.split = choose_split(
            request,
            self.seed,
            len(self.problem.rows),
            width,
            designed=self.designed,
            has_test=self.has_test,
        )
        self.parts = self.split.parts(self.problem.y, self.problem.rows)
        self.has_validation = validation is not None or len(self.parts[0].validation) > 0
        self.regularised = self.designed and bool(self.split.folds) and request.folds is None
        training_rows = training_rows_of(self.parts)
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
        return fit_preprocessing(
            self.data,
            rows,
            self.problem.target,
            features=self.request.features,
            ignore=self.request.ignore,
            scaled=self.designed,
            width=networks.fixed_width(graph),
        )

    def _graph(self, graph: Graph | None, rows: np.ndarray) -> Graph:
        problem, loss, preprocessing = self.problem, self.asked_loss, self.preprocessing
        if graph is None:
            if isinstance(self.data, ArrayData):
                shape, scaling = self.data.x.shape[1:], design.array_scaling(self.data.x, rows)
            else:
                shape, scaling = (preprocessing.encoder.width if preprocessing else 0,), []
            graph = networks.design_graph(
                problem, shape, scaling, loss, rows=len(rows), sparse=self.regularised
            )
        elif preprocessing:
            graph = networks.graph_for_table(graph, preprocessing, is_trained=bool(self.start))
            networks.check_outputs(graph, problem)
        is_ours_to_scale = (self.designed or preprocessing) and not self.start
        if is_ours_to_scale and not problem.classes and not (loss and is_crossentropy(loss)):
            graph = networks.with_target_units(graph, problem.y, rows)
        return graph

    def plan(self) -> Plan:
        request, problem, graph = self.request, self.problem, self.graph
        loss = self.asked_loss or recipes.default_loss(graph, problem)
        self._check_data(loss)
        if request.task == "regression" and isinstance(loss, SparseCategoricalCrossentropy):
            raise InvalidInput(
                "The network has a unit for each class and the targets are class numbers, so this "
                "is classification. Leave out task, or end the network in one linear unit.",
                field="task",
            )
        smooths = self.regularised and not (self.asked_loss or request.class_weight)
        given = recipes.Circumstances(
            problem,
            graph,
            self.parts[0].training,
            self.has_validation,
            self.designed,
            self.inherited,
        )
        fit = recipes.fit_settings(
            request, recipes.smoothed(loss, problem) if smooths else loss, given
        )
        recipe = Recipe.parse(fit | {"seed": self.seed})
        recipe.check(graph, has_validation=self.has_validation)
        check_promotion(request.promote, recipe, problem.task)
        resolved = recipes.resolved(fit, recipe, problem)
        # A designed schedule is cut to this job's length, and would not suit a later one.
        optimizer = "adam" if self.designed and not request.optimizer else resolved["optimizer"]
        return Plan(
            architecture=write_architecture(graph),
            preprocessing=self.preprocessing.as_json() if self.preprocessing else None,
            task=problem.task,
            split=self.split,
            recipe=fit | {"seed": self.seed},
            compile_config={
                "loss": recipes.written_loss(loss),
                "optimizer": optimizer,
                "metrics": fit["metrics"],
            },
            has_labels=self.has_labels,
            regularised=self.regularised,
            max_seconds=request.max_seconds,
            settings=self._settings(resolved),
            warnings=self._warnings(),
            epochs=recipe.epochs,
            metric_names=self._metric_names(recipe),
            **estimate_costs(
                graph, recipe, self.data, self.split.networks, len(self.parts[0].training)
            ),
        )

    def _check_data(self, loss: Loss) -> None:
        data = self.data
        check = DataCheck(
            self.graph, loss, self.preprocessing, self.problem.classes * self.has_labels
        )
        y = check.passed(data, self.problem.y)
        if self.asked_loss is None and not is_crossentropy(loss):
            networks.check_reach(self.graph, y)
        if self.has_test:
            with within("", "The test part"):
                check.passed(part_of(data, "test")[0])
        if self.validation is not None:
            try:
                check.passed(self.validation)
            except InvalidInput as error:  # The job's settings suit its own data, so this is off.
                message = f"validation_dataset: {error.message}"
                raise InvalidInput(message, code=error.code, field="validation_dataset") from None

    def _metric_names(self, recipe: Recipe) -> list[str]:
        prefixes = ["", *["val_"] * self.has_validation, *["test_"] * self.has_test]
        names = ["loss", *(metric.name for metric in recipe.metrics)]
        return [prefix + name for prefix in prefixes for name in names]

    def _settings(self, resolved: dict[str, Any]) -> dict[str, Any]:
        preprocessing = self.preprocessing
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
        request = self.request
        wanted = request.validation_split or wants_validation(request) or self.designed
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
