"""Checking a job against its data and resolving every setting, before anything is queued."""

import math
import secrets
from typing import Any

import numpy as np

from chainrule.engine.graph import Graph
from chainrule.engine.losses import Loss, is_crossentropy
from chainrule.engine.recipe import Recipe
from chainrule.errors import InvalidInput, Schema, quoted, suggest, within
from chainrule.formats.arrays import ArrayData
from chainrule.formats.keras import write_architecture
from chainrule.limits import LAYERS, PARAMETERS, check_limit
from chainrule.tabular.preprocessing import Preprocessing
from chainrule.tabular.preprocessing.fitting import fit_preprocessing
from chainrule.tabular.table import Table
from chainrule.training import design, networks, recipes
from chainrule.training.evaluation import as_loss_takes, check_examples
from chainrule.training.examples import IN_MEMORY_BYTES, Data, rows_with_target, targets_of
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
            asked = self.inherited.get("loss") if request.loss is None else request.loss
            self.asked_loss = None if asked is None else Loss.from_keras(asked)
        if graph and isinstance(data, ArrayData):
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
        self.has_labels = bool(self.problem.classes and (self.designed or self.preprocessing))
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
        self._check_promotion(recipe)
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
            **self._costs(recipe),
        )

    def _check_data(self, loss: Loss) -> None:
        parts: list[tuple[str, Data]] = [("", self.data)]
        if isinstance(self.data, ArrayData) and self.data.x_test is not None and self.has_test:
            parts.append(("The test part", ArrayData(self.data.x_test, self.data.y_test)))
        for subject, data in parts:
            with within("", subject):
                self._check_part(data, loss)
        if self.validation is not None:
            with within("validation_dataset", "validation_dataset"):
                self._check_part(self.validation, loss)

    def _check_part(self, data: Data, loss: Loss) -> None:
        y = self.problem.y if data is self.data else targets_of(data, self.preprocessing)
        if isinstance(data, Table):
            assert self.preprocessing
            y = y[rows_with_target(data, y)]
            x = self.preprocessing.check(data)
        else:
            x = data.x
        is_positions = self.problem.classes and y.size == len(y)
        if self.has_labels and is_positions:
            if not 0 <= y.min() <= y.max() < self.problem.classes:
                raise InvalidInput(
                    f"The training labels run from 0 to {self.problem.classes - 1}, and these "
                    f"from {y.min():g} to {y.max():g}. Renumber them.",
                    code="label_out_of_range",
                )
            y = as_loss_takes(y[:1_000], self.graph, loss, are_labels=True)
        check_examples(self.graph, loss, x, y)
        if not is_crossentropy(loss):
            networks.check_reach(self.graph, y)

    def _check_promotion(self, recipe: Recipe) -> None:
        always = ("accuracy", "log_loss") if self.problem.classes else ("rmse", "mae", "r2")
        scores = ["loss", *always, *(metric.name for metric in recipe.metrics)]
        metric = self.request.promote.metric if self.request.promote else None
        if metric is not None and metric not in scores:
            message = f"No score is named {quoted(metric)}. {suggest(metric, scores)}"
            raise InvalidInput(message, field="promote.metric")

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

    def _costs(self, recipe: Recipe) -> dict[str, int]:
        count, rows = self.split.networks, len(self.parts[0].training)
        graph = self.graph
        if isinstance(self.data, ArrayData):
            graph = graph.sized_for(graph.shaped(self.data.x).shape[1:])
        fix = "Use fewer folds or a smaller network."
        check_limit(count * graph.parameter_count, PARAMETERS, "The folds' parameter count", fix)
        check_limit(count * (len(graph.nodes) - 1), LAYERS - 1, "The folds' layer count", fix)
        batch_size = min(recipe.batch_size, rows)
        # Weights, gradients, optimizer state, the best epoch, and a checkpoint's copy of them.
        weights = 4 * 10 * graph.parameter_count
        # Outputs and their gradients, for the full batch and for the last one.
        batches = 4 * 2 * (batch_size + rows % batch_size) * graph.values_per_row
        encoded = 4 * self.data.rows * self.preprocessing.encoder.width if self.preprocessing else 0
        per_row = 32 + 8 * math.prod(size or 1 for size in graph.output_shape) * (
            not self.problem.classes
        )
        work_per_step = 3 * graph.multiply_adds * batch_size
        return {
            "memory_bytes": count * (weights + batches + 32 * rows)
            + per_row * rows
            + min(encoded, IN_MEMORY_BYTES),
            "work_per_step": work_per_step,
            "work": min(
                2**62, work_per_step * math.ceil(rows / batch_size) * recipe.epochs * count
            ),
        }


def _fitted_to_arrays(graph: Graph, x: np.ndarray) -> Graph:
    with within("architecture"):
        graph = graph if graph.has_input_shape else graph.with_input_shape(x.shape[1:])
        graph.check_input(x)
    return graph
