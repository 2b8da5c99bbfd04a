"""Predicting, evaluating and comparing versions on a whole stored dataset.

A small dataset is handled in the API. A large one becomes a job for a worker.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field, StrictBool, StrictInt
from sqlalchemy import Row

from chainrule import registry
from chainrule.data import Data, part_of
from chainrule.datasets import find_dataset, open_dataset
from chainrule.errors import InvalidInput, Schema, within
from chainrule.formats.arrays import ArrayData
from chainrule.holdout.split import NEW, TRAINED
from chainrule.inputs import Instances
from chainrule.model import comparison as comparing
from chainrule.model.backtest import as_history
from chainrule.model.evaluation import evaluation as evaluate
from chainrule.model.evaluation import examples_for
from chainrule.model.explanations import Explainer
from chainrule.model.forecast_warnings import forecast_warnings
from chainrule.model.outputs import Metrics
from chainrule.model.task import KerasObject
from chainrule.model.trained import TrainedModel
from chainrule.serving.forecasts import write_forecast
from chainrule.serving.kept import split_off_kept_columns
from chainrule.serving.predicting import (
    predict_in_chunks,
    row_count,
    sized_graph,
    stored_instances,
)
from chainrule.serving.results import WarningTally, write_chunks
from chainrule.steps import Steps, as_share, completed
from chainrule.store import Store
from chainrule.tabular.table import Table

MOST_COMPARED = 20
# Each limit is a second or two of work. A request that exceeds any of them runs as a job.
_MOST_ROWS = 100_000
_MOST_MULTIPLY_ADDS = 50_000_000_000
_MOST_OUTPUTS = 10_000_000
_SAMPLE_ROWS = 16


class DatasetRequest(Schema):
    dataset: str
    """The id or name of a stored dataset."""
    split: Literal["train", "val", "test"] | None = None
    """Which part of the dataset to use. Default: `test` if it has that part, or else `train`."""
    background: StrictBool = False
    """Run as a job, however small the dataset. Default: false."""


class PredictDatasetRequest(DatasetRequest):
    strict: StrictBool = False
    """Refuse a row that would get a warning. Default: false."""


class EvaluateRequest(DatasetRequest):
    loss: KerasObject | None = None
    """A Keras loss, by name or as an object. Default: the version's own."""
    metrics: Metrics | None = None
    """Keras metrics to compute. Default: the version's own."""


class CompareRequest(DatasetRequest):
    versions: list[StrictInt | str] | None = Field(None, min_length=1, max_length=MOST_COMPARED)
    """The numbers or aliases of the versions to compare. Default: the newest 20."""
    metric: str | None = None
    """The score to rank by. Default: `log_loss` for a classifier, and otherwise `rmse`."""
    held_out: StrictBool = True
    """Score only rows that none of the versions has used. Default: true."""


def is_large(model: TrainedModel, instances: Instances, passes: int = 1) -> bool:
    """Whether the work should run as a job. `passes` is how often a network runs on each row."""
    rows, graph = row_count(instances) * passes, sized_graph(model, instances)
    return (
        rows > _MOST_ROWS
        or rows * graph.multiply_adds > _MOST_MULTIPLY_ADDS
        or rows * sum(map(math.prod, graph.output_shapes)) > _MOST_OUTPUTS
    )


def evaluation(
    version: Row, model: TrainedModel, dataset: Row, data: Data, request: EvaluateRequest
) -> Steps[dict[str, Any]]:
    steps = evaluate(model, data, request.split, request.loss, request.metrics)
    subject = {"model": version.model, "version": version.number, "dataset": dataset.id}
    return subject | (yield from steps)


def check_evaluation(model: TrainedModel, data: Data, request: EvaluateRequest) -> None:
    """Score the first rows, so that a job that could only fail is refused instead."""
    if model.forecaster:
        return
    part = part_of(data, request.split)[0]
    if isinstance(part, Table):
        sample: Data = replace(part, arrow=part.arrow.slice(0, _SAMPLE_ROWS))
    else:
        sample = ArrayData(part.x[:_SAMPLE_ROWS], None if part.y is None else part.y[:_SAMPLE_ROWS])
    try:
        completed(evaluate(model, sample, None, request.loss, request.metrics))
    except InvalidInput as error:
        # Later rows of a table may have a target.
        if error.code != "no_targets" or not isinstance(part, Table):
            raise


def comparison(
    store: Store, versions: list[Row], dataset: Row, data: Data, request: CompareRequest
) -> Steps[dict[str, Any]]:
    """Score several versions on the same rows, and rank them.

    The first loop finds the rows that no version has used, and the second scores each version. Both
    load one version at a time, so memory does not grow with the number of versions.
    """
    data, split = part_of(data, request.split)
    questions, trained_rows, is_new = set(), {}, np.ones(data.rows, bool)
    for version in sorted(versions, key=lambda version: version.number):
        model = registry.load_version(store, version)
        questions.add(comparing.question(model))
        comparing.require_same_question(questions)
        with within("versions", f"Version {version.number}"):
            examples = yield from as_share(examples_for(model, data), 0, 1)
        uses = yield from as_share(model.read_used_rows().uses(examples), 0, 1)
        is_new &= uses == NEW
        trained_rows[version.number] = int(np.count_nonzero(uses[examples.rows] == TRAINED))
    rows = examples.rows[is_new[examples.rows]] if request.held_out else examples.rows
    if not len(rows):
        raise InvalidInput(
            "One of the versions has trained on each row, or chosen its epoch by it, so the rows "
            "would flatter it. Choose another dataset, or score every row all the same.",
            advice='For that, set "held_out": false.',
            code="no_held_out_rows",
            field="held_out",
        )
    scoring_arguments = (
        rows,
        comparing.related_blocks(model, examples, rows),
        request.metric,
        model.classifier,
    )
    standings = {}
    for index, version in enumerate(versions):
        steps = _standing(registry.load_version(store, version), data, scoring_arguments)
        with within("", f"Version {version.number}"):
            standings[version.number] = yield from as_share(steps, index, len(versions))
    ranked = sorted(standings.items(), key=lambda pair: pair[1].cost)
    best = ranked[0][1]
    return {
        "model": versions[0].model,
        "dataset": dataset.id,
        "split": split,
        "rows": len(rows),
        "metric": best.metric,
        "best": ranked[0][0],
        "confidence": comparing.CONFIDENCE,
        "versions": [
            {
                "version": number,
                "metrics": standing.metrics,
                "trained_rows": 0 if request.held_out else trained_rows[number],
                **standing.against(best),
            }
            for number, standing in ranked
        ],
    }


def _standing(
    model: TrainedModel, data: Data, scoring_arguments: tuple
) -> Steps[comparing.VersionScores]:
    examples = yield from as_share(examples_for(model, data), 0, 1)
    return (yield from comparing.standing(model, examples, *scoring_arguments))


def result_key(job: Row) -> str:
    """The storage key of a job's predictions. Files are write-once, so each attempt has its own."""
    return f"jobs/{job.id}/predictions-{job.attempt}.{job.request['format']}"


class BulkRun:
    """One attempt at a job of the kind "predict" or "evaluate". `result` is set at the end."""

    def __init__(self, store: Store, job: Row) -> None:
        self._store, self._job = store, job
        self.result: dict[str, Any] = {}

    def steps(self) -> Iterator[float]:
        store, job = self._store, self._job
        with store.read() as tx:
            dataset = find_dataset(tx, job.dataset_id)
            numbers = job.request.get("versions") or [job.settings["version"]]
            versions = [registry.resolve_version(tx, job.model, number) for number in numbers]
        self.result = yield from self._work(versions, dataset, open_dataset(store, dataset))

    def _work(self, versions: list[Row], dataset: Row, data: Data) -> Steps[dict[str, Any]]:
        store, request = self._store, self._job.request
        if "versions" in request:
            return comparison(store, versions, dataset, data, CompareRequest.parse(request))
        model = registry.load_version(store, versions[0])
        if self._job.kind == "predict":
            return self._prediction(model, data)
        return evaluation(versions[0], model, dataset, data, EvaluateRequest.parse(request))

    def _prediction(self, model: TrainedModel, data: Data) -> Steps[dict[str, Any]]:
        job, request = self._job, self._job.request
        model = replace(model, stated_pixels=request.get("pixels", model.stated_pixels))
        instances, split = stored_instances(data, request.get("split"))
        warnings = WarningTally()
        with self._store.files.scratch() as folder:
            with (folder / "result").open("wb") as file:
                if model.forecaster:
                    windows = model.forecaster.windows(history := as_history(data))
                    rows = len(windows.series.names) * windows.window.horizon
                    warnings.add(forecast_warnings(model.forecaster, windows, history))
                    yield from write_forecast(model, windows, request["format"], file)
                else:
                    rows = row_count(instances)
                    instances, kept = split_off_kept_columns(model, instances, request.get("keep"))
                    explainer = Explainer(model) if request.get("explain") else None
                    chunks = predict_in_chunks(model, instances, request["strict"], explainer)
                    for first, chunk in write_chunks(request["format"], chunks, rows, file, kept):
                        warnings.add(chunk.warnings)
                        yield first / rows
            self._store.files.move_in(result_key(job), folder / "result")
        return {
            "model": job.model,
            "version": job.settings["version"],
            "split": split,
            "rows": rows,
            "class_names": model.class_names,
            "warning_count": warnings.count,
            "warnings": warnings.as_json(),
            "download": f"/api/v1/jobs/{job.id}/result",
        }
