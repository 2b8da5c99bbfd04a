"""Checking a job against its data and resolving every setting, before anything is queued."""

import secrets
from typing import Any, NamedTuple

import numpy as np

from chainrule.data import Data, has_test_part, part_of, validation_for
from chainrule.engine.fitting.losses import (
    CategoricalCrossentropy,
    Loss,
    MeanSquaredError,
    SparseCategoricalCrossentropy,
    is_crossentropy,
)
from chainrule.engine.fitting.recipe import Recipe, read_loss
from chainrule.engine.graph import Graph
from chainrule.errors import InvalidInput, within
from chainrule.formats.arrays import ArrayData
from chainrule.formats.arrays.stored import WEIGHTS
from chainrule.formats.keras import write_architecture
from chainrule.formats.pretrained import base_graph
from chainrule.inputs import Preprocessing
from chainrule.model import origins
from chainrule.model.classifier import Decision
from chainrule.model.evaluation import stored_loss
from chainrule.model.examples import suited_to, weights_of
from chainrule.model.outputs import compile_outputs, for_one_output, written_loss
from chainrule.model.task import output_tasks
from chainrule.model.trained import TrainedModel
from chainrule.tabular.table import Table
from chainrule.training.plan import Plan
from chainrule.training.planning import (
    architecture,
    checks,
    columns,
    default_network,
    designs,
    fit_settings,
    photos,
    text_network,
    texts,
    transfer,
)
from chainrule.training.planning.decisions import plan_decision
from chainrule.training.planning.holding_out import HoldingOut
from chainrule.training.planning.problem import read_problem
from chainrule.training.planning.table_inputs import TableInputs
from chainrule.training.planning.warnings import plan_warnings
from chainrule.training.request import JobRequest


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
    """`start` is the version named by from_version. Its graph serves unless the job has one."""
    if start:
        start.refuse_forecaster("from_version")
    if start and start.preprocessing and isinstance(data, Table):
        data = start.preprocessing.aligned(data)
    graph = start.network.graph if start and request.architecture is None else graph
    validation = validation_for(
        request.validation_split is not None or bool(request.folds), data, validation
    )
    data, validation = suited_to(graph, data), suited_to(graph, validation)
    return _Planner(request, data, graph, start, validation, trial or Trial(None, False)).plan()


class _Planner:
    def __init__(
        self,
        request: JobRequest,
        data: Data,
        graph: Graph | None,
        source: TrainedModel | None,
        validation: Data | None,
        trial: Trial,
    ) -> None:
        # A new architecture takes only weights and features from its source, and no settings.
        start = source if request.architecture is None else None
        if source and source.target and not start and request.target is None:
            request = request.model_copy(update={"target": source.target})
        self.request, self.data, self.validation, self.trial = request, data, validation, trial
        self.source, self.start, self.designed = source, start, graph is None
        self.inherited = (start.compile_config if start else None) or {}
        self.seed = secrets.randbelow(2**31) if request.seed is None else request.seed
        checks.check_request(request, data, graph)
        if graph and isinstance(data, ArrayData) and not (start and start.preprocessing):
            graph = architecture.fitted_to_arrays(graph, data.x)
        self.by_output, self.asked_loss = self._asked_loss(graph)
        self.problem = read_problem(request, data, graph, self.asked_loss, start)
        self.decision = plan_decision(request, self.problem, start)
        self.is_weighted = weights_of(data, request.sample_weight, self.problem.rows) is not None
        self.inputs, self.base, looked_up = None, None, []
        if isinstance(data, Table) and (target := self.problem.target):
            self.inputs = TableInputs(request, data, target, graph, is_trained=bool(source))
            self.base = photos.base_of(request, data, graph)
            named = columns.input_columns(graph, data, request)
            looked_up = columns.looked_up_columns(graph, named, data)
        self.design = self._design() if self.designed else None
        self.holding_out = HoldingOut(
            request,
            data,
            self.problem,
            self.seed,
            design=self.design,
            is_validated=validation is not None,
            fits_threshold=bool(self.decision.goal),
            competes=trial.competes,
            looked_up=looked_up,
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
        self.graph = transfer.with_frozen_layers(self._graph(graph, training_rows), request)
        self.transferred = None
        if source and not start:
            self.transferred = transfer.matching_layers(self.graph, source.network.graph)

    def _asked_loss(self, graph: Graph | None) -> tuple[dict[str, Any] | None, Loss | None]:
        """The settings of several outputs, and the loss that the job or its version names."""
        request = self.request
        y = self.data.y if isinstance(self.data, ArrayData) else None
        if graph and graph.outputs[1:]:
            if y is None:
                return None, None
            given = request.model_dump(include={"loss", "loss_weights", "metrics"})
            settings = compile_outputs(graph, y, self.inherited, **given)
            return settings, read_loss(settings["loss"], settings["loss_weights"])
        if request.loss is None:
            return None, stored_loss(self.inherited, graph, y) if graph else None
        named = for_one_output(graph, request.loss, "loss")
        with within("loss", "loss"):
            return None, Loss.from_keras(named)

    def _design(self) -> designs.Design:
        if self.base:
            return designs.OnFrozenBase()
        if not (self.inputs and self.inputs.texts):
            return designs.Design()
        return designs.TextAlone() if self.inputs.has_text_alone else designs.TextBesideColumns()

    def _preprocessing(self, graph: Graph | None, rows: np.ndarray) -> Preprocessing | None:
        request, source, inputs = self.request, self.source, self.inputs
        if source and source.preprocessing and request.pixels not in (None, source.pixels):
            message = f"The version's network takes pixels of {source.pixels}. Leave out pixels."
            raise InvalidInput(message, field="pixels")
        if self.start and self.start.preprocessing:
            return self.start.preprocessing
        if not inputs:
            return None
        if source and source.preprocessing:
            return transfer.with_target(source.preprocessing, inputs.target, request)
        if inputs.table.photo_column:
            return photos.photo_preprocessing(request, inputs.table, inputs.target, graph, source)
        structure = self.split.structure
        return inputs.fit(rows, structure, self.parts[0].training if structure.time else rows)

    def _designed_graph(self, rows: np.ndarray) -> Graph:
        problem, preprocessing = self.problem, self.preprocessing
        outputs, activation = architecture.designed_output(problem, self.asked_loss)
        last = default_network.output_layers(outputs, activation)
        if self.base:
            return photos.designed_on_base(self.base, last[0])
        if isinstance(self.data, ArrayData):
            shape, scaling = self.data.x.shape[1:], default_network.array_scaling(self.data.x, rows)
        else:
            assert preprocessing
            shape, scaling = preprocessing.row_shape, [photos.SCALING] * bool(preprocessing.photo)
        if preprocessing and preprocessing.rich and not preprocessing.photo:
            shape = (preprocessing.encoder.plain_width,)
            hidden = default_network.hidden_layers(shape, activation, len(rows), self.regularised)
            return text_network.text_graph(preprocessing, hidden, last[0], problem.classes)
        hidden = default_network.hidden_layers(shape, activation, len(rows), self.regularised)
        return default_network.designed_graph(shape, [*scaling, *hidden, *last])

    def _graph(self, graph: Graph | None, rows: np.ndarray) -> Graph:
        problem, loss, preprocessing = self.problem, self.asked_loss, self.preprocessing
        if graph is None:
            graph = self._designed_graph(rows)
        elif preprocessing:
            # Weights from arrays were trained on values as they are.
            is_trained = bool(self.start or (self.source and not self.source.preprocessing))
            graph = origins.without_origin_layers(graph) if self.source else graph
            graph = photos.on_base(self.base, graph) if self.base else graph
            graph = texts.with_vocabularies(graph, preprocessing)
            graph = architecture.graph_for_table(graph, preprocessing, is_trained=is_trained)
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
        smooths = self.regularised and not (
            self.asked_loss or request.class_weight or self.is_weighted
        )
        given = fit_settings.Context(
            problem,
            graph,
            self.parts[0].training,
            self.has_validation,
            self.design or designs.continuing(graph, self.preprocessing, request.optimizer is None),
            self.designed,
            bool(self.split.structure.time),
            self.inherited,
            self.by_output,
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
            preprocessing=self.preprocessing.unfitted().as_json() if self.preprocessing else None,
            task=problem.task,
            split=self.split,
            recipe=written,
            compile_config=(self.by_output or {"loss": written_loss(loss)})
            | {"optimizer": optimizer, "metrics": fit["metrics"]},
            tasks=output_tasks(graph, loss, problem.y),
            sample_weight=request.sample_weight,
            transferred=self.transferred,
            base=self.base,
            pixels=None
            if self.preprocessing
            else request.pixels or (self.source and self.source.pixels),
            has_labels=self.has_labels,
            regularised=self.regularised,
            max_seconds=request.max_seconds,
            decision=self._decision(recipe),
            target_origin=problem.origin,
            refits=self.refits,
            refits_on_test=self.refits and not request.promote,
            has_default_schedule=bool(given.design)
            and not (request.optimizer or recipe.reduce_lr_on_plateau),
            fits_ratios=default_network.gives_ratios(graph)
            and not (request.loss or request.architecture)
            and isinstance(loss, MeanSquaredError)
            and problem.y[problem.rows].min() >= 0,
            rank_by=self.trial.metric,
            competes=self.trial.competes,
            settings=self._settings(resolved),
            warnings=self._warnings(),
            epochs=recipe.epochs,
            metric_names=self._metric_names(recipe),
            **checks.estimate_costs(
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
        checks.check_promotion(self.request.promote, recipe, self.problem.task)
        origins.check_scores(recipe, self.problem.origin)
        if self.decision.goal and not self.has_validation:
            raise InvalidInput(
                "A threshold for a recall or a precision is fitted on held-out rows, and this job "
                "has none. Give a validation_split, or a probability as the threshold.",
                field="threshold",
            )

    def _check_data(self, loss: Loss) -> None:
        data = self.data
        check = checks.DataCheck(
            self.graph,
            loss,
            self.preprocessing,
            self.problem.classes * self.has_labels,
            self.request.sample_weight,
        )
        y = check.passed(data, self.problem.y)
        if self.asked_loss is None and not is_crossentropy(loss):
            architecture.check_output_range(self.graph, y)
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
        return [prefix + name for prefix in prefixes for name in recipe.score_names]

    def _settings(self, resolved: dict[str, Any]) -> dict[str, Any]:
        preprocessing, decision = self.preprocessing, self.decision
        positive = None if decision.positive is None else self.problem.labels[decision.positive]
        return (
            self.request.model_dump(mode="json", exclude={"architecture"})
            | resolved
            | {
                "designed": self.designed,
                "base": self.base,
                "pixels": preprocessing.photo.pixels
                if preprocessing and preprocessing.photo
                else self.request.pixels,
                "sample_weight": self.request.sample_weight
                or (WEIGHTS if self.is_weighted else None),
                "transferred_layers": self.transferred,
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
        request, is_inherited = self.request, bool(self.source and self.source.preprocessing)
        at_random = [] if self.start else architecture.frozen_at_random(self.graph)
        given = base_graph(self.base).layers if self.base else self.transferred or ()
        wanted = request.validation_split or self.holding_out.wants_validation
        return plan_warnings(
            self.problem,
            self.graph,
            None if is_inherited else self.preprocessing,
            [name for name in at_random if name not in given],
            bool(wanted and not self.has_validation and request.validation_split != 0),
        )
