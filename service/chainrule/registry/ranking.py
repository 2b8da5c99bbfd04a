"""Which of a model's versions is best, going by their reports."""

from typing import Any

from sqlalchemy import Connection, Row, select

from chainrule.registry.defaults import lookup_version
from chainrule.registry.models import describe_model
from chainrule.registry.replies import Model, Ranking
from chainrule.store.tables import versions

_MOST_RANKED = 200
# Errors that mean the same whatever loss a version was trained with. Lower is better.
_METRICS = ("mase", "log_loss", "rmse")
_REPORT, _SETTINGS = versions.c.details["report"], versions.c.details["settings"]
_FACTS = select(
    versions.c.number,
    versions.c.dataset_id,
    *(_REPORT[key].label(key) for key in ("task", "metrics", "rolling", "held_out", "flags")),
    *(_SETTINGS[key].label(key) for key in ("target", "validation_dataset", "forecast")),
)


def describe_standing(tx: Connection, model: Row) -> Model:
    """The model, with the version that answers and the order of its versions."""
    default = lookup_version(tx, model.name, None)
    return {
        **describe_model(tx, model),
        "default_version": default.number if default else None,
        "ranking": _rank_versions(tx, model.id),
    }


def _rank_versions(tx: Connection, model_id: str) -> Ranking | None:
    """The newest scored version, and those that were tested in the same way, best first.

    A version whose score may come from a leaking column ranks below all others.
    """
    newest = _FACTS.where(versions.c.model_id == model_id).order_by(versions.c.number.desc())
    scored = [row for row in tx.execute(newest.limit(_MOST_RANKED)) if _metric(row)]
    if not scored:
        return None
    metric, conditions = _metric(scored[0]), _test_conditions(scored[0])
    comparable = [row for row in scored if _test_conditions(row) == conditions]
    leaking = [
        row.number
        for row in comparable
        if any(flag["code"] == "leaking_column" for flag in row.flags)
    ]
    comparable.sort(
        key=lambda row: (row.number in leaking, main_scores(row._asdict())["metrics"][metric])
    )
    return {
        "metric": metric,
        "dataset": scored[0].dataset_id,
        "versions": [row.number for row in comparable],
        "leaking": leaking,
    }


def main_scores(report: dict[str, Any]) -> dict[str, Any]:
    """The part of a report to judge by. A rolling backtest says more than a single horizon."""
    return report.get("rolling") or report


def _metric(row: Row) -> str:
    return next((name for name in _METRICS if (row.metrics or {}).get(name) is not None), "")


def _test_conditions(row: Row) -> tuple[Any, ...]:
    """What must be equal for scores to be comparable: the metric, task, dataset and split."""
    split = {
        key: value for key, value in row.held_out.get("split_by", {}).items() if key != "reason"
    }
    horizon = (row.forecast or {}).get("horizon")
    rows = row.dataset_id, row.validation_dataset, row.held_out["source"] == "test", split
    return _metric(row), row.task, row.target, horizon, *rows
