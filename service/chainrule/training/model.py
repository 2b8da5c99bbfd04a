"""A version's contents: a network, and whatever stands between it and users' rows."""

import io
import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import orjson

from chainrule.engine.network import Network
from chainrule.engine.targets import probability_source
from chainrule.errors import InvalidInput
from chainrule.formats.keras import (
    read_architecture,
    read_own_weights,
    write_architecture,
    write_weights,
)
from chainrule.tabular.preprocessing import Instances, Label, Preprocessing
from chainrule.tabular.table import Column, Table
from chainrule.training.evaluation import evaluation
from chainrule.training.examples import Data, completed, part_of, read_examples
from chainrule.training.fingerprints import among
from chainrule.training.request import KerasObject, Task

FORMAT = 1
Warnings = list[dict[str, Any]]


@dataclass(slots=True)
class Prediction:
    predictions: np.ndarray
    class_names: list[Label] | None
    warnings: Warnings
    # Where one output's answer turns to the second class.
    threshold: float = 0.5

    @property
    def classes(self) -> list[Label] | None:
        if (names := self.class_names) is None:
            return None
        if self.predictions.shape[1] == 1:
            return [names[value > self.threshold] for value in self.predictions.ravel().tolist()]
        return [names[position] for position in self.predictions.argmax(axis=1).tolist()]


@dataclass(frozen=True)
class TrainedModel:
    network: Network
    preprocessing: Preprocessing | None = None
    # The loss, optimizer and metrics, as `compile` takes them.
    compile_config: dict[str, Any] | None = None
    # None where no job has said, as for imported weights.
    trained_task: Task | None = None
    # Serving never needs these fingerprints, so they are read on demand.
    read_trained_rows: Callable[[], np.ndarray] | None = None

    @cached_property
    def gives_logits(self) -> bool:
        loss = (self.compile_config or {}).get("loss")
        from_logits = isinstance(loss, dict) and loss.get("config", {}).get("from_logits")
        return bool(from_logits) and not probability_source(self.network.graph)

    @cached_property
    def task(self) -> Task:
        if self.trained_task:
            return self.trained_task
        graph = self.network.graph
        source, shape = probability_source(graph), graph.output_shape
        loss = str((self.compile_config or {}).get("loss")).lower()
        one_of_many = (source == "softmax" or "categorical" in loss) and shape != (1,)
        yes_or_no = (source == "sigmoid" or self.gives_logits) and shape == (1,)
        is_classifier = len(shape) == 1 and shape[0] and (one_of_many or yes_or_no)
        return "classification" if is_classifier else "regression"

    @cached_property
    def class_names(self) -> list[Label] | None:
        if self.preprocessing:
            return self.preprocessing.target.classes
        if self.task == "regression":
            return None
        return list(range(max(2, self.network.graph.output_shape[0] or 0)))

    @cached_property
    def features(self) -> list[str] | None:
        return self.preprocessing.names if self.preprocessing else None

    @cached_property
    def columns(self) -> list[Column]:
        """The types with which a table file must be read for this model."""
        return self.preprocessing.columns if self.preprocessing else []

    @cached_property
    def feature_types(self) -> dict[str, str]:
        features = self.preprocessing.features if self.preprocessing else []
        return {feature.name: feature.column.type for feature in features}

    def describe(self) -> dict[str, Any]:
        graph, preprocessing = self.network.graph, self.preprocessing
        facts = {
            "task": self.task,
            "class_names": self.class_names,
            "features": self.features,
            "input_shape": list(graph.input_shape),
            "output_shape": list(graph.output_shape),
            "parameters": graph.parameter_count,
        }
        if not preprocessing:
            return facts
        return facts | {
            "target": preprocessing.target.column.name,
            "inputs": [feature.describe() for feature in preprocessing.features],
            "left_out": preprocessing.left_out,
        }

    def encode(
        self, instances: Instances, strict: bool = False, first_row: int = 0
    ) -> tuple[np.ndarray, Warnings]:
        """What the network takes for these rows. Warnings count rows from `first_row`."""
        if self.preprocessing:
            x, warnings = self.preprocessing.encode(instances, first_row)
            if strict and warnings:
                raise _strictly_refused(warnings)
        else:
            x = self._as_array(instances) if isinstance(instances, Table) else np.asarray(instances)
            warnings = []
        self.network.graph.check_input(x)
        return x, warnings

    def _as_array(self, table: Table) -> np.ndarray:
        shape = [size or 0 for size in self.network.graph.input_shape]
        is_plain = all(column.type == "number" for column in table.columns)
        has_gaps = any(cells.null_count for cells in table.arrow.columns)
        if len(table.columns) != math.prod(shape) or not is_plain or has_gaps:
            raise InvalidInput(
                f"This model takes arrays shaped {shape}, so a table needs {math.prod(shape)} "
                "columns of numbers with no gaps. Send such a table, or arrays.",
                code="shape_mismatch",
            )
        return np.column_stack([c.to_numpy() for c in table.arrow.columns]).reshape(-1, *shape)

    def predict(self, instances: Instances, strict: bool = False, first_row: int = 0) -> Prediction:
        x, warnings = self.encode(instances, strict, first_row)
        outputs = self.network.predict(x)
        if not (finite := np.isfinite(outputs)).all():
            row = first_row + int(np.argwhere(~finite)[0, 0])
            raise InvalidInput(
                f"The prediction for row {row} overflows. Check the size of that row's values.",
                code="not_finite",
                field=f"instances.{row}",
            )
        return Prediction(outputs, self.class_names, warnings, 0.0 if self.gives_logits else 0.5)

    def evaluation(
        self,
        data: Data,
        split: str | None = None,
        rows: np.ndarray | None = None,
        loss: KerasObject | None = None,
        metrics: Sequence[KerasObject] | None = None,
    ) -> Generator[float, None, dict[str, Any]]:
        """`evaluate` in short steps, each of which yields the fraction done."""
        return evaluation(self, data, split, rows, loss, metrics)

    def evaluate(self, data: Data, *args: Any, **options: Any) -> dict[str, Any]:
        return completed(self.evaluation(data, *args, **options))

    def unseen(self, data: Data, split: str | None = None) -> np.ndarray:
        """The rows with a target that neither this version nor its forerunners trained on."""
        examples = completed(read_examples(part_of(data, split)[0], self.preprocessing))
        unseen = np.zeros(len(examples.y), bool)
        unseen[examples.rows] = True
        if self.read_trained_rows:
            unseen &= ~among(completed(examples.fingerprints()), self.read_trained_rows())
        return unseen

    def to_files(self) -> dict[str, bytes]:
        facts = {
            "format": FORMAT,
            "compile_config": self.compile_config,
            "task": self.trained_task,
            "has_preprocessing": self.preprocessing is not None,
            "has_trained_rows": self.read_trained_rows is not None,
        }
        files = {
            "architecture.json": write_architecture(self.network.graph).encode(),
            "weights.h5": write_weights(self.network, self.compile_config),
            "model.json": orjson.dumps(facts),
        }
        if self.preprocessing:
            inputs = {"inputs": self.preprocessing.encoder.names}
            files["preprocessing.json"] = orjson.dumps(self.preprocessing.as_json() | inputs)
        if self.read_trained_rows:
            np.save(buffer := io.BytesIO(), self.read_trained_rows())
            files["trained_rows.npy"] = buffer.getvalue()
        return files

    @classmethod
    def from_files(cls, read: Callable[[str], bytes]) -> Self:
        facts = orjson.loads(read("model.json"))
        graph = read_architecture(read("architecture.json").decode())
        preprocessing = None
        if facts["has_preprocessing"]:
            preprocessing = Preprocessing.from_json(orjson.loads(read("preprocessing.json")))

        def read_trained_rows() -> np.ndarray:
            return np.load(io.BytesIO(read("trained_rows.npy")))

        return cls(
            read_own_weights(graph, read("weights.h5")),
            preprocessing,
            facts["compile_config"],
            facts["task"],
            read_trained_rows if facts["has_trained_rows"] else None,
        )


def _strictly_refused(warnings: Warnings) -> InvalidInput:
    first = warnings[0]
    return InvalidInput(
        f"Row {first['row']}: {first['message']} With strict, every warning is an error.",
        code=first["code"],
        details=[{"field": f"instances.{w['row']}.{w['column']}", **w} for w in warnings[:20]],
    )
