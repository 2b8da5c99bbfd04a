"""A version's contents: a network, with the processing of its inputs and outputs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import orjson

from chainrule.engine.fitting.recipe import read_loss
from chainrule.engine.fitting.targets import probability_source
from chainrule.engine.graph import Graph
from chainrule.engine.graph.network import Network
from chainrule.errors import InvalidInput, check_format
from chainrule.formats.keras import (
    read_architecture,
    read_own_weights,
    write_architecture,
    write_weights,
)
from chainrule.inputs import Instances, Label, Preprocessing
from chainrule.inputs.image import Pixels
from chainrule.model.classifier import Classifier, Decision
from chainrule.model.forecaster import Forecaster
from chainrule.model.graph_edits import rebuilt
from chainrule.model.input_range import InputRange
from chainrule.model.origins import Origin, with_origins, without_origins
from chainrule.model.plain_inputs import as_network_input
from chainrule.model.prediction import Prediction
from chainrule.model.task import Task, output_tasks, task_of
from chainrule.model.used_rows import UsedRows
from chainrule.records import as_matrix, fields_of
from chainrule.tabular.reading.photos import FILE
from chainrule.tabular.table import Column, Table

FORMAT = 2
Warnings = list[dict[str, Any]]


@dataclass(frozen=True)
class TrainedModel:
    network: Network
    task: Task
    preprocessing: Preprocessing | None = None
    # The loss, optimizer and metrics, as `compile` takes them.
    compile_config: dict[str, Any] | None = None
    decision: Decision = Decision()  # noqa: RUF009
    target_origin: Origin = None
    # Keyed by input name. A network's only input has the empty name.
    input_ranges: dict[str, InputRange] = field(default_factory=dict)
    # Serving never needs the used rows, so they are read on demand.
    read_used_rows: Callable[[], UsedRows] = UsedRows
    # Each output's task, by name, if there are several outputs.
    tasks: dict[str, Task] = field(default_factory=dict)
    # For a network that takes arrays: what it expects of a photo, if a user has said.
    stated_pixels: Pixels | None = None
    forecaster: Forecaster | None = None

    @classmethod
    def of(cls, network: Network, compile_config: dict[str, Any] | None = None) -> Self:
        """Wrap a network whose weights no job has trained."""
        named = (compile_config or {}).get("loss")
        graph, loss = network.graph, None if named is None else read_loss(named)
        task, tasks = task_of(graph, loss), output_tasks(graph, loss)
        return cls(network, task, compile_config=compile_config, tasks=tasks)

    @cached_property
    def heads(self) -> dict[str, "TrainedModel"]:
        """For each of several outputs, a model that gives only that output."""
        losses, graphs = (self.compile_config or {}).get("loss", {}), self.network.graph.heads
        return {
            name: TrainedModel(
                rebuilt(graphs[name], self.network), task, None, {"loss": losses.get(name)}
            )
            for name, task in self.tasks.items()
        }

    def with_weights(self, network: Network) -> Self:
        """A copy with new weights, without the old threshold, input ranges and used rows."""
        decision = Decision(positive=self.decision.positive)
        forgotten: dict[str, Any] = {"input_ranges": {}, "read_used_rows": UsedRows}
        return replace(self, network=network, decision=decision, **forgotten)

    @cached_property
    def gives_logits(self) -> bool:
        named = (self.compile_config or {}).get("loss")
        from_logits = named is not None and getattr(read_loss(named), "from_logits", False)
        return from_logits and not probability_source(self.network.graph)

    @cached_property
    def classifier(self) -> Classifier | None:
        graph = self.network.graph
        if self.task != "classification":
            return None
        names = self.preprocessing and self.preprocessing.target.classes
        names = names or list(range(max(2, graph.output_shape[0] or 0)))
        return Classifier(names, self.gives_logits, bool(probability_source(graph)), self.decision)

    @property
    def class_names(self) -> list[Label] | None:
        return self.classifier.names if self.classifier else None

    @property
    def target(self) -> str | None:
        if self.forecaster:
            return self.forecaster.window.target.name
        return self.preprocessing.target.column.name if self.preprocessing else None

    @cached_property
    def features(self) -> list[str] | None:
        return self.preprocessing.names if self.preprocessing else None

    @cached_property
    def columns(self) -> list[Column]:
        """The types with which a table file must be read for this model."""
        if self.forecaster:
            return self.forecaster.window.columns
        return self.preprocessing.columns if self.preprocessing else []

    @cached_property
    def feature_types(self) -> dict[str, str]:
        features = self.preprocessing.features if self.preprocessing else []
        return {feature.name: feature.column.type for feature in features}

    @property
    def pixels(self) -> Pixels | None:
        photo = self.preprocessing and self.preprocessing.photo
        return photo.pixels if photo else self.stated_pixels

    @property
    def input_origins(self) -> list[float] | None:
        return self.preprocessing.encoder.origins if self.preprocessing else None

    def exported(self) -> Network:
        """The network as Keras gets it."""
        graph = with_origins(self.network.graph, self.input_origins, self.target_origin)
        return self.network if graph is self.network.graph else rebuilt(graph, self.network)

    def describe(self) -> dict[str, Any]:
        graph, preprocessing = self.network.graph, self.preprocessing
        facts = {
            "task": self.task,
            "class_names": self.class_names,
            "features": self.features,
            **describe_inputs_and_outputs(graph),
            "parameters": graph.parameter_count,
            "pixels": self.pixels,
        }
        if self.forecaster:
            return facts | {"target": self.target, "forecast": self.forecaster.describe()}
        if not preprocessing:
            return facts
        dtypes = {"number": "float32", "boolean": "bool"}
        inputs = [feature.describe() for feature in preprocessing.features]
        return facts | {
            "target": self.target,
            "inputs": [
                each | {"shape": [], "dtype": dtypes.get(each["type"], "string")} for each in inputs
            ],
            "left_out": preprocessing.left_out,
        }

    def refuse_forecaster(self, field: str | None = None) -> None:
        """Raise if this is a forecast model, for operations that predict row by row."""
        if self.forecaster:
            raise InvalidInput(
                "This version continues series. Use POST /models/{name}/forecast, or evaluate it. "
                "For newer data, train it anew.",
                code="is_a_forecast",
                field=field,
            )

    def encode(
        self, instances: Instances, strict: bool = False, first_row: int = 0
    ) -> tuple[np.ndarray, Warnings]:
        """What the network takes for these rows. Warnings count rows from `first_row`."""
        self.refuse_forecaster()
        if self.preprocessing:
            x, warnings = self.preprocessing.encode(instances, first_row)
            x = self.preprocessing.for_network(x)
        else:
            x, warnings = (
                as_network_input(self.network.graph, instances, self.pixels, first_row),
                [],
            )
        self.network.graph.check_input(x)
        if self.input_ranges and x.size:
            for name, values in self.named_inputs(x).items():
                warnings += self.input_ranges[name].warnings(values, first_row, name or "x")
        if strict and warnings:
            raise _strictly_refused(warnings)
        return x, warnings

    def named_inputs(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """The arrays by input name. A sole input has the empty name, whatever `x` calls it."""
        fields = fields_of(x)
        return fields if len(fields) > 1 else {"": fields.popitem()[1]}

    def predict(self, instances: Instances, strict: bool = False, first_row: int = 0) -> Prediction:
        x, warnings = self.encode(instances, strict, first_row)
        outputs = self.network.predict(x)
        finite = np.isfinite(as_matrix(outputs) if self.tasks else outputs)
        if np.count_nonzero(finite) < finite.size:
            row = first_row + int(np.argwhere(~finite)[0, 0])
            raise InvalidInput(
                f"The prediction for row {row} overflows. Check the size of that row's values.",
                code="not_finite",
                field=f"instances.{row}",
            )
        if self.target_origin is not None:
            outputs = outputs.astype(float) + self.target_origin
        has_files = (
            isinstance(instances, Table) and instances.photo_column and FILE.name in instances.names
        )
        files = instances.arrow[FILE.name].to_pylist() if has_files else None  # type: ignore[union-attr]
        return Prediction(outputs, self.classifier, warnings, files)

    def to_files(self) -> dict[str, bytes]:
        facts = {
            "format": FORMAT,
            "compile_config": self.compile_config,
            "task": self.task,
            "has_preprocessing": self.preprocessing is not None,
            "decision": self.decision.model_dump(),
            "target_origin": self.target_origin,
            "input_ranges": {name: each.model_dump() for name, each in self.input_ranges.items()},
            "tasks": self.tasks,
            "pixels": self.stated_pixels,
        }
        network = self.exported()
        files = {
            "architecture.json": write_architecture(network.graph).encode(),
            "weights.h5": write_weights(network, self.compile_config),
            "model.json": orjson.dumps(facts),
            "used_rows.npz": self.read_used_rows().to_bytes(),
        }
        if self.preprocessing:
            inputs = {"inputs": self.preprocessing.encoder.names}
            files["preprocessing.json"] = orjson.dumps(self.preprocessing.as_json() | inputs)
        return files | (self.forecaster.to_files() if self.forecaster else {})

    @classmethod
    def from_files(cls, read: Callable[[str], bytes]) -> Self:
        facts = orjson.loads(read("model.json"))
        check_format(facts["format"], FORMAT, "version")
        preprocessing = None
        if facts["has_preprocessing"]:
            preprocessing = Preprocessing.from_json(orjson.loads(read("preprocessing.json")))
        origin = facts.get("target_origin")
        graph = read_architecture(read("architecture.json").decode())
        graph = without_origins(
            graph, preprocessing.encoder.origins if preprocessing else None, origin
        )
        network = read_own_weights(graph, read("weights.h5"))

        def read_used_rows() -> UsedRows:
            if facts["format"] > 1:
                return UsedRows.from_bytes(read("used_rows.npz"))
            has_rows = facts["has_trained_rows"]
            return UsedRows.from_format_1(read("trained_rows.npy")) if has_rows else UsedRows()

        return cls(
            network,
            # Format 1 has no task for weights that no job trained.
            facts["task"] or cls.of(network, facts["compile_config"]).task,
            preprocessing,
            facts["compile_config"],
            Decision.parse(facts.get("decision", {})),
            origin,
            {name: InputRange.parse(each) for name, each in facts.get("input_ranges", {}).items()},
            read_used_rows,
            facts.get("tasks", {}),
            facts.get("pixels"),
            Forecaster.from_files(read) if facts["task"] == "forecast" else None,
        )


def describe_inputs_and_outputs(graph: Graph) -> dict[str, Any]:
    """`input_shape` and `output_shape` are those of the only input or output, or else None."""
    dtypes = [getattr(graph.layers[name], "dtype", "") for name in graph.inputs]
    inputs = zip(graph.inputs, graph.input_shapes, dtypes, strict=True)
    outputs = zip(
        graph.output_names, graph.output_shapes, ["float32"] * len(graph.outputs), strict=True
    )
    facts: dict[str, Any] = {}
    for key, ends in (("input", inputs), ("output", outputs)):
        listed = [
            {"name": name, "shape": [1] if dtype == "string" else list(shape), "dtype": dtype}
            for name, shape, dtype in ends
        ]
        facts |= {f"{key}s": listed, f"{key}_shape": None if listed[1:] else listed[0]["shape"]}
    return facts


def _strictly_refused(warnings: Warnings) -> InvalidInput:
    first = warnings[0]
    return InvalidInput(
        f"Row {first['row']}: {first['message']} With strict, every warning is an error.",
        code=first["code"],
        details=[{"field": f"instances.{w['row']}.{w['column']}", **w} for w in warnings[:20]],
    )
