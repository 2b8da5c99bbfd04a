"""The form that trains a job again, and the changes to it that the job's warnings call for."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Connection, Row, select

from chainrule import datasets
from chainrule.datasets.replies import Dataset
from chainrule.errors import quoted
from chainrule.jobs.history import read_document
from chainrule.store import tables

Json = dict[str, Any]
# The form has a field for each of their parts.
_NESTED = ("optimizer", "config", "forecast", "threshold", "early_stopping")
_USUAL_NAMES = {"optimizer.config.lr": "optimizer.config.learning_rate"}
_ESSENTIALS = ("model", "target", "ignore", "forecast")


class Draft(NamedTuple):
    """What a training form starts with. A nested value's name is dotted: `forecast.horizon`."""

    dataset: Dataset
    values: Json


def draft_of_job(tx: Connection, job: Row) -> Draft | None:
    request = dict(job.request)
    architecture = read_document(tx, job.id, "architecture")
    if isinstance(architecture, dict):
        architecture = orjson.dumps(architecture, option=orjson.OPT_INDENT_2).decode()
    if architecture:
        request["architecture"] = architecture
    if isinstance(request.get("optimizer"), str):
        request["optimizer"] = {"class_name": request["optimizer"]}
    # The request may leave the target out, or spell it otherwise than the table does.
    return _draft(tx, job.dataset_id, request | _given(job.settings, "target"))


def draft_of_version(tx: Connection, version: Mapping[str, Any]) -> Draft | None:
    """For one whose job has been deleted."""
    request = _given(version["settings"] or {}, *_ESSENTIALS)
    if forecast := request.get("forecast"):
        request["forecast"] = _given(forecast, "horizon", "time", "series", "known")
    return _draft(tx, version["dataset"], request)


def _given(settings: Json, *names: str) -> Json:
    return {name: settings[name] for name in names if settings.get(name)}


def _draft(tx: Connection, dataset_id: str | None, request: Json) -> Draft | None:
    dataset = tx.execute(select(tables.datasets).filter_by(id=dataset_id)).first()
    values = {_USUAL_NAMES.get(name, name): value for name, value in _dotted(request)}
    return Draft(datasets.describe_dataset(dataset), values) if dataset else None


def _dotted(settings: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if name in _NESTED and isinstance(value, dict) and value:
            yield from _dotted(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def training_fixes(warning: Json, draft: Draft | None, settings: Json) -> list[Json]:
    """In the shape of the API's `fixes`: values for the form, or null for one to be typed."""
    code, column = warning["code"], warning.get("column")
    if not draft:
        return []
    features, ignore = draft.values.get("features"), draft.values.get("ignore", [])
    options: Json
    if code == "leaking_column" and "columns" in draft.dataset:
        label = f"Leave out {quoted(column)} and train again"
        kept = [name for name in features or () if name != column]
        options = {"features": kept} if features else {"ignore": [*ignore, column]}
    elif code == "column_left_out" and warning.get("usable"):
        label = f"Use {quoted(column)} anyway"
        options = {"features": [*(settings["features"] or ()), column]}
    elif code == "one_class_predicted":
        label, options = "Set a threshold", {"threshold.recall": None}
    elif code == "max_seconds_reached":
        label, options = "Give it more time", {"max_seconds": None}
    elif code == "no_better_than_baseline" and not settings["designed"]:
        label, options = "Train it for longer", {"epochs": None}
    else:
        return []
    return [{"label": label, "options": options}]
